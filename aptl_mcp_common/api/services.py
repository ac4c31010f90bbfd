"""Finds the service for each query. Queries with the same URL, auth and TLS settings share one."""

from typing import TYPE_CHECKING, Any

from ..config.api import Api, AuthAndTLS, uses_tls
from ..config.base import Block
from ..config.models import Config
from ..config.placeholders import IN_URL
from ..config.queries import Query
from ..config.variables import Unset
from ..errors import ToolError
from ..http.auth import secrets_among, secrets_of
from ..http.headers import without_credentials
from ..http.urls import split_origin
from ..redaction.secrets import Secrets

if TYPE_CHECKING:
    from ..http.service import Service

_AUTH_AND_TLS_KEYS = tuple(AuthAndTLS.model_fields)


class _Address(Block):
    """Holds a URL under its config key, so that an unset variable is reported with that key."""

    url: str
    baseUrl: str = ""  # noqa: N815 - as the config spells it


class Services:
    """Holds a config's services, each created on first use, and the secrets of all of them."""

    def __init__(self, config: Config) -> None:
        assert config.api is not None
        self._endpoints: dict[str | None, Api] = {None: config.api}
        self._endpoints.update(config.endpoints.items())
        self.vocabulary = config.vocabulary
        self._services: dict[tuple[object, ...], Service] = {}
        # One set for all services, since a response may quote a secret that was meant for another service.
        self.secrets = Secrets.union([config.variable_secrets])
        config.secrets.include(self.secrets)
        found: list[str] = []
        for api in self._endpoints.values():
            found += [*secrets_of(api.auth), *secrets_among(api.default_headers)]
        for query in config.queries.values():
            body = query.body if isinstance(query.body, dict) else {}
            url = "" if isinstance(query.url, Unset) else query.url
            found += [*secrets_of(query.auth), *secrets_among(query.params, url), *secrets_among(body)]
        for secret in found:
            if not IN_URL.match(secret):
                self.secrets.add(secret)

    def endpoint(self, name: str | None) -> Api:
        """Return the settings of the named endpoint, or of the `api` block for `None`."""
        if name not in self._endpoints:
            raise ToolError(f"The config has no endpoint named {name}.")
        return self._endpoints[name]

    def base_url(self, endpoint: str | None = None) -> str:
        base_url = self.endpoint(endpoint).base_url
        if isinstance(base_url, Unset):
            _Address.model_construct(url="", baseUrl=base_url).require_variables()
        return base_url

    def service(self, endpoint: str | None = None) -> "Service":
        return self._service(endpoint, self.base_url(endpoint), {})

    def locate(self, query: Query) -> tuple["Service", str, str]:
        """Return the query's service, the service's base URL, and the rest of the query's URL."""
        if isinstance(query.url, Unset):
            _Address.model_construct(url=query.url).require_variables()
        if query.url.startswith("/"):
            base_url, path = self.base_url(query.endpoint), query.url
        else:
            base_url, path = split_origin(query.url)
            if not query.auth and base_url != split_origin(self.base_url(query.endpoint))[0]:
                raise ToolError(
                    f"This query's url is at {base_url}, which is not the origin of baseUrl. Credentials "
                    "are never sent to another origin, so the operator must give the query its own auth."
                )
        overrides = {key: getattr(query, key) for key in _AUTH_AND_TLS_KEYS if key in query.model_fields_set}
        return self._service(query.endpoint, base_url, overrides), base_url, path

    async def close(self) -> None:
        for service in list(self._services.values()):
            await service.close()

    def _service(self, endpoint: str | None, base_url: str, overrides: dict[str, Any]) -> "Service":
        shared = self.endpoint(endpoint)
        settings = {key: getattr(shared, key) for key in _AUTH_AND_TLS_KEYS} | overrides
        if not uses_tls(base_url, settings["auth"]):
            settings |= {"verify_ssl": False, "tls_server_name": None}
        if settings["verify_ssl"] is False:
            settings["ca_cert_path"] = None  # so that its variable need not be set
        identity = (endpoint, base_url, *settings.values())
        if identity not in self._services:
            from ..http.service import Service  # listing the tools does not need httpx

            fields: dict[str, Any] = {key: getattr(shared, key) for key in Api.model_fields}
            fields.update(settings, base_url=base_url)
            if not is_at_origin(shared, base_url):
                fields["default_headers"] = without_credentials(shared.default_headers)
            if settings["verify_ssl"] != "if_ca_given":
                fields["pin_file"] = None
            api = Api.model_construct(**fields)
            api.require_variables()
            self._services[identity] = Service(api, self.secrets)
        return self._services[identity]


def is_at_origin(endpoint: Api, url: str) -> bool:
    """Whether a URL is at the origin of the endpoint, which alone gets the endpoint's credentials."""
    known = not isinstance(endpoint.base_url, Unset)
    return known and split_origin(url)[0] == split_origin(endpoint.base_url)[0]
