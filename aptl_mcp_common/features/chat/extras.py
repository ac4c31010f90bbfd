"""Puts together the keys that a provider adds to OpenAI's stream. It wants them back whole."""

from typing import Any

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
    """An object that arrives as several, one in each chunk."""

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
