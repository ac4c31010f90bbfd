"""What a query's `handler` is given: Python code for a tool that needs more than its one request."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..config.queries import Query
from ..http import urls
from ..tool import CallContext, Reply
from .client import ServerClient
from .error_rules import apply_error_rules
from .services import Services

_ROOM_FOR_WARNING = 1000

Send = Callable[[Mapping[str, Any], CallContext, Mapping[str, Any]], Awaitable[Reply]]


@dataclass(frozen=True)
class HandledCall:
    """One call of a query that has a handler."""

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
