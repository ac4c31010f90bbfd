"""Generates the config's JSON Schema, the config reference and the tool reference from the code.

Run `tox -e generate`, or this file, after changing a config model, a tool or a shipped config.
"""

import asyncio
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from aptl_mcp_common.config.models import Config
from aptl_mcp_common.config.schema import PlainSchema, config_schema, editor_schema
from aptl_mcp_common.config.shipped import shipped_configs
from aptl_mcp_common.config.variables import Variables
from aptl_mcp_common.config.vocabulary import with_terms
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.serving.inventory import arguments_of, effect_of, listing_of

PROJECT = Path(__file__).parents[1]
NOTICE = "<!-- Written by docs/generate.py. Change the code, then run: tox -e generate -->"

CONFIG_INTRODUCTION = """\
Every key of a config. [A first lab](first-lab.md) shows how to start one, and [Queries](queries.md)
how to write `queries`. Any text may hold `${NAME}` or `${NAME:-default}`, and so may a number or a switch
that is written as text; see [where values come from](servers.md#where-values-come-from). A file's path may
start with `~`, and a relative one starts at the config's folder."""

TOOLS_INTRODUCTION = """\
The tools of the shipped servers, as `aptl-mcp tools NAME` shows them. A tool *reads*, only *adds*, or
*changes* things. The characters are those of the tools' names, descriptions and arguments and of the
server's instructions, which an agent carries in its context."""


def config_reference() -> str:
    """Return the config reference as Markdown, with one table for each block."""
    schema = config_schema(PlainSchema)
    blocks = schema["$defs"] | {"Config": schema}
    lines = ["# Config reference", "", NOTICE, "", CONFIG_INTRODUCTION]
    names = ["Config"]
    for name in names:  # The list grows as we go, so each block comes after the first one that uses it.
        block = blocks[name]
        mentioned = re.findall(r"#/\$defs/(\w+)", json.dumps(block["properties"]))
        names += [other for other in dict.fromkeys(mentioned) if other not in names]
        lines += ["", f"## {name}", "", *([block["description"], ""] if "description" in block else [])]
        lines += table(["Key", "Type", "Default", "Meaning"], key_rows(block))
    return "\n".join(lines) + "\n"


def key_rows(block: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield a table row for each key of a block."""
    for key, field in block["properties"].items():
        default = "" if field.get("default") in (None, "", [], {}) else f"`{json.dumps(field['default'])}`"
        required = key in block.get("required", ())
        yield [
            f"`{key}`",
            describe_type(field),
            "required" if required else default,
            field.get("description", ""),
        ]


def describe_type(schema: Mapping[str, Any]) -> str:
    """Describe a schema's type in Markdown."""
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#{name.lower()})"
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(
            dict.fromkeys(describe_type(option) for option in options if option.get("type") != "null")
        )
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " or ".join(f"`{value}`" for value in values)
    if isinstance(inner := schema.get("additionalProperties") or schema.get("items"), dict) and inner:
        return f"{'list' if 'items' in schema else 'map'} of {describe_type(inner)}"
    return str(
        {"path": "path", "password": "secret"}.get(schema.get("format", ""), schema.get("type", "any"))
    )


def tool_reference() -> str:
    """Return the tool reference as Markdown. Servers with the same tools are described once."""
    overview, sections = [], []
    first_described: dict[tuple[str, ...], str] = {}
    listed = re.findall(r"^\|[^|]*", (PROJECT / "docs/servers.md").read_text(encoding="utf-8"), re.MULTILINE)
    for name, path in shipped_configs().items():
        if f"`{name}`" not in "".join(listed):  # a clone's own server
            continue
        # No variables are set, so that the page is the same on every machine.
        written = with_terms(name, json.loads(path.read_text(encoding="utf-8")), Variables({}))
        config = Config.model_validate(Variables({}).substitute(written))
        listing, prefix = (
            asyncio.run(listing_of(Runtime(config, record=False))),
            f"{config.server.tool_prefix}_",
        )
        overview.append([f"[`{name}`](#{name})", str(len(listing["tools"])), f"{listing['characters']:,}"])
        sections += ["", f"## {name}", "", config.server.description or ""]
        first_server = first_described.setdefault(
            tuple(tool["name"].removeprefix(prefix) for tool in listing["tools"]), name
        )
        if first_server != name:
            sections += [
                "",
                f"It has the tools of [`{first_server}`](#{first_server}), with the prefix `{prefix}`.",
            ]
            continue
        for tool in listing["tools"]:
            sections += [
                "",
                f"### {tool['name']}",
                "",
                f"*{effect_of(tool).capitalize()}.* {escape_markdown(tool['description'])}",
            ]
            if rows := [
                [f"`{key}`", escape_markdown(kind), escape_markdown(meaning)]
                for key, kind, meaning in arguments_of(tool["inputSchema"])
            ]:
                sections += ["", *table(["Argument", "Type", "Meaning"], rows)]
    head = ["# Tool reference", "", NOTICE, "", TOOLS_INTRODUCTION, ""]
    return "\n".join([*head, *table(["Server", "Tools", "Characters"], overview), *sections]) + "\n"


def escape_markdown(plain: str) -> str:
    """Escape plain text so that Markdown shows it unchanged."""
    return re.sub(r"[\\*<]", r"\\\g<0>", plain)


def table(head: list[str], rows: Iterable[list[str]]) -> list[str]:
    """Return the lines of a Markdown table."""
    cells = [[" ".join(cell.replace("|", r"\|").split()) for cell in row] for row in rows]
    return [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *cells)]


GENERATED = {
    "configs/schema/config.json": editor_schema,
    "docs/config-reference.md": config_reference,
    "docs/tool-reference.md": tool_reference,
}

if __name__ == "__main__":
    for file, make in GENERATED.items():
        (PROJECT / file).write_text(make(), encoding="utf-8", newline="\n")
