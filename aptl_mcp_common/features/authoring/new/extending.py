"""Adds queries to a config that already exists."""

import os
from collections.abc import Sequence
from typing import Any

from aptl_mcp_common.config.files import absolute, read_json
from aptl_mcp_common.config.loading import MAX_CONFIG_BYTES, Draft
from aptl_mcp_common.config.variables import escaped
from aptl_mcp_common.dispatch.catalog import MAX_NAME_LENGTH, Catalog
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.writing import replace_file
from aptl_mcp_common.text.wording import counted

from ..openapi.queries import queries_for, url_pattern
from ..openapi.spec import Operation, Spec
from .scaffold import config_text


def add_to_config(file: str, spec: Spec, operations: Sequence[Operation], *, read_only: bool) -> str:
    """Add a query for each operation that the config lacks, and return a message that says what was done."""
    path = absolute(file)
    config = Draft.read(path, None).validate()
    if not config.api:
        raise ConfigError(
            f"{file} has no api block for queries to use. Leave out --add, and use another NAME."
        )
    routes: dict[tuple[str, str], str] = {
        (one.method, url_pattern(one.url)): name for name, one in config.queries.items() if not one.endpoint
    }
    present = {one.route: routes.get((one.method, url_pattern(one.path))) for one in operations}
    queries, notes = queries_for(
        spec,
        [one for one in operations if not present[one.route]],
        longest_name=MAX_NAME_LENGTH - len(f"{config.server.name}{config.server.tool_prefix}_"),
        read_only=read_only,
        taken=[*config.queries, *(entry.tool.name for entry in Catalog([config]).entries.values())],
    )
    notes += [
        f"{route} is already there as {name}, which was kept." for route, name in present.items() if name
    ]
    if not queries:
        message = "\n".join([*notes, f"{file} was not changed."])
        if all(present.values()):
            return message
        raise ConfigError(message)
    if not (config.queries or config.tools):
        notes.append("Now that it has queries, it no longer offers api_call and api_info.")
    if not config.api.base_url.rstrip("/").endswith(spec.base_path):
        notes.append(f"The spec's paths are below {spec.base_path}. Check that api.baseUrl ends with that.")
    document: dict[str, Any] = read_json(path, MAX_CONFIG_BYTES)
    document["queries"] = {**(document.get("queries") or {}), **escaped(queries)}
    Catalog([Draft.read(path, None, edited=document).validate()])
    text = config_text(document)
    try:
        replace_file(absolute(os.path.realpath(path)), text)
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
    return "\n".join([f"Added {counted(len(queries), 'tool')} to {file}: {', '.join(queries)}.", *notes])
