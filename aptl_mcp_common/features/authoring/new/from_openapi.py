"""Lists an OpenAPI file's operations, and adds the chosen ones to a new server as queries."""

from collections.abc import Mapping, Sequence
from typing import Any

from aptl_mcp_common.config.variables import escaped
from aptl_mcp_common.errors import ConfigError

from ..openapi.logins import Login, choose_login, describe_schemes, prefix_advice
from ..openapi.queries import queries_for
from ..openapi.spec import Operation, Spec
from .scaffold import Scaffold, with_flags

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


def add_operations(
    scaffold: Scaffold, spec: Spec, operations: Sequence[Operation], flags: Mapping[str, Any]
) -> None:
    """Add an `api` block to the scaffold, and a query for each operation that can be written as one."""
    queries, notes = queries_for(
        spec, operations, longest_name=scaffold.longest_tool_name, read_only=flags["read_only"]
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
    scaffold.notes += notes
