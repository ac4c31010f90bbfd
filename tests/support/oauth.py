"""An OAuth 2 provider whose protocol is Authlib's, and a service that takes its tokens."""

import secrets
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl

import trustme
from authlib.oauth2.rfc6749 import AuthorizationServer, ClientMixin, OAuth2Request
from authlib.oauth2.rfc6749.grants import ClientCredentialsGrant
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload
from authlib.oauth2.rfc6750 import BearerTokenGenerator

from .https import Answer, https_service

# Each of these characters changes its meaning unless it is encoded.
CLIENT_ID = "lab:agent é"
CLIENT_SECRET = "s3cret+with %41 &=:/é"


class _Client(ClientMixin):
    def __init__(self, provider):
        self._provider = provider

    def get_client_id(self):
        return self._provider.client_id

    def check_client_secret(self, secret):
        return secret == self._provider.client_secret

    def check_endpoint_auth_method(self, method, endpoint):
        return method == self._provider.method

    def check_grant_type(self, grant_type):
        return grant_type == "client_credentials"

    def get_allowed_scope(self, scope):
        return scope or "default"


class _Grant(ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ("client_secret_basic", "client_secret_post")


class _Request(OAuth2Request):
    def __init__(self, received):
        headers = {name.title(): value for name, value in received.headers.items()}
        super().__init__(received.method, f"https://{headers['Host']}{received.target}", headers=headers)
        is_form = headers.get("Content-Type") == "application/x-www-form-urlencoded"
        self.payload = BasicOAuth2Payload(dict(parse_qsl(received.body.decode())) if is_form else {})

    @property
    def args(self):
        return {}

    @property
    def form(self):
        return self.payload.data


class Provider(AuthorizationServer):
    """Issues tokens to one client. `issued` has them all, and `valid` those that the service accepts."""

    def __init__(self):
        super().__init__(scopes_supported=["alerts:read", "rules:read", "default"])
        self.client_id, self.client_secret, self.method = CLIENT_ID, CLIENT_SECRET, "client_secret_basic"
        self.life, self.issued, self.valid = 3600, [], set()
        self.login = self.service = None
        tokens = BearerTokenGenerator(lambda **_: secrets.token_urlsafe(), None, lambda *_: self.life)
        self.register_token_generator("default", tokens)
        self.register_grant(_Grant)

    def api(self, **auth):
        """Return the `api` block of a config that reaches the service."""
        keys = {
            "token_url": f"{self.login.url}/token",
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
        }
        return self.service.api | {"auth": {"type": "oauth2", **keys, **auth}}

    def serve(self, request):
        """Answer as a careless service does, which repeats the token."""
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return (
            {"alerts": [], "seen": token} if token in self.valid else Answer({"error": f"bad {token}"}, 401)
        )

    def query_client(self, client_id):
        return _Client(self) if client_id == self.client_id else None

    def save_token(self, token, request):
        self.issued.append(token)
        self.valid.add(token["access_token"])

    def send_signal(self, name, *arguments, **keywords):
        pass

    def create_oauth2_request(self, request):
        return request if isinstance(request, _Request) else _Request(request)

    def handle_response(self, status, body, headers):
        return Answer(body, status, dict(headers))


@asynccontextmanager
async def oauth_provider():
    """Yield a provider. Its `login` and its `service` are on different ports, and have one CA."""
    provider, ca = Provider(), trustme.CA()
    async with (
        https_service(provider.create_token_response, ca=ca) as provider.login,
        https_service(provider.serve, ca=ca) as provider.service,
    ):
        yield provider
