"""The path of one request: build it, add the credentials, send it within the deadline, judge the answer."""

import itertools
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import Any

import anyio

from ..config.api import Api, WazuhJwtAuth
from ..errors import ToolError
from ..redaction.fields import without_fields
from ..redaction.secrets import Secrets
from ..util.replies import to_json
from . import urls
from .auth import SharedLogin, header_of, looks_secret, secrets_among, secrets_of
from .connections import Connections, Request
from .headers import configured, from_caller
from .responses import Response, refusal
from .retries import pause_after
from .tls import TLSPolicy

_JSON = "application/json"


class Service:
    """One base URL, with its credentials and TLS. Each secret that it meets goes into `secrets`."""

    def __init__(self, api: Api, secrets: Secrets) -> None:
        for secret in (*secrets_of(api.auth), *secrets_among(api.default_headers)):
            secrets.add(secret)
        self._base_url = api.base_url
        self._timeout_ms = api.timeout
        self._defaults = configured(api.default_headers)
        self._credentials = dict([header_of(api.auth)] if api.auth else [])
        self._reserved = {*self._credentials, *filter(looks_secret, self._defaults)}
        self._login = None
        if isinstance(api.auth, WazuhJwtAuth):
            url = api.auth.auth_url
            login_url = api.base_url + url if url.startswith("/") else url
            self._login = SharedLogin(partial(self._log_in, login_url), secrets)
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
        """Send one request, and return its answer if the status is 2xx.

        Args:
            path: Below the base URL. It may have a query string.
            params: Added to the query string. A list repeats its name, and None is left out.
            body: Text and bytes go as they are, and anything else as JSON.
            read_only: The request changes nothing, so it is sent again if the service is busy,
                or a reused connection turns out to be closed.
            hide: Keys to take out of the answer, at any depth, also if it is an error.

        Raises:
            ToolError: If the service answered, its `details` have `status` and `data`.
        """
        try:
            url = urls.below(self._base_url, path, params or {})
            content, described = self._encode(body)
        except ValueError as error:  # infinity, half a surrogate pair, or an object with no JSON form
            raise ToolError(f"The request cannot be encoded: {error}.") from None
        own = from_caller(headers or {}, self._reserved)
        request = Request(
            method.upper(),
            url,
            {"accept": _JSON, **self._defaults, **described, **own, **self._credentials},
            content,
            read_only,
        )
        send = self._send_patiently if read_only else self._send
        response = without_fields(hide, await self._in_time(request, send))
        if not 200 <= response.status < 300:
            raise refusal(str(request), response)
        return response

    async def download(self, path: str) -> bytes:
        """The bytes of the file at `path`. It fails as `request` does."""
        headers = {"accept": "*/*", **self._defaults, **self._credentials}
        request = Request("GET", urls.below(self._base_url, path, {}), headers, read_only=True, binary=True)
        response = await self._in_time(request, self._send_patiently)
        if not 200 <= response.status < 300:
            raise refusal(str(request), response)
        return response._file

    async def close(self) -> None:
        """Drop the connections and the token. A later request makes new ones."""
        if self._login:
            await self._login.close()
        await self._connections.close()

    def _encode(self, body: Any) -> tuple[bytes, dict[str, str]]:
        if body is None:
            return b"", {}
        if isinstance(body, str | bytes):
            content = body.encode() if isinstance(body, str) else body
            return content, {"content-type": "application/octet-stream"}
        return to_json(body).encode(), {"content-type": self._defaults.get("content-type", _JSON)}

    async def _in_time(self, request: Request, send: Callable[[Request], Awaitable[Response]]) -> Response:
        with anyio.move_on_after(self._timeout_ms / 1000):
            return await send(request)
        raise request.failure(f"{request} timed out after {self._timeout_ms} ms (timeout).")

    async def _send_patiently(self, request: Request) -> Response:
        for attempt in itertools.count(1):
            response = await self._send(request)
            pause = pause_after(response, attempt)
            if pause is None or anyio.current_time() + pause >= anyio.current_effective_deadline():
                break
            await anyio.sleep(pause)
        return response

    async def _send(self, request: Request) -> Response:
        async def with_token(token: str) -> Response:
            request.headers = {**request.headers, "authorization": f"Bearer {token}"}
            response = await self._connections.send(request)
            request.sent = response.status != 401
            return response

        return await (self._login.send(with_token) if self._login else self._connections.send(request))

    async def _log_in(self, url: str) -> Response:
        headers = {"accept": _JSON, **self._defaults, **self._credentials}
        return await self._in_time(Request("POST", url, headers, read_only=True), self._connections.send)
