"""A broken plug-in gives an error that names it, with no secret, and only to those who use it."""

import asyncio
import sys
from pathlib import Path

import pytest

from aptl_mcp_common import HTTPClient, ToolError, diagnostics, plugins
from support.agent import agent_for, config_with
from support.command import aptl, aptl_json, saved
from support.https import https_service

SECRET = "plugin-canary"
KEYS = {"type": "odd", "key": SECRET}
USES = {
    "block": {"odd": {"key": SECRET}},
    "channel": {"containers": {"box": {"channel": KEYS}}},
    "auth": {"api": {"baseUrl": "https://siem.invalid", "auth": KEYS}},
    "alert_source": {"alerts": KEYS},
}
BOOM = "raise RuntimeError(self.key.get_secret_value())"
AUTH = "class Thing(Auth):\n key: Secret\n def headers(self): pass"
CHANNEL = "class Thing(CommandChannel):\n key: Secret\n def command_line(self): pass"


def use(kind):
    words = ["odd"] if kind == "command" else ["check", saved(config_with(**USES[kind]))]
    return aptl(*words, code=1).output


def listed(name="odd"):
    return [row for row in aptl_json("plugins") if row["name"] == name and row["package"] != "aptl-mcp"]


def assert_blamed(text, reason):
    assert "odd of the plug-in odd-plugin" in text
    assert reason in text
    assert SECRET not in text
    assert "Traceback" not in text


@pytest.mark.parametrize("kind", plugins.ENTRY_POINT_GROUPS)
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import no_such_module", "named 'no_such_module', in odd_"),
        ("print('noise'); raise SystemExit(3)", "SystemExit: 3"),
        ("import os; int(os.environ['ODD_TOKEN'])", "'[hidden]'"),
        ("Thing = 7", "Thing is not a"),
        ("", "has no attribute 'Thing'"),
    ],
)
def test_one_that_cannot_be_loaded_harms_only_its_users(install, monkeypatch, kind, source, reason):
    monkeypatch.setenv("ODD_TOKEN", SECRET)
    module = install(kind, source)
    aptl("--help")
    aptl("check", saved(config_with(api={"baseUrl": "https://siem.invalid"})))
    assert module not in sys.modules

    assert_blamed(use(kind), reason)
    (row,) = listed()
    assert (row["kind"], row["status"]) == (kind, "broken")
    assert_blamed(row["problem"], reason)


@pytest.mark.parametrize("kind", plugins.ENTRY_POINT_GROUPS)
def test_a_name_that_two_take_is_refused_with_both(install, kind):
    for package in "first", "second":
        install(kind, "", package=package)
    aptl("--help")

    assert "The plug-ins first and second each add" in use(kind)
    assert [row["status"] for row in listed()] == ["shadowed", "shadowed"]


def test_a_name_that_is_ours_stays_ours(install):
    names = {"block": "api", "channel": "ssh", "auth": "bearer", "alert_source": "file", "command": "check"}
    for kind, name in names.items():
        install(kind, "raise SystemExit", name=name, package=f"odd-{name}")

    aptl("check", "red", "threatintel", "--no-secrets")
    assert [listed(name)[0]["status"] for name in names.values()] == ["shadowed"] * 5
    assert "odd-ssh  SHADOWED: aptl-mcp has this name" in aptl("plugins").stdout


@pytest.mark.parametrize(
    ("kind", "source", "reason"),
    [
        ("auth", "class Thing(TokenAuth): pass", "it lacks the method log_in"),
        ("channel", "class Thing(CommandChannel): pass", "it lacks the method command_line, machine_name"),
        ("auth", f"{AUTH}\n more: 'Missing'", "Missing"),
        ("auth", f"{AUTH}\n def model_post_init(self, context): {BOOM}", "RuntimeError: [hidden]"),
        ("channel", f"{CHANNEL}\n def machine_name(self): {BOOM}", "RuntimeError: [hidden]"),
    ],
)
def test_check_finds_a_faulty_class(install, kind, source, reason):
    install(kind, source)
    assert_blamed(use(kind), reason)


async def assert_calls_and_doctor_blame_it(config, reason, tool, **arguments):
    async with agent_for(config) as agent:
        assert_blamed((await agent.fails(tool, **arguments))["error"], reason)
    assert_blamed((await asyncio.to_thread(aptl, "doctor", saved(config), code=1)).output, reason)


@pytest.mark.parametrize(
    ("base", "method", "reason"),
    [
        ("Auth", f"def headers(self): {BOOM}", "RuntimeError: [hidden]"),
        ("Auth", "def headers(self): return {'a b': 'c'}", "valid header name"),
        ("TokenAuth", f"async def log_in(self, post): {BOOM}", "RuntimeError: [hidden]"),
        ("TokenAuth", "async def log_in(self, post): raise SystemExit", "SystemExit"),
        ("TokenAuth", "async def log_in(self, post): return 'text'", "no Token"),
        ("TokenAuth", "async def log_in(self, post): int((await post('/')).text)", '"[hidden]"'),
    ],
)
async def test_an_auth_type_that_fails_in_use(install, base, method, reason):
    install("auth", f"class Thing({base}):\n key: Secret\n {method}")
    async with https_service({"refresh_token": "obtained-canary"}) as service:
        config = config_with(api=service.api | {"auth": KEYS})
        await assert_calls_and_doctor_blame_it(config, reason, "api_call", endpoint="/")


async def test_a_login_cannot_go_to_an_address_that_the_guards_have_not_seen(install):
    install("auth", "class Thing(TokenAuth):\n at: str\n async def log_in(self, post): await post(self.at)")
    async with https_service(tls=False) as service, https_service(tls=False) as other:
        async with HTTPClient(service.url, auth={"type": "odd", "at": other.url}) as client:
            with pytest.raises(ToolError, match="which none of its Url keys names"):
                await client.request("GET", "/")
        assert not other.requests


async def test_a_login_that_hangs_is_given_up_and_tried_again(install):
    source = """
        import asyncio
        tries = iter([asyncio.Event().wait, lambda: asyncio.sleep(0)])

        class Thing(TokenAuth):
            scopes: list[str] = ["a list cannot be hashed"]

            async def log_in(self, post):
                await next(tries)()
                return Token("second-try", header="X-Session")
    """
    install("auth", source)
    async with https_service(tls=False) as service:
        api = {"baseUrl": service.url, "auth": {"type": "odd"}, "timeout": 400}
        async with agent_for(config_with(api=api)) as agent:
            assert "timed out" in (await agent.fails("api_call", endpoint="/"))["error"]
            while not service.requests:  # a call may still join the first login
                await agent.call("api_call", endpoint="/")

    assert service.last.headers["x-session"] == "second-try"


@pytest.mark.parametrize(
    ("base", "method", "reason"),
    [
        ("CommandChannel", f"def command_line(self, command, terminal): {BOOM}", "RuntimeError: [hidden]"),
        ("CommandChannel", "def command_line(self, command, terminal): return 'sh'", "a list of strings"),
        ("TransportChannel", f"def transport(self, target): {BOOM}", "RuntimeError: [hidden]"),
        ("TransportChannel", "def transport(self, target): return Failing(target)", "KeyError: '[hidden]'"),
    ],
)
async def test_a_channel_that_fails_in_use(install, base, method, reason):
    source = f"""
        class Failing(Transport):
            async def start(self, *arguments, **options): raise KeyError("{SECRET}")
            async def close(self): pass
            diagnose = start

        class Thing({base}):
            key: Secret
            def machine_name(self): return "here"
            {method}
    """
    install("channel", source)
    config = config_with(**USES["channel"])
    await assert_calls_and_doctor_blame_it(config, reason, "run_command", command="true")


def test_a_command_keeps_its_arguments_its_exit_code_and_its_help(install, monkeypatch):
    monkeypatch.setenv("ODD_TOKEN", SECRET)
    source = """
        import click, os, sys

        @click.command()
        @click.argument("words", nargs=-1)
        def Thing(words):
            "Prints its words."
            click.echo(words)
            sys.exit(4 if words else int(os.environ["ODD_TOKEN"]))
    """
    module = install("command", source)

    assert "From the plug-in odd-plugin." in aptl("--help").stdout
    assert module not in sys.modules
    assert aptl("odd", "a", "--", "--b", code=4).stdout == "('a', '--b')\n"
    assert "odd [OPTIONS] [WORDS]...\n\n  Prints its words." in aptl("odd", "-h").stdout
    assert "No such option" in aptl("odd", "--b", code=2).stderr
    assert_blamed(aptl("odd", code=1).stderr, "ValueError")


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("entry_points.txt", b"[console_scripts]\nno equals sign\n"),
        ("entry_points.txt", b"[aptl_mcp.commands]\nno equals sign\n"),
        ("entry_points.txt", b"\xff\xfe"),
        ("METADATA", b"\xff\xfe"),
        ("METADATA", b"Version: 1\n"),
    ],
)
def test_a_package_with_damaged_metadata_harms_no_other(install, tmp_path, file, content):
    install("command", "import click; Thing = click.Command('odd', callback=int)")
    (metadata,) = (tmp_path / install("command", "", name="other", package="damaged")).glob("*.dist-info")
    (metadata / file).write_bytes(content)

    assert "From the plug-in odd-plugin." in aptl("--help").stdout
    assert [row["status"] for row in listed()] == ["ok"]
    assert "None" not in aptl("plugins").stdout


def test_of_two_copies_of_a_package_the_first_on_the_path_counts(install):
    install("command", "", package="Odd_Plugin")
    install("command", "import click; Thing = click.Command('odd', callback=int)")

    assert [row["status"] for row in listed()] == ["ok"]


BLOCK = "class Keys(Block):\n key: Secret\nasync def run(*_): pass\nThing = BlockKind(Keys, {})"


@pytest.mark.parametrize(
    ("toolset", "reason"),
    [
        ("Toolset([Tool('a', 'Does a.', run, arguments=int)])", "the arguments of a must be"),
        ("Toolset([Tool('a', None, run)])", "a name and a description"),
        ("Toolset([Tool('a b', 'Does a.', run)])", "its tool 'a b' may hold only"),
        ("Toolset([], run)", "instructions are text"),
    ],
)
def test_check_finds_a_faulty_toolset(install, toolset, reason):
    install("block", BLOCK.format(f"lambda *_: {toolset}"))
    assert_blamed(use("block"), reason)


def test_a_toolset_may_print_and_give_its_tools_one_by_one(install):
    install(
        "block", BLOCK.format("lambda *_: print('noise') or Toolset(Tool(n, 'Does.', run) for n in 'ab')")
    )
    assert len(aptl_json("tools", saved(config_with(**USES["block"])))["tools"]) == 2


def test_a_check_that_hangs_is_given_up(install, monkeypatch):
    monkeypatch.setattr(diagnostics, "PLUGIN_SECONDS", 0.01)
    install(
        "block",
        "import asyncio\n" + BLOCK.format("None, lambda *_: [Check('odd', lambda _: asyncio.Future())]"),
    )
    assert "no answer within 0.01 s" in aptl("doctor", saved(config_with(**USES["block"])), code=1).stdout


def test_a_server_that_names_no_plugin_does_not_look_for_any(install):
    install("auth", "")
    aptl("tools", "red", "wazuh")

    assert plugins.installed.cache_info().currsize == 0


SOURCE_WITH_KEYS = {
    "block": "class Keys(Block):\n {}\nThing = BlockKind(Keys)",
    "alert_source": "class Thing(AlertSource):\n {}\n def read(self, reading): pass",
}


@pytest.mark.parametrize("kind", SOURCE_WITH_KEYS)
@pytest.mark.parametrize("declared", ["Deferred[Url]", "str"])
def test_the_guards_hold_for_the_secret_of_a_block(install, kind, declared):
    install(kind, SOURCE_WITH_KEYS[kind].format(f"key: Deferred[Secret]; url: {declared}"))
    ((name, keys),) = USES[kind].items()
    config = saved(config_with(**{name: keys | {"url": "${ODD_URL:-http://siem.invalid}"}}))
    assert "not sent to http://siem.invalid" in aptl("check", config, code=1).stdout

    Path(".env").write_text("ODD_URL=https://siem.invalid\n")
    assert "sets ODD_URL, but a secret in the config" in aptl("check", config, code=1).stdout
    aptl("check", config, "--env-file", ".env")


def test_the_guards_tell_a_secret_from_its_address_at_any_depth(install):
    peer = "class Peer(Block):\n url: Deferred[Url]\n key: Deferred[Secret]\n"
    install("block", peer + SOURCE_WITH_KEYS["block"].format("peers: dict[str, list[Peer]]"))
    config = saved(
        config_with(odd={"peers": {"a": [{"url": "${AT:-https://a.invalid}", "key": "${KEY:-k}"}]}})
    )
    Path(".env").write_text("KEY=from-the-file\n")
    aptl("check", config)

    Path(".env").write_text("AT=https://b.invalid\n")
    printed = aptl("check", config, code=1).stdout
    assert "odd.peers.a.0.key: " in printed
    assert "sets AT, but a secret in the config" in printed
