"""What a config's Python code is given: a client for its tools, and a call for the handler of a query."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..config.queries import Query
from ..http import urls
from ..http.responses import Response
from ..tool import CallContext, Reply
from .error_rules import apply_error_rules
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
