import asyncio
import socket
from base64 import b64encode

import pytest
import trustme

from support.agent import config_with
from support.command import aptl, aptl_json, saved
from support.https import Answer, TokenIssuer
from support.sshd import ssh_server, write_key

BEARER = {"type": "bearer", "token": "right-token"}
READ = {"status": {"url": "/status", "read_only": True}}


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def examined(code=0, **blocks):
    return aptl_json("doctor", saved(config_with(**blocks)), code=code)


def outcome(code=0, **blocks):
    """The steps that passed, and the last step's name, status and key."""
    (report,) = examined(code, **blocks)
    *passed, last = report["steps"]
    return [step["step"] for step in passed], last["step"], last["status"], last["config_key"]


def guarded(refusal=401, *, open_paths=()):
    def answer(request):
        allowed = request.headers.get("authorization") == "Bearer right-token" or request.path in open_paths
        return {"ok": True} if allowed else Answer({"error": "who are you"}, refusal)

    return answer


def test_a_container_passes_every_step_and_is_left_as_it_was(box):
    def files():
        return {path: path.stat().st_mtime_ns for path in box.home.rglob("*")}

    before = files()

    assert outcome(containers={"box": box.container()}) == (
        ["name", "port", "host key", "login"],
        "shell",
        "ok",
        None,
    )
    assert files() == before


def test_each_fault_of_a_container_is_found_at_its_step(box, closed_port, tmp_path):
    stranger = write_key(tmp_path / "stranger")
    faults = {
        "unset": ({"ssh_user": "${WHO}"}, [], "variables", "ssh_user"),
        "name": ({"container_ip": "a..b"}, [], "name", "container_ip"),
        "port": ({"ssh_port": closed_port}, ["name"], "port", "ssh_port"),
        "pin": (
            {"host_key_fingerprint": stranger.get_fingerprint()},
            ["name", "port"],
            "host key",
            "host_key_fingerprint",
        ),
        "lost": ({"ssh_key": "gone"}, ["name", "port"], "login", "ssh_key"),
        "key": ({"ssh_key": str(tmp_path / "stranger")}, ["name", "port", "host key"], "login", "ssh_key"),
        "jump": (
            {"jump_host": {"container_ip": "a..b", "ssh_user": "me"}},
            [],
            "name",
            "jump_host.container_ip",
        ),
    }

    reports = examined(1, containers={name: box.container(**keys) for name, (keys, *_) in faults.items()})

    for report, (name, (_, passed, step, key)) in zip(reports, faults.items(), strict=True):
        assert [one["step"] for one in report["steps"]] == [*passed, step]
        assert report["steps"][-1]["config_key"] == f"containers.{name}.{key}"


def test_a_container_behind_a_jump_host_passes(box):
    jump = {key: value for key, value in box.container().items() if key != "shell"}

    assert outcome(containers={"box": box.container(jump_host=jump)})[1:] == ("shell", "ok", None)


def test_an_account_without_a_shell_is_found():
    with ssh_server(settings=["ForceCommand false"]) as server:
        found = outcome(1, containers={"box": server.container()})

    assert found == (["name", "port", "host key", "login"], "shell", "failed", "containers.box.shell")


def test_blue_points_to_its_override(closed_port, monkeypatch):
    monkeypatch.setenv("BLUE_SSH_HOST", "127.0.0.1")
    monkeypatch.setenv("BLUE_SSH_PORT", str(closed_port))

    printed = aptl("doctor", "blue", code=1).stdout

    assert f"FAILED   port         {closed_port}: connection refused" in printed
    assert "deploy/blue/compose.yml" in printed
    assert "Look at containers.manager.ssh_port, which reads BLUE_SSH_PORT." in printed


@pytest.mark.parametrize(
    ("answer", "token", "queries", "status"),
    [
        (guarded(), "right-token", {}, "ok"),
        (guarded(), "wrong-token", {}, "failed"),
        (guarded(403), "right-token", {}, "ok"),
        (guarded(403), "wrong-token", {}, "failed"),
        (guarded(open_paths=["/"]), "wrong-token", {}, "unknown"),
        (guarded(open_paths=["/"]), "right-token", READ, "ok"),
        (guarded(open_paths=["/"]), "wrong-token", READ, "failed"),
        (guarded(403, open_paths=["/"]), "wrong-token", READ, "failed"),
    ],
)
def test_a_login_is_called_good_only_with_proof(answer, token, queries, status, serve_https):
    api = {**serve_https(answer).api, "auth": {"type": "bearer", "token": token}}
    failed = status == "failed"

    found = outcome(int(failed), api=api, queries=queries)

    assert found == (["name", "port", "certificate"], "login", status, "api.auth" if failed else None)


def test_no_query_runs_unless_it_is_marked_as_a_read(serve_https):
    service = serve_https(guarded())

    examined(api={**service.api, "auth": BEARER}, queries={"restart": {"url": "/restart"}})

    assert {(request.method, request.path) for request in service.requests} == {("GET", "/")}


def test_each_fault_of_a_service_is_found_before_credentials_are_sent(serve_https, closed_port, tmp_path):
    service, misnamed = serve_https(), serve_https(name="other.invalid")
    trustme.CA().cert_pem.write_to_path(tmp_path / "foreign.pem")
    faults = {
        "foreign": ({"ca_cert_path": str(tmp_path / "foreign.pem")}, "certificate", "ca_cert_path"),
        "lost": ({"ca_cert_path": "gone.pem"}, "certificate", "ca_cert_path"),
        "misnamed": (misnamed.api, "certificate", "tls_server_name"),
        "closed": ({"baseUrl": f"https://127.0.0.1:{closed_port}"}, "port", "baseUrl"),
        "unset": ({"baseUrl": "${WHERE}"}, "variables", "baseUrl"),
    }
    endpoints = {name: {**service.api, "auth": BEARER, **keys} for name, (keys, *_) in faults.items()}

    _, *reports = examined(1, api=endpoints["closed"], endpoints=endpoints)

    last = [(report["steps"][-1]["step"], report["steps"][-1]["config_key"]) for report in reports]
    assert last == [(step, f"endpoints.{name}.{key}") for name, (_, step, key) in faults.items()]
    assert service.requests == misnamed.requests == []


@pytest.mark.parametrize(("password", "key"), [("right-word", None), ("wrong-word", "queries.put.auth")])
def test_a_query_with_an_origin_of_its_own_is_tried_too(password, key, serve_https):
    indexer, manager = (
        serve_https(),
        serve_https(TokenIssuer(f"Basic {b64encode(b'me:right-word').decode()}")),
    )
    auth = {
        "type": "wazuh-jwt",
        "username": "me",
        "password": password,
        "auth_url": manager.url + TokenIssuer.LOGIN,
    }
    query = {"method": "PUT", "url": f"{manager.url}/rules", "auth": auth, "ca_cert_path": manager.ca_file}

    first, second = examined(
        int(bool(key)),
        api=indexer.api,
        queries={"put": query, "again": query, "get": {"url": f"{indexer.url}/a"}},
    )

    assert (first["address"], second["address"]) == (indexer.url, manager.url)
    assert (second["steps"][-1]["step"], second["steps"][-1]["config_key"]) == ("login", key)
    assert "PUT" not in {request.method for request in manager.requests}


def test_targets_are_tried_side_by_side(serve_https):
    both_asked = asyncio.Barrier(2)

    async def answer(request):
        await both_asked.wait()
        return {}

    paths = [saved(config_with(api=serve_https(answer).api, queries=READ), f"{name}.json") for name in "ab"]

    assert [report["steps"][-1]["detail"] for report in aptl_json("doctor", *paths)] == ["status answers"] * 2


@pytest.mark.parametrize(
    ("real", "named", "status", "detail"),
    [
        ("dash", "bash", "ok", "bash runs commands. The account's login leads to another shell."),
        ("dash", "sh", "ok", "sh runs"),
        ("zsh", "bash", "ok", "zsh runs"),
        ("bash", "sh", "ok", "bash runs"),
        ("bash", "cmd", "failed", "ended before it was ready"),
    ],
)
def test_the_shell_that_answers_is_held_against_the_one_named(real, named, status, detail):
    with ssh_server(real) as server:
        (report,) = examined(int(status == "failed"), containers={"box": server.container(shell=named)})

    assert (report["steps"][-1]["step"], report["steps"][-1]["status"]) == ("shell", status)
    assert detail in report["steps"][-1]["detail"]


def test_a_login_url_that_does_not_answer_is_not_blamed_on_the_base_url(serve_https, closed_port):
    login = f"https://127.0.0.1:{closed_port}/login"
    auth = {"type": "wazuh-jwt", "username": "me", "password": "right-word", "auth_url": login}

    assert outcome(1, api={**serve_https().api, "auth": auth})[1:] == ("login", "failed", "api.auth.auth_url")


def test_http_for_a_service_that_speaks_tls_gets_the_remedy(serve_https):
    (report,) = examined(1, api={"baseUrl": serve_https().url.replace("https", "http")})

    assert report["steps"][-1]["detail"].endswith("use https://.")
