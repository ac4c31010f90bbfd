"""Puts one turn of the model together from a provider's chunks, whatever that provider leaves out."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from aptl_mcp_common.errors import AptlError
from aptl_mcp_common.payloads.replies import to_json
from aptl_mcp_common.text.nesting import MAX_NESTING, nested_deeper_than

Json = dict[str, Any]

# A piece of these may well equal the one before it, which for another key means a repeated value.
_TEXTS = ("reasoning_content", "reasoning", "reasoning_text", "thinking", "text", "summary", "tool_plan")
_SENT_WHOLE = ("id", "type", "format", "thought_signature")
_TEXT_OF_BLOCK = {
    "reasoning.text": "text",  # OpenRouter's reasoning_details
    "reasoning.summary": "summary",
    "thinking": "thinking",  # LiteLLM's thinking_blocks, and Mistral's content
    "text": "text",
}
MAX_CALLS = 64
"""A turn with more tool calls than this is taken for a fault of the provider."""
MAX_ARGUMENT_CHARS = 2**20
"""The limit on the arguments of all the calls in a turn, which are parsed on the event loop."""
_FINISH_REASONS = {
    **dict.fromkeys(("max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("safety", "sensitive", "recitation", "content_filtered"), "content_filter"),
    **dict.fromkeys(("abort", "network_error", "insufficient_system_resource"), "error"),
}
"""OpenAI's words, and `error`, for the reasons that other providers give for an unfinished turn."""
# These describe a chunk, and a provider that sends them refuses them in a message.
_NOT_SENT_BACK = ("role", "index", "channel", "token_id")


class ProviderError(AptlError):
    """The model provider of the chat service failed. The client gets `status` and the message."""

    def __init__(
        self, message: str, status: int = 502, *, may_pass: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.may_pass = may_pass
        """Whether the same request may succeed a moment later."""
        self.retry_after = retry_after
        """The seconds that the provider asks us to wait first, if it says."""


class _Pieces(list[str]):
    """A string that has arrived in pieces."""


class _Blocks(list[Any]):
    """A list that has arrived in pieces, each of which may continue its last item."""

    def add(self, item: Any) -> None:
        if not (isinstance(item, dict) and item.get("type") in _TEXT_OF_BLOCK):
            self.append(item)
            return
        if not (self and isinstance(self[-1], Extras) and self[-1].is_continued_by(item)):
            self.append(Extras())
        self[-1].add(item)


class Extras:
    """The keys that a provider adds to OpenAI's stream, a part in each chunk. It wants them back whole."""

    def __init__(self) -> None:
        self._values: Json = {}

    def add(self, delta: Json) -> None:
        for key, value in delta.items():
            if isinstance(value, dict):
                self._part(key, Extras).add(value)
            elif isinstance(value, list):
                blocks = self._part(key, _Blocks)
                for item in value:
                    blocks.add(item)
            elif isinstance(value, str):
                self._part(key, _Pieces).extend([value] if value else [])
            elif value is not None:
                self._values[key] = value

    def is_continued_by(self, block: Json) -> bool:
        """Return whether a block of reasoning is the next piece of this one. A signature ends a block."""
        if self._values.get("signature") and block.get(_TEXT_OF_BLOCK[block["type"]]):
            return False
        keys = (key for key in ("type", "index", "id") if block.get(key) not in (None, ""))
        return all(self._first(key) in (None, block[key]) for key in keys)

    def whole(self) -> Json:
        """Return the object, with each string and each block joined."""
        return {key: _joined(key, value) for key, value in self._values.items()}

    def _part(self, key: str, kind: type) -> Any:
        if not isinstance(self._values.get(key), kind):
            self._values[key] = kind()
        return self._values[key]

    def _first(self, key: str) -> object:
        value = self._values.get(key)
        return next(iter(value), None) if isinstance(value, _Pieces) else value


def _joined(key: str, value: Any) -> Any:
    if isinstance(value, Extras):
        return value.whole()
    if isinstance(value, _Blocks):
        return [_joined("", item) for item in value]
    if isinstance(value, _Pieces):
        is_text = key in _TEXTS or (len(set(value)) > 1 and key not in _SENT_WHOLE)
        return "".join(value if is_text else value[-1:])
    return value


@dataclass
class ToolCall:
    """One call that the model asks for."""

    index: object = None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    """The pieces of the arguments' JSON text."""
    extra: Extras = field(default_factory=Extras)
    """The provider's own keys, such as Gemini's thought signature, which it wants back."""

    @property
    def text(self) -> str:
        """The arguments' JSON text. Providers write no arguments as nothing, or as `null`."""
        text = "".join(self.pieces).strip()
        return "{}" if text in ("", "null") else text

    def arguments(self) -> Json | None:
        """Return the arguments, or `None` if they are not a JSON object."""
        try:
            parsed = json.loads(self.text, parse_constant=_refuse)
            if isinstance(parsed, str):  # encoded twice
                parsed = json.loads(parsed, parse_constant=_refuse)
        except (ValueError, RecursionError):
            return None
        return parsed if isinstance(parsed, dict) and not nested_deeper_than(MAX_NESTING, parsed) else None

    @property
    def is_complete(self) -> bool:
        return bool(self.pieces) and self.pieces[-1].rstrip().endswith("}") and self.arguments() is not None

    def add_arguments(self, piece: str) -> None:
        """Take the next piece. Some providers start with a stand-in `{}`, or end with all of them again."""
        if piece.lstrip().startswith("{") and self.is_complete and self.text in ("{}", piece.strip()):
            self.pieces.clear()
        self.pieces += [piece] if piece else []

    def for_history(self) -> Json:
        # llama.cpp answers 500 to a history with empty or broken arguments.
        arguments = self.arguments() or {}
        text = self.text if arguments and self.text.startswith("{") else to_json(arguments)
        function = {"name": self.name or "unnamed", "arguments": text}
        return {**self.extra.whole(), "id": self.id, "type": "function", "function": function}


class Turn:
    """The model's reply to one request: its text, and the tool calls that it asks for."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.finish_reason: str | None = None
        self.usage: Mapping[str, Any] = {}
        self._pieces: list[str] = []
        self._extra = Extras()
        self._has_deltas = False
        self._argument_chars = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def add(self, chunk: Json) -> str:
        """Take a streamed chunk or a whole completion, and return the text that it adds.

        Raises:
            AttributeError, LookupError, TypeError, ValueError: It does not have the form of either.
            ProviderError: The calls' arguments are too long.
        """
        choice = (chunk.get("choices") or [{}])[0]
        usages = (holder.get("usage") for holder in (chunk, choice, chunk.get("x_groq") or {}))
        self.usage = dict(next(filter(None, usages), self.usage))
        if reason := (choice.get("finish_reason") or "").lower():
            self.finish_reason = _FINISH_REASONS.get(reason, reason)
        self._has_deltas |= any(value for key, value in (choice.get("delta") or {}).items() if key != "role")
        # After deltas, a whole message only repeats them.
        delta = {**((not self._has_deltas and choice.get("message")) or choice.get("delta") or {})}
        older_form = [{"index": 0, "function": one} for one in [delta.pop("function_call", None)] if one]
        for part in filter(None, delta.pop("tool_calls", None) or older_form):
            self._add_to_call(part, starts_call=not self._has_deltas)
        content = delta.pop("content", None)
        if text := _text_of(content) + _text_of(delta.pop("refusal", None)):
            self._pieces.append(text)
        if isinstance(content, list):
            delta["content"] = [part for part in content if part.get("type") == "thinking"]
        self._extra.add({key: value for key, value in delta.items() if key not in _NOT_SENT_BACK})
        return text

    def give_unique_ids(self, used: set[str]) -> None:
        """Replace each call's id that is missing or was used before, and add the ids to `used`."""
        for call in self.calls:
            if not call.id or call.id in used:
                call.id = secrets.token_hex(5)[:9]  # Mistral takes only nine letters or digits
            used.add(call.id)

    def for_history(self) -> Json:
        """Return the assistant's message to send back, with every key that the provider added."""
        calls, extra = [call.for_history() for call in self.calls], self._extra.whole()
        if "extra_content" in extra and not any("extra_content" in call for call in calls):
            calls[0]["extra_content"] = extra["extra_content"]  # Gemini looks for it on the first call
        content: object = self.text or None
        if thinking := extra.get("content"):
            content = [*thinking, *([{"type": "text", "text": self.text}] if self.text else [])]
        return {**extra, "role": "assistant", "content": content, "tool_calls": calls}

    def _add_to_call(self, part: Json, *, starts_call: bool) -> None:
        function = part.get("function") or {}
        call_id, name = str(part.get("id") or ""), str(function.get("name") or "")
        piece = _as_json_text(function.get("arguments"))
        self._argument_chars += len(piece)
        if self._argument_chars > MAX_ARGUMENT_CHARS:
            raise ProviderError(f"The model sent more than {MAX_ARGUMENT_CHARS:,} characters of arguments.")
        call = None if starts_call else self._call_continued_by(part.get("index"), call_id, name, piece)
        if not call:
            if len(self.calls) == MAX_CALLS:
                raise ValueError("too many tool calls")
            self.calls.append(call := ToolCall(part.get("index")))
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        call.add_arguments(piece)
        call.extra.add({key: part[key] for key in part.keys() - {"index", "id", "type", "function"}})

    def _call_continued_by(self, index: object, call_id: str, name: str, piece: str) -> ToolCall | None:
        """Return the call that a delta adds to, or `None` if it starts one.

        Providers leave out `index` or `id`, or give every call the same one, so neither is enough alone.
        """
        candidates = [call for call in self.calls if index is None or call.index in (None, index)]
        if not (candidates and call_id):
            call = candidates[-1] if candidates else None
        elif same := [call for call in candidates if call.id == call_id or not (call.id or call.name)]:
            call = same[-1]
        else:
            # Some providers give each piece a new id, but only the first has the name.
            last = candidates[-1]
            return last if not name and piece and not last.is_complete else None
        if not (call and name and call.name):
            return call
        if name != call.name:
            is_rest_of_name = index is not None and not call.pieces
            return call if is_rest_of_name else None
        # Some providers repeat the name in each delta, so a name starts a call only after a whole one.
        if not (piece.lstrip().startswith("{") and call.is_complete):
            return call
        return call if call_id and call.text in ("{}", piece.strip()) else None


def _as_json_text(arguments: object) -> str:
    """Return a delta's arguments as text. Some providers send an object."""
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _text_of(content: Any) -> str:
    """Return a message's text, which some providers send as a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content or () if part.get("type") == "text")


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
