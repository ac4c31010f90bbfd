"""Cuts a call's arguments, and its reply if that is kept, to size for the record, and redacts them.

Only the part that is kept is searched for secrets, because the search holds up all other calls.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ..concurrency.workers import run_in_worker, run_on_loop
from ..payloads.replies import Cutter, gap, json_size, to_json
from ..payloads.sizes import is_within
from ..redaction.arguments import TOO_DEEP, redact_argument
from ..redaction.commands import redact_text
from ..redaction.secrets import Secrets
from ..text.nesting import MAX_NESTING

MAX_ARGUMENT_CHARACTERS = 32_000
MAX_ARGUMENT_BYTES = 64_000
"""The record is ASCII, so a character of another script takes 6 bytes there, and an emoji 12."""
MAX_SECRET_LENGTH = 8192
"""Part of a secret cannot be recognised, so this many characters beyond each cut are searched too."""
MAX_CHARACTERS_ON_LOOP = 2**13
"""More text than this is searched in a worker."""

_MAX_PLAIN_ARGUMENTS = 20
_MAX_PLAIN_CHARACTERS = 500
_MAX_CHARACTERS_SEARCHED = 150_000
_MAX_EMBEDDED_DEPTH = 4  # how many levels of JSON inside a JSON string are parsed
_ASCII_ENCODER = json.JSONEncoder(separators=(",", ":"), default=str)
_NOT_PLAIN_JSON = (ValueError, TypeError, RuntimeError)  # raised for NaN, unknown types and deep nesting

MAX_REPLY_CHARACTERS = 2000
# Every excerpt is searched for every line of its caller's secret input, often on the event loop.
MAX_SECRET_LINES = 200
MAX_SECRET_CHARACTERS = 8192
TOO_MUCH_SECRET_INPUT = "[not recorded: this caller has sent more secret input than can be redacted]"


def argument_fields(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return a line's `arguments` field and, if anything was cut, its `truncated` field."""
    room = MAX_ARGUMENT_CHARACTERS
    while True:
        fields = _fields_within(dict(arguments), room)
        size = len(_ASCII_ENCODER.encode(fields["arguments"]))
        if size <= MAX_ARGUMENT_BYTES:
            return fields
        room = min(room, json_size(fields["arguments"])) * MAX_ARGUMENT_BYTES // size * 9 // 10


async def bounded_argument_fields(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Do what `argument_fields` does, in a worker if the arguments are large."""
    if is_within(arguments, values=500, characters=MAX_CHARACTERS_ON_LOOP):
        return await run_on_loop(argument_fields, arguments)
    try:
        return await run_in_worker(argument_fields, arguments, lane="quick")
    except RecursionError:  # they are too deep for pickle
        return await run_in_worker(argument_fields, _as_plain_json(arguments, 0), lane="quick")


def is_plain(arguments: Mapping[str, Any]) -> bool:
    """Tell whether the arguments are a few short texts, flags and whole numbers, which need no cutting."""
    if len(arguments) > _MAX_PLAIN_ARGUMENTS:
        return False
    characters = 0
    for key, value in arguments.items():
        if isinstance(value, str):
            characters += len(value)
        elif not (isinstance(value, int) and value.bit_length() <= 64):
            return False
        characters += len(key)
    return characters <= _MAX_PLAIN_CHARACTERS


def _fields_within(arguments: dict[str, Any], room: int) -> dict[str, Any]:
    with suppress(*_NOT_PLAIN_JSON):
        if len(to_json(arguments)) <= room:
            return {"arguments": redact_argument(arguments)}
    kept, cuts = _cut(arguments, room, _RedactingCutter())
    fields = {"arguments": redact_argument(kept)}
    return fields | {"truncated": [_redact_path(cut) for cut in cuts]} if cuts else fields


def redacted_start(text: str, length: int, redact: Callable[[str], str] = redact_text) -> str:
    """Return at most `length` characters from the start of the text, redacted."""
    if len(text) <= length + MAX_SECRET_LENGTH:
        return redact(text)[:length]
    return redact(text[: length + MAX_SECRET_LENGTH])[:-MAX_SECRET_LENGTH][:length]


def redacted_ends(text: str, room: int, redact: Callable[[str], str] = redact_text) -> str:
    """Return the text redacted, and without its middle if it has more than `room` characters."""
    if len(text) <= room:
        return redact(text)
    half = room // 2
    searched = text[-half - MAX_SECRET_LENGTH :]
    end = redact(searched)[0 if len(searched) == len(text) else MAX_SECRET_LENGTH :]
    return redacted_start(text, half, redact) + gap(len(text) - 2 * half) + end[-half:]


async def bounded_redacted_ends(text: str, room: int) -> str:
    """Do what `redacted_ends` does, in a worker if the text is long."""
    if len(text) <= MAX_CHARACTERS_ON_LOOP:
        return await run_on_loop(redacted_ends, text, room)
    return await run_in_worker(redacted_ends, text, room, lane="quick")


class _RedactingCutter(Cutter):
    """Redacts a text before it cuts it, so that no cut leaves part of a secret behind."""

    def __init__(self, embedded_depth: int = 0, search_budget: int = _MAX_CHARACTERS_SEARCHED) -> None:
        super().__init__()
        self._embedded_depth = embedded_depth
        self._search_budget = search_budget

    def cut_text(self, text: str, room: int) -> tuple[str, int]:
        if text.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                return self._cut_json_text(text, room)
        length = (room - json_size(gap(len(text)))) // 2 * 2
        searched = min(len(text), length + 2 * MAX_SECRET_LENGTH)
        if length <= 0 or searched > self._search_budget:
            return gap(len(text)), len(text)
        self._search_budget -= searched
        return redacted_ends(text, length), max(0, len(text) - length)

    def _cut_json_text(self, text: str, room: int) -> tuple[str, int]:
        """Cut JSON text as a value. If it were cut as text, its keys could no longer mark a secret."""
        if self._embedded_depth >= _MAX_EMBEDDED_DEPTH:
            return gap(len(text)), len(text)
        inner = _RedactingCutter(self._embedded_depth + 1, self._search_budget)
        kept = to_json(_cut(json.loads(text), room, inner)[0])
        self._search_budget = inner._search_budget
        return kept, max(0, len(text) - len(kept))


def _cut(value: Any, room: int, cutter: Cutter) -> tuple[Any, list[dict[str, object]]]:
    try:
        return cutter.cut(value, room, "arguments")
    except _NOT_PLAIN_JSON:  # this is too rare to check for first
        return cutter.cut(_as_plain_json(value, 0), room, "arguments")


def _as_plain_json(value: Any, depth: int) -> Any:
    """Return a copy whose depth is limited, with a string in place of anything that JSON cannot hold."""
    if not isinstance(value, dict | list):
        is_json = math.isfinite(value) if isinstance(value, float) else isinstance(value, str | int | None)
        return value if is_json else str(value)
    if depth > MAX_NESTING:
        return TOO_DEEP
    if isinstance(value, list):
        return [_as_plain_json(item, depth + 1) for item in value]
    return {str(key): _as_plain_json(item, depth + 1) for key, item in value.items()}


def _redact_path(cut: dict[str, object]) -> dict[str, object]:
    """Redact the path of a cut, which is made of keys that the caller chose.

    A path that was shortened may begin in the middle of a secret, so it is replaced with `arguments`.
    """
    if not isinstance(path := cut.get("path"), str):
        return cut
    return cut | {"path": redact_text(path) if path.startswith("arguments") else "arguments"}


class ReplyExcerpts:
    """Cuts and redacts replies. It remembers each caller's secret input, which any later reply may echo."""

    def __init__(self) -> None:
        self._secret_lines: defaultdict[str, set[str]] = defaultdict(set)
        self._secrets: defaultdict[str, Secrets] = defaultdict(Secrets)
        self._callers_over_limit: set[str] = set()

    def note_concealed(self, caller: str, sent: Mapping[str, Any], recorded: Mapping[str, Any]) -> None:
        """Remember each text that a caller sent, and that its tool kept out of the record."""
        for key, text in sent.items():
            if isinstance(text, str) and recorded.get(key) != text:
                self._add_secret_input(caller, text)

    async def excerpt(self, caller: str, reply: str) -> str:
        if caller in self._callers_over_limit:
            return TOO_MUCH_SECRET_INPUT
        with self._secrets[caller].activate():
            return await bounded_redacted_ends(reply, MAX_REPLY_CHARACTERS)

    def _add_secret_input(self, caller: str, text: str) -> None:
        lines = self._secret_lines[caller].union(text[: MAX_SECRET_CHARACTERS + 1].splitlines())
        size = max(len(text), sum(map(len, lines)))
        if size > MAX_SECRET_CHARACTERS or len(lines) > MAX_SECRET_LINES:
            self._callers_over_limit.add(caller)
        else:
            self._secret_lines[caller] = lines
            self._secrets[caller].add(*lines)
