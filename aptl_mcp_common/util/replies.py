"""Turns a reply into compact JSON of bounded length."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

DEFAULT_REPLY_LIMIT = 30_000
SMALLEST_REPLY_LIMIT = 1_000

_SMALLEST_SHARE = 64  # room for a text's gap notice, and a little of the text
_CUTS_LISTED = 5
_SHRINKABLE = (str, list, dict)

_ENCODER = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=to_jsonable_python
)


def to_json(value: object) -> str:
    text = _ENCODER.encode(value)
    # Half a surrogate pair has no UTF-8 form, so it goes as its JSON escape.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def render(reply: Mapping[str, Any], limit: int) -> str:
    """The reply as JSON of at most `limit` characters, with any cuts listed under `truncated`."""
    text = to_json(reply)
    if len(text) <= limit:
        return text
    plain = json.loads(text)
    # What an agent needs most comes first, since keys are dropped from the end.
    plain = {key: plain[key] for key in ("success", "error") if key in plain} | plain
    report_key = "_truncated" if "truncated" in plain else "truncated"
    room = limit - 200
    while True:
        cutter = _Cutter()
        text = to_json({**cutter.fit(plain, room, ""), report_key: cutter.report()})
        if len(text) <= limit:
            return text
        room -= max(len(text) - limit, _SMALLEST_SHARE)


def longest_start(text: str, room: int) -> str:
    """The longest start of `text` that takes at most `room` characters inside a JSON string."""
    low, high = 0, max(0, min(len(text), room))
    if len(to_json(text[:high])) - 2 <= room:
        return text[:high]
    while low < high:
        middle = (low + high + 1) // 2
        if len(to_json(text[:middle])) - 2 <= room:
            low = middle
        else:
            high = middle - 1
    return text[:low]


def longest_end(text: str, room: int) -> str:
    return longest_start(text[: -max(room, 0) - 1 : -1], room)[::-1]


def fair_shares(sizes: list[int], room: int) -> list[int]:
    """Divide `room`: small sizes get all that they need, and large ones equal parts of the rest."""
    shares = [0] * len(sizes)
    for served, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], room // (len(sizes) - served))
        room -= shares[index]
    return shares


class _Cutter:
    """Shrinks a JSON value, and notes each cut."""

    def __init__(self) -> None:
        self._cuts: list[dict[str, object]] = []

    def report(self) -> list[dict[str, object]]:
        unlisted = len(self._cuts) - _CUTS_LISTED
        return self._cuts[:_CUTS_LISTED] + ([{"further_cuts": unlisted}] if unlisted > 0 else [])

    def fit(self, value: Any, room: int, path: str) -> Any:
        """Shrink a value that is known to take more than `room`."""
        if isinstance(value, str):
            return self._fit_text(value, room, path)
        if isinstance(value, list):
            return self._fit_list(value, room, path)
        if isinstance(value, dict):
            return self._fit_object(value, room, path)
        return value

    def _note(self, path: str, **amounts: int) -> None:
        self._cuts.append({"path": longest_end(path.removeprefix("."), 80), **amounts})

    def _fit_text(self, text: str, room: int, path: str) -> str:
        half = (room - len(to_json(gap(len(text))))) // 2
        start, end = longest_start(text, half), longest_end(text, half)
        omitted = len(text) - len(start) - len(end)
        self._note(path, characters_omitted=omitted)
        return start + gap(omitted) + end

    def _fit_list(self, items: list[Any], room: int, path: str) -> list[Any]:
        kept, used = [], 1
        for item in items:
            used += len(to_json(item)) + 1
            if used > room:
                break
            kept.append(item)
        if not kept and items and room >= _SMALLEST_SHARE and isinstance(items[0], _SHRINKABLE):
            kept = [self.fit(items[0], room - 2, f"{path}[0]")]
        if len(kept) < len(items):
            self._note(path, items_kept=len(kept), items_omitted=len(items) - len(kept))
        return kept

    def _fit_object(self, entries: dict[str, Any], room: int, path: str) -> dict[str, Any]:
        sizes: dict[str, int] = {}
        for_values, least_needed = room - 1, 0
        for key, value in entries.items():
            size, key_size = len(to_json(value)), len(to_json(key)) + 2
            if not isinstance(value, _SHRINKABLE):  # like its key, it stays whole or goes
                size, key_size = 0, key_size + size
            least_needed += min(size, _SMALLEST_SHARE)
            if least_needed > for_values - key_size:
                self._note(path, keys_kept=len(sizes), keys_omitted=len(entries) - len(sizes))
                break
            sizes[key] = size
            for_values -= key_size
        shares = fair_shares(list(sizes.values()), for_values)
        return {
            key: entries[key] if size <= share else self.fit(entries[key], share, f"{path}.{key}")
            for (key, size), share in zip(sizes.items(), shares, strict=True)
        }


def gap(characters: int) -> str:
    return f"\n[… {characters} characters omitted …]\n"
