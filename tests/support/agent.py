"""Calls a server as an agent's client does, through the SDK."""

import json
from contextlib import asynccontextmanager

from mcp import Client

from aptl_mcp_common import create_mcp_server


class Agent:
    """An MCP client that adds the server's prefix to tool names, and parses each reply."""

    def __init__(self, client, prefix):
        self.client = client
        self.prefix = prefix

    async def call(self, tool, /, **arguments):
        """Call a tool and return its reply, whether the call succeeded or failed."""
        result = await self.client.call_tool(f"{self.prefix}_{tool}", arguments)
        (block,) = result.content
        reply = json.loads(block.text)
        assert result.is_error is not reply["success"]
        return reply

    async def ok(self, tool, /, **arguments):
        reply = await self.call(tool, **arguments)
        assert reply["success"], reply
        return reply

    async def fails(self, tool, /, **arguments):
        reply = await self.call(tool, **arguments)
        assert not reply["success"], reply
        return reply

    async def tools(self):
        listed = (await self.client.list_tools()).tools
        return {tool.name.removeprefix(f"{self.prefix}_"): tool for tool in listed}


@asynccontextmanager
async def agent_for(config, **options):
    """Yield an agent that is connected, within this process, to a server made from `config`."""
    async with Client(create_mcp_server(config, **options)) as client:
        first = (await client.list_tools()).tools[0]
        yield Agent(client, first.name.partition("_")[0])


def config_with(**blocks):
    return {"server": {"name": "test", "toolPrefix": "lab", **blocks.pop("server", {})}, **blocks}
