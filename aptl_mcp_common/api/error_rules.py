"""Finds the failures that a service reports inside a successful reply."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..config.api import ReplyRules
from ..config.expressions import Evaluator
from ..errors import ToolError
from ..http.responses import Response, redacted_data, shortened
from ..redaction.secrets import active_secrets
from ..util.replies import to_json


def verdict(
    rules: Sequence[ReplyRules], arguments: Mapping[str, Any], response: Response, *, is_shaped: bool = False
) -> dict[str, Any]:
    """The reply's `status`, with `partial` and `warning` where a rule says so.

    Raises:
        ToolError: An `error` rule applies.
    """
    reply = Evaluator(response.data, arguments, response.headers)
    try:
        failure = _reason([one.error for one in rules], reply)
        warning = "" if failure else _reason([one.partial for one in rules], reply)
    except ToolError as error:
        raise failed(str(error), response) from None
    if failure:  # what a shape leaves out stays out of an error too
        raise ToolError(failure, status=response.status) if is_shaped else failed(failure, response)
    return {"status": response.status, **({"partial": True, "warning": warning} if warning else {})}


def failed(reason: str, response: Response) -> ToolError:
    return ToolError(reason, status=response.status, data=redacted_data(active_secrets(), response))


def _reason(expressions: list[str | None], reply: Evaluator) -> str:
    """What the first one that applies says, or nothing."""
    for expression in filter(None, expressions):
        if found := reply.value_of(expression):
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
