"""Turns an `auth` block into a header, and logs in where the service needs that."""

import asyncio
import re
from base64 import b64encode
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

from pydantic import SecretStr

from ..config.api import ApiKeyAuth, Auth, BasicAuth, BearerAuth, CustomAuth, WazuhJwtAuth
from ..config.variables import Sourced, Unset
from ..errors import ToolError
from ..redaction.names import is_credential_name
from ..redaction.secrets import Secrets
from .responses import RawResponse, Response, status_error

TOKENS_REDACTED = 4
"""How many of a login's latest tokens are redacted. Keeping them all would make each renewal slower."""

_MIN_COOKIE_SECRET_LENGTH = 8  # a shorter value is a setting, such as lang=en
_SCHEME = re.compile(r"(bearer|basic|token|apikey|key)\s+", re.IGNORECASE)
# A service may echo the key without a prefix of its own, as in "SSWS KEY" or "token=KEY".
_PREFIXED_KEY = re.compile(r"(?:[\w-]+(?: +|=))+([^\s=]\S{3,})")

_Login = asyncio.Task[str | ToolError]


def auth_header(auth: Auth) -> tuple[str, str]:
    """Return the header that carries the configured credentials. For `wazuh-jwt`, it is the login's."""
    if isinstance(auth, BasicAuth | WazuhJwtAuth):
        pair = f"{auth.username}:{auth.password.get_secret_value()}"
        return "authorization", f"Basic {b64encode(pair.encode()).decode()}"
    token = auth.token.get_secret_value().strip()
    if isinstance(auth, BearerAuth):
        return "authorization", f"Bearer {token}"
    return auth.header.lower(), token


def secrets_of(auth: Auth | None) -> Iterator[str]:
    """Yield each form in which the credentials are sent. Those whose variables are unset are skipped."""
    if isinstance(auth, BasicAuth | WazuhJwtAuth) and isinstance(auth.password, SecretStr):
        yield auth.password.get_secret_value()
        yield _without_scheme(auth_header(auth)[1])
    elif isinstance(auth, BearerAuth | ApiKeyAuth | CustomAuth) and isinstance(auth.token, SecretStr):
        yield _without_scheme(token := auth.token.get_secret_value())
        if prefixed := _PREFIXED_KEY.fullmatch(token.strip()):
            yield prefixed[1]


def secrets_among(values: Mapping[str, Any], url: str = "") -> Iterator[str]:
    """Yield the values, including those in the URL's query string, whose names mark them as credentials."""
    for name, value in [*values.items(), *parse_qsl(url.partition("?")[2])]:
        if not is_credential_name(name) or not isinstance(value, str) or isinstance(value, Unset):
            continue
        if name.lower() == "cookie":
            cookies = re.findall(r"=([^;]+)", value)
            yield from (cookie for cookie in cookies if len(cookie) >= _MIN_COOKIE_SECRET_LENGTH)
        if value.lower() not in ("true", "false", "0", "1"):
            yield _without_scheme(value)


def credential_variables(auth: Auth | None, headers: Mapping[str, str]) -> str:
    """Return the variables that the credentials came from, as "A and B". It is empty if there are none."""
    values = [value for _, value in auth or ()]
    values += [value for name, value in headers.items() if is_credential_name(name)]
    texts = (value.get_secret_value() if isinstance(value, SecretStr) else value for value in values)
    names = (name for text in texts if isinstance(text, Sourced) for name in text.names)
    return " and ".join(dict.fromkeys(names))


def _without_scheme(credentials: str) -> str:
    credentials = credentials.strip()
    scheme = _SCHEME.match(credentials)
    return credentials[scheme.end() :] if scheme else credentials


class SharedLogin:
    """A login whose token is shared by any number of requests. When it expires, they share one renewal."""

    def __init__(self, log_in: Callable[[], Awaitable[Response]], advice: str = "") -> None:
        self.secrets = Secrets()
        """The latest tokens."""
        self._log_in = log_in
        self._advice = advice
        """What to do if the login is refused."""
        self._tokens: deque[str] = deque(maxlen=TOKENS_REDACTED)
        self._latest: _Login | None = None

    async def send(self, send_with_token: Callable[[str], Awaitable[RawResponse]]) -> RawResponse:
        """Send a request. After a 401, which means that it had no effect, send it again with a new token."""
        first = self._latest if self._latest and not _has_failed(self._latest) else self._start()
        response = await send_with_token(await _token_from(first))
        if response.status != 401:
            return response
        renewal = self._latest if self._latest and self._latest is not first else self._start()
        return await send_with_token(await _token_from(renewal))

    async def close(self) -> None:
        """Drop the token, and cancel a login that is in progress."""
        login, self._latest = self._latest, None
        if login and login.cancel():
            await asyncio.wait([login])

    def _start(self) -> _Login:
        self._latest = asyncio.create_task(self._fetch_token())
        return self._latest

    async def _fetch_token(self) -> str | ToolError:
        # An error is returned instead of raised. Every waiting request may have been cancelled, and
        # asyncio would then log the exception as never retrieved.
        try:
            response = await self._log_in()
        except ToolError as error:
            return error
        if not 200 <= response.status < 300:
            return status_error("The login", response, self._advice if response.status == 401 else "")
        match response.data:
            case {"data": {"token": str(token)}} if token:
                self._tokens.append(token)
                self.secrets.replace(*self._tokens)
                return token
        return ToolError("The login's reply has no data.token. Check auth.auth_url.", status=response.status)


def _has_failed(login: _Login) -> bool:
    return login.done() and bool(
        login.cancelled() or login.exception() or not isinstance(login.result(), str)
    )


async def _token_from(login: _Login) -> str:
    if not login.done():
        await asyncio.wait([login])  # unlike a plain await, a cancelled wait leaves the task running
    outcome = ToolError("The client was closed during its login.") if login.cancelled() else login.result()
    if isinstance(outcome, ToolError):
        raise ToolError(str(outcome), **outcome.details, step="login")
    return outcome
