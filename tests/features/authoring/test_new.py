import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from aptl_mcp_common import load_config
from support.command import aptl, aptl_json
from support.outside import PROJECT

CONTAINER = ["--host", "box.invalid", "--user", "me", "--key", "key"]


def written(name):
    return json.loads(Path(name).read_text())


def test_a_new_container_passes_check_doctor_and_call(box):
    aptl("new", "web", "--host", "127.0.0.1", "--port", box.port, "--user", box.user, "--key", box.key)

    aptl("check", "web.json")
    aptl("doctor", "web.json")
    assert aptl_json("call", "web.json", "run_command", "command=echo hi")["output"]["stdout"] == "hi\n"


@pytest.mark.parametrize(
    ("flags", "header", "sent"),
    [
        (["--auth", "bearer"], "authorization", "Bearer t0ken"),
        (["--auth", "basic"], "authorization", "Basic bWU6cHc="),
        (["--header", "X-Key"], "x-key", "k3y"),
        (["--prefix", "token"], "authorization", "token k3y"),
        (["--header", "Cookie", "--prefix", "sid="], "cookie", "sid=k3y"),
    ],
)
def test_a_new_api_logs_in_with_variables(flags, header, sent, serve_https):
    service = serve_https()
    result = aptl("new", "my-siem", "--url", service.url, "--ca-cert", service.ca_file, *flags)
    Path(".env").write_text(
        "MY_SIEM_TOKEN=t0ken\nMY_SIEM_USERNAME=me\nMY_SIEM_PASSWORD=pw\nMY_SIEM_API_KEY=k3y"
    )

    aptl("call", "my-siem.json", "api_call", "endpoint=/status")

    assert service.last.headers[header] == sent
    assert "Set MY_SIEM_" in result.stdout


@pytest.mark.parametrize(("name", "entry_point"), [("site", "site_server.py"), ("siem", "siem.py")])
def test_the_entry_point_starts_anywhere_and_shadows_no_module(name, entry_point):
    aptl("new", name, "--url", "https://siem.invalid", "--output", f"my läb/{name}.json")
    script = Path("my läb", entry_point).absolute()

    async def names():
        async with Client(
            StdioServerParameters(command=sys.executable, args=[str(script)], cwd="/")
        ) as client:
            return [tool.name for tool in (await client.list_tools()).tools]

    assert len(script.read_text().splitlines()) == 4
    assert asyncio.run(names()) == [f"{name}_api_call", f"{name}_api_info"]


def test_prompts_give_the_same_config_as_flags():
    aptl("new", "web", *CONTAINER, "--port", 2222, "--shell", "sh", "--output", "flags.json")
    aptl("new", "web", typed="ssh\n box.invalid \nlots\n2222\nme\nkey\nsh\n")
    aptl(
        "new", "api", "--url", "https://a.invalid", "--auth", "apikey", "--header", "K", "--output", "f2.json"
    )
    aptl("new", "api", typed="api\nhttps://a.invalid\napikey\nK\n\n")

    assert written("web.json") == written("flags.json")
    assert written("api.json") == written("f2.json")


def test_a_key_is_found_from_a_config_in_another_folder():
    aptl("new", "web", *CONTAINER, "--output", "servers/web.json")

    assert load_config("servers/web.json").container.ssh_key == Path.cwd() / "key"


@pytest.mark.parametrize("existing", ["web.json", "web.py"])
def test_nothing_is_overwritten(existing):
    Path(existing).write_text("mine")

    assert f"{existing} already exists" in aptl("new", "web", *CONTAINER, code=1).stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {existing: "mine"}


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["web"], 2, "Give --host or --url"),
        (["web", "--host", "a"], 2, "Give --user"),
        (["web", "--host", "a", "--url", "https://a"], 2, "not both"),
        (["web", "--tag", "a"], 2, "need --from-openapi"),
        (["web", "extra", "--url", "https://a"], 2, "extra argument"),
        (["../web", *CONTAINER], 1, "NAME is the prefix of each tool's name"),
        (["w" * 19, *CONTAINER], 1, "NAME is the prefix of each tool's name"),
        (["web", "--url", "siem.invalid"], 1, "must have the form https://"),
        (["web", "--url", "https://me:pw@siem.invalid"], 1, "must not hold credentials"),
        (["web", *CONTAINER, "--output", "/dev/null/web.json"], 1, "Cannot write"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(words, code, message):
    assert message in aptl("new", *words, code=code).stderr
    assert not list(Path().iterdir())


def test_the_longest_name_leaves_room_for_every_shell_tool():
    aptl("new", "w" * 18, *CONTAINER)


@pytest.mark.parametrize("host", ["me@box", "box:2222", "ssh://box", "192.0.2.10/24"])
def test_a_host_that_is_more_than_a_host_name_is_refused(host):
    assert "host name alone" in aptl("new", "web", *CONTAINER, "--host", host, code=1).stderr
    assert not list(Path().iterdir())


def test_a_name_that_a_shipped_server_has_gets_a_warning():
    assert "plain red means the shipped server" in aptl("new", "red", *CONTAINER).stdout


@pytest.fixture
def clone():
    Path("configs").mkdir()
    Path("servers").mkdir()
    shutil.copy(PROJECT / "build_all.py", ".")


def test_in_a_clone_the_entry_point_lands_in_servers_and_builds(clone):
    aptl("new", "web", *CONTAINER, "--output", "configs/web.json")

    built = subprocess.run([sys.executable, "build_all.py", "--no-wheel"], capture_output=True, text=True)

    assert (built.returncode, built.stdout.partition(":")[0]) == (0, "web"), built.stderr
    assert [path.name for path in Path("configs").iterdir()] == ["web.json"]


def test_in_a_clone_a_name_that_would_hide_a_module_is_refused(clone):
    refusal = aptl("new", "http", *CONTAINER, "--output", "configs/", code=1).stderr

    assert "--output configs/http_lab.json" in refusal
    assert not [*Path("servers").iterdir(), *Path("configs").iterdir()]


def test_a_key_in_clear_to_another_machine_needs_the_operators_word():
    flags = ["--url", "http://siem.invalid", "--auth", "bearer"]

    assert "--protected-network" in aptl("new", "siem", *flags, code=1).stderr
    aptl("new", "siem", *flags, "--protected-network")
    assert written("siem.json")["api"]["protected_network"] is True
