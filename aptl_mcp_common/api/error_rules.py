"""Applies the `error` and `partial` rules, which find failures reported inside a 2xx response."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..config.api import ReplyRules
from ..config.expressions import Evaluator
from ..errors import ToolError
from ..http.responses import Response, redacted_data, shortened
from ..redaction.secrets import active_secrets
from ..util.replies import to_json


def apply_error_rules(
    rules: Sequence[ReplyRules], arguments: Mapping[str, Any], response: Response, *, is_shaped: bool = False
) -> dict[str, Any]:
    """Return the reply's `status` key, with `partial` and `warning` if a `partial` rule matches.

    Raises:
        ToolError: An `error` rule matches.
    """
    evaluator = Evaluator(response.data, arguments, response.headers)
    try:
        failure = _first_reason([one.error for one in rules], evaluator)
        warning = "" if failure else _first_reason([one.partial for one in rules], evaluator)
    except ToolError as error:
        raise error_with_response(str(error), response) from None
    if failure:
        # A shaped query's error omits the response, which may hold data that the shape would remove.
        raise (
            ToolError(failure, status=response.status)
            if is_shaped
            else error_with_response(failure, response)
        )
    return {"status": response.status, **({"partial": True, "warning": warning} if warning else {})}


def error_with_response(reason: str, response: Response) -> ToolError:
    """Return an error that carries the response's status and its redacted data."""
    return ToolError(reason, status=response.status, data=redacted_data(active_secrets(), response))


def _first_reason(expressions: list[str | None], evaluator: Evaluator) -> str:
    """Return a message made from the first expression that gives a value, or else an empty string."""
    for expression in filter(None, expressions):
        if found := evaluator.value_of(expression):
            # Redacted before it is cut, as half a secret would not be recognised.
            sentences = dict.fromkeys(_sentences(active_secrets().redact_within(found)))
            return shortened(" ".join(sentences)) or "No reason was given."
    return ""


def _sentences(reason: Any) -> Iterator[str]:
    if isinstance(reason, list):
        for part in reason:
            yield from _sentences(part)
    elif reason and reason is not True:
        text = " ".join(reason.split()) if isinstance(reason, str) else to_json(reason)
        yield text if text.endswith((".", "!", "?", ":")) else f"{text}."
