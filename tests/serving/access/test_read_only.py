import sys

import pytest
from mcp import Client, StdioServerParameters

from support.agent import Agent, agent_for, config_with
from support.https import https_service
from support.outside import PROJECT
from support.shared_lab import recorded


async def test_only_a_query_that_is_marked_as_a_read_is_sent():
    queries = {"look": {"url": "/look", "read_only": True}, "get": {"url": "/get", "method": "GET"}}
    async with (
        https_service({}) as service,
        agent_for(config_with(api=service.api, queries=queries), read_only=True) as agent,
    ):
        assert list(await agent.tools()) == ["look"]
        await agent.ok("look")
        assert "read-only" in (await agent.fails("get"))["error"]

    assert [request.path for request in service.requests] == ["/look"]
    assert [line["outcome"] for line in recorded()] == ["ok", "refused"]


@pytest.mark.parametrize(
    "command", [["-m", "aptl_mcp_common", "serve", "red"], [str(PROJECT / "servers/red.py")]]
)
async def test_the_flag_holds_over_stdio_and_the_refusal_is_recorded(command, tmp_path):
    variables = {"APTL_STATE_DIR": str(tmp_path), "RED_SSH_HOST": "box.invalid"}
    server = StdioServerParameters(command=sys.executable, args=[*command, "--read-only"], env=variables)
    async with Client(server) as client:
        agent = Agent(client, "kali")

        assert not {"run_command", "interactive_session", "write_file"} & set(await agent.tools())
        assert "read-only" in (await agent.fails("run_command", command="true"))["error"]
    assert [line["caller"] for line in recorded(tmp_path)] == ["local"]
