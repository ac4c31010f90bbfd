"""The `doctor` checks of an `api` block and its endpoints: name, port, certificate and login."""

import asyncio
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import anyio
from anyio.abc import SocketStream
from anyio.streams.tls import TLSAttribute, TLSStream

from ..config.api import Api, AuthAndTLS, uses_tls
from ..config.models import Config
from ..config.queries import Query
from ..config.variables import Unset
from ..config.vocabulary import Vocabulary
from ..diagnostics import STEP_SECONDS, Check, Report, reach, require_variables
from ..errors import StepFailedError, ToolError
from ..http.auth import headers_of
from ..http.headers import without_credentials
from ..http.service import Service
from ..http.tls import TLSPolicy
from ..http.urls import split_origin
from ..redaction.secrets import Secrets, redact
from ..tool import CallContext
from ..validation.arguments import Arguments
from .queries import QueryTool
from .services import Services, is_at_origin

_REFUSED = (401, 403)


@dataclass
class Route:
    """One combination of address, TLS settings and credentials.

    Each endpoint has a route, and so does a query that overrides any of those settings.
    """

    block: str
    api: Api
    """The settings that apply, with the query's overrides."""
    endpoint_block: str
    overrides: dict[str, str] = field(default_factory=dict)
    """Maps each key of the endpoint that the query overrides to the name of that key in the query."""
    queries: dict[str, Query] = field(default_factory=dict)
    """The queries that use this route."""

    def key(self, name: str) -> str:
        """Return the full path of the config key that sets `name` for this route."""
        first, dot, rest = name.partition(".")
        return (
            f"{self.block}.{self.overrides[first]}{dot}{rest}"
            if first in self.overrides
            else f"{self.endpoint_block}.{name}"
        )


def checks(config: Config) -> Iterator[Check]:
    for route in _routes_of(config):
        yield Check(route.block, partial(_check_service, config, route))


def _routes_of(config: Config) -> Iterator[Route]:
    if not config.api:
        return
    for name, api in [(None, config.api), *config.endpoints.items()]:
        block = f"endpoints.{name}" if name else "api"
        routes = [Route(block, api, block)]
        for query_name, query in config.queries.items():
            if query.endpoint != name:
                continue
            own = _route_of(f"queries.{query_name}", query, routes[0])
            route = next((one for one in routes if _fields(one.api) == _fields(own.api)), own)
            route.queries[query_name] = query
            if route is own:
                routes.append(own)
        yield from routes


def _route_of(block: str, query: Query, shared: Route) -> Route:
    overrides = {key: key for key in AuthAndTLS.model_fields if key in query.model_fields_set}
    fields = {key: getattr(query, key) for key in overrides}
    if isinstance(query.url, Unset):
        overrides["baseUrl"], fields["base_url"] = "url", query.url
    elif not (
        query.url.startswith("/") or "baseUrl" in shared.api.unset or is_at_origin(shared.api, query.url)
    ):
        overrides["baseUrl"], fields["base_url"] = "url", split_origin(query.url)[0]
        fields["default_headers"] = without_credentials(shared.api.default_headers)
    return Route(block, _with_fields(shared.api, **fields), shared.block, overrides)


def _with_fields(api: Api, **fields: Any) -> Api:
    """Return a copy with some fields replaced. `model_copy` would keep the cached `unset`."""
    return Api.model_construct(**_fields(api) | fields)


def _fields(api: Api) -> dict[str, Any]:
    return {name: getattr(api, name) for name in Api.model_fields}


async def _check_service(config: Config, route: Route, report: Report) -> None:
    api = route.api
    if api.verify_ssl is False or not uses_tls(api.base_url, api.auth):
        api = _with_fields(api, ca_cert_path=None)
    require_variables(api, route.key)
    if "baseUrl" in route.overrides and "auth" not in route.overrides:
        detail = "The query's url is not at the origin of baseUrl, so the query needs its own auth."
        raise StepFailedError("login", detail, f"{route.block}.auth")
    try:
        if api.auth:
            headers_of(api.auth)
    except ToolError as error:
        raise StepFailedError("login", str(error), route.key("auth")) from None
    report.address, url = redact(api.base_url), urlsplit(api.base_url)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    async with await reach(
        report, host, port, host_config_key=route.key("baseUrl"), port_config_key=route.key("baseUrl")
    ) as stream:
        if url.scheme == "https":
            await _check_certificate(report, stream, host, TLSPolicy.of(api), route)
        else:
            report.note("certificate", "none, as the URL is http", "skipped")
    await _check_login(report, config, api, route)
    if config.vocabulary and route.block == "api":
        await _check_version(report, config, config.vocabulary)


async def _check_certificate(
    report: Report, stream: SocketStream, host: str, policy: TLSPolicy, route: Route
) -> None:
    try:
        async with asyncio.timeout(STEP_SECONDS):
            name = policy.server_name or host
            secured = await TLSStream.wrap(stream, hostname=name, ssl_context=policy.context())
            certificate = secured.extra(TLSAttribute.peer_certificate_binary)
            pinned = policy.pins and await policy.check_pin(route.api.base_url, certificate)
    except ToolError as error:
        raise StepFailedError("certificate", str(error), route.key("ca_cert_path")) from None
    except ssl.SSLCertVerificationError as error:
        detail = f"Refused: {error.verify_message.rstrip('.')}. {policy.remedy(error)}"
        key = policy.key_to_change(error)
        raise StepFailedError("certificate", detail, key and route.key(key)) from None
    except (OSError, ValueError, anyio.BrokenResourceError, anyio.EndOfStream):
        detail = "There was no TLS handshake. If the service speaks plain HTTP, use http://."
        raise StepFailedError("certificate", detail, route.key("baseUrl")) from None
    if pinned:
        report.note("certificate", f"{pinned}, trusted on first use")
    elif policy.verify:
        report.note(
            "certificate", f"trusted by {policy.ca_file}" if policy.ca_file else "trusted by the system"
        )
    else:
        report.note("certificate", f"not checked; {route.key('verify_ssl')} allows any", "skipped")


async def _check_login(report: Report, config: Config, api: Api, route: Route) -> None:
    """Test the credentials with a read-only query that needs no argument, or else with `GET /`."""
    harmless = (
        name for name, one in route.queries.items() if one.read_only and not (one.required or one.url_names)
    )
    name = next(harmless, None)
    failure = await _try_query(config, name) if name else None
    if name and (not failure or failure.details.get("step") == "version"):  # the next step reports that
        report.note("login", f"{name} answers")
        return
    status = failure.details.get("status") if failure else None
    # A failure other than 401 may have a cause in that query alone, such as an index that does not exist yet.
    if status != 401 and await _try_base_url(report, api, route):
        return
    if failure:
        raise StepFailedError("login", str(failure), route.key("auth" if status in _REFUSED else "baseUrl"))
    if api.auth:
        detail = "GET / does not test the credentials. To test them, mark a query read_only."
        report.note("login", detail, "unknown")
    else:
        report.note("login", "no auth is set, and GET / needs none", "skipped")


async def _check_version(report: Report, config: Config, vocabulary: Vocabulary) -> None:
    services = Services(config)

    async def read(path: str, body: Mapping[str, Any]) -> Any:
        return (await services.service().request("POST", path, body=body, read_only=True)).data

    try:
        seen = await vocabulary.load().version_seen(read)
    except ToolError as error:
        raise StepFailedError("version", str(error), "vocabulary.version") from None
    finally:
        await services.close()
    unseen = f"The service does not show its version. The config is set for {vocabulary.version}."
    report.note("version", seen or unseen, "ok" if seen else "unknown")


async def _try_query(config: Config, name: str) -> ToolError | None:
    services = Services(config)
    tool = QueryTool(name, config.queries, services).tool()
    try:
        await tool.handler(Arguments(tool.arguments).parse({}), CallContext())
    except ToolError as error:
        return error
    finally:
        await services.close()
    return None


async def _try_base_url(report: Report, api: Api, route: Route) -> bool:
    """Return whether `GET /` gets a better status with the credentials than without them."""
    status, message = await _get(api, route)
    anonymous = status
    if api.auth and status != 401:
        anonymous, _ = await _get(_with_fields(api, auth=None), route)
    # If an anonymous request gets 401, a 403 means that the user is known but may not see this page.
    if status == 401 or (status == 403 and anonymous != 401):
        raise StepFailedError("login", message, route.key("auth"))
    if status >= 500:
        raise StepFailedError("login", message, route.key("baseUrl"))
    if accepted := anonymous in _REFUSED or status < 300 <= anonymous:
        report.note("login", f"GET / gets {status}, and {anonymous} without the credentials")
    return accepted


async def _get(api: Api, route: Route) -> tuple[int, str]:
    """Send `GET /`, and return its status and its error message, if any."""
    try:
        service = Service(api, Secrets())
        try:
            return (await service.request("GET", "/")).status, ""
        finally:
            await service.close()
    except ToolError as error:
        status = error.details.get("status")
        if error.details.get("step") == "login":  # fetching a token failed, so the GET was not sent
            raise StepFailedError("login", str(error), route.key(_key_of_login(api, error))) from None
        if not isinstance(status, int):
            advice = "\nIf the service speaks TLS, use https://." * api.base_url.startswith("http:")
            raise StepFailedError("login", f"{error}{advice}", route.key("baseUrl")) from None
        return status, str(error)


def _key_of_login(api: Api, error: ToolError) -> str:
    """Return the key that the auth type blames, or else its URL, unless the credentials were refused."""
    if key := error.details.get("config_key"):
        return f"auth.{key}"
    is_refused = error.details.get("status") in _REFUSED
    place = next(iter(api.auth.login_urls), ()) if api.auth and not is_refused else ()
    return ".".join(map(str, ("auth", *place)))
