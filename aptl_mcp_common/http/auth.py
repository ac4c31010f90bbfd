"""Turns an `auth` block into a header, logging in where it takes that."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl

from pydantic import SecretStr

from ..config.api import ApiKeyAuth, Auth, BasicAuth, BearerAuth, CustomAuth, WazuhJwtAuth
from ..config.variables import Unset
from ..errors import ToolError
from ..redaction.secrets import Secrets
from .responses import Response, refusal

_SECRET_NAME = re.compile(
    r"(^key|(api|access|secret|auth|private|subscription)[-_]?key|^x-.*-key|token|secret|passw(or)?d"
    r"|auth|authorization|cookie|credentials?)$",
    re.IGNORECASE,
)
_SCHEME = re.compile(r"(bearer|basic|token|apikey|key)\s+", re.IGNORECASE)


def header_of(auth: Auth) -> tuple[str, str]:
    """The header that carries the configured credentials. For `wazuh-jwt`, that of the login."""
    if isinstance(auth, BasicAuth | WazuhJwtAuth):
        pair = f"{auth.username}:{auth.password.get_secret_value()}"
        return "authorization", f"Basic {b64encode(pair.encode()).decode()}"
    token = auth.token.get_secret_value().strip()
    if isinstance(auth, BearerAuth):
        return "authorization", f"Bearer {token}"
    return auth.header.lower(), token


def looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def secrets_of(auth: Auth | None) -> Iterator[str]:
    """Each form in which the credentials are sent, as far as their variables are set."""
    if isinstance(auth, BasicAuth | WazuhJwtAuth) and isinstance(auth.password, SecretStr):
        yield auth.password.get_secret_value()
        yield _bare(header_of(auth)[1])
    elif isinstance(auth, BearerAuth | ApiKeyAuth | CustomAuth) and isinstance(auth.token, SecretStr):
        yield _bare(auth.token.get_secret_value())


def secrets_among(values: Mapping[str, Any], url: str = "") -> Iterator[str]:
    """The configured values, also in the URL's query string, whose names mark them as secret."""
    for name, value in [*values.items(), *parse_qsl(url.partition("?")[2])]:
        if not looks_secret(name) or not isinstance(value, str) or isinstance(value, Unset):
            continue
        if name.lower() == "cookie":
            yield from (part for part in re.findall(r"=([^;]+)", value) if len(part) >= 8)
        if value.lower() not in ("true", "false", "0", "1"):
            yield _bare(value)


def _bare(credentials: str) -> str:
    credentials = credentials.strip()
    scheme = _SCHEME.match(credentials)
    return credentials[scheme.end() :] if scheme else credentials


class SharedLogin:
    """A token that any number of calls get from one login, and renew with one more."""

    def __init__(self, log_in: Callable[[], Awaitable[Response]], secrets: Secrets) -> None:
        self._log_in = log_in
        self._secrets = secrets
        self._latest: asyncio.Task[str | ToolError] | None = None

    async def send(self, with_token: Callable[[str], Awaitable[Response]]) -> Response:
        """Send a request; after a 401, which says that it had no effect, once more with a new token."""
        first = self._latest if self._latest and not _failed(self._latest) else self._start()
        response = await with_token(await _token_from(first))
        if response.status != 401:
            return response
        renewal = self._latest if self._latest and self._latest is not first else self._start()
        return await with_token(await _token_from(renewal))

    async def close(self) -> None:
        login, self._latest = self._latest, None
        if login and login.cancel():
            await asyncio.wait([login])

    def _start(self) -> "asyncio.Task[str | ToolError]":
        self._latest = asyncio.create_task(self._fetch())
        return self._latest

    async def _fetch(self) -> str | ToolError:
        # A failure is returned, as every caller may have left before it comes.
        try:
            response = await self._log_in()
        except ToolError as error:
            return error
        if not 200 <= response.status < 300:
            advice = "Check auth.username and auth.password." if response.status == 401 else ""
            return refusal("The login", response, advice)
        match response.data:
            case {"data": {"token": str(token)}} if token:
                self._secrets.add(token)
                return token
        return ToolError("The login's reply has no data.token. Check auth.auth_url.", status=response.status)


def _failed(login: "asyncio.Task[str | ToolError]") -> bool:
    return login.done() and bool(
        login.cancelled() or login.exception() or not isinstance(login.result(), str)
    )


async def _token_from(login: "asyncio.Task[str | ToolError]") -> str:
    if not login.done():
        await asyncio.wait([login])  # unlike a plain await, a cancelled wait leaves the task running
    outcome = ToolError("The client was closed during its login.") if login.cancelled() else login.result()
    if isinstance(outcome, ToolError):
        raise ToolError(str(outcome), **outcome.details, step="login")
    return outcome
