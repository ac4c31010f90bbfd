"""The forms of OpenAI's API: a client's request, and the answer as one completion, a stream or an error."""

import asyncio
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.responses import Response
from starlette.types import Send

from aptl_mcp_common.errors import RequestRefusedError
from aptl_mcp_common.payloads.replies import to_json

from .agent import TOOLS_USED, Chat
from .images import without_images
from .turns import Json

MAX_MESSAGES = 1000
TASK_HEADER = "x-task"
"""Open WebUI can be set to name its background tasks, such as writing a title, in this header."""

_PASSED_ON = {"temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed"}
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


class _Part(BaseModel):
    type: str
    text: str = "[An attachment was left out: this service reads only text.]"


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | Annotated[list[_Part], Field(max_length=100)] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(part.text for part in self.content)
        # The model would copy our closing line from earlier answers, and claim tools that it did not use.
        return TOOLS_USED.sub("", self.content or "") if self.role == "assistant" else self.content or ""


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """The keys of a request that we use. All others are ignored, including the client's own tools."""

    model_config = ConfigDict(allow_inf_nan=False)

    model: str | None = None
    messages: Annotated[list[_Message], Field(min_length=1, max_length=MAX_MESSAGES)]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    n: Literal[1] | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None
    seed: int | None = None

    @classmethod
    def parse(cls, body: bytes) -> Self:
        """Read a request's body, or raise `RequestRefusedError` naming its first fault."""
        try:
            request = cls.model_validate_json(body)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            place = ".".join(map(str, problem["loc"][:3])) or "The body"
            raise RequestRefusedError(400, f"{place}: {problem['msg']}.") from None
        if not any(message["role"] == "user" for message in request.history()):
            raise RequestRefusedError(400, "messages: there must be a user message with some text.")
        return request

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream and self.stream_options and self.stream_options.include_usage)

    def history(self) -> list[Json]:
        """Return the messages' text. A client's own tool calls and results are left out."""
        return [
            {"role": "system" if message.role == "developer" else message.role, "content": text}
            for message in self.messages
            if message.role not in ("tool", "function") and (text := message.text)
        ]

    def provider_options(self) -> dict[str, Any]:
        """Return the keys to add to each request to the provider."""
        options = self.model_dump(include=_PASSED_ON, exclude_none=True) | {"stream": bool(self.stream)}
        return options | ({"stream_options": {"include_usage": True}} if self.wants_usage else {})

    def is_background_task(self, headers: Mapping[str, str]) -> bool:
        """Return whether the client wants a title, tags or the like, and not an answer for a person."""
        # Before version 0.10, Open WebUI sends the placeholder itself, with every request.
        if headers.get(TASK_HEADER, "").strip() not in ("", "{{TASK}}"):
            return True
        # Without the header, this form is the best sign. A real turn with documents has the prefix too.
        texts = [message.text for message in self.messages if message.role not in ("system", "developer")]
        return not self.stream and len(texts) == 1 and texts[0].lstrip().startswith("### Task:")


def json_response(document: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(document), status, headers, "application/json")


def error_document(status: int, message: str) -> Json:
    """Return an error as OpenAI's API words it. A page shows the message, so it too may hold no image."""
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    code = _ERROR_CODES.get(status)
    return {"error": {"message": without_images(message), "type": kind, "param": None, "code": code}}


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

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Send a comment now and then, until the block ends."""

        async def ping() -> None:
            while True:
                await asyncio.sleep(PING_SECONDS)
                await self._write(": ping\n\n")

        pinging = asyncio.create_task(ping())
        try:
            yield
        finally:
            pinging.cancel()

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
