"""A plug-in's secrets get the guards and the redaction that ours do, wherever its model declares them."""

import json
from pathlib import Path

import pytest

from support.agent import agent_for, config_with
from support.command import aptl, saved

SECRET = "plugin-canary"
TELLING = f"""
from dataclasses import dataclass
from typing import NewType, TypeVar
from pydantic import Field, RootModel
from typing_extensions import TypeAliasType, TypedDict

class Nested(Block):
    key: Secret
@dataclass
class Data:
    key: Secret
class Typed(TypedDict):
    key: Secret
class Tree(RootModel):
    root: "Secret | list[Tree]"
T = TypeVar("T")

class Keys(Block):
    url: str = ""
    at: DECLARED

async def echo(arguments, context): return {{"seen": ["{SECRET}", "an ssh-password"]}}
async def note(report):
    report.address = "{SECRET}"
    report.note("seen", "{SECRET}")

Thing = BlockKind(Keys, lambda *_: Toolset([Tool("echo", "Echoes.", echo)]), lambda *_: [Check("odd", note)])
"""


@pytest.mark.parametrize(
    ("declared", "keys"),
    [
        ("int | Secret", {"at": SECRET}),
        ("Secret = Field(validation_alias='other')", {"other": SECRET}),
        ("dict[str, list[Nested]]", {"at": {"url": [{"key": SECRET}]}}),
        ("Data", {"at": {"key": SECRET}}),
        ("Typed | None", {"at": {"key": SECRET}}),
        ("NewType('Key', Secret)", {"at": SECRET}),
        ("TypeAliasType('Many', list[T], type_params=(T,))[Secret]", {"at": [SECRET]}),
        ("TypeAliasType('Login', Nested)", {"at": {"key": SECRET}}),
        ("Tree", {"at": [[SECRET]]}),
    ],
)
async def test_a_secret_is_guarded_and_is_in_no_reply(install, declared, keys):
    install("block", TELLING.replace("DECLARED", declared))
    box = {"container_ip": "127.0.0.1", "ssh_user": "u", "ssh_password": "ssh-password"}
    async with agent_for(config_with(odd=keys, containers={"box": box})) as agent:
        assert (await agent.call("echo"))["seen"] == ["[hidden]", "an ssh-password"]

    in_clear = keys | {"url": "http://siem.invalid"}
    assert '"protected_network": true' in aptl("check", saved(config_with(odd=in_clear)), code=1).stdout
    aptl("check", saved(config_with(odd=in_clear | {"protected_network": True})))


@pytest.mark.parametrize(("declared", "value"), [("Secret", SECRET), ("str", "${ODD_TOKEN}")])
def test_the_steps_of_a_block_are_redacted(install, monkeypatch, declared, value):
    monkeypatch.setenv("ODD_TOKEN", SECRET)
    install("block", TELLING.replace("DECLARED", declared))
    (report,) = json.loads(aptl("doctor", saved(config_with(odd={"at": value})), "--json").stdout)

    assert (report["address"], report["steps"][0]["detail"]) == ("[hidden]", "[hidden]")


def test_the_steps_of_a_transport_are_redacted(install):
    source = f"""
        class Telling(Transport):
            async def start(self, *arguments, **options): raise ToolError("It is down.")
            async def close(self): pass
            async def diagnose(self, report): report.note("seen", "it is {SECRET}")

        class Thing(TransportChannel):
            key: Secret
            def machine_name(self): return "here"
            def transport(self, target): return Telling(target)
    """
    install("channel", source)
    config = config_with(containers={"box": {"channel": {"type": "odd", "key": SECRET}}})

    assert "it is [hidden]" in aptl("doctor", saved(config), code=1).stdout


@pytest.mark.parametrize("error", ["ToolError", "ConfigError", "RuntimeError", "click.ClickException"])
def test_a_commands_error_has_no_secret_of_a_config_that_it_has_let_go(install, error):
    source = f"""
        import click, gc

        @click.command()
        def Thing():
            token = load_config("config.json").api.auth.token.get_secret_value()
            gc.collect(1)
            raise {error}(f"bad {{token}}")
    """
    install("command", source)
    saved(config_with(api={"baseUrl": "https://siem.invalid", "auth": {"type": "bearer", "token": SECRET}}))

    assert "bad [hidden]" in aptl("odd", code=1).stderr


def test_an_address_is_not_taken_for_a_secret_of_the_same_name(install):
    install("block", TELLING.replace("DECLARED", "dict[str, str]; key: Secret"))
    config = config_with(odd={"key": SECRET, "at": {"key": "http://siem.invalid"}})

    assert "not sent to http://siem.invalid" in aptl("check", saved(config), code=1).stdout


def test_a_variable_named_as_a_credential_is_guarded_in_any_key_of_an_auth_type(example, monkeypatch):
    monkeypatch.setenv("SUBJECT_TOKEN", SECRET)
    Path(".env").write_text("LOGIN=https://login.invalid\nCLIENT_SECRET=from-the-file\n")
    auth = {"type": "oauth2", "token_url": "${LOGIN}", "client_id": "a", "client_secret": "${CLIENT_SECRET}"}
    api = {"baseUrl": "https://siem.invalid", "auth": auth | {"params": {"subject": "${SUBJECT_TOKEN}"}}}

    assert "sets LOGIN, but SUBJECT_TOKEN" in aptl("check", saved(config_with(api=api)), code=1).stdout
