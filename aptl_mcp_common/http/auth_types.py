"""The library's own auth types."""

from base64 import b64encode
from typing import Literal

from pydantic import Field, SecretStr

from ..config.api import Auth, HeaderName, Url
from ..config.base import Deferred, Secret
from ..errors import ToolError
from .auth import Post, Token, TokenAuth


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
