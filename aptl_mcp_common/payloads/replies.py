"""Writes replies as compact JSON, and fits them into a limit on their length.

Every size here is a number of characters of that JSON. A handler that can page its result uses
`fit_page` for a list, or `room_left` for a text, so that the next page misses nothing. The
dispatcher then calls `render`, which cuts whatever is still too long and reports each cut.
"""

import json
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from itertools import accumulate, takewhile
from typing import Any

import pydantic_core

DEFAULT_REPLY_LIMIT = 30_000
SMALLEST_REPLY_LIMIT = 1_000

_SMALLEST_SHARE = 64  # enough for the notice of an omission and a little of the text
_MAX_CUTS_LISTED = 5
_MAX_PATH_LENGTH = 80
_LEVELS_ENCODED_WHOLE = 8
_SHRINKABLE = (str, list, dict)
_STRING_OR_ODD_NUMBER = re.compile(r'"(?>(?:[^"\\]+|\\.)*)"|(?P<odd>[0-9.]++e-0[0-9]|NaN|-?Infinity)|[0-9.]+')

_ENCODER = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), allow_nan=False, default=pydantic_core.to_jsonable_python
)


def to_json(value: object) -> str:
    """Return the value as compact JSON, with non-ASCII characters left unescaped."""
    return _encodable(_ENCODER.encode(value))


def _encodable(text: str) -> str:
    # Half a surrogate pair has no UTF-8 form, so it is written as its JSON escape.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def reply_json(value: object) -> str:
    """Return the value as compact JSON, with a string in place of each value that JSON lacks, such as "NaN".

    A tool has done its work by the time that its reply is written, so one such value must not fail the call.
    """
    try:
        text = pydantic_core.to_json(value, inf_nan_mode="strings").decode()
    except ValueError:  # such as half a surrogate pair
        return _written_again(value)
    if '"None":' in text:  # which is how it writes the key that JSON calls "null"
        with suppress(TypeError):
            return _written_again(value)
    return text


def _written_again(value: object) -> str:
    """Write a value with the standard library, which takes three times as long as pydantic."""
    text = _encodable(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_stand_in_for))
    # The size of a part must not depend on which library wrote the whole, and they spell 1e-05 differently.
    is_odd = any(mark in text for mark in ("e-0", "NaN", "Infinity"))
    return _STRING_OR_ODD_NUMBER.sub(_respelled, text) if is_odd else text


def _respelled(found: re.Match[str]) -> str:
    return reply_json(float(found["odd"])) if found["odd"] else found[0]


def _stand_in_for(value: object) -> object:
    if _holds_an_iterator(value):  # the first attempt may have used it up, and it would pass for empty
        raise TypeError("an iterator in it failed, or would have to be read twice. Return a list.")
    try:
        return pydantic_core.to_jsonable_python(value)
    except ValueError:  # its text is not used, since it may show a secret
        return f"[a value of type {type(value).__name__}, which JSON cannot hold]"


def _holds_an_iterator(value: object) -> bool:
    """Return whether a value is an iterator, or has one in any part that pydantic writes."""
    pending, seen = [value], set()
    while pending:
        one = pending.pop()
        if isinstance(one, Iterator):
            return True
        if id(one) not in seen:
            seen.add(id(one))
            pending += _parts_of(one)
    return False


def _parts_of(value: object) -> Iterable[object]:
    if is_dataclass(value):
        return [getattr(value, field.name, None) for field in fields(value)]
    if hasattr(value, "__pydantic_extra__"):  # a model, known without importing all of pydantic
        return vars(value), value.__pydantic_extra__
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple | set | frozenset | deque) else ()


def json_size(value: object) -> int:
    return len(reply_json(value))


def room_left(reply: Mapping[str, Any], limit: int) -> int:
    """Return how many characters a handler's reply can still grow by. It is negative if over the limit.

    Pass the reply with all its keys, an empty text where the content will go, and the largest
    value of any number that is not known yet. The `success` key that the dispatcher adds is counted.
    """
    return limit - json_size({"success": True, **reply})


def fit_items(
    key: str, items: Sequence[Any], envelope: Callable[[int], Mapping[str, Any]], limit: int
) -> dict[str, Any]:
    """Return a reply that holds, under `key`, as many of the first items as fit in `limit`.

    `envelope(count)` returns the reply's other keys, such as a cursor, for a page of `count` items.
    The first item is always kept, so that paging moves on; if it is too long, `render` cuts it.
    """
    sizes = _running_sizes(map(json_size, items), limit)
    count = max(len(sizes), min(len(items), 1))
    while True:
        reply = {**envelope(count), key: []}
        fitting = max(1, bisect_right(sizes, room_left(reply, limit)))
        if fitting >= count:
            return reply | {key: items[:count]}
        count = fitting


def report_dropped(key: str, kept: int, total: int) -> dict[str, Any]:
    """Return the `truncated` key of a reply whose list lost its last items, or nothing if it lost none."""
    cut = {"path": key, "items_kept": kept, "items_omitted": total - kept}
    return {"truncated": [cut]} if kept < total else {}


def render(reply: Mapping[str, Any], limit: int) -> str:
    """Return the reply as JSON of at most `limit` characters, with any cuts listed under `truncated`."""
    return cut_document(reply_json(reply), limit)


def cut_document(text: str, limit: int) -> str:
    """Do what `render` does, for a reply that `reply_json` has written."""
    if len(text) <= limit:
        return text
    plain = json.loads(text)
    # Keys are dropped from the end, so those that an agent needs most go first.
    plain = {key: plain[key] for key in ("success", "error") if key in plain} | plain
    report_key = "_truncated" if "truncated" in plain else "truncated"
    cutter, room = Cutter(), limit
    cutter.remember_size(plain, len(text))
    while True:
        kept, cuts = cutter.cut(plain, room)
        text = reply_json({**kept, report_key: cuts})
        if len(text) <= limit:
            return text
        # The size of the report is known only after cutting, so cut again with room set aside for it.
        room = min(room - 1, limit - json_size({report_key: cuts}))


def longest_start(text: str, room: int) -> str:
    """Return the longest start of `text` that takes at most `room` characters inside a JSON string."""
    longest = text[: max(room, 0)]
    if json_size(longest) - 2 <= room:
        return longest
    lengths = range(1, len(longest))
    return text[: bisect_right(lengths, room, key=lambda length: json_size(text[:length]) - 2)]


def longest_end(text: str, room: int) -> str:
    """Return the longest end of `text` that takes at most `room` characters inside a JSON string."""
    return longest_start(text[: -max(room, 0) - 1 : -1], room)[::-1]


def fair_shares(sizes: list[int], room: int) -> list[int]:
    """Divide `room`: small sizes get all that they need, and large ones equal parts of the rest."""
    shares = [0] * len(sizes)
    for served, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        shares[index] = min(sizes[index], room // (len(sizes) - served))
        room -= shares[index]
    return shares


def gap(characters: int) -> str:
    """Return the notice that replaces the middle of a text that was cut."""
    return f"\n[… {characters} characters omitted …]\n"


class Cutter:
    """Shrinks a JSON value to a given size, and reports what it left out.

    A text loses its middle and a list its last items. An object shares the room among its values,
    and loses its last keys only if that is not enough.
    """

    def __init__(self) -> None:
        self._cuts: list[dict[str, object]] = []
        self._sizes: dict[int, tuple[object, int]] = {}  # holds each value, so that its id is not reused

    def cut(self, value: Any, room: int, path: str = "") -> tuple[Any, list[dict[str, object]]]:
        """Return the value within `room` characters, and the list of cuts. Their paths begin with `path`."""
        self._cuts = []
        kept = self._fit(value, room, path, 0)
        unlisted = len(self._cuts) - _MAX_CUTS_LISTED
        return kept, self._cuts[:_MAX_CUTS_LISTED] + ([{"further_cuts": unlisted}] if unlisted > 0 else [])

    def remember_size(self, value: object, size: int) -> None:
        """Record the size of a value that the caller has already encoded, to save encoding it again."""
        self._sizes[id(value)] = value, size

    def cut_text(self, text: str, room: int) -> tuple[str, int]:
        """Cut the middle out of a text to fit `room`. Return it, and the number of characters omitted."""
        half = (room - json_size(gap(len(text)))) // 2
        start, end = longest_start(text, half), longest_end(text, half)
        omitted = len(text) - len(start) - len(end)
        return start + gap(omitted) + end, omitted

    def _fit(self, value: Any, room: int, path: str, depth: int) -> Any:
        if not isinstance(value, _SHRINKABLE) or self._size(value, depth) <= room:
            return value
        if isinstance(value, list):
            return self._fit_list(value, room, path, depth + 1)
        if isinstance(value, dict):
            return self._fit_object(value, room, path, depth + 1)
        text, omitted = self.cut_text(value, room)
        self._note(path, characters_omitted=omitted)
        return text

    def _fit_list(self, items: list[Any], room: int, path: str, depth: int) -> list[Any]:
        inside = room - len("[]")
        kept = items[: len(_running_sizes((self._size(item, depth) for item in items), inside))]
        if not kept and items and room >= _SMALLEST_SHARE and isinstance(items[0], _SHRINKABLE):
            kept = [self._fit(items[0], inside, f"{path}[0]", depth)]
        if len(kept) < len(items):
            self._note(path, items_kept=len(kept), items_omitted=len(items) - len(kept))
        return kept

    def _fit_object(self, entries: dict[str, Any], room: int, path: str, depth: int) -> dict[str, Any]:
        sizes: dict[str, int] = {}
        room_for_values, least_needed = room - 1, 0
        for key, value in entries.items():
            size, fixed_size = self._size(value, depth), json_size(key) + len(":,")
            if not isinstance(value, _SHRINKABLE):  # a number, like a key, is kept whole or not at all
                size, fixed_size = 0, fixed_size + size
            least_needed += min(size, _SMALLEST_SHARE)
            if least_needed > room_for_values - fixed_size:
                self._note(path, keys_kept=len(sizes), keys_omitted=len(entries) - len(sizes))
                break
            sizes[key] = size
            room_for_values -= fixed_size
        shares = fair_shares(list(sizes.values()), room_for_values)
        return {
            key: self._fit(entries[key], share, f"{path}.{key}", depth)
            for key, share in zip(sizes, shares, strict=True)
        }

    def _size(self, value: Any, depth: int) -> int:
        if id(value) not in self._sizes:
            # Encoding is fastest, but to encode a deep value again at every level would be quadratic.
            if depth < _LEVELS_ENCODED_WHOLE or not value or not isinstance(value, list | dict):
                size = json_size(value)
            else:
                size = 1
                for part in value if isinstance(value, list) else (*value, *value.values()):
                    size += self._size(part, depth) + 1
            self.remember_size(value, size)
        return self._sizes[id(value)][1]

    def _note(self, path: str, **amounts: int) -> None:
        self._cuts.append({"path": longest_end(path.removeprefix("."), _MAX_PATH_LENGTH), **amounts})


def _running_sizes(item_sizes: Iterable[int], room: int) -> list[int]:
    """Return the size of a list's first item, its first two and so on, with commas, while they fit."""
    totals = accumulate(item_sizes, lambda total, size: total + len(",") + size)
    return list(takewhile(lambda total: total <= room, totals))


def fit_page(
    key: str, page: Sequence[Any], other_keys: Mapping[str, Any], limit: int, *, offset: int, total: int
) -> dict[str, Any]:
    """Return a reply with as much of a page as fits, and `next_offset` if more of the `total` follows."""

    def envelope(count: int) -> dict[str, Any]:
        return {**other_keys, **({"next_offset": offset + count} if offset + count < total else {})}

    return fit_items(key, page, envelope, limit)
