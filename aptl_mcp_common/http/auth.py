"""Our auth types, the base of one that logs in, and the secrets among a service's settings."""

import re
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Protocol
from urllib.parse import parse_qsl

from pydantic import Field, SecretStr

from ..config.api import HEADER_NAME, Auth, HeaderName, Url
from ..config.base import Deferred, Secret, secrets_within
from ..config.variables import Sourced, Unset
from ..errors import ToolError
from ..redaction.names import is_credential_name
from .responses import Response

_MIN_COOKIE_SECRET_LENGTH = 8  # a shorter value is a setting, such as lang=en
_SCHEME = re.compile(r"(bearer|basic|token|apikey|key)\s+", re.IGNORECASE)
# A service may echo the key without a prefix of its own, as in "SSWS KEY" or "token=KEY".
_PREFIXED_KEY = re.compile(r"(?:[\w-]+(?: +|=))+([^\s=]\S{3,})")


@dataclass(frozen=True)
class Token:
    """What a login obtains. It is sent as `Authorization: Bearer <value>`, unless `header` is given."""

    value: str = field(repr=False)
    _: KW_ONLY
    expires_in: float | None = None
    """Its life in seconds. Without one, it is used until a request gets 401."""
    header: str | None = None
    """The name of a header that carries the value alone."""


class Post(Protocol):
    """Sends one request of a login, with the auth type's `headers` and the service's TLS settings."""

    async def __call__(
        self, url: str, *, form: Mapping[str, str] | None = None, json: Any = None
    ) -> Response:
        """`url` is a path or a URL at the service, or a URL at the origin of one of the block's `Url` keys.

        Raises:
            ToolError: It failed. For a status other than 2xx, `details` have `status` and `data`.
        """


class TokenAuth(Auth):
    """The base of an auth type that exchanges its credentials for a token, which the requests then carry."""

    def headers(self) -> Mapping[str, str]:
        """Return the headers of the login's own requests. No other request gets them."""
        return {}

    @abstractmethod
    async def log_in(self, post: Post) -> Token:
        """Obtain a token, or raise `ToolError`. Requests that need one at the same time share one call."""


class BasicAuth(Auth):
    """HTTP Basic authentication, with a username and password."""

    type: Literal["basic"]
    username: Deferred[str]
    password: Deferred[Secret]

    def headers(self) -> dict[str, str]:
        return _basic(self.username, self.password)


class BearerAuth(Auth):
    """Authentication with a token, sent as `Authorization: Bearer <token>`."""

    type: Literal["bearer"]
    token: Deferred[Secret]

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token.get_secret_value().strip()}"}


class CustomAuth(Auth):
    """Authentication with any fixed value, sent in a header of your choice."""

    type: Literal["custom"]
    header: HeaderName
    """The name of the header."""
    token: Deferred[Secret]
    """The complete value of the header. No prefix is added."""

    def headers(self) -> dict[str, str]:
        return {self.header: self.token.get_secret_value()}


class ApiKeyAuth(Auth):
    """Authentication with an API key, sent in a header of your choice."""

    type: Literal["apikey"]
    header: HeaderName
    """The name of the header."""
    token: Deferred[Secret] = Field(alias="apiKey")
    """The complete value of the header. No prefix is added."""

    def headers(self) -> dict[str, str]:
        return {self.header: self.token.get_secret_value()}


class WazuhJwtAuth(TokenAuth):
    """The Wazuh manager's login, which exchanges a username and password for a short-lived token."""

    type: Literal["wazuh-jwt"]
    username: Deferred[str]
    password: Deferred[Secret]
    auth_url: Deferred[Url]
    """The login URL that issues the token, as an absolute URL or a path."""

    def headers(self) -> dict[str, str]:
        return _basic(self.username, self.password)

    async def log_in(self, post: Post) -> Token:
        response = await post(self.auth_url)
        match response.data:
            case {"data": {"token": str(token)}} if token:
                return Token(token)
        raise ToolError("The login's reply has no data.token. Check auth.auth_url.", status=response.status)


def _basic(username: str, password: SecretStr) -> dict[str, str]:
    pair = f"{username}:{password.get_secret_value()}"
    return {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}


def headers_of(auth: Auth) -> dict[str, str]:
    """Return an auth type's headers, with their names in lower case."""
    with auth.blamed():
        headers = {name.lower(): value.strip() for name, value in auth.headers().items()}
        if not all(HEADER_NAME.fullmatch(name) and isinstance(headers[name], str) for name in headers):
            raise ValueError("headers must return a text for each valid header name")
        return headers


def secrets_of(auth: Auth | None) -> Iterator[str]:
    """Yield the credentials, and each form in which they are sent."""
    if not auth:
        return
    yield from secrets_within(auth)
    with suppress(ToolError):  # a call that needs these headers gets the error
        for value in headers_of(auth).values() if not auth.unset else ():
            yield _without_scheme(value)
            if prefixed := _PREFIXED_KEY.fullmatch(value):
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
