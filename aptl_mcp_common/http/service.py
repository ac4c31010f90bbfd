"""Builds a request, adds the credentials, sends it within the timeout and checks the status."""

import itertools
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

import anyio

from ..concurrency.budgets import current_caller
from ..concurrency.worker_process import freed_later
from ..concurrency.workers import DEFAULT_SECONDS, run_in_worker, run_on_loop
from ..config.api import Api
from ..config.credentials import crosses_network_in_clear, in_clear_refusal
from ..errors import ToolError
from ..payloads.large_replies import call_and_cut
from ..payloads.replies import to_json
from ..redaction.names import is_credential_name
from ..redaction.secrets import Secrets, redact
from ..tool import Reply
from . import urls
from .auth import TokenAuth, credential_variables, headers_of, secrets_among, secrets_of
from .connections import Connections, Request, holding_memory
from .headers import base_headers, caller_headers
from .login import SharedLogin
from .responses import RawResponse, Response, advice_on, retry_after, status_error, without_fields
from .tls import TLSPolicy

T = TypeVar("T")

MAX_ATTEMPTS = 3

_TRANSIENT_STATUSES = {429, 502, 503, 504}
_FIRST_DELAY_SECONDS = 0.2
_JSON = "application/json"
_MAX_SHORT_RESPONSE_BYTES = 2**16


class Service:
    """A client for one base URL, with its credentials and TLS policy.

    It adds its credentials and tokens to `secrets`, and redacts those in the errors that it raises.
    """

    def __init__(self, api: Api, secrets: Secrets) -> None:
        secrets.add(*secrets_of(api.auth), *secrets_among(api.default_headers))
        self._secrets = secrets
        self._base_url = api.base_url
        self._timeout_ms = api.timeout
        variables = credential_variables(api.auth, api.default_headers)
        check_login = f"The operator should check {variables or 'the credentials in the config'}."
        self._advice = {"401": check_login, **api.advice}
        self._is_protected = api.protected_network
        self._defaults = base_headers(api.default_headers)
        self._credentials = headers_of(api.auth) if api.auth and not isinstance(api.auth, TokenAuth) else {}
        self._credential_headers = {*self._credentials, *filter(is_credential_name, self._defaults)}
        self._is_exposed = not api.protected_network and crosses_network_in_clear(api.base_url)
        self._login = None
        if isinstance(api.auth, TokenAuth):
            self._login = SharedLogin(api.auth, api, self._send_login, check_login)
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
        request = self.build(method, path, params=params, body=body, headers=headers, read_only=read_only)
        return await self.fetch(request, hide)

    def build(
        self,
        method: str,
        path: str,
        *,
        params: Mapping[str, Any] | None = None,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        read_only: bool = False,
    ) -> Request:
        """Return a request for `fetch` or `fetch_reply`. The arguments are those of `request`."""
        try:
            url = urls.below(self._base_url, path, params or {})
            content, content_type = self._encode(body)
        except ValueError as error:  # infinity, half a surrogate pair, or an object with no JSON form
            with self._secrets.activate():
                raise ToolError(f"The request cannot be encoded: {redact(str(error))}.") from None
        from_call = caller_headers(headers, self._credential_headers) if headers else {}
        return Request(
            method.upper(),
            url,
            {"accept": _JSON, **self._defaults, **content_type, **from_call, **self._credentials},
            content,
            read_only,
        )

    async def fetch(
        self, request: Request, hide: Collection[str], check: Callable[[Response], object] | None = None
    ) -> Response:
        """Send a request, and return its response once `check`, which must suit pickle, has passed it."""
        async with self._received(request) as raw:
            read: Callable[..., Response] = partial(_read, raw, str(request), self._advice, hide)
            if raw.is_small(hide) or current_caller.get() is None:  # outside a call, nobody else is waiting
                return await run_on_loop(read, partial(_checked, check))
            # The response keeps its parsed data, so the event loop need not parse it.
            return await _in_worker(request, partial(read, partial(_checked, check or attrgetter("data"))))

    async def fetch_reply(
        self, request: Request, hide: Collection[str], make_reply: Callable[[Response], Reply], limit: int
    ) -> Reply:
        """Send a request, and return the reply that `make_reply`, which must suit pickle, makes of it.

        A large response is never parsed in this process. Only the reply comes back, cut to `limit`.
        """
        async with self._received(request) as raw:
            read: Callable[..., Reply] = partial(_read, raw, str(request), self._advice, hide)
            if raw.is_small(hide):
                return await run_on_loop(read, make_reply)
            return await _in_worker(request, partial(call_and_cut, limit, read, partial(_kept, make_reply)))

    async def download(self, path: str) -> bytes:
        """Return the bytes of the file at `path`. It raises the same errors as `request`."""
        headers = {"accept": "*/*", **self._defaults, **self._credentials}
        request = Request("GET", urls.below(self._base_url, path, {}), headers, read_only=True)
        async with self._received(request) as raw:
            if not 200 <= raw.status < 300:
                raise status_error(str(request), _start_of(raw))
            return raw.content

    async def close(self) -> None:
        """Drop the connections and the token. A later request makes new ones."""
        if self._login:
            await self._login.close()
        await self._connections.close()

    @asynccontextmanager
    async def _received(self, request: Request) -> AsyncIterator[RawResponse]:
        """Yield the response. Until the block ends, its memory is counted and our secrets are active."""
        has_auth = self._credentials or self._login
        if self._is_exposed and (has_auth or any(map(is_credential_name, request.headers))):
            raise _in_clear(request.url)
        with self._secrets.activate(), holding_memory() as request.take_memory:
            yield await self._send_in_time(request)

    def _encode(self, body: Any) -> tuple[bytes, dict[str, str]]:
        if body is None:
            return b"", {}
        if isinstance(body, str | bytes):
            content = body.encode() if isinstance(body, str) else body
            return content, {"content-type": "application/octet-stream"}
        return to_json(body).encode(), {"content-type": self._defaults.get("content-type", _JSON)}

    async def _send_in_time(self, request: Request) -> RawResponse:
        """Send a request within the timeout. A read is sent again while the service is busy."""
        send = self._connections.send
        with anyio.move_on_after(self._timeout_ms / 1000):
            for attempt in itertools.count(1):
                response = await (self._login.send(request, send) if self._login else send(request))
                delay = retry_delay(response, attempt) if request.read_only else None
                if delay is None or anyio.current_time() + delay >= anyio.current_effective_deadline():
                    return response
                await anyio.sleep(delay)
        advice = " Ask for less, or try again later." if request.read_only else ""
        raise request.failure(f"{request} timed out after {self._timeout_ms} ms (timeout).{advice}")

    async def _send_login(self, request: Request) -> Response:
        if not self._is_protected and crosses_network_in_clear(request.url):
            raise _in_clear(request.url)
        return _start_of(await self._connections.send(request))


def retry_delay(response: RawResponse, attempt: int) -> float | None:
    """Return the seconds to wait before another attempt, or None if there should be none."""
    if response.status not in _TRANSIENT_STATUSES or attempt >= MAX_ATTEMPTS:
        return None
    asked = retry_after(response.headers)
    return _FIRST_DELAY_SECONDS * attempt if asked is None else asked


def _in_clear(url: str) -> ToolError:
    return ToolError(in_clear_refusal(url, "protected_network set to true"))


def _start_of(raw: RawResponse) -> Response:
    """Decode only the start of a response that should be short: a token, or the reason for a refusal."""
    return raw._replace(content=raw.content[:_MAX_SHORT_RESPONSE_BYTES]).decoded()


def _read(
    raw: RawResponse,
    subject: str,
    advice: Mapping[str, str],
    hide: Collection[str],
    use: Callable[[Response], T],
) -> T:
    response = without_fields(hide, raw.decoded())
    if not 200 <= response.status < 300:
        raise status_error(subject, response, advice_on(response, advice))
    return use(response)


def _checked(check: Callable[[Response], object] | None, response: Response) -> Response:
    if check:
        check(response)
    return response


def _kept(make_reply: Callable[[Response], Reply], response: Response) -> Reply:
    freed_later.append(response)  # to free its data takes as long as to parse it
    return make_reply(response)


async def _in_worker(request: Request, read: Callable[[], T]) -> T:
    try:
        return await run_in_worker(read)
    except TimeoutError:
        raise request.failure(
            f"The reply to {request} took over {DEFAULT_SECONDS} s to process. Ask for fewer items or fields."
        ) from None
