"""Writes the files that follow from the code: the JSON Schema, and the config and tool references.

Run `tox -e generate`, or this file, after changing a config model, a tool or a shipped config.
"""

import asyncio
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from aptl_mcp_common.cli.inventory import arguments_of, effect_of, listing_of
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.config.shipped import shipped_configs
from aptl_mcp_common.config.variables import substitute

PROJECT = Path(__file__).parents[1]
NOTICE = "<!-- Written by docs/generate.py. Change the code, then run: tox -e generate -->"
VARIABLE = {"type": "string", "pattern": r"\$\{"}

CONFIG_INTRODUCTION = """\
Every key of a config. [Adding a server](adding-a-server.md) shows how to start one, and [Queries](queries.md)
how to write `queries`. Any text may hold `${NAME}` or `${NAME:-default}`, and so may a number or a switch
that is written as text; see [where values come from](servers.md#where-values-come-from). A file's path may
start with `~`, and a relative one starts at the config's folder."""

TOOLS_INTRODUCTION = """\
The tools of the shipped servers, as `aptl-mcp tools NAME` shows them. A tool *reads*, only *adds*, or
*changes* things. The characters are those of the tools' names, descriptions and arguments and of the
server's instructions, which an agent carries in its context."""


class _Plain(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ForEditors(_Plain):
    """A variable may stand wherever a single value does."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        made = super().generate_inner(schema)
        if schema["type"] in ("int", "float", "bool") or (schema["type"] == "literal" and "enum" in made):
            return {"anyOf": [made, VARIABLE]}
        return {"anyOf": [made, VARIABLE]} if schema["type"] == "str" and "pattern" in made else made


def editor_schema() -> str:
    schema = Config.model_json_schema(schema_generator=_ForEditors)
    return json.dumps({"$schema": _ForEditors.schema_dialect, **schema}, indent=2) + "\n"


def config_reference() -> str:
    schema = Config.model_json_schema(schema_generator=_Plain)
    blocks = schema["$defs"] | {"Config": schema}
    lines = ["# Config reference", "", NOTICE, "", CONFIG_INTRODUCTION]
    names = ["Config"]
    for name in names:  # grows, so that each block follows the first one that holds it
        block = blocks[name]
        mentioned = re.findall(r"#/\$defs/(\w+)", json.dumps(block["properties"]))
        names += [one for one in dict.fromkeys(mentioned) if one not in names]
        lines += ["", f"## {name}", "", *([block["description"], ""] if "description" in block else [])]
        lines += table(["Key", "Type", "Default", "Meaning"], key_rows(block))
    return "\n".join(lines) + "\n"


def key_rows(block: Mapping[str, Any]) -> Iterator[list[str]]:
    for key, one in block["properties"].items():
        default = "" if one.get("default") in (None, "", [], {}) else f"`{json.dumps(one['default'])}`"
        required = key in block.get("required", ())
        yield [f"`{key}`", kind_of(one), "required" if required else default, one.get("description", "")]


def kind_of(schema: Mapping[str, Any]) -> str:
    if name := schema.get("$ref", "").rpartition("/")[2]:
        return f"[{name}](#{name.lower()})"
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(kind_of(one) for one in options if one.get("type") != "null"))
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return " or ".join(f"`{value}`" for value in values)
    if isinstance(inner := schema.get("additionalProperties") or schema.get("items"), dict) and inner:
        return f"{'list' if 'items' in schema else 'map'} of {kind_of(inner)}"
    return str(
        {"path": "path", "password": "secret"}.get(schema.get("format", ""), schema.get("type", "any"))
    )


def tool_reference() -> str:
    overview, sections = [], []
    first_described: dict[tuple[str, ...], str] = {}
    for name, path in shipped_configs().items():
        # With no variables, so that the page is the same on every machine.
        config = Config.model_validate(substitute(json.loads(path.read_text(encoding="utf-8")), {}))
        listing, prefix = asyncio.run(listing_of(config)), f"{config.server.tool_prefix}_"
        overview.append([f"[`{name}`](#{name})", str(len(listing["tools"])), f"{listing['characters']:,}"])
        sections += ["", f"## {name}", "", config.server.description or ""]
        twin = first_described.setdefault(
            tuple(one["name"].removeprefix(prefix) for one in listing["tools"]), name
        )
        if twin != name:
            sections += ["", f"It has the tools of [`{twin}`](#{twin}), with the prefix `{prefix}`."]
            continue
        for tool in listing["tools"]:
            sections += [
                "",
                f"### {tool['name']}",
                "",
                f"*{effect_of(tool).capitalize()}.* {text(tool['description'])}",
            ]
            if rows := [
                [f"`{key}`", text(kind), text(meaning)]
                for key, kind, meaning in arguments_of(tool["inputSchema"])
            ]:
                sections += ["", *table(["Argument", "Type", "Meaning"], rows)]
    head = ["# Tool reference", "", NOTICE, "", TOOLS_INTRODUCTION, ""]
    return "\n".join([*head, *table(["Server", "Tools", "Characters"], overview), *sections]) + "\n"


def text(plain: str) -> str:
    """What was written for an agent, so that Markdown shows it as it is."""
    return re.sub(r"[\\*<]", r"\\\g<0>", plain)


def table(head: list[str], rows: Iterable[list[str]]) -> list[str]:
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
