"""Turns one query into a tool."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from ..concurrency.workers import run_in_worker
from ..config.queries import Query
from ..errors import ToolError
from ..http import urls
from ..http.responses import hooks_for
from ..tool import CallContext, Reply, Tool
from ..validation.arguments import seconds_to_check, too_slow_to_check
from ..validation.schemas import KEEPS_NULL, LISTED_TYPE, Schema
from .client import HandledCall, handler_from
from .paging import Page, paging_arguments
from .replies import QueryReply
from .requests import Payload, QueryCall, RequestBuilder
from .services import Services

if TYPE_CHECKING:
    from ..http.service import Service

BODY_SCHEMA = {
    "type": ["object", "array", "string"],
    "description": "An object or array is sent as JSON, a string as is.",
}
PARAMS_SCHEMA = {"type": "object", "description": "Values for the query string."}


class QueryTool:
    """Builds the tool for one query, and handles its calls."""

    def __init__(self, name: str, queries: Mapping[str, Query], services: Services) -> None:
        self._name = name
        self._query = query = queries[name]
        self._parent = QueryTool(query.parent, queries, services) if query.parent else None
        self._handler = handler_from(query.handler) if query.handler else None
        self._services = services
        self._endpoint = services.endpoint(query.endpoint)
        self._argument_schemas = {name: one.as_schema() for name, one in (query.arguments or {}).items()}
        self._argument_schemas |= paging_arguments(query.paging) if query.paging else {}
        for needed in query.required_with_body:
            schema = self._argument_schemas[needed]
            schema["description"] = f"Required with any body field. {schema.get('description', '')}".strip()
        self._builder = RequestBuilder(query, self._argument_schemas)

    @cached_property
    def _location(self) -> tuple["Service", str, str]:
        return self._services.locate(self._query)

    def tool(self) -> Tool:
        query = self._query
        return Tool(
            self._name,
            query.description or f"Send the {self._name} request ({query.method}).",
            self._run,
            arguments={**self._schema(), **({KEEPS_NULL: query.send_empty} if query.send_empty else {})},
            read_only=query.read_only,
            destructive=query.destructive,
        )

    def _schema(self) -> Schema:
        query, required = self._query, self._builder.required
        if not query.passes_through:
            return {"properties": self._argument_schemas, **({"required": required} if required else {})}
        # Raw params or a raw body may supply a required value, so the schema must not require it.
        properties = {
            name: {**one, "description": f"Required. {one.get('description', '')}".strip()}
            if name in required
            else one
            for name, one in self._argument_schemas.items()
        }
        params, body = dict(PARAMS_SCHEMA), dict(BODY_SCHEMA)
        if query.has_placeholders:
            params["description"] = "Raw; rarely needed."
            body["description"] = "Raw; gives a raw reply."
        elif query.url_names:
            listed = [name if name in query.params else f"{name} (required)" for name in query.url_names]
            params["description"] = f"For the URL: {', '.join(listed)}. Any others go in the query string."
        if isinstance(query.body, dict) and not query.has_placeholders:
            body["description"] = "Its top-level keys replace those of the default body."
        if isinstance(query.body, dict) or (query.body is None and query.expect):
            body[LISTED_TYPE] = "object"
        return {"properties": {**properties, "params": params, "body": body}}

    async def _run(self, arguments: Mapping[str, Any], context: CallContext) -> Reply:
        if self._handler:
            reply = await self._handler(
                HandledCall(arguments, self._query, context, self._services, self._send)
            )
        else:
            reply = await self._send(arguments, context, {})
        if self._parent and reply.get("data") == [] and "cursor" not in arguments:
            await self._parent.require_found(arguments, context)
        context.facts.status = reply.get("status")
        return reply

    async def require_found(self, arguments: Mapping[str, Any], context: CallContext) -> None:
        """Send the query with those of the arguments that it takes, and raise its error if that is a 404."""
        own = {name: value for name, value in arguments.items() if name in self._argument_schemas}
        try:
            await self._send(own, context, {})
        except ToolError as error:
            if error.details.get("status") == HTTPStatus.NOT_FOUND:
                raise

    async def _send(
        self, arguments: Mapping[str, Any], context: CallContext, body_keys: Mapping[str, Any]
    ) -> Reply:
        query = self._query
        service, base_url, template = self._location
        call, page, payload = await self._prepare(arguments)
        path, params = urls.fill(template, payload.params)
        body = payload.body
        if body_keys and isinstance(body, dict):
            removed = {key for key, value in body_keys.items() if value is None}
            body = {key: value for key, value in {**body, **body_keys}.items() if key not in removed}
        build = partial(
            service.build, query.method, path, body=body, headers=payload.headers, read_only=query.read_only
        )
        query_reply = QueryReply(
            query=query,
            endpoint=self._endpoint,
            secrets=self._services.secrets,
            url=base_url + path,
            call=call,
            page=page,
            limit=context.reply_limit,
        )
        hide = [*self._endpoint.hide, *query.hide]
        try:
            return await service.fetch_reply(
                build(params=params), hide, query_reply.make, context.reply_limit
            )
        except ToolError as error:
            # A feature may know other parameters that get most of the result, and what is then missing.
            tries = (hook(params, error) for hook in hooks_for("second_try", params))
            if not (second_try := next(filter(None, tries), None)):
                raise
        params, gap = second_try
        make = replace(query_reply, known_gap=gap).make
        return await service.fetch_reply(build(params=params), hide, make, context.reply_limit)

    async def _prepare(self, arguments: Mapping[str, Any]) -> "_Prepared":
        if self._builder.is_quick(arguments):
            return _prepare(self._name, self._query, self._builder, arguments)
        seconds = seconds_to_check(arguments)
        try:
            return await run_in_worker(
                _prepare, self._name, self._query, self._builder, arguments, seconds=seconds
            )
        except TimeoutError:
            raise too_slow_to_check() from None


_Prepared = tuple[QueryCall, Page | None, Payload]


def _prepare(name: str, query: Query, builder: RequestBuilder, arguments: Mapping[str, Any]) -> _Prepared:
    """Read a call's arguments, and fill the query's request with them."""
    call = builder.read(arguments)
    page = Page(query.paging, query.placeholder_names, name, call.values) if query.paging else None
    payload = builder.build(call, *((page.position, page.now) if page else ({}, datetime.now(UTC))))
    return call, page, payload
