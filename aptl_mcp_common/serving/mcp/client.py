"""Calls one tool through an MCP client, so that it takes the path of an agent's call."""

import re
from collections.abc import Iterable

from mcp import Client
from mcp.types import CallToolResult, TextContent

from ...concurrency.signals import cancel_on_stop_signal
from ...dispatch.dispatcher import Answer
from ...errors import ConfigError
from ...runtime import Runtime
from .server import local_server


def arguments_from(pairs: Iterable[str]) -> dict[str, str]:
    """Parse `key=value` pairs. Values stay text: the server converts each to its declared type."""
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


async def call(runtime: Runtime, tool: str, arguments: dict[str, str]) -> Answer:
    """Call a tool of the runtime's first config. `tool` may be given without the server's prefix."""
    if re.search("[\ud800-\udfff]", "".join([tool, *arguments, *arguments.values()])):
        raise ConfigError("An argument holds bytes that are not UTF-8, and MCP carries only text.")
    prefix = f"{runtime.catalog.configs[0].server.tool_prefix}_"
    names = runtime.catalog.entries
    if tool not in names and (prefix + tool in names or not tool.startswith(prefix)):
        tool = prefix + tool
    with cancel_on_stop_signal():
        async with Client(local_server(runtime)) as client:
            result = await client.call_tool(tool, arguments)
    return Answer(not result.is_error, text_of(result))


def text_of(result: CallToolResult) -> str:
    return "".join(block.text for block in result.content if isinstance(block, TextContent))
