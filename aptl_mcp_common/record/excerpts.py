"""Cuts a call's arguments to size. Only what is kept is searched for secrets, as other calls wait."""

import json
from contextlib import suppress
from itertools import islice
from typing import Any

from ..dispatch.arguments import MAX_NESTING
from ..redaction.arguments import TOO_DEEP, concealed, concealed_text, is_credential
from ..redaction.secrets import HIDDEN
from ..util.replies import gap, to_json

MAX_ARGUMENT_CHARACTERS = 32_000
LONGEST_SECRET = 8192
"""Half of a secret cannot be recognised, so this much more is searched at each cut, and then dropped."""

_SMALLEST_SHARE = 64
_KEYS_WEIGHED = 1000
_CUTS_LISTED = 5


def shown_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """The keys `arguments` and, if anything was cut, `truncated`."""
    with suppress(RecursionError):
        if len(_measurable(arguments)) <= MAX_ARGUMENT_CHARACTERS:
            return {"arguments": concealed(arguments)}
    excerpt = _Excerpt()
    shown = {"arguments": excerpt.of(arguments, MAX_ARGUMENT_CHARACTERS, "arguments", 0)}
    return shown | {"truncated": excerpt.cuts[:_CUTS_LISTED]} if excerpt.cuts else shown


def concealed_start(text: str, length: int) -> str:
    if len(text) <= length + LONGEST_SECRET:
        return concealed_text(text)[:length]
    return concealed_text(text[: length + LONGEST_SECRET])[:-LONGEST_SECRET][:length]


def concealed_ends(text: str, room: int) -> str:
    """Without its middle, if it has more than `room` characters."""
    if len(text) <= room:
        return concealed_text(text)
    half = room // 2
    end = text[-half - LONGEST_SECRET :]
    end = concealed_text(end)[0 if len(end) == len(text) else LONGEST_SECRET :]
    return concealed_start(text, half) + gap(len(text) - 2 * half) + end[-half:]


_measurable = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode


class _Excerpt:
    """No part takes more than half of the room that is left while another is still to come."""

    def __init__(self) -> None:
        self.cuts: list[dict[str, object]] = []
        self._used = 0

    def of(self, value: Any, room: int, path: str, depth: int) -> Any:
        self._used += 3  # its quotes or brackets, and a comma
        if isinstance(value, str):
            return self._of_text(value, room, path, depth)
        if not isinstance(value, dict | list):
            self._used += len(str(value))
            return concealed(value)
        if depth > MAX_NESTING:
            return TOO_DEEP
        if isinstance(value, list):
            return self._of_list(value, room, path, depth + 1)
        return self._of_object(value, room, path, depth + 1)

    def _of_text(self, text: str, room: int, path: str, depth: int) -> str:
        if len(text) <= room:
            self._used += len(text)
            return str(concealed(text, depth))
        if text.startswith(("{", "[")):  # cut as a text, its keys could no longer mark a secret
            with suppress(ValueError, RecursionError):
                return to_json(self.of(json.loads(text), room, path, depth + 1))
        self._used += room
        self._note(path, characters_omitted=len(text) - room // 2 * 2)
        return concealed_ends(text, room)

    def _of_list(self, items: list[Any], room: int, path: str, depth: int) -> list[Any]:
        kept, end = list[Any](), self._used + room
        for index, item in enumerate(items):
            if not (share := self._share(end, len(items) - index)):
                self._note(path, items_kept=index, items_omitted=len(items) - index)
                break
            kept.append(self.of(item, share, f"{path}[{index}]", depth))
        return kept

    def _of_object(self, entries: dict[str, Any], room: int, path: str, depth: int) -> dict[str, Any]:
        kept, end = dict[str, Any](), self._used + room
        # Small ones first, so that a large one gets all the room that they leave.
        weighed = sorted(islice(entries.items(), _KEYS_WEIGHED), key=lambda entry: _weight(*entry))
        for index, (key, value) in enumerate(weighed):
            self._used += len(key)
            if not (share := self._share(end, len(weighed) - index)):
                break
            name = concealed_text(key)
            kept[name] = (
                HIDDEN if is_credential(key, value) else self.of(value, share, f"{path}.{name}", depth)
            )
        if len(kept) < len(entries):
            self._note(path, keys_kept=len(kept), keys_omitted=len(entries) - len(kept))
        return kept

    def _share(self, end: int, parts_left: int) -> int:
        """The next part's room, or 0 if there is too little."""
        share = (end - self._used) // min(parts_left, 2)
        return share if share >= _SMALLEST_SHARE else 0

    def _note(self, path: str, **amounts: int) -> None:
        self.cuts.append({"path": path[-80:], **amounts})


def _weight(key: str, value: object) -> int:
    return len(key) + (MAX_ARGUMENT_CHARACTERS if isinstance(value, dict | list) else len(str(value)))
