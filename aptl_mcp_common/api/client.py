"""Loads the Python tools and handlers that a config names, and gives them a way to send requests."""

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module, util
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from ..blocks import with_redacted_reply
from ..config.queries import Query
from ..config.vocabulary import Vocabulary
from ..errors import ConfigError, suggestion
from ..http import urls
from ..http.responses import Response
from ..redaction.secrets import redact
from ..tool import CallContext, Reply, Tool, with_facts_from_reply
from .replies import apply_error_rules
from .services import Services

_ROOM_FOR_WARNING = 1000

Send = Callable[[Mapping[str, Any], CallContext, Mapping[str, Any]], Awaitable[Reply]]


class ServerClient:
    """A client for a server's `api` and `endpoints`. It shares connections and logins with the queries."""

    def __init__(self, services: Services) -> None:
        self._services = services

    def base_url(self, endpoint: str | None = None) -> str:
        """Return the base URL of the named endpoint, or of `api`."""
        return self._services.base_url(endpoint)

    async def request(
        self,
        method: str,
        path: str,
        *,
        endpoint: str | None = None,
        params: Mapping[str, Any] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        read_only: bool = False,
    ) -> Response:
        """Send a request to the named endpoint, or to `api`, as `HTTPClient.request` does.

        Each `{name}` in `path` is filled from `params`, as one percent-encoded segment. The endpoint's
        `error` and `hide` rules are applied to the response.
        """
        rules = self._services.endpoint(endpoint)
        path, params = urls.fill(path, params or {})
        service = self._services.service(endpoint)
        request = service.build(method, path, params=params, body=body, headers=headers, read_only=read_only)
        return await service.fetch(request, rules.hide, partial(apply_error_rules, [rules], {}))


@dataclass(frozen=True)
class HandledCall:
    """One call of a query that has a handler, which is code for a tool that needs more than one request."""

    arguments: Mapping[str, Any]
    """The caller's arguments, validated and with their defaults."""
    query: Query
    _context: CallContext
    _services: Services
    _send: Send

    @property
    def is_raw(self) -> bool:
        """Whether the caller wrote part of the request."""
        return bool(self.arguments.get("params") or self.arguments.get("body"))

    @property
    def vocabulary(self) -> Vocabulary | None:
        """The service and the version that the config names, if it does."""
        return self._services.vocabulary

    @property
    def client(self) -> ServerClient:
        """The client of Python tools, for a request that `read` cannot send."""
        return ServerClient(self._services)

    async def send(self, *, body: Mapping[str, Any] | None = None, **arguments: Any) -> Reply:
        """Send the query's own request, and return its reply. A page leaves room for a warning.

        Args:
            body: Keys that replace those of the request's body. `None` removes one.
            arguments: They replace the caller's, and are not validated.
        """
        limit = self._context.reply_limit
        context = replace(self._context, reply_limit=limit - min(_ROOM_FOR_WARNING, limit // 4))
        return await self._send({**self.arguments, **arguments}, context, body or {})

    async def read(
        self, method: str, path: str, *, params: Mapping[str, Any] | None = None, body: Any = None
    ) -> Any:
        """Send a request that changes nothing to the query's service, and return the response's data."""
        service, _, _ = self._services.locate(self.query)
        rules = self._services.endpoint(self.query.endpoint)
        path, params = urls.fill(path, params or {})
        request = service.build(method, path, params=params, body=body, read_only=True)
        hide = [*rules.hide, *self.query.hide]
        return (await service.fetch(request, hide, partial(apply_error_rules, [rules], {}))).data

    def redact(self, text: str) -> str:
        """Hide the server's secrets in text that came from `read`."""
        return self._services.secrets.redact(text)


Handler = Callable[[HandledCall], Awaitable[Reply]]


def tools_from(reference: str, services: Services) -> list[Tool]:
    """Import `module:factory`, call it with the server's client, and return its tools."""
    with _as_config_error("tools", reference):
        tools = list(_imported("tools", reference)(ServerClient(services)))
    if not all(isinstance(tool, Tool) for tool in tools):
        raise ConfigError(f"tools: {reference} must return a list of Tool.")
    return [with_facts_from_reply(with_redacted_reply(services.secrets, tool)) for tool in tools]


def handler_from(reference: str) -> Handler:
    """Import a query's handler from `module:name`."""
    with _as_config_error("handler", reference):
        handler: Handler = _imported("handler", reference)
    if not iscoroutinefunction(handler):
        raise ConfigError(f"handler: {reference} must be an async function.")
    return handler


def _imported(key: str, reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    names = vars(_import_file(source) if source.endswith(".py") else import_module(source))
    if name not in names:
        raise ConfigError(f"{key}: {source} has no {name}.{suggestion(name, names)}")
    return names[name]


@contextmanager
def _as_config_error(key: str, reference: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(redact(str(error))) from None
    except Exception as error:
        raise ConfigError(
            f"{key}: {reference} failed: {type(error).__name__}: {redact(str(error))}"
        ) from error


def _import_file(path: str) -> ModuleType:
    # The module is named after its whole path, so that it cannot shadow another.
    spec = util.spec_from_file_location(path.replace(".", "_"), path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
