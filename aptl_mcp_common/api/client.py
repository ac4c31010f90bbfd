"""`ServerClient`: what a config's Python tools reach its services with."""

from collections.abc import Mapping
from typing import Any

from ..http import urls
from ..http.responses import Response
from .error_rules import verdict
from .services import Services


class ServerClient:
    """A server's `api` and `endpoints`, with the connections and logins that its queries use."""

    def __init__(self, services: Services) -> None:
        self._services = services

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
        """As `HTTPClient.request`, under the `error` and `hide` of `api` or of the named endpoint.

        Each `{name}` in `path` is filled from `params`, as one encoded segment.
        """
        rules = self._services.endpoint(endpoint)
        path, params = urls.fill(path, params or {})
        response = await self._services.service(endpoint).request(
            method, path, params=params, body=body, headers=headers, read_only=read_only, hide=rules.hide
        )
        with self._services.secrets.activate():
            verdict([rules], {}, response)
        return response
