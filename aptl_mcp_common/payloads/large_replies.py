"""Cuts a reply of any size to its limit, without holding up the event loop."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVarTuple

from ..concurrency.workers import run_in_worker
from ..errors import ToolError
from ..redaction.secrets import Secrets, redact
from .replies import cut_document, render, reply_json
from .sizes import count_separators

Arguments = TypeVarTuple("Arguments")

UNWRITABLE = (ValueError, TypeError, RecursionError, TimeoutError, ToolError)
"""What writing a reply as JSON can raise."""


def in_place_of(reply: Mapping[str, Any], error: Exception) -> dict[str, Any]:
    """Return what to send if a reply cannot be written. After a failure, the caller would repeat the work."""
    note = f"The tool ran to its end, but its reply cannot be sent: {redact(str(error))}"
    return {"success": bool(reply.get("success", True)), "notes": [note]}


def _is_small(document: str) -> bool:
    """Whether a reply's JSON can be parsed, and redacted or cut, in a few milliseconds."""
    return len(document) <= 2**18 and count_separators(document.encode()) <= 15_000


async def render_any_size(reply: Mapping[str, Any], limit: int) -> str:
    """Do what `render` does. A large reply is cut in a worker."""
    document = reply_json(reply)
    if len(document) <= limit or _is_small(document):
        return cut_document(document, limit)
    return await run_in_worker(cut_document, document, limit)


async def redact_any_size(secrets: Secrets, reply: Mapping[str, Any], limit: int) -> Mapping[str, Any]:
    """Return the reply as plain JSON values, redacted. A large one is also cut to the limit."""
    document = reply_json(reply)  # it may hold instances of a user's classes, which pickle cannot send
    if _is_small(document):
        return _redact_document(secrets, document)
    return await run_in_worker(call_and_cut, limit, _redact_document, secrets, document)


def call_and_cut(
    limit: int, make_reply: Callable[[*Arguments], Mapping[str, Any]], *arguments: *Arguments
) -> Mapping[str, Any]:
    """Call a function that makes a reply, and cut that reply, or the details of its error, to the limit.

    A worker runs this, so that only a small result goes back to the event loop.
    """
    try:
        reply = {"success": True, **make_reply(*arguments)}
    except ToolError as error:
        details = json.loads(render({"success": False, "error": str(error), **error.details}, limit))
        del details["success"]
        raise ToolError(details.pop("error"), **details) from None
    text = reply_json(reply)
    return reply if len(text) <= limit else json.loads(cut_document(text, limit))


def _redact_document(secrets: Secrets, document: str) -> Mapping[str, Any]:
    redacted: Mapping[str, Any] = secrets.redact_within(json.loads(document))
    return redacted
