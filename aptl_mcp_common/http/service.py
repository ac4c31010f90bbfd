"""Builds a request, adds the credentials, sends it within the timeout and checks the status."""

import itertools
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any

import anyio

from ..config.api import Api, WazuhJwtAuth
from ..errors import ToolError
from ..redaction.names import is_credential_name
from ..redaction.secrets import Secrets, redact
from ..util.replies import to_json
from . import urls
from .auth import SharedLogin, auth_header, secrets_among, secrets_of
from .connections import Connections, Request
from .headers import base_headers, caller_headers
from .responses import Response, status_error, without_fields
from .retries import retry_delay
from .tls import TLSPolicy

_JSON = "application/json"


class Service:
    """A client for one base URL, with its credentials and TLS policy.

    It adds its credentials and tokens to `secrets`, and redacts those in the errors that it raises.
    """

    def __init__(self, api: Api, secrets: Secrets) -> None:
        secrets.add(*secrets_of(api.auth), *secrets_among(api.default_headers))
        self._secrets = secrets
        self._base_url = api.base_url
        self._timeout_ms = api.timeout
        self._defaults = base_headers(api.default_headers)
        self._credentials = dict([auth_header(api.auth)] if api.auth else [])
        self._credential_headers = {*self._credentials, *filter(is_credential_name, self._defaults)}
        self._login = None
        if isinstance(api.auth, WazuhJwtAuth):
            url = api.auth.auth_url
            login_url = api.base_url + url if url.startswith("/") else url
            self._login = SharedLogin(partial(self._log_in, login_url))
            secrets.include(self._login.secrets)
        self._connections = Connections(TLSPolicy.of(api), api.max_response_bytes)

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        read_only: bool = False,
        hide: Collection[str] = (),
    ) -> Response:
        """Send one request, and return its response if the status is 2xx.

        Args:
            path: A path below the base URL. It may have a query string.
            params: Added to the query string. A list repeats its name, and None is left out.
            body: Text and bytes are sent unchanged, and anything else as JSON.
            read_only: The request changes nothing, so it is sent again if the service is busy,
                or a reused connection turns out to be closed.
            hide: Keys to remove from the response at any depth, even if it is an error.

        Raises:
            ToolError: The request failed. If the service answered, the error's
                `details` have `status` and `data`.
        """
        try:
            url = urls.below(self._base_url, path, params or {})
            content, content_type = self._encode(body)
        except ValueError as error:  # infinity, half a surrogate pair, or an object with no JSON form
            raise ToolError(f"The request cannot be encoded: {self._redact(str(error))}.") from None
        from_call = caller_headers(headers or {}, self._credential_headers)
        request = Request(
            method.upper(),
            url,
            {"accept": _JSON, **self._defaults, **content_type, **from_call, **self._credentials},
            content,
            read_only,
        )
        return await self._fetch(request, hide)

    async def download(self, path: str) -> bytes:
        """Return the bytes of the file at `path`. It raises the same errors as `request`."""
        headers = {"accept": "*/*", **self._defaults, **self._credentials}
        request = Request("GET", urls.below(self._base_url, path, {}), headers, read_only=True, binary=True)
        return (await self._fetch(request))._file

    async def close(self) -> None:
        """Drop the connections and the token. A later request makes new ones."""
        if self._login:
            await self._login.close()
        await self._connections.close()

    async def _fetch(self, request: Request, removed_keys: Collection[str] = ()) -> Response:
        send = self._send_with_retries if request.read_only else self._send
        with self._secrets.activate():
            response = without_fields(removed_keys, await self._send_with_timeout(request, send))
            if not 200 <= response.status < 300:
                raise status_error(str(request), response)
        return response

    def _redact(self, text: str) -> str:
        with self._secrets.activate():
            return redact(text)

    def _encode(self, body: Any) -> tuple[bytes, dict[str, str]]:
        if body is None:
            return b"", {}
        if isinstance(body, str | bytes):
            content = body.encode() if isinstance(body, str) else body
            return content, {"content-type": "application/octet-stream"}
        return to_json(body).encode(), {"content-type": self._defaults.get("content-type", _JSON)}

    async def _send_with_timeout(
        self, request: Request, send: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        with anyio.move_on_after(self._timeout_ms / 1000):
            return await send(request)
        raise request.failure(f"{request} timed out after {self._timeout_ms} ms (timeout).")

    async def _send_with_retries(self, request: Request) -> Response:
        for attempt in itertools.count(1):
            response = await self._send(request)
            delay = retry_delay(response, attempt)
            if delay is None or anyio.current_time() + delay >= anyio.current_effective_deadline():
                break
            await anyio.sleep(delay)
        return response

    async def _send(self, request: Request) -> Response:
        async def send_with_token(token: str) -> Response:
            request.headers = {**request.headers, "authorization": f"Bearer {token}"}
            response = await self._connections.send(request)
            request.sent = response.status != 401  # a 401 means that the request had no effect
            return response

        return await (self._login.send(send_with_token) if self._login else self._connections.send(request))

    async def _log_in(self, url: str) -> Response:
        headers = {"accept": _JSON, **self._defaults, **self._credentials}
        return await self._send_with_timeout(
            Request("POST", url, headers, read_only=True), self._connections.send
        )
