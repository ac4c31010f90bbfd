from pathlib import Path

import pytest

from aptl_mcp_common import ConfigError, load_config
from support.agent import agent_for, config_with
from support.command import aptl, aptl_json, saved
from support.https import https_service

BASIC = {"type": "basic", "username": "me", "password": "hunter2"}


def test_a_small_config_trims_a_shipped_one():
    changes = {
        "server": {"disabled_tools": ["query_logs"]},
        "queries": {"count_alerts": {"description": "Counts."}},
    }
    before = {tool["name"]: tool for tool in aptl_json("tools", "wazuh")["tools"]}

    after = {
        tool["name"]: tool for tool in aptl_json("tools", saved({"extends": "wazuh", **changes}))["tools"]
    }

    assert before.keys() - after.keys() == {"wazuh_query_logs"}
    assert after["wazuh_count_alerts"]["description"] == "Counts."
    assert after["wazuh_count_alerts"]["inputSchema"] == before["wazuh_count_alerts"]["inputSchema"]


def test_each_path_is_relative_to_the_file_that_holds_it():
    machine = {"container_ip": "192.0.2.1", "ssh_user": "me", "ssh_key": "${KEY:-key}"}
    saved(config_with(containers={"web": machine}), "shared/base.json")
    saved({"extends": "base.json", "containers": {"web": {"ssh_port": 2222}}}, "shared/middle.json")
    own = {"extends": "../shared/middle.json", "containers": {"web": {"transfer_folder": "files"}}}

    web = load_config(saved(own, "mine/web.json")).container

    assert (web.ssh_port, web.ssh_key.resolve(), web.transfer_folder) == (
        2222,
        Path("shared/key").resolve(),
        Path("mine/files").absolute(),
    )


def test_null_removes_a_key_a_new_login_replaces_the_old_and_a_disabled_tool_stays_disabled():
    queries = {name: {"url": "/"} for name in "abcd"}
    api = {"baseUrl": "https://site.invalid", "auth": BASIC}
    saved(config_with(api=api, queries=queries, server={"disabled_tools": ["a"]}), "base.json")

    config = load_config(
        {
            "extends": "base.json",
            "server": {"disabled_tools": ["b"]},
            "api": {"auth": {"type": "bearer", "token": "t0ken"}},
            "queries": {"c": None},
        }
    )

    assert (list(config.queries), config.server.disabled_tools) == (["a", "b", "d"], ["a", "b"])
    assert config.api.auth.type == "bearer"


def test_the_variables_of_a_base_are_checked_and_named(monkeypatch):
    monkeypatch.setenv("RED_SSH_PORT", "ssh")

    assert "RED_SSH_PORT" in aptl("check", saved({"extends": "red"}), code=1).output


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ("wazu", "Did you mean wazuh?"),
        ("own.json", "leads back to this config"),
        ("list.json", "is not a config"),
        (["red"], "extends"),
    ],
)
def test_a_base_that_cannot_be_used_is_named(base, message):
    saved(b"[]", "list.json")

    with pytest.raises(ConfigError, match=message):
        load_config(saved({"extends": base}, "own.json"))


async def test_a_base_keeps_its_python_tools_and_its_defaults_work_in_expressions():
    saved(b"def tools(client):\n    return []\n", "base/mine.py")
    arguments = {"a": {"type": "string", "default": "four"}}
    query = {"url": "/", "arguments": arguments, "params": {"a": "{a}"}, "shape": "length(arg('a'))"}
    async with https_service() as service:
        saved(config_with(api=service.api, queries={"q": query}, tools=["mine:tools"]), "base/config.json")
        async with agent_for(saved({"extends": "base/config.json"})) as agent:
            assert (await agent.ok("q"))["data"] == 4
