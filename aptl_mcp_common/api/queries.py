"""Turns one query into a tool."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from ..config.api import ResponseType
from ..config.expressions import Evaluator
from ..config.queries import Query
from ..errors import ToolError
from ..http import urls
from ..http.responses import Response, holds_secrets, redacted_data
from ..redaction.secrets import Secrets
from ..tool import CallContext, Reply, Tool
from ..validation.schemas import Schema
from .error_rules import apply_error_rules, error_with_response
from .paging import Page, paging_arguments
from .requests import QueryCall, RequestBuilder
from .services import Services

BODY_SCHEMA = {
    "type": ["object", "array", "string"],
    "description": "An object or array is sent as JSON, a string as is.",
}
PARAMS_SCHEMA = {"type": "object", "description": "Values for the query string."}


class QueryTool:
    """Builds the tool for one query, and handles its calls."""

    def __init__(self, name: str, query: Query, services: Services) -> None:
        self._name = name
        self._query = query
        self._services = services
        self._endpoint = services.endpoint(query.endpoint)
        self._argument_schemas = {name: one.as_schema() for name, one in (query.arguments or {}).items()}
        self._argument_schemas |= paging_arguments(query.paging) if query.paging else {}
        self._builder = RequestBuilder(query, self._argument_schemas)

    def tool(self) -> Tool:
        query = self._query
        return Tool(
            self._name,
            query.description or f"Send the {self._name} request ({query.method}).",
            self._run,
            arguments=self._schema(),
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
            params["description"] = "Rarely needed: raw query parameters."
            body["description"] = "Rarely needed: a raw request body. The reply is then raw too."
        elif query.url_names:
            listed = [name if name in query.params else f"{name} (required)" for name in query.url_names]
            params["description"] = f"For the URL: {', '.join(listed)}. Any others go in the query string."
        if isinstance(query.body, dict) and not query.has_placeholders:
            body["description"] = "An object whose top-level keys replace those of the default body."
        return {"properties": {**properties, "params": params, "body": body}}

    async def _run(self, arguments: Mapping[str, Any], context: CallContext) -> Reply:
        query = self._query
        service, base_url, template = self._services.locate(query)
        call = self._builder.read(arguments)
        page = Page(query.paging, query.placeholder_names, self._name, call.values) if query.paging else None
        payload = self._builder.build(call, *((page.position, page.now) if page else ({}, datetime.now(UTC))))
        path, params = urls.fill(template, payload.params)
        response = await service.request(
            query.method,
            path,
            params=params,
            body=payload.body,
            read_only=query.read_only,
            hide=[*self._endpoint.hide, *query.hide],
        )
        context.facts.status = response.status
        is_shaped = bool(query.shape or page) and not call.is_raw
        head = {
            "endpoint": self._services.secrets.redact(base_url + path),
            "method": query.method,
            **apply_error_rules([query, self._endpoint], call.values, response, is_shaped=is_shaped),
        }
        if not is_shaped:
            return head | {"data": unshaped_data(self._services.secrets, response, query.response_type)}
        return self._shaped_reply(head, response, call, page, context.reply_limit)

    def _shaped_reply(
        self, head: dict[str, Any], response: Response, call: QueryCall, page: Page | None, limit: int
    ) -> dict[str, Any]:
        shape, secrets = self._query.shape, self._services.secrets
        if isinstance(response.data, str):
            raise error_with_response(
                "The service's response is not JSON. Check its URL in the config.", response
            )
        evaluator = Evaluator(response.data, call.values, response.headers)
        redact = secrets.redact_within if holds_secrets(secrets, response) else lambda value: value
        try:
            data = evaluator.value_of(shape) if shape else response.data
            if self._query.flat:
                return head | _check_flat(redact(data))
            return page.reply(head, data, evaluator, redact, limit) if page else head | {"data": redact(data)}
        except ToolError as error:
            raise error_with_response(str(error), response) from None


def _check_flat(shaped: Any) -> dict[str, Any]:
    reserved = ("success", "error", "endpoint", "method", "status", "partial", "warning", "truncated")
    if not isinstance(shaped, dict) or any(key in shaped for key in reserved):
        raise ToolError(
            f"With flat, the shape must give an object with none of the keys {', '.join(reserved)}."
        )
    return shaped


def unshaped_data(secrets: Secrets, response: Response, kind: ResponseType) -> Any:
    return secrets.redact(response.text) if kind == "text" else redacted_data(secrets, response)
