"""Makes a tool's reply from a service's response. A worker process does this if the response is large.

The rules `error`, `partial` and `expect` find the failures inside a 2xx response.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain
from typing import Any

from ..config.api import ReplyRules, ResponseType
from ..config.expressions import Evaluator
from ..config.queries import Query
from ..config.shape_names import ShapeEvaluator
from ..errors import ToolError
from ..http.responses import Response, holds_secrets, hooks_for, redacted_data, shortened
from ..payloads.replies import to_json
from ..redaction.secrets import Secrets, active_secrets
from ..tool import Reply
from .paging import Page
from .requests import QueryCall

_RESERVED_KEYS = ("success", "error", "endpoint", "method", "status", "partial", "warning", "truncated")
_PAGE_OR_BROKEN_JSON = re.compile(r"\s*(<!doctype html|<html|<head|<body|[{\[])", re.IGNORECASE)
_TEXT_TYPE = re.compile("text/plain|csv|xml|yaml", re.IGNORECASE)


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
            raise _error_with_response(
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
            raise _error_with_response(str(error), response) from None

    def _with_names_checked(
        self, head: dict[str, Any], data: Any, evaluator: ShapeEvaluator
    ) -> dict[str, Any]:
        """Refuse a result that a misspelt name has left empty, or without a column."""
        query = self.query
        misspelling = query.shape and evaluator.misspelling_in(query.shape, data)
        # A service that counts no matches may leave out its empty list.
        if not misspelling or (self.page and self.page.total(evaluator) == 0):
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


def apply_error_rules(
    rules: Sequence[ReplyRules], arguments: Mapping[str, Any], response: Response, *, is_shaped: bool = False
) -> dict[str, Any]:
    """Return the reply's `status` key, with `partial` and `warning` if a `partial` rule matches.

    Raises:
        ToolError: An `error` rule matches, or the response is not an answer to the query.
    """
    evaluator = Evaluator(response.data, arguments, response.headers)
    try:
        failures = (evaluator.value_of(one.error) for one in rules if one.error)
        failure = _message(next(filter(None, chain(failures, _known("failure", response))), None))
        warnings = [evaluator.value_of(one.partial) for one in rules if one.partial]
        warning = _warning([*warnings, [*_known("gaps", response)]])
    except ToolError as error:
        raise _error_with_response(str(error), response) from None
    if failure:
        # A shaped query's error omits the response, which may hold data that the shape would remove.
        raise (
            ToolError(failure, status=response.status)
            if is_shaped
            else _error_with_response(failure, response)
        )
    for query in rules:
        if isinstance(query, Query) and not _is_answer(query, response, evaluator, is_shaped):
            raise _error_with_response(_why_no_answer(query, response, warning), response)
    return {"status": response.status, **({"partial": True, "warning": warning} if warning else {})}


def _known(kind: str, response: Response) -> Iterator[list[Any]]:
    """Yield the reasons that each feature finds, with no rule, for a `failure` or for `gaps`."""
    return filter(None, (list(hook(response.data)) for hook in hooks_for(kind, response.data)))


def _error_with_response(reason: str, response: Response) -> ToolError:
    """Return an error that carries the response's status and its redacted data."""
    return ToolError(reason, status=response.status, data=redacted_data(active_secrets(), response))


def _is_answer(query: Query, response: Response, evaluator: Evaluator, is_shaped: bool) -> bool:
    """Tell whether the response is the service's answer, which a proxy's page or an empty body is not."""
    is_empty = not response.text.strip()
    if is_empty and (query.read_only or query.paging):
        return not (is_shaped or query.expect)
    if is_empty and is_shaped and response.status != HTTPStatus.NO_CONTENT:
        return False
    if not query.expect:
        return True
    data = response.data
    if isinstance(data, str) and not _is_meant_as_text(query, response):
        return False
    if data and query.shape and not is_shaped:
        return True  # a raw request may ask for other keys, or for a format such as CSV
    try:
        found = evaluator.value_of(query.expect)
    except ToolError:
        return False
    return found is not None and found is not False


def _is_meant_as_text(query: Query, response: Response) -> bool:
    if _PAGE_OR_BROKEN_JSON.match(response.text):
        return False
    return query.response_type == "text" or bool(_TEXT_TYPE.search(response.headers.get("content-type", "")))


def _why_no_answer(query: Query, response: Response, warning: str) -> str:
    if not response.text.strip():
        fault = "is empty"
    elif isinstance(response.data, str):
        fault = "is not JSON" if query.response_type == "json" else "is not the text that was asked for"
    else:
        fault = "lacks the expected result"
    if query.read_only or query.paging:
        advice = "This does not mean that nothing matched. Try again"
    else:
        advice = "The request may have taken effect, so check that before you repeat it"
    said = f"The service's response {fault}. {warning}".rstrip()
    return f"{said} {advice}; if this lasts, the operator should check the service and its URL in the config."


def _message(reason: Any) -> str:
    """Return a message made from what a rule gave, or an empty string if it gave nothing."""
    if not reason:
        return ""
    # Redacted before it is cut, as half a secret would not be recognised.
    sentences = dict.fromkeys(_sentences(active_secrets().redact_within(reason)))
    return shortened(" ".join(sentences)) or "No reason was given."


def _warning(reasons: list[Any]) -> str:
    """Join the messages. A config's rule may say what is also found without it, which is then said once."""
    return " ".join(dict.fromkeys(filter(None, map(_message, reasons))))


def with_warning(reply: Reply, warning: str) -> Reply:
    """Return the reply marked as partial. The warning comes before the data, where a cut does not reach."""
    joined = " ".join(filter(None, [reply.get("warning"), warning]))
    head = {key: value for key, value in reply.items() if key not in ("data", "warning")}
    return {
        **head,
        "partial": True,
        "warning": joined,
        **({"data": reply["data"]} if "data" in reply else {}),
    }


def _sentences(reason: Any) -> Iterator[str]:
    if isinstance(reason, list):
        for part in reason:
            yield from _sentences(part)
    elif reason and reason is not True:
        text = " ".join(reason.split()) if isinstance(reason, str) else to_json(reason)
        yield text if text.endswith((".", "!", "?", ":")) else f"{text}."
