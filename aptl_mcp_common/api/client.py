"""The HTTP client that is given to a config's Python tools."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ..http import urls
from ..http.responses import Response
from .error_rules import apply_error_rules
from .services import Services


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
