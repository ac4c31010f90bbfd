"""Builds the toolset of an `api` block."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ..config.models import Config
from ..config.variables import Unset
from ..logs import logger
from ..tool import CallContext, Reply, Tool
from ..toolset import Toolset
from .client import tools_from
from .effects import requests_of
from .queries import BODY_SCHEMA, PARAMS_SCHEMA, QueryTool
from .replies import api_call_reply
from .requests import raw_body
from .services import Services

_API_CALL = {
    "type": "object",
    "properties": {
        "endpoint": {"type": "string", "description": "A path below the base URL, such as /status."},
        "method": {"enum": ["GET", "POST", "PUT", "PATCH", "DELETE"], "default": "GET"},
        "params": PARAMS_SCHEMA,
        "body": BODY_SCHEMA,
        "headers": {
            "type": "object",
            "additionalProperties": {"type": "string"},
            "description": "Extra headers. The credentials are added for you.",
        },
        "response_type": {"enum": ["json", "text"], "default": "json"},
    },
    "required": ["endpoint"],
}


def api_toolset(config: Config) -> Toolset:
    """Return the config's queries and Python tools, or `api_call` and `api_info` if it has neither."""
    services = Services(config)
    for api in config.api, *config.endpoints.values():
        if api and api.setup_warning:
            logger.warning("%s", api.setup_warning)
    with config.secrets.activate():  # an error of a factory or a handler's module may quote a secret
        tools = [QueryTool(name, config.queries, services).tool() for name in config.queries]
        tools += [tool for reference in config.tools for tool in tools_from(reference, services)]
    tools = tools or [_api_call(config, services), _api_info(config, services)]
    origins = {tool.name: _origin_of(config, tool.name) for tool in tools}
    return Toolset(
        tools,
        close=services.close,
        target=lambda tool, arguments, caller: origins[tool],
        effects=partial(requests_of, config, tools),
    )


def _api_call(config: Config, services: Services) -> Tool:
    rules, secrets = services.endpoint(None), services.secrets

    async def run(arguments: Mapping[str, Any], context: CallContext) -> Reply:
        method, endpoint = arguments["method"], arguments["endpoint"]
        service = services.service()
        request = service.build(
            method,
            endpoint,
            params=arguments.get("params"),
            body=raw_body(method, arguments),
            headers=arguments.get("headers"),
        )
        head = {"endpoint": secrets.redact(endpoint), "method": method}
        make_reply = partial(api_call_reply, head, rules, secrets, arguments["response_type"])
        reply = await service.fetch_reply(request, rules.hide, make_reply, context.reply_limit)
        context.facts.status = reply.get("status")
        return reply

    return Tool("api_call", f"Send one request to the API of {config.target_name}.", run, arguments=_API_CALL)


def _api_info(config: Config, services: Services) -> Tool:
    async def run(arguments: Mapping[str, Any], context: CallContext) -> Reply:
        return {
            "target_name": config.target_name,
            "lab_name": config.lab.name,
            "lab_network": config.lab.network_subnet,
            "api_base_url": services.secrets.redact(services.base_url()),
            "available_queries": list(config.queries),
        }

    description = f"Show the base URL of the API of {config.target_name}. Sends no request."
    return Tool("api_info", description, run, read_only=True, open_world=False)


def _origin_of(config: Config, tool: str) -> str | None:
    """Return the origin of the tool's requests, which the record stores as the call's target.

    It is `None` if a variable is unset, and for a Python tool, which may use any endpoint.
    """
    query = config.queries.get(tool)
    if not query and (config.queries or config.tools):
        return None
    endpoint = config.endpoints[query.endpoint] if query and query.endpoint else config.api
    for url in (query and query.url, endpoint and endpoint.base_url):
        if isinstance(url, Unset):
            return None
        if isinstance(url, str) and (parts := urlsplit(url)).netloc:
            return f"{parts.scheme}://{parts.netloc}"
    return None
