"""Lists an OpenAPI file's operations, or makes the chosen ones queries of a new or an existing server."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from aptl_mcp_common.config.files import absolute, read_json
from aptl_mcp_common.config.loading import MAX_CONFIG_BYTES, Draft
from aptl_mcp_common.config.variables import escaped
from aptl_mcp_common.dispatch.catalog import MAX_NAME_LENGTH, Catalog
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.writing import replace_file
from aptl_mcp_common.text.wording import counted

from ..openapi.logins import Login, choose_login, describe_schemes, prefix_advice
from ..openapi.queries import queries_for, url_pattern
from ..openapi.spec import Operation, Spec
from .scaffold import Scaffold, config_text, with_flags

_MAX_ID_WIDTH = 80


def operations_of(spec: Spec) -> list[dict[str, Any]]:
    return [
        {"id": one.id, "method": one.method, "path": one.path, "tags": one.tags, "summary": one.summary}
        for one in spec.operations
    ]


def describe_operations(spec: Spec) -> str:
    groups: dict[str, list[Operation]] = {}
    for operation in spec.operations:
        groups.setdefault(", ".join(operation.tags) or "(no tag)", []).append(operation)
    lines = []
    for tag, operations in groups.items():
        width = min(_MAX_ID_WIDTH, max(len(one.short_id) for one in operations))
        lines += [
            tag,
            *(f"  {one.short_id:{width}}  {one.route}  {one.summary}".rstrip() for one in operations),
        ]
    if len(schemes := describe_schemes(spec)) > 1:
        lines += ["", "Security schemes, for --scheme", *schemes]
    return "\n".join([*lines, "", "Nothing was written. Choose with --operation ID... or --tag TAG."])


def import_operations(
    name: str, output: str | None, spec: Spec, operations: Sequence[Operation], flags: Mapping[str, Any]
) -> str:
    """Write a query for each operation that can be one, and return a message that says what was done."""
    if not flags["add"]:
        return _write_server(Scaffold(name, output), spec, operations, flags)
    file = output or f"{name}.json"
    file = str(Path(file, f"{name}.json")) if absolute(file).is_dir() else file
    return _add_to_config(file, spec, operations, read_only=flags["read_only"])


def _write_server(
    scaffold: Scaffold, spec: Spec, operations: Sequence[Operation], flags: Mapping[str, Any]
) -> str:
    queries, notes = queries_for(
        spec,
        operations,
        longest_name=_longest_name(scaffold.name, scaffold.name),
        read_only=flags["read_only"],
    )
    if not queries:
        raise ConfigError("\n".join([*notes, "Nothing was written."]))
    declared, login_notes = choose_login(spec, operations, flags["scheme"])
    # The spec is untrusted, so a ${NAME} in it must not read the operator's variables.
    login = with_flags(Login(*map(escaped, declared)), flags)
    if login.type == declared.type and not flags["auth"]:
        notes += login_notes
    if login == declared:
        notes += prefix_advice(spec, login)
    if not flags["read_only"]:
        notes.append('Set "read_only": true on each query that only reads. The method is not proof of that.')
    base_path = escaped(spec.base_path)
    url = (flags["url"] or scaffold.variable("URL")).rstrip("/").removesuffix(base_path) + base_path
    scaffold.add_api(url, login, flags["ca_cert"], protected_network=flags["protected_network"])
    scaffold.blocks["queries"] = escaped(queries)
    scaffold.title = escaped(spec.title)
    return scaffold.write(notes)


def _add_to_config(file: str, spec: Spec, operations: Sequence[Operation], *, read_only: bool) -> str:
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
        longest_name=_longest_name(config.server.name, config.server.tool_prefix),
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


def _longest_name(server: str, prefix: str) -> int:
    return MAX_NAME_LENGTH - len(f"{server}{prefix}_")
