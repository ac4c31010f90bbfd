"""Calls one tool through an MCP client, so that it takes the path of an agent's call."""

import re
from collections.abc import Iterable

from mcp import Client
from mcp.types import CallToolResult, TextContent

from ...config.models import Config
from ...dispatch.dispatcher import Answer
from ...errors import ConfigError
from ...frontends.mcp.server import create_mcp_server
from ...util.signals import cancel_on_hangup_or_termination


def arguments_from(pairs: Iterable[str]) -> dict[str, str]:
    """Every value stays text here. The server reads it as the type that the tool declares."""
    arguments: dict[str, str] = {}
    for position, pair in enumerate(pairs, 1):
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise ConfigError(
                f'Argument {position} is not key=value. Quote a value with spaces: command="ls -l"'
            )
        if name in arguments:
            raise ConfigError(f"{name} is given twice. Write a list as JSON: {name}='[1, 2]'")
        arguments[name] = value
    return arguments


async def call(config: Config, tool: str, arguments: dict[str, str]) -> Answer:
    """`tool` may lack the server's prefix."""
    if re.search("[\ud800-\udfff]", "".join([tool, *arguments, *arguments.values()])):
        raise ConfigError("An argument holds bytes that are not UTF-8, and MCP carries only text.")
    cancel_on_hangup_or_termination()
    async with Client(create_mcp_server(config)) as client:
        names = {one.name for one in (await client.list_tools()).tools}
        prefix = f"{config.server.tool_prefix}_"
        if tool not in names and (prefix + tool in names or not tool.startswith(prefix)):
            tool = prefix + tool
        result = await client.call_tool(tool, arguments)
    return Answer(not result.is_error, text_of(result))


def text_of(result: CallToolResult) -> str:
    return "".join(block.text for block in result.content if isinstance(block, TextContent))
