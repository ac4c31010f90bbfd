"""Fetches the token of a `TokenAuth`, shares it among requests, and renews it."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import urlencode

import anyio

from ..config.api import Api
from ..config.variables import texts_within
from ..errors import AptlError, ToolError
from ..payloads.replies import to_json
from ..redaction.names import is_credential_name
from ..redaction.secrets import Secrets
from .auth import Token, TokenAuth, headers_of
from .connections import Request
from .headers import base_headers, without_credentials
from .responses import RawResponse, Response, status_error
from .urls import split_origin

TOKENS_REDACTED = 4
"""How many of the latest logins have their tokens redacted. Keeping all would make each renewal slower."""
RENEWAL_MARGIN = 30
"""A token is renewed this many seconds before it expires, or halfway through a shorter life."""


class _Grant(NamedTuple):
    headers: Mapping[str, str]
    renew_at: float


_Login = asyncio.Task[_Grant | AptlError]


class SharedLogin:
    """A login whose token is shared by any number of requests. When it expires, they share one renewal.

    `send` sends the login's own requests. `advice` says what to do if it is refused.
    """

    def __init__(
        self, auth: TokenAuth, api: Api, send: Callable[[Request], Awaitable[Response]], advice: str
    ) -> None:
        self.secrets = Secrets()
        """The latest tokens."""
        self._auth, self._api, self._send, self._advice = auth, api, send, advice
        self._obtained: deque[list[str]] = deque(maxlen=TOKENS_REDACTED)
        self._latest: _Login | None = None

    async def send(self, request: Request, send: Callable[[Request], Awaitable[RawResponse]]) -> RawResponse:
        """Send a request. After a 401, which means that it had no effect, send it again with a new token."""

        async def send_with(login: _Login) -> RawResponse:
            request.headers = {**request.headers, **await _headers_from(login)}
            response = await send(request)
            request.sent = response.status != 401
            return response

        first = self._latest if self._latest and _is_usable(self._latest) else self._start()
        if (response := await send_with(first)).status != 401:
            return response
        return await send_with(self._latest if self._latest and self._latest is not first else self._start())

    async def close(self) -> None:
        """Drop the token, and cancel a login that is in progress."""
        login, self._latest = self._latest, None
        if login and login.cancel():
            await asyncio.wait([login])

    def _start(self) -> _Login:
        self._latest = asyncio.create_task(self._log_in())
        return self._latest

    async def _log_in(self) -> _Grant | AptlError:
        # An error is returned instead of raised. Every waiting request may have been cancelled, and
        # asyncio would then log the exception as never retrieved.
        started = time.monotonic()
        obtained: list[str] = []
        try:
            with anyio.move_on_after(self._api.timeout / 1000), self._auth.blamed():
                token = await self._auth.log_in(partial(self._post, obtained))
                if not (isinstance(token, Token) and token.value.strip()):
                    raise TypeError("log_in returned no Token with a value")
                self._keep_secret(obtained, [token.value.strip()])
                return _grant_of(token, started)
        except AptlError as error:
            return error
        return ToolError(f"The login timed out after {self._api.timeout} ms (timeout).")

    async def _post(
        self, obtained: list[str], url: str, *, form: Mapping[str, str] | None = None, json: Any = None
    ) -> Response:
        api = self._api
        url = api.base_url + url if url.startswith("/") else url
        origin, own = split_origin(url)[0], split_origin(api.base_url)[0]
        # The guards on where a secret may go have seen only the addresses in the config.
        named = (split_origin(one)[0] for one in self._auth.login_urls.values() if one[0] != "/")
        if origin != own and origin not in named:
            raise ValueError(f"it logs in at {origin}, which none of its Url keys names")
        defaults = api.default_headers if origin == own else without_credentials(api.default_headers)
        headers, body = {"accept": "application/json", **base_headers(defaults)}, ""
        if form is not None:
            headers["content-type"], body = "application/x-www-form-urlencoded", urlencode(form)
        elif json is not None:
            headers["content-type"], body = "application/json", to_json(json)
        response = await self._send(
            Request("POST", url, headers | headers_of(self._auth), body.encode(), read_only=True)
        )
        if not 200 <= response.status < 300:
            raise status_error("The login", response, self._advice if response.status == 401 else "")
        # The auth type may quote the reply in an error, and it may hold more tokens than the one in use.
        texts = texts_within(response.data)
        self._keep_secret(obtained, [text for key, text in texts if is_credential_name(key.split(".")[-1])])
        return response

    def _keep_secret(self, obtained: list[str], tokens: list[str]) -> None:
        if tokens and not obtained:
            self._obtained.append(obtained)
        obtained += tokens
        self.secrets.replace(*chain.from_iterable(self._obtained))


def _grant_of(token: Token, asked_at: float) -> _Grant:
    value, life = token.value.strip(), math.inf if token.expires_in is None else token.expires_in
    headers = {token.header.lower(): value} if token.header else {"authorization": f"Bearer {value}"}
    return _Grant(headers, asked_at + max(life - RENEWAL_MARGIN, life / 2))


def _is_usable(login: _Login) -> bool:
    if not login.done():
        return True
    grant = None if login.cancelled() or login.exception() else login.result()
    return isinstance(grant, _Grant) and time.monotonic() < grant.renew_at


async def _headers_from(login: _Login) -> Mapping[str, str]:
    if not login.done():
        await asyncio.wait([login])  # unlike a plain await, a cancelled wait leaves the task running
    outcome = ToolError("The client was closed during its login.") if login.cancelled() else login.result()
    if isinstance(outcome, AptlError):
        raise ToolError(str(outcome), **getattr(outcome, "details", {}) | {"step": "login"})
    return outcome.headers
