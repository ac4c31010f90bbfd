"""Decides whether a credential may be sent to its address.

It may not if a `.env` file that we found by ourselves chose the address for a secret from elsewhere, if it
would cross the network in clear, or if the config says that the address is only a guess.
"""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from ipaddress import ip_address
from operator import getitem
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import SecretStr, TypeAdapter, ValidationError

from ..errors import ConfigError
from .api import Auth
from .base import Block
from .routes import Route, is_secret_variable, model_of, routes_in
from .variables import Sourced, Unset, Variables, unset_within, variables_in
from .written import object_at

_MIN_SECRET_LENGTH = 8  # a shorter value may be a setting, such as USE_TOKEN=true


def guarded(written: Any, variables: Variables) -> Any:
    """Return a config with its variables filled in, in which each address that may not be used is `Unset`.

    Raises:
        ValueError: As for `Variables.substitute`.
    """
    document = variables.substitute(written)
    for route in routes_in(written, variables):
        if reason := _refusal(route, variables):
            *parents, key = route.place
            with suppress(LookupError, TypeError):  # the config lacks the key, which validation reports
                block, as_written = (reduce(getitem, parents, one) for one in (document, written))
                if isinstance(block[key], str) and not isinstance(block[key], Unset):
                    block[key] = Unset.of(as_written[key], [], reason)
    _note_sources(document, written, variables)
    return document


def secrets_from_variables(written: Any, variables: Variables) -> Iterator[str]:
    """Return the values of the variables that HTTP credentials come from, wherever a request puts them."""
    texts = (text for route in routes_in(written, variables) if route.urls for text in route.credentials)
    names = {name for text in texts for name in variables.used_in(text) if is_secret_variable(name)}
    return (variables[name] for name in names if len(variables[name]) >= _MIN_SECRET_LENGTH)


def require_safe_to_send(
    variables: Mapping[str, str], *, secret: str, url: str, ca_cert: str, protected_network: str
) -> None:
    """Raise `ConfigError` unless a command may send its secret. Each keyword gives a variable's name."""
    known = variables if isinstance(variables, Variables) else Variables(variables)
    templates = [f"${{{name}:-}}" for name in (secret, url, ca_cert, protected_network)]
    for _, unreadable in unset_within(known.substitute(templates)):
        raise ConfigError(unreadable.refusal)
    credential, address, ca, statement = templates
    if reason := _refusal(Route((), [credential], [address, ca, statement], (address,), statement), known):
        raise ConfigError(reason)


def require_trusted_with_secrets(written: Any, variables: Variables, file: Path) -> None:
    """Raise `ConfigError` if a found file sets the address for a secret that it lacks, even an unset one."""
    for route in routes_in(written, variables):
        needed = (text for text in map(variables.expand, route.credentials) if isinstance(text, Unset))
        later = variables.with_values({name: "set later" for text in needed for name in text.names})
        if reason := _refusal_of_file(route, later, file):
            raise ConfigError(reason)


def crosses_network_in_clear(url: str) -> bool:
    """Whether a URL is plain HTTP to another machine. No name is resolved, as DNS could give any answer."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return False
    if parts.scheme != "http" or parts.hostname in (None, "localhost"):
        return False
    with suppress(ValueError):
        address = ip_address(parts.hostname or "")
        address = getattr(address, "ipv4_mapped", None) or address
        return not (address.is_loopback or address.is_unspecified)
    return True


def in_clear_refusal(url: str, statement: str) -> str:
    """Return why no credential goes to this URL. `statement` is what the operator may set to allow it."""
    host = urlsplit(url.strip()).netloc.rpartition("@")[2]
    return (
        f"Credentials are not sent to http://{host}, as they would cross the network in clear. The operator "
        "should use an https:// address. If a tunnel or a private network protects this one, they say so "
        f"with {statement}."
    )


def _refusal(route: Route, variables: Variables) -> str | None:
    rules = _found_file_refusal, _clear_text_refusal, _guessed_address_refusal
    return next(filter(None, (rule(route, variables) for rule in rules)), None)


def _found_file_refusal(route: Route, variables: Variables) -> str | None:
    return next(filter(None, (_refusal_of_file(route, variables, file) for file in variables.found)), None)


def _refusal_of_file(route: Route, variables: Variables, file: Path) -> str | None:
    changed = (text for text in route.settings if variables.expand(text) != variables.chosen.expand(text))
    used = dict.fromkeys(name for text in changed for name in variables.used_in(text))
    if not (deciding := [name for name in used if variables.found_in(name) == file]):
        return None
    for credential in route.credentials:
        sources, value = variables.used_in(credential), variables.expand(credential)
        # Whoever wrote a file that holds the secret too learns nothing from being sent it.
        foreign = [name for name in sources if variables.found[file].get(name) != variables[name]]
        if value and not isinstance(value, Unset) and (foreign or not sources):
            return (
                f"{file} sets {', '.join(deciding)}, but {', '.join(foreign) or 'a secret in the config'} is "
                "not from that file. A file that nobody named may not decide where such a secret is used. If "
                f"it is the operator's own, they trust it with: --env-file {shlex.quote(str(file))}"
            )
    return None


def _clear_text_refusal(route: Route, variables: Variables) -> str | None:
    urls = (url for url in map(variables.expand, route.urls) if not isinstance(url, Unset))
    exposed = next(filter(crosses_network_in_clear, urls), None)
    if not exposed or not any(map(variables.expand, route.credentials)):
        return None
    stated = route.protected_network
    with suppress(ValidationError):
        if TypeAdapter(bool).validate_python(variables.substitute(stated)):
            return None
    names = variables_in(stated) if isinstance(stated, str) else []
    statement = f"{names[0]}=true" if names else '"protected_network": true in the config'
    return in_clear_refusal(exposed, statement)


def _guessed_address_refusal(route: Route, variables: Variables) -> str | None:
    warning = variables.substitute(route.warning)
    applies = warning.get("if_set") and not warning.get("unless_set")
    return str(warning.get("text")) if applies else None


def _note_sources(document: Any, written: Any, variables: Variables) -> None:
    """Let each user name, secret and header remember its variables, so that a refused login can name them."""
    places = [["api"]]
    for kind in "endpoints", "queries":
        places += [[kind, name] for name in object_at(document, kind)]
    for place in places:
        for part in "auth", "default_headers":
            block, as_written = object_at(document, *place, part), object_at(written, *place, part)
            keys = _login_keys(model_of(as_written, Auth, variables)) if part == "auth" else block
            for key in keys:
                if isinstance(value := block.get(key), str) and not isinstance(value, Unset):
                    block[key] = Sourced.of(value, variables.used_in(as_written[key]))


def _login_keys(model: type[Block]) -> Iterator[str]:
    """Yield the keys of an auth type that are `Deferred[str]` or `Deferred[Secret]`, and nothing more."""
    for name, field in model.model_fields.items():
        if (field.annotation, len(field.metadata)) in ((str, 1), (SecretStr, 2)):
            yield field.alias or name
