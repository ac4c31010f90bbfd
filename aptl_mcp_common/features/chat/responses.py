"""Writes a chat's answer in the forms of OpenAI's API: one completion, a stream of chunks, or an error."""

import asyncio
import secrets
import time
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response
from starlette.types import Send

from aptl_mcp_common.payloads.replies import to_json

from .agent import Chat
from .extras import Json
from .images import without_images

PING_SECONDS = 10
"""A stream gets a comment this often, so that no proxy takes it for idle while a tool or the model works."""

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # nginx would otherwise hold the words back
]
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ERROR_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded", 502: "provider_error", 504: "timeout"}


def json_response(document: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(document), status, headers, "application/json")


def error_document(status: int, message: str) -> Json:
    """Return an error as OpenAI's API words it. A page shows the message, so it too may hold no image."""
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    error = {
        "message": without_images(message),
        "type": kind,
        "param": None,
        "code": _ERROR_CODES.get(status),
    }
    return {"error": error}


def _heading(kind: str, model: str) -> Json:
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": kind,
        "created": int(time.time()),
        "model": model,
    }


class PlainAnswer:
    """Collects the final answer, for a client that did not ask for a stream."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._pieces: list[str] = []

    async def text(self, piece: str) -> None:
        self._pieces.append(piece)

    async def activity(self, description: str, *, done: bool) -> None:
        self._pieces.clear()  # what the model said before it called a tool is not its answer

    def response(self, chat: Chat) -> Response:
        message = {"role": "assistant", "content": "".join(self._pieces).lstrip("\n")}
        choice = {"index": 0, "message": message, "finish_reason": chat.finish_reason}
        return json_response(
            {**_heading("chat.completion", self._model), "choices": [choice], "usage": chat.usage}
        )


class StreamedAnswer:
    """Sends the answer as server-sent events. No chunk of the provider's is passed on as it is.

    The response starts with the first event, so that a failure before then still gets its HTTP status.
    """

    def __init__(self, model: str, send: Send) -> None:
        self._heading = _heading("chat.completion.chunk", model)
        self._send = send
        self._one_at_a_time = asyncio.Lock()
        self.has_started = False

    async def text(self, piece: str) -> None:
        await self._event(self._chunk({"content": piece}))

    async def activity(self, description: str, *, done: bool) -> None:
        # `event` is Open WebUI's status line. Other clients show reasoning, or ignore both.
        description = without_images(description)
        status = {"type": "status", "data": {"description": description, "done": done}}
        await self._event(self._chunk({"reasoning_content": f"{description}\n"}))
        await self._event({**self._chunk({}), "event": status})

    async def keep_alive(self) -> None:
        """Send a comment now and then, until this is cancelled."""
        while True:
            await asyncio.sleep(PING_SECONDS)
            await self._write(": ping\n\n")

    async def finish(self, chat: Chat, *, with_usage: bool) -> None:
        await self._event(self._chunk({}, chat.finish_reason))
        if with_usage:
            await self._event({**self._heading, "choices": [], "usage": chat.usage})
        await self._write("data: [DONE]\n\n", is_last=True)

    async def fail(self, status: int, message: str) -> None:
        await self._event(error_document(status, message))
        await self._write("data: [DONE]\n\n", is_last=True)

    def _chunk(self, delta: Mapping[str, Any], finish_reason: str | None = None) -> Json:
        return {**self._heading, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    async def _event(self, document: Json) -> None:
        await self._write(_as_event(document))

    async def _write(self, text: str, *, is_last: bool = False) -> None:
        async with self._one_at_a_time:
            if not self.has_started:
                self.has_started = True
                await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
                text = _as_event(self._chunk({"role": "assistant", "content": ""})) + text
            await self._send({"type": "http.response.body", "body": text.encode(), "more_body": not is_last})


def _as_event(document: Json) -> str:
    # Python's `splitlines`, which some clients read events with, also ends a line at these characters.
    return f"data: {to_json(document).translate(_LINE_ENDS)}\n\n"
