import json
import socket
import ssl
from urllib.parse import urlsplit

import httpx2
import pytest
import trustme

from support.command import aptl, saved
from support.shared_lab import ACCEPT, IDLE_API, INITIALIZE, TOKEN, bearer, shared_lab

pytestmark = pytest.mark.xdist_group("http-gate")

ORIGIN = "https://class.example"
BODY_LIMIT = 5000


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    flags = ["--allow-origin", "HTTPS://Class.example:443/", "--allow-host", "lab.example,one.example:8443"]
    with shared_lab(tmp_path_factory.mktemp("lab"), [IDLE_API], *flags, "--max-body", str(BODY_LIMIT)) as lab:
        yield lab


@pytest.mark.parametrize(
    ("token", "flags", "cause"),
    [
        ("", [], "needs a token"),
        ("x" * 31, [], "at least 32"),
        (" " * 40 + "x", [], "at least 32"),
        ("é" * 40, [], "only ASCII"),
        ("", ["--access-file", "missing.json"], "No such file"),
        (TOKEN, ["--access-file", "config.json"], "no such key"),
        ("", ["--access-file", "nobody.json"], "has no callers"),
        (TOKEN, ["--allow-origin", "*"], "no wildcard"),
        (TOKEN, ["--allow-origin", f"{ORIGIN},*"], "no wildcard"),
        (TOKEN, ["--allow-origin", "https://*.example"], "no wildcard"),
        (TOKEN, ["--allow-origin", "null"], "one origin"),
        (TOKEN, ["--allow-host", "*"], "no scheme or wildcard"),
        (TOKEN, ["--tls-cert", "config.json"], "PEM"),
        (TOKEN, ["--tls-key", "config.json"], "needs --tls-cert"),
        (TOKEN, ["--http", "8000"], "HOST:PORT"),
        (TOKEN, ["--http", ""], "HOST:PORT"),
        (TOKEN, ["--http", "127.0.0.1:70000"], "HOST:PORT"),
    ],
)
def test_it_refuses_to_start(token, flags, cause, monkeypatch):
    monkeypatch.setenv("APTL_MCP_TOKEN", token)
    saved({"version": 1, "callers": {}}, "nobody.json")

    assert cause in aptl("serve", saved(IDLE_API), "--http", "127.0.0.1:0", *flags, code=1).stderr


def test_it_refuses_to_start_without_a_record_and_reads_the_token_from_an_env_file(monkeypatch):
    monkeypatch.setenv("APTL_STATE_DIR", str(saved(b"", "a-file")))
    flags = ["--http", "127.0.0.1:0", "--env-file", saved(f"APTL_MCP_TOKEN={TOKEN}\r\n".encode(), "lab.env")]

    assert "record cannot be written" in aptl("serve", saved(IDLE_API), *flags, code=1).stderr


def test_a_port_in_use_is_named(lab, monkeypatch):
    monkeypatch.setenv("APTL_MCP_TOKEN", TOKEN)

    assert (
        "Cannot listen" in aptl("serve", saved(IDLE_API), "--http", urlsplit(lab.url).netloc, code=1).stderr
    )


@pytest.mark.parametrize(
    "flags", [["--access-file", "a.json"], ["--max-rate", "5"], ["--http", "127.0.0.1:0", "--no-record"]]
)
def test_a_flag_that_would_do_nothing_is_an_error(flags):
    assert flags[0] in aptl("serve", saved(IDLE_API), *flags, code=2).stderr.replace("HTTP", "--http")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (bearer(), 200),
        ({"authorization": f"bearer  {TOKEN}"}, 200),
        ({"x-api-key": TOKEN}, 200),
        ({"x-api-key": TOKEN, "authorization": "Basic Zm9yOnRoZS1wcm94eQ=="}, 200),
        ({}, 401),
        ({"authorization": TOKEN}, 401),
        ({"authorization": "Bearer"}, 401),
        ({"authorization": f"Basic {TOKEN}"}, 401),
        (bearer(TOKEN[:-1]), 401),
        (bearer(TOKEN + "x"), 401),
        (bearer(TOKEN.upper()), 401),
        (bearer("x" * 20_000), 401),
        ({"authorization": b"Bearer " + bytes(range(128, 256))}, 401),
        ({"x-api-key": "é".encode() * 40}, 401),
        ({**bearer("y" * 40), "x-api-key": TOKEN}, 401),
        ({**bearer(), "origin": ORIGIN}, 200),
        ({**bearer(), "origin": "https://other.example"}, 403),
        ({**bearer(), "origin": f"{ORIGIN}.other.example"}, 403),
        ({**bearer(), "origin": "http://class.example"}, 403),
        ({**bearer(), "origin": "null"}, 403),
        ({**bearer(), "origin": ""}, 403),
        ([*bearer().items(), ("origin", ORIGIN), ("origin", "https://other.example")], 403),
        ({**bearer(), "host": "LAB.example:1234"}, 200),
        ({**bearer(), "host": "one.example:8443"}, 200),
        ({**bearer(), "host": "localhost:9000"}, 200),
        ({**bearer(), "host": "one.example:8444"}, 421),
        ({**bearer(), "host": "other.example", "x-forwarded-host": "lab.example"}, 421),
        ({**bearer(), "host": "127.0.0.1.other.example"}, 421),
        ({**bearer(), "host": b"\xff"}, 421),
    ],
)
def test_a_request_gets_its_status(headers, status, lab):
    response = lab.post(headers)

    assert response.status_code == status
    assert ("serverInfo" in response.text) is (status == 200)
    if status != 200:
        assert lab.recorded()[-1]["status"] == status
    assert TOKEN[:-1] not in response.text + lab.log + json.dumps(lab.recorded())


@pytest.mark.parametrize("method", ["GET", "DELETE", "OPTIONS", "PUT"])
def test_every_method_needs_the_token(method, lab):
    assert httpx2.request(method, lab.url, params={"token": TOKEN}, trust_env=False).status_code == 401


def test_probes_need_no_token_and_say_one_word(lab):
    for path in "/health", "/ready":
        assert (lab.get(path).status_code, lab.get(path).text) == (200, "ok\n")
    assert "server" not in lab.get("/health").headers
    assert lab.get("/").status_code == 404


def test_a_page_of_an_allowed_origin_may_ask_first_and_read_the_answer(lab):
    asking = {"origin": ORIGIN, "access-control-request-headers": "authorization"}
    preflight = httpx2.options(lab.url, headers=asking, trust_env=False)

    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (
        204,
        "authorization",
    )
    assert lab.post({**bearer(), "origin": ORIGIN}).headers["access-control-allow-origin"] == ORIGIN
    assert "access-control-allow-origin" not in lab.post({"origin": "https://other.example"}).headers


def test_a_body_past_the_limit_is_refused_whether_or_not_it_says_its_size(lab):
    headers = {**ACCEPT, **bearer(), "content-type": "application/json"}
    fitting = json.dumps(INITIALIZE).encode().ljust(BODY_LIMIT)

    for content, status in (fitting, 200), (fitting + b" ", 413), (iter([fitting, b" "]), 413):
        response = httpx2.post(lab.url, headers=headers, content=content, trust_env=False)
        assert response.status_code == status
    assert "5,000 bytes" in response.json()["error"]["message"]


def test_a_callers_open_requests_are_limited(tmp_path):
    with shared_lab(tmp_path, [IDLE_API], "--max-calls", "1") as lab:
        address = urlsplit(lab.url)
        head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {TOKEN}\r\nContent-Length: 9\r\n"
        unfinished = [socket.create_connection((address.hostname, address.port)) for _ in range(65)]
        for connection in unfinished:
            connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in connection.recv(100)
        refusal = lab.post(bearer())
        for connection in unfinished:
            connection.close()

        assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
        assert any(lab.post(bearer()).status_code == 200 for _ in range(50))


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_each_handshake_revision_is_spoken_and_needs_no_session_without_shells(version, lab):
    hello = {**INITIALIZE, "params": {**INITIALIZE["params"], "protocolVersion": version}}
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "lab_api_info"}}
    greeting = lab.post(bearer(), hello)

    assert f'"protocolVersion":"{version}"' in greeting.text
    assert "mcp-session-id" not in greeting.headers
    assert "siem.invalid" in lab.post({**bearer(), "mcp-protocol-version": version}, call).text


def test_a_malformed_call_is_recorded(lab):
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "lab_x", "arguments": [1]}}

    assert '"error"' in lab.post(bearer(), call).text
    assert {"caller": "token", "tool": "lab_x", "outcome": "refused"}.items() <= lab.recorded()[-1].items()


@pytest.mark.parametrize(("named", "faulty"), [("lab_api_info", {"progressToken": []}), ("lab_other", {})])
def test_a_call_that_the_latest_revision_refuses_has_one_line(named, faulty, lab):
    meta = {
        **faulty,
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "lab_api_info", "_meta": meta}
    headers = {
        **bearer(),
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": named,
    }
    before = len(lab.recorded())
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}

    assert lab.post(headers, call).status_code == 400
    assert [(line["tool"], line["outcome"]) for line in lab.recorded()[before:]] == [
        ("lab_api_info", "refused")
    ]


def test_tls_and_that_strangers_cannot_fill_the_record(tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")

    with shared_lab(tmp_path, [IDLE_API], "--tls-cert", "cert.pem", "--tls-key", "key.pem") as lab:
        assert lab.url.startswith("https://")
        assert lab.post(bearer(), verify=trusting).status_code == 200
        with httpx2.Client(verify=trusting, trust_env=False) as stranger:
            assert {stranger.get(lab.url).status_code for _ in range(300)} == {401}
        assert 100 <= len(lab.recorded()) < 300
