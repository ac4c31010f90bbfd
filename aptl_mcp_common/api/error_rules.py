"""Applies the `error`, `partial` and `expect` rules, which find failures inside a 2xx response."""

import re
from collections.abc import Iterator, Mapping, Sequence
from http import HTTPStatus
from itertools import chain
from typing import Any

from ..config.api import ReplyRules
from ..config.expressions import Evaluator
from ..config.queries import Query
from ..errors import ToolError
from ..http.responses import Response, hooks_for, redacted_data, shortened
from ..payloads.replies import to_json
from ..redaction.secrets import active_secrets
from ..tool import Reply

_PAGE_OR_BROKEN_JSON = re.compile(r"\s*(<!doctype html|<html|<head|<body|[{\[])", re.IGNORECASE)
_TEXT_TYPE = re.compile("text/plain|csv|xml|yaml", re.IGNORECASE)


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
        raise error_with_response(str(error), response) from None
    if failure:
        # A shaped query's error omits the response, which may hold data that the shape would remove.
        raise (
            ToolError(failure, status=response.status)
            if is_shaped
            else error_with_response(failure, response)
        )
    for query in rules:
        if isinstance(query, Query) and not _is_answer(query, response, evaluator, is_shaped):
            raise error_with_response(_why_no_answer(query, response, warning), response)
    return {"status": response.status, **({"partial": True, "warning": warning} if warning else {})}


def _known(kind: str, response: Response) -> Iterator[list[Any]]:
    """Yield the reasons that each feature finds, with no rule, for a `failure` or for `gaps`."""
    return filter(None, (list(hook(response.data)) for hook in hooks_for(kind, response.data)))


def error_with_response(reason: str, response: Response) -> ToolError:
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
