"""A gate on one tool holds for every served tool that can do the same thing, and for no other."""

import json
from pathlib import Path

import pytest

from aptl_mcp_common import ConfigError, Runtime
from support.classroom import add, classroom
from support.https import https_service

QUERIES = {
    "delete_user": {"url": "/users/{id}", "method": "DELETE"},
    "delete_any": {"url": "/{kind}/{id}", "method": "DELETE"},
    "delete_group": {"url": "/groups/{id}", "method": "DELETE"},
    "get_user": {"url": "/users/{id}", "read_only": True},
    "stop": {"url": "/rpc", "method": "POST", "arguments": {}, "body": {"action": "stop"}},
    "status": {"url": "/rpc", "method": "POST", "arguments": {}, "body": {"action": "status"}},
    "raw": {"url": "/rpc", "method": "POST"},
}
PYTHON_TOOLS = """
from aptl_mcp_common import Tool

def tools(client):
    return [
        Tool("silent", "", print),
        Tool("silent_reader", "", print, read_only=True),
        Tool("purge", "", print, sends=["DELETE /users/{name}"]),
        Tool("rename", "", print, sends=[%r]),
    ]
"""
COMMANDS = {"run_command", "session_command", "session_input", "write_file", "upload_file", "download_file"}


def server(name, **blocks):
    return {"server": {"name": name, "toolPrefix": name}, **blocks}


def api(name, url="https://localhost/v1", **blocks):
    return server(name, api={"baseUrl": url}, **blocks)


def shells(name, host="localhost", user="me"):
    return server(name, containers={"box": {"container_ip": host, "ssh_user": user, "transfer_folder": "."}})


def gated(pattern, *configs):
    return Runtime(*configs, approve=[pattern]).catalog.gated_tools


def test_both_shipped_rule_writers_are_gated_together():
    both = {"wazuh_create_detection_rule", "indexer_create_rule"}

    for name in both:
        assert gated(name, "wazuh", "indexer") == both


@pytest.mark.parametrize(
    ("name", "others"), [("delete_user", {"delete_any"}), ("get_user", set()), ("stop", {"raw"})]
)
def test_queries_that_can_send_the_same_request_are_gated_together(name, others):
    assert gated(name, api("a", queries=QUERIES)) == {f"a_{one}" for one in (name, *others)}


@pytest.mark.parametrize(
    ("url", "is_gated"),
    [
        ("https://localhost/v1", True),
        ("https://127.0.0.1:443", True),
        ("https://LOCALHOST/v1/users", True),
        ("https://localhost/v2", False),
        ("https://localhost:8443/v1", False),
        ("https://other.invalid/v1", False),
    ],
)
def test_api_call_is_gated_if_it_reaches_the_gated_request(url, is_gated):
    tools = gated("delete_user", api("a", queries=QUERIES), api("b", url))

    assert {name for name in tools if name.startswith("b_")} == ({"b_api_call"} if is_gated else set())


def test_a_python_tool_is_gated_unless_it_is_known_to_send_something_else():
    Path("own.py").write_text(PYTHON_TOOLS % "PUT /users/{name}")
    config = api("a", queries={"delete_user": QUERIES["delete_user"]}, tools=["own.py:tools"])

    assert gated("delete_user", config) == {"a_delete_user", "a_purge", "a_silent"}
    assert gated("silent", config, api("b")) == {"a_silent", "b_api_call"}


def test_a_malformed_request_of_a_python_tool_is_an_error():
    Path("own.py").write_text(PYTHON_TOOLS % "PUT nowhere:/users")

    with pytest.raises(ConfigError, match="rename: sends takes"):
        gated("purge", api("a", tools=["own.py:tools"]))


def test_a_gate_on_commands_holds_for_every_server_on_the_same_account():
    configs = shells("a"), shells("b", "127.0.0.1"), shells("c", user="other"), shells("d", "box.invalid")

    assert gated("a_run_command", *configs) == {f"{name}_{tool}" for name in "ab" for tool in COMMANDS}


@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("write_file", COMMANDS),
        ("read_file", COMMANDS),
        ("interactive_session", {"background_session"}),
        ("close_session", {"close_all_sessions"}),
        ("info", set()),
    ],
)
def test_a_gate_on_a_shell_tool_holds_for_the_other_ways_to_do_it(name, others):
    assert gated(name, shells("a")) == {f"a_{one}" for one in (name, *others)}


@pytest.mark.anyio
async def test_a_gate_follows_a_callers_own_values(monkeypatch):
    monkeypatch.setattr("aptl_mcp_common.dispatch.approval_wait._max_wait", lambda config, arguments: 0)
    async with https_service({}) as own, https_service({}) as shared:
        token = add("own", "--set", f"B_URL={own.url}/v1")
        configs = api("a", f"{own.url}/v1", queries=QUERIES), api("b", f"${{B_URL:-{shared.url}}}")
        async with classroom(*configs, approve=["delete_user"]) as lab, lab.agent(token, "b") as agent:
            reply = await agent.fails("api_call", method="DELETE", endpoint="/users/1")

    assert reply.get("approval") == "pending", json.dumps(reply)
