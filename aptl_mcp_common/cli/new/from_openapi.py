"""Lists an OpenAPI file's operations, and adds the chosen ones to a new server as queries."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...config.variables import escaped
from ...errors import ConfigError
from ..openapi.queries import queries_for
from ..openapi.spec import Node, Operation, Spec
from .scaffold import Scaffold

_WAZUH_LOGIN = "/security/user/authenticate"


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
        width = max(len(one.short_id) for one in operations)
        lines += [
            tag,
            *(f"  {one.short_id:{width}}  {one.route}  {one.summary}".rstrip() for one in operations),
        ]
    return "\n".join([*lines, "", "Nothing was written. Choose with --operation ID... or --tag TAG."])


def add_operations(
    scaffold: Scaffold,
    spec: Spec,
    operations: Sequence[Operation],
    *,
    url: str | None,
    auth: str | None,
    header: str | None,
    ca_cert: str | None,
    read_only: bool,
) -> None:
    """Add an `api` block to the scaffold, and a query for each operation that can be written as one."""
    queries, notes = queries_for(
        spec, operations, longest_name=scaffold.longest_tool_name, read_only=read_only
    )
    if not queries:
        raise ConfigError("\n".join([*notes, "Nothing was written."]))
    declared, declared_header = _auth_from(spec.login_schemes(operations))
    if not (auth or declared):
        notes.append("The spec's authentication scheme is not supported. Choose another with --auth.")
    if not auth and any(one.path.endswith(_WAZUH_LOGIN) for one in spec.operations):
        notes.append(
            "This service's tokens come from a login and soon expire. To log in with a user name and a "
            "password instead, delete the two files and run this again with --auth wazuh-jwt."
        )
    elif not auth and (others := _needing_another_login(spec, operations, (declared, declared_header))):
        notes.append(f"The spec gives another login for {', '.join(others)}. Put them in a second config.")
    if not read_only:
        notes.append('Set "read_only": true on each query that only reads. The method is not proof of that.')
    # The spec is untrusted, so a ${NAME} in it must not read the operator's variables.
    base_path = escaped(spec.base_path)
    url = (url or scaffold.variable("URL")).rstrip("/").removesuffix(base_path) + base_path
    scaffold.add_api(url, auth or declared or "none", header or escaped(declared_header), ca_cert)
    scaffold.blocks["queries"] = escaped(queries)
    scaffold.title = escaped(spec.title)
    scaffold.notes += notes


def _needing_another_login(
    spec: Spec, operations: Sequence[Operation], login: tuple[str | None, str]
) -> list[str]:
    return [
        one.short_id
        for one in operations
        if one.node.get("security")
        and login not in (_auth_from([scheme]) for scheme in spec.login_schemes([one]))
    ]


def _auth_from(schemes: Iterable[Node]) -> tuple[str | None, str]:
    """Return the first supported auth type and its header. The type is `None` if none is supported."""
    kind: str | None = "none"
    for scheme in schemes:
        kind, style = None, str(scheme.get("scheme")).lower()
        if scheme.get("type") == "apiKey" and scheme.get("in") == "header":
            # Swagger 2 has no bearer scheme, so some specs write one as the header "Authorization: Bearer".
            header, _, prefix = str(scheme.get("name")).partition(":")
            return ("bearer" if prefix.strip().lower() == "bearer" else "apikey"), header
        if scheme.get("type") == "basic":
            return "basic", "Authorization"
        if scheme.get("type") == "http" and style in ("basic", "bearer"):
            return style, "Authorization"
        if scheme.get("type") in ("oauth2", "openIdConnect"):
            return "bearer", "Authorization"
    return kind, "Authorization"
