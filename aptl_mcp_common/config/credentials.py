"""Finds each way by which a config's credentials leave this machine, and decides whether they may.

They may not if a `.env` file that we found by ourselves chose the address for a secret from elsewhere, if
they would cross the network in clear, or if the config says that the address is only a guess.
"""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from ipaddress import ip_address
from operator import getitem
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import SecretStr, TypeAdapter, ValidationError

from .. import plugins
from ..errors import ConfigError
from ..redaction.names import is_credential_name, is_key_name
from .api import Auth, AuthAndTLS
from .base import Block, keys_of, values_within
from .containers import ChannelType
from .models import Config
from .placeholders import IN_URL, texts_in
from .problems import Place
from .typed import ADDRESS, TypedBlock, block_model, texts_of_type
from .variables import Sourced, Unset, Variables, unset_within, variables_in
from .written import Json, as_object, bases_of, endpoint_of, object_at

_MIN_SECRET_LENGTH = 8  # a shorter value may be a setting, such as USE_TOKEN=true
_CONNECTION_KEYS = ("base_path", "pin_file", *(key for key in AuthAndTLS.model_fields if key != "auth"))
_SSH_KEYS = ("container_ip", "ssh_port", "ssh_config", "host_key_fingerprint", "known_hosts")

ROUTE_KEYS = ("baseUrl", "auth", "default_headers", "warning", *_CONNECTION_KEYS)
"""The keys of an endpoint that its routes depend on."""


@dataclass(frozen=True)
class Route:
    """Some credentials, and the settings that decide who gets them. All are templates, as written."""

    place: Place
    """The key that holds the address."""
    credentials: list[str]
    settings: list[str]
    """The addresses, and the settings for the certificate or host key to expect there."""
    urls: tuple[str, ...] = ()
    """The URLs that get the credentials."""
    protected_network: object = False
    warning: Json = field(default_factory=dict)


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
    for name, one in model.model_fields.items():
        if (one.annotation, len(one.metadata)) in ((str, 1), (SecretStr, 2)):
            yield keys_of(model)[name]


def routes_in(config: object, variables: Variables) -> Iterator[Route]:
    """Yield a route for each login, endpoint, query and plug-in. The config need not be valid."""
    config = as_object(config)
    for name in object_at(config, "containers"):
        container = object_at(config, "containers", name)
        jump_host = object_at(container, "jump_host")
        yield _ssh_route(("containers", name, "jump_host"), jump_host, {})
        yield _ssh_route(("containers", name), container, jump_host)
        yield from _routes_of_block(("containers", name, "channel"), config, ChannelType, variables)
    for place in [("api",), *(("endpoints", name) for name in object_at(config, "endpoints"))]:
        api = object_at(config, *place)
        yield _http_route((*place, "baseUrl"), api, api.get("baseUrl"), [], variables)
    for name in object_at(config, "queries"):
        if route := _query_route(name, config, variables):
            yield route
    for key in (key for key in config if key not in Config.model_fields and object_at(config, key)):
        with suppress(ConfigError):  # the config is then refused
            extension = plugins.find("block", key)
            model = extension and block_model(extension)
            if extension and model and (not extension.is_ours or issubclass(model, TypedBlock)):
                yield from _routes_of_block((key,), config, model, variables)


def model_of(block: Json, base: type[Block], variables: Variables) -> type[Block]:
    """Return the model of a block, which its `type` may choose. It has no keys if the block is unusable."""
    if not block:
        return Block
    if not issubclass(base, TypedBlock):
        return base
    with suppress(ConfigError):
        return base.model_named(variables.expand(str(block.get("type")))) or Block
    return Block


def is_secret_variable(name: str) -> bool:
    """Whether a variable's name marks it as a credential. `API_TOKEN` is one, and `TOKEN_URL` is not."""
    return is_key_name(name) or (is_credential_name(name) and is_credential_name(name.rpartition("_")[2]))


def _ssh_route(place: tuple[str, ...], login: Json, jump_host: Json) -> Route:
    # A key is never sent, so one that the config names may be used with any address. One that a variable
    # names is the operator's choice for the address that they expect.
    keys = [f"${{{name}:-}}" for key in _texts(login.get("ssh_key")) for name in variables_in(key)]
    settings = _texts(*(one.get(key) for one in (login, jump_host) for key in _SSH_KEYS))
    return Route((*place, "container_ip"), [*_texts(login.get("ssh_password")), *keys], settings)


def _routes_of_block(
    place: tuple[str, ...], config: Json, base: type[Block], variables: Variables
) -> Iterator[Route]:
    """Yield the routes of an extension's block. Any of its texts may be an address, for all that we know."""
    block = object_at(config, *place)
    secrets = texts_of_type(model_of(block, base, variables), block, SecretStr)
    texts = {inner: text for inner, text in values_within(block) if isinstance(text, str)}
    settings = [text for inner, text in texts.items() if inner not in secrets]
    for inner, text in texts.items():
        if found := [text] if inner in secrets else list(_credential_variables(text)):
            yield Route((*place, *inner), found, settings, tuple(settings), block.get("protected_network"))


def _query_route(name: str, config: Json, variables: Variables) -> Route | None:
    """Return a query's route, or `None` if it is the same as its endpoint's."""
    query = object_at(config, "queries", name)
    url, endpoint = query.get("url"), query.get("endpoint")
    if not isinstance(url, str):
        return None
    api = endpoint_of({"endpoint": variables.substitute(endpoint)}, config)
    own = [*_credentials_in_url(url), *_credentials_in_request(query, object_at(config, "queries"))]
    settings = {**api, **{key: query[key] for key in AuthAndTLS.model_fields if key in query}}
    is_path = variables.expand(url).startswith("/")
    if is_path and not own and settings == api:
        return None
    if not is_path and _host_of(url, variables) != _host_of(api.get("baseUrl"), variables):
        settings |= {"default_headers": {}, "warning": {}}  # no credential of these goes there
    address = api.get("baseUrl") if is_path else url
    route = _http_route(("queries", name, "url"), settings, address, own, variables)
    # A variable at the start of the URL may turn another service's address into a path at this one.
    return replace(route, settings=_texts(*route.settings, endpoint, None if url.startswith("/") else url))


def _http_route(
    place: Place, api: Json, url: object, more_credentials: list[str], variables: Variables
) -> Route:
    auth, headers = as_object(api.get("auth")), as_object(api.get("default_headers"))
    model = model_of(auth, Auth, variables)
    credentials = [
        *texts_of_type(model, auth, SecretStr).values(),
        *_credentials_among(headers),
        *more_credentials,
    ]
    urls = [*_texts(url), *texts_of_type(model, auth, ADDRESS).values()]
    credentials += _credential_variables([urls, auth])
    hosts = [value for name, value in headers.items() if name.lower() == "host"]
    warning = as_object(api.get("warning"))
    settings = _texts(*urls, *hosts, warning.get("unless_set"), *map(api.get, _CONNECTION_KEYS))
    return Route(place, credentials, settings, tuple(urls), api.get("protected_network"), warning)


def _host_of(url: object, variables: Variables) -> str | None:
    with suppress(ValueError):
        return urlsplit(variables.expand(url).strip()).hostname if isinstance(url, str) else None
    return None


def _credentials_in_url(url: str) -> Iterator[str]:
    yield from _credential_variables(url)
    yield from _credentials_among(dict(parse_qsl(url.partition("?")[2])))


def _credentials_in_request(query: Json, queries: Json) -> Iterator[str]:
    """Yield the credentials in the `params` and `body` of a query, and of those that it extends."""
    for one in query, *bases_of(query, queries):
        for part in one.get("params"), one.get("body"):
            yield from _credentials_among(part)


def _credentials_among(values: object) -> Iterator[str]:
    """Yield each value whose key, and each variable whose name, marks it as a credential."""
    for name, value in as_object(values).items():
        is_setting = not isinstance(value, str) or IN_URL.match(value) or value.lower() in ("true", "false")
        if not is_setting and is_credential_name(name):
            yield value
    yield from _credential_variables(values)


def _credential_variables(value: object) -> Iterator[str]:
    for text in texts_in(value):
        for name in variables_in(text) if "${" in text else ():
            if is_secret_variable(name):
                yield f"${{{name}:-}}"


def _texts(*values: object) -> list[str]:
    return [value for value in values if isinstance(value, str)]
