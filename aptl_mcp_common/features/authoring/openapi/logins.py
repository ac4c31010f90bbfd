"""Chooses how a new server logs in, from a spec's security schemes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from aptl_mcp_common.errors import ConfigError, suggestion

from .spec import Node, Operation, Spec, first_paragraph

_WAZUH_LOGIN = "/security/user/authenticate"
_SPEAKS_OF_PREFIX = re.compile(r"prefix|prepend|preced|followed by", re.IGNORECASE)


class Login(NamedTuple):
    """An auth type. For `apikey`, it also has the header and the text that goes before the key."""

    type: str = "none"
    header: str = "Authorization"
    prefix: str = ""


def login_of(scheme: Node) -> Login | None:
    """Return the login that a security scheme describes, or `None` if a config cannot express it."""
    kind, style, name = scheme.get("type"), str(scheme.get("scheme")).lower(), str(scheme.get("name"))
    if kind == "apiKey" and scheme.get("in") == "header":
        # Swagger 2 has no bearer scheme, so some specs write one as the header "Authorization: Bearer".
        header, _, prefix = (part.strip() for part in name.partition(":"))
        return Login("bearer") if prefix.lower() == "bearer" else Login("apikey", header, prefix)
    if kind == "apiKey" and scheme.get("in") == "cookie":
        return Login("apikey", "Cookie", f"{name}=")
    if kind == "basic" or (kind == "http" and style == "basic"):
        return Login("basic")
    if kind in ("oauth2", "openIdConnect") or (kind == "http" and style == "bearer"):
        return Login("bearer")
    return None


def describe_schemes(spec: Spec) -> list[str]:
    """Return a line for each security scheme, with its name and what it sends."""
    lines = []
    for name, scheme in spec.security_schemes.items():
        login = login_of(scheme)
        sends = f"a key in {login.header}" if login and login.type == "apikey" else login and login.type
        lines.append(
            f"  {name}  {sends or 'not supported'}  {first_paragraph(scheme.get('description'), 120)}"
        )
    return [line.rstrip() for line in lines]


def choose_login(spec: Spec, operations: Sequence[Operation], wanted: str | None) -> tuple[Login, list[str]]:
    """Return the login of the scheme named `wanted`, or else of the first usable one, and notes on it."""
    logins = {name: login_of(scheme) for name, scheme in spec.security_schemes.items()}
    required = (name for one in operations for names in spec.security_of(one) for name in names)
    offered = [*dict.fromkeys(required)] or [*logins]
    usable = [name for name in offered if logins.get(name)]
    chosen = _named(spec, wanted) if wanted else next(iter(usable), "")
    login, notes = logins.get(chosen), []
    if wanted and not login:
        raise ConfigError(f"The scheme {chosen} is not supported. Choose another, or give --auth.")
    if offered and not login:
        notes.append("The spec's authentication scheme is not supported. Choose another with --auth.")
    if not wanted and (others := [name for name in usable if logins[name] != login]):
        notes.append(f"It logs in with the scheme {chosen}. --scheme chooses another: {', '.join(others)}.")
    if any(one.path.endswith(_WAZUH_LOGIN) for one in spec.operations):
        notes.append(
            "This service's tokens come from a login and soon expire. To log in with a user name and a "
            "password instead, delete the two files and run this again with --auth wazuh-jwt."
        )
    elif login:
        notes += _unmet_requirements(spec, operations, {name for name in logins if logins[name] == login})
    return login or Login(), notes


def prefix_advice(spec: Spec, login: Login) -> list[str]:
    """Return a note if the scheme's description asks for text before the key. It has no field for that."""
    schemes = (scheme for scheme in spec.security_schemes.values() if login_of(scheme) == login)
    texts = (first_paragraph(scheme.get("description"), 200) for scheme in schemes)
    return [
        f"The spec says of the key: {text} Put that text in the variable, or give it as --prefix."
        for text in texts
        if login.type == "apikey" and _SPEAKS_OF_PREFIX.search(text)
    ][:1]


def _named(spec: Spec, wanted: str) -> str:
    schemes = spec.security_schemes
    alike = [name for name in schemes if name.casefold() == wanted.casefold()]
    if wanted in schemes or alike:
        return wanted if wanted in schemes else alike[0]
    problem = f"The spec has no security scheme {wanted}.{suggestion(wanted, schemes)}"
    raise ConfigError("\n".join([problem, *describe_schemes(spec)]))


def _unmet_requirements(spec: Spec, operations: Sequence[Operation], sent: set[str]) -> list[str]:
    others, missing = [], set()
    for operation in operations:
        accepted = [set(names) for names in spec.security_of(operation)]
        if not accepted or any(names <= sent for names in accepted):
            continue
        if partly := next((names for names in accepted if names & sent), None):
            missing |= partly - sent
        else:
            others.append(operation.short_id)
    notes = [f"The spec gives another login for {', '.join(others)}. Put them in a second config."]
    also = [f"The spec also needs {', '.join(sorted(missing))}. Set it in api.default_headers."]
    return (notes if others else []) + (also if missing else [])
