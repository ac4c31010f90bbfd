"""Puts one turn of the model together from a provider's chunks, whatever that provider leaves out."""

import json
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...errors import ProviderError
from ...util.nesting import MAX_NESTING, nested_deeper_than

Json = dict[str, Any]

MAX_CALLS = 64
"""A turn with more tool calls than this is taken for a fault of the provider."""
MAX_ARGUMENT_CHARS = 2**20
"""The limit on the arguments of all the calls in a turn, which are parsed on the event loop."""
_STREAMED_TEXTS = ("reasoning_content", "reasoning")


@dataclass
class ToolCall:
    """One call that the model asks for."""

    index: object = None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    """The pieces of the arguments' JSON text."""
    extra: Json = field(default_factory=dict)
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
        except (ValueError, RecursionError):
            return None
        return parsed if isinstance(parsed, dict) and not nested_deeper_than(MAX_NESTING, parsed) else None

    def for_history(self) -> Json:
        # llama.cpp answers 500 to a history with empty or broken arguments.
        text = "{}" if self.arguments() is None else self.text
        function = {"name": self.name or "unnamed", "arguments": text}
        return {**self.extra, "id": self.id, "type": "function", "function": function}


class Turn:
    """The model's reply to one request: its text, and the tool calls that it asks for."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.finish_reason: str | None = None
        self.usage: Mapping[str, Any] = {}
        self._texts: dict[str, list[str]] = {"content": []}
        self._extra: Json = {}
        self._argument_chars = 0

    @property
    def text(self) -> str:
        return "".join(self._texts["content"])

    def add(self, chunk: Json) -> str:
        """Take a streamed chunk or a whole completion, and return the text that it adds.

        Raises:
            AttributeError, LookupError, TypeError, ValueError: It does not have the form of either.
            ProviderError: The calls' arguments are too long.
        """
        self.usage = dict(chunk.get("usage") or self.usage)
        if not (choices := chunk.get("choices")):
            return ""
        self.finish_reason = choices[0].get("finish_reason") or self.finish_reason
        is_whole = not choices[0].get("delta")
        delta = {**(choices[0].get("delta") or choices[0].get("message") or {})}
        for part in delta.pop("tool_calls", None) or ():
            self._add_to_call(part, starts_call=is_whole)
        if text := _text_of(delta.pop("content", None)) + _text_of(delta.pop("refusal", None)):
            self._texts["content"].append(text)
        for key in _STREAMED_TEXTS:
            if isinstance(delta.get(key), str):
                self._texts.setdefault(key, []).append(delta.pop(key))
        _merge(self._extra, delta)
        return text

    def give_unique_ids(self, used: set[str]) -> None:
        """Replace each call's id that is missing or was used before, and add the ids to `used`."""
        for call in self.calls:
            if not call.id or call.id in used:
                call.id = f"call_{secrets.token_hex(8)}"
            used.add(call.id)

    def for_history(self) -> Json:
        """Return the assistant's message to send back, with every key that the provider added."""
        calls = [call.for_history() for call in self.calls]
        if "extra_content" in self._extra and not any("extra_content" in call for call in calls):
            calls[0]["extra_content"] = self._extra["extra_content"]  # Gemini looks for it on the first call
        texts = {key: "".join(pieces) for key, pieces in self._texts.items()}
        return {
            **self._extra,
            **texts,
            "role": "assistant",
            "content": self.text or None,
            "tool_calls": calls,
        }

    def _add_to_call(self, part: Json, *, starts_call: bool) -> None:
        function = part.get("function") or {}
        call_id, name = str(part.get("id") or ""), function.get("name") or ""
        piece = _as_json_text(function.get("arguments"))
        self._argument_chars += len(piece)
        if self._argument_chars > MAX_ARGUMENT_CHARS:
            raise ProviderError(f"The model sent more than {MAX_ARGUMENT_CHARS:,} characters of arguments.")
        call = None if starts_call else self._call_continued_by(part.get("index"), call_id, name, piece)
        if not call:
            if len(self.calls) == MAX_CALLS:
                raise ValueError("too many tool calls")
            self.calls.append(call := ToolCall(part.get("index")))
        call.id, call.name = call.id or call_id, call.name or str(name)
        call.pieces += [piece] if piece else []
        _merge(call.extra, {key: part[key] for key in part.keys() - {"index", "id", "type", "function"}})

    def _call_continued_by(self, index: object, call_id: str, name: str, piece: str) -> ToolCall | None:
        """Return the call that a delta adds to, or `None` if it starts one.

        Providers leave out `index` or `id`, or give every call the same one, so neither is enough alone.
        """
        candidates = [call for call in self.calls if index is None or call.index in (None, index)]
        if call_id:
            candidates = [call for call in candidates if call.id == call_id or not (call.id or call.name)]
        if not candidates:
            return None
        call = candidates[-1]
        if not (name and call.name):
            return call
        # Some providers repeat the name in each delta, so a name starts a call only after a whole one.
        starts_again = (
            piece.lstrip().startswith("{") and call.pieces and call.pieces[-1].rstrip().endswith("}")
        )
        return None if name != call.name or (starts_again and call.arguments() is not None) else call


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


def _merge(into: Json, more: Json) -> None:
    for key, value in more.items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _merge(into[key], value)
        elif isinstance(value, list) and isinstance(into.get(key), list):
            into[key] += value
        elif value is not None:
            into[key] = value


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
