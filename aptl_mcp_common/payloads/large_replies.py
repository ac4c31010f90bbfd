"""Cuts a reply of any size to its limit, without holding up the event loop."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVarTuple

import pydantic_core

from ..concurrency.workers import run_in_worker
from ..errors import ToolError
from ..redaction.secrets import Secrets, redact
from .replies import render, reply_json
from .sizes import is_within

Arguments = TypeVarTuple("Arguments")

UNWRITABLE = (ValueError, TypeError, RecursionError, TimeoutError, ToolError)
"""What writing a reply as JSON can raise."""


def in_place_of(reply: Mapping[str, Any], error: Exception) -> dict[str, Any]:
    """Return what to send if a reply cannot be written. After a failure, the caller would repeat the work."""
    note = f"The tool ran to its end, but its reply cannot be sent: {redact(str(error))}"
    return {"success": bool(reply.get("success", True)), "notes": [note]}


def is_small(reply: Mapping[str, Any]) -> bool:
    """Whether a reply can be encoded, redacted and cut in a few milliseconds."""
    return is_within(reply, values=15_000, characters=2**18)


async def render_any_size(reply: Mapping[str, Any], limit: int) -> str:
    """Do what `render` does, in a worker if the reply is large."""
    if is_small(reply):
        return render(reply, limit)
    return await run_in_worker(_render_document, _encode(reply), limit)


async def redact_any_size(secrets: Secrets, reply: Mapping[str, Any], limit: int) -> Mapping[str, Any]:
    """Return the reply as plain JSON values, redacted. A large one is also cut to the limit."""
    if is_small(reply):
        return _redact_document(secrets, reply_json(reply))
    return await run_in_worker(call_and_cut, limit, _redact_document, secrets, _encode(reply))


def call_and_cut(
    limit: int, make_reply: Callable[[*Arguments], Mapping[str, Any]], *arguments: *Arguments
) -> Mapping[str, Any]:
    """Call a function that makes a reply, and cut that reply, or the details of its error, to the limit.

    A worker runs this, so that only a small result goes back to the event loop.
    """
    try:
        reply: dict[str, Any] = json.loads(render({"success": True, **make_reply(*arguments)}, limit))
    except ToolError as error:
        details = json.loads(render({"success": False, "error": str(error), **error.details}, limit))
        del details["success"]
        raise ToolError(details.pop("error"), **details) from None
    return reply


def _encode(reply: Mapping[str, Any]) -> bytes | str:
    """Encode a reply for a worker. It may hold instances of a user's classes, which pickle cannot send."""
    try:
        return pydantic_core.to_json(reply)  # several times faster than `to_json`
    except pydantic_core.PydanticSerializationError:
        return reply_json(reply)


def _render_document(document: bytes | str, limit: int) -> str:
    return render(json.loads(document), limit)


def _redact_document(secrets: Secrets, document: bytes | str) -> Mapping[str, Any]:
    redacted: Mapping[str, Any] = secrets.redact_within(json.loads(document))
    return redacted
