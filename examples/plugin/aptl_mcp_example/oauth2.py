"""An auth type: the client credentials grant of OAuth 2 (RFC 6749, section 4.4)."""

from base64 import b64encode
from contextlib import suppress
from typing import Literal
from urllib.parse import quote

from aptl_mcp_common import Deferred, Post, Secret, Token, TokenAuth, ToolError, Url

# The key that `doctor` points to, for each error code of section 5.2 that one key can cause.
KEY_AT_FAULT = {
    "invalid_client": "client_secret",
    "unauthorized_client": "client_id",
    "invalid_scope": "scope",
}


class ClientCredentials(TokenAuth):
    """Exchanges a client's id and secret for an access token."""

    token_url: Deferred[Url]
    """The provider's token endpoint, as an absolute URL or a path at the service."""
    client_id: Deferred[str]
    client_secret: Deferred[Secret]
    client_auth: Literal["basic", "body"] = "basic"
    """Where the provider expects the id and the secret."""
    scope: Deferred[str] = ""
    """The scopes to ask for, with spaces between them."""
    params: dict[str, Deferred[str]] | None = None
    """More fields for the request, such as `audience` or `resource`."""

    def headers(self) -> dict[str, str]:
        if self.client_auth == "body":
            return {}
        # Section 2.3.1 has each part URL-encoded first, which plain Basic authentication does not.
        parts = (quote(part, safe="") for part in (self.client_id, self.client_secret.get_secret_value()))
        return {"Authorization": f"Basic {b64encode(':'.join(parts).encode()).decode()}"}

    async def log_in(self, post: Post) -> Token:
        form = {**(self.params or {}), "grant_type": "client_credentials", "scope": self.scope}
        if self.client_auth == "body":
            form |= {"client_id": self.client_id, "client_secret": self.client_secret.get_secret_value()}
        try:
            response = await post(self.token_url, form={key: text for key, text in form.items() if text})
        except ToolError as error:
            match error.details:
                case {"data": {"error": str(code)}} if code in KEY_AT_FAULT:
                    message = f"{error} The provider's code is {code}."
                    raise ToolError(message, **error.details, config_key=KEY_AT_FAULT[code]) from None
            raise
        reply = response.data if isinstance(response.data, dict) else {}
        token = reply.get("access_token")
        if not (isinstance(token, str) and token.strip() and token.strip().isprintable()):
            reason = str(reply.get("error", "check auth.token_url"))[:200]
            raise ToolError(f"The provider's reply has no access_token: {reason}.")
        if str(reply.get("token_type") or "bearer").lower() != "bearer":
            raise ToolError("The provider's token is not a bearer token, so it cannot be used.")
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            if (life := float(reply["expires_in"])) > 0:  # it is optional, and may be text, or 0 for no end
                return Token(token, expires_in=life)
        return Token(token)
