"""Reads a client's request for a chat completion."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from aptl_mcp_common.errors import RequestRefusedError

from .agent import TOOLS_USED
from .extras import Json

MAX_MESSAGES = 1000
TASK_HEADER = "x-task"
"""Open WebUI can be set to name its background tasks, such as writing a title, in this header."""

_PASSED_ON = {"temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed"}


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
