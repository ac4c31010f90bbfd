"""Makes a tool's reply from a service's response. A worker process does this if the response is large."""

from dataclasses import dataclass
from typing import Any

from ..config.api import ReplyRules, ResponseType
from ..config.queries import Query
from ..config.shape_names import ShapeEvaluator
from ..errors import ToolError
from ..http.responses import Response, holds_secrets, redacted_data
from ..redaction.secrets import Secrets
from ..tool import Reply
from .error_rules import apply_error_rules, error_with_response, with_warning
from .paging import Page
from .requests import QueryCall

_RESERVED_KEYS = ("success", "error", "endpoint", "method", "status", "partial", "warning", "truncated")


@dataclass(frozen=True, kw_only=True)
class QueryReply:
    """What is needed to make the reply to one call of a query."""

    query: Query
    endpoint: ReplyRules
    secrets: Secrets
    url: str
    call: QueryCall
    page: Page | None
    limit: int
    known_gap: str = ""
    """Why the response lacks some results, if it does not say so itself."""

    def make(self, response: Response) -> Reply:
        try:
            return self._reply(response)
        except ToolError as error:
            if self.known_gap:  # an error such as "not found" may be due to it
                error.args = (f"{self.known_gap} {error}",)
            raise

    def _reply(self, response: Response) -> Reply:
        query = self.query
        is_shaped = bool(query.shape or self.page) and not self.call.is_raw
        head = {
            "endpoint": self.secrets.redact(self.url),
            "method": query.method,
            **apply_error_rules([query, self.endpoint], self.call.values, response, is_shaped=is_shaped),
        }
        if self.known_gap:
            head = dict(with_warning(head, self.known_gap))
        if not is_shaped:
            return head | {"data": _unshaped_data(self.secrets, response, query.response_type)}
        return self._shaped(head, response)

    def _shaped(self, head: dict[str, Any], response: Response) -> Reply:
        shape, secrets = self.query.shape, self.secrets
        if isinstance(response.data, str):
            raise error_with_response(
                "The service's response is not JSON. Check its URL in the config.", response
            )
        evaluator = ShapeEvaluator(response.data, self.call.values, response.headers)
        redact = secrets.redact_within if holds_secrets(secrets, response) else lambda value: value
        try:
            data = evaluator.value_of(shape) if shape else response.data
            head = self._with_names_checked(head, data, evaluator)
            if self.query.flat:
                return head | _check_flat(redact(data))
            if self.page:
                return self.page.reply(head, data, evaluator, redact, self.limit)
            return head | {"data": redact(data)}
        except ToolError as error:
            raise error_with_response(str(error), response) from None

    def _with_names_checked(
        self, head: dict[str, Any], data: Any, evaluator: ShapeEvaluator
    ) -> dict[str, Any]:
        """Refuse a result that a misspelt name has left empty, or without a column."""
        query = self.query
        # A service that counts no matches may leave out its empty list.
        if not query.shape or (self.page and self.page.total(evaluator) == 0):
            return head
        if not (misspelling := evaluator.misspelling_in(query.shape, data)):
            return head
        message = self.secrets.redact(misspelling)
        # A request that may have changed something has succeeded, whatever becomes of its reply.
        if query.read_only or query.paging or query.method == "GET":
            raise ToolError(message)
        return dict(with_warning(head, message))


def api_call_reply(
    head: dict[str, Any], rules: ReplyRules, secrets: Secrets, kind: ResponseType, response: Response
) -> Reply:
    """Make the reply of the `api_call` tool, which begins with `head`."""
    return {
        **head,
        **apply_error_rules([rules], {}, response),
        "data": _unshaped_data(secrets, response, kind),
    }


def _check_flat(shaped: Any) -> dict[str, Any]:
    if not isinstance(shaped, dict) or any(key in shaped for key in _RESERVED_KEYS):
        raise ToolError(
            f"With flat, the shape must give an object with none of the keys {', '.join(_RESERVED_KEYS)}."
        )
    return shaped


def _unshaped_data(secrets: Secrets, response: Response, kind: ResponseType) -> Any:
    return secrets.redact(response.text) if kind == "text" else redacted_data(secrets, response)
