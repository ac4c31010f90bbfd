"""Lists the shipped servers and a server's tools, for `aptl-mcp list`, `aptl-mcp tools` and the manual."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..config.shipped import shipped_configs
from ..config.variables import variables_in
from ..dispatch.instructions import CLIENT_LIMIT
from ..payloads.replies import to_json
from ..text.wording import counted
from ..validation.schemas import Schema, types_of

if TYPE_CHECKING:
    from ..runtime import Runtime

_WIDTH = 100


def shipped_servers() -> list[dict[str, Any]]:
    """Return the name, tool prefix, description, variables and config path of each shipped server.

    The configs are read as plain JSON, so that a bad variable or .env file cannot break the list.
    """
    servers = []
    for name, path in shipped_configs().items():
        text = path.read_text(encoding="utf-8")
        server = json.loads(text)["server"]
        servers.append(
            {
                "name": name,
                "prefix": server["toolPrefix"],
                "description": server.get("description", ""),
                "variables": variables_in(text),
                "config": str(path),
            }
        )
    return servers


def describe_servers(servers: Sequence[Mapping[str, Any]]) -> str:
    """Format the result of `shipped_servers` as a table."""
    rows = [("NAME", "TOOLS", "WHAT FOR")]
    rows += [(server["name"], f"{server['prefix']}_*", server["description"]) for server in servers]
    names, prefixes = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{name:{names}}  {prefix:{prefixes}}  {purpose}" for name, prefix, purpose in rows)


async def listing_of(runtime: "Runtime", *, read_only: bool = False) -> dict[str, Any]:
    """Return a server's tools and instructions as a client sees them, with their size in characters."""
    from mcp import Client

    from .mcp.server import local_server

    async with Client(local_server(runtime, read_only=read_only)) as client:
        listed, instructions = (await client.list_tools()).tools, client.instructions or ""
    tools = [tool.model_dump(mode="json", by_alias=True, exclude_none=True) for tool in listed]
    received = len(instructions) + len(to_json(tools))
    for tool in tools:
        tool["characters"] = len(to_json({key: tool[key] for key in ("name", "description", "inputSchema")}))
    total = len(instructions) + sum(tool["characters"] for tool in tools)
    return {
        "tools": tools,
        "instructions": instructions,
        "characters": total,
        "received_characters": received,
    }


def describe_tools(listing: Mapping[str, Any]) -> str:
    """Format the result of `listing_of` for a terminal."""
    lines = []
    for tool in listing["tools"]:
        lines.append(f"{tool['name']}  ({effect_of(tool)}, {counted(tool['characters'], 'character')})")
        lines += _wrap(tool["description"], "  ", "  ")
        for name, kind, description in arguments_of(tool["inputSchema"]):
            lines += _wrap(f"{name} ({kind})  {description}", "    ", "        ")
        lines.append("")
    total = f"{counted(len(listing['tools']), 'tool')}, {counted(listing['characters'], 'character')}"
    lines.append(f"{total} with the server's instructions")
    lines.append(f"A client receives {listing['received_characters']:,}, with the annotations.")
    if (length := len(listing["instructions"])) > CLIENT_LIMIT:
        lines.append(f"The instructions have {length:,} characters. Claude Code keeps only {CLIENT_LIMIT:,}.")
    return "\n".join(lines)


def effect_of(tool: Mapping[str, Any]) -> str:
    """Summarise a tool's annotations in one word: "reads", "adds" or "changes"."""
    hints = tool["annotations"]
    return "reads" if hints["readOnlyHint"] else "changes" if hints["destructiveHint"] else "adds"


def arguments_of(schema: Schema) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the type and the description of each argument in a tool's input schema."""
    for name, argument in schema["properties"].items():
        kind = " or ".join(map(to_json, argument["enum"]) if "enum" in argument else _types(argument))
        notes = argument.get("anyOf", [argument])[0]  # nothing is listed beside an anyOf
        if name in schema.get("required", ()):
            kind += ", required"
        elif "default" in notes:
            kind += f", default {to_json(notes['default'])}"
        yield name, kind, notes.get("description", "")


def _types(schema: Schema) -> list[str]:
    options = schema.get("anyOf") or schema.get("oneOf", ())
    return types_of(schema) or list(dict.fromkeys(kind for option in options for kind in _types(option)))


def _wrap(text: str, first_indent: str, later_indent: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH, initial_indent=first_indent, subsequent_indent=later_indent, break_on_hyphens=False
    )
