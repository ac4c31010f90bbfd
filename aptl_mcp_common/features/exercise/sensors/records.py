"""Finds the JSON objects in a file that is not one clean object on each line."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

MAX_RECORD_LENGTH = 4 * 2**20
"""The longest line or object, in bytes or characters."""

_CHUNK = 2**16
_MAX_TRIES = 64
_MAX_INDENT = 100
_DECODER = json.JSONDecoder(strict=False)
_OBJECT = re.compile(r'\{\s*"')
_PART_OF_JSON = re.compile(r'[{}]|":')
_BETWEEN = re.compile(r"[\s\0\x1e\ufeff,\[\]]*")
_KIBANA_WRAPPER = r'(?:\{[^{}]{0,99}"result"\s*:\s*)?\{[^{}]{0,999}"rawResponse"\s*:\s*'
_RESPONSE = (
    rf'(?P<wrapper>{_KIBANA_WRAPPER})?\{{\s*"(?:took|timed_out|_shards|_scroll_id|pit_id|hits|_clusters)"'
)
_RESPONSE_START = re.compile(_RESPONSE)
_HITS = re.compile(r'"hits"\s*:\s*\[')
_BEFORE_HIT = re.compile(r"[\s,]*")
_OPENING = re.compile(r'\{\s*"[^"]{0,100}"')
_NOT_BY_LINE = re.compile(rf"[\s\0]*+(?:\[\s*+[{{\]]|\{{[ \t\r]*+\n\s*+\"|{_RESPONSE}|\{{[^\n]*+\Z)")
_HALF_CHARACTER = re.compile(r"\\u[dD][89a-fA-F]")


class Broken(NamedTuple):
    """Text that is no JSON object."""

    text: bytes
    is_last: bool = False
    """Whether the file ends within it, so that any later record is missing too."""


class Hit(NamedTuple):
    """An object, or `Broken`, among the hits of a search."""

    piece: Any


class Response(NamedTuple):
    """The response of a search without its hits, which came before it. It is empty if it was cut short."""

    rest: dict[str, Any]


def is_by_line(start: str) -> bool:
    """Return whether a file that starts like this should be read line by line."""
    return not _NOT_BY_LINE.match(start)


def well_formed(document: Any) -> Any:
    """Return a document in which `?` stands for half of a surrogate pair, as an attacker can log one."""
    try:
        msgspec.json.encode(document)
    except UnicodeEncodeError:
        return json.loads(json.dumps(document, ensure_ascii=False, default=str).encode(errors="replace"))
    except TypeError:  # a plug-in's may hold any object
        pass
    return document


def pieces_of_line(line: bytes, is_last: bool = False) -> Iterator[Any]:
    """Yield each whole object of a line, and what is broken between them. A syslog header is left out."""
    try:  # it is usually whole, perhaps after a header
        header, brace, body = line.partition(b"{")
        document = None if b"}" in header or b'":' in header else msgspec.json.decode(brace + body)
    except (ValueError, RecursionError, msgspec.DecodeError):
        document = None
    if document is not None:
        yield document
        return
    text, done, position = line.decode(errors="replace").strip("\0\x1e\ufeff \t\r"), 0, 0
    tries = _MAX_TRIES
    while tries and (found := _OBJECT.search(text, position)):
        try:
            document, position = _decoded(text, found.start())
        except (ValueError, RecursionError):
            position, tries = found.end(), tries - 1
            continue
        follows_cut = _PART_OF_JSON.search(text, done, found.start())
        if follows_cut and _is_a_value(text, found.start(), position):
            continue
        if (before := text[done : found.start()].strip("\0\ufeff ,")) and (done or follows_cut):
            yield Broken(before.encode())
        yield document
        done = position
    if rest := text[done:].strip("\0 ,"):
        yield Broken(rest.encode(), is_last)


def _is_a_value(text: str, start: int, end: int) -> bool:
    """Return whether an object belongs to the cut record in which it stands, and is not the next record."""
    before, after = text[max(0, start - 2) : start].rstrip()[-1:], text[end : end + 2].lstrip()[:1]
    return after in (",", "}", "]") or (before == ":" and after == "{")


def _decoded(text: str, start: int) -> tuple[Any, int]:
    document, end = _DECODER.raw_decode(text, start)
    return well_formed(document) if _HALF_CHARACTER.search(text, start, end) else document, end


class Stream:
    """Reads objects that are pretty-printed, in an array, or the hits of a search, in bounded memory."""

    def __init__(self, file: io.TextIOBase) -> None:
        self._file = file
        self._text, self._at, self._line = "", 0, 1
        self._open_arrays = 0

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        """Yield each object, `Broken`, `Hit` or `Response`, with the line on which it starts."""
        while self._skip(_BETWEEN):
            start = _RESPONSE_START.match(self._text, self._at)
            hits = start and _HITS.search(self._text, self._at, self._at + _CHUNK)
            head = self._text[self._at : hits.end()] if hits else ""
            if start and hits and _is_json(head + "]}}" + "}" * (start["wrapper"] or "").count("{")):
                self._move_to(hits.end())
                yield from self._hits(head)
            else:
                yield self._line, self._next()
        if self._open_arrays > 0:
            yield self._line, Broken(b"", is_last=True)

    def _hits(self, head: str) -> Iterator[tuple[int, Any]]:
        while self._skip(_BEFORE_HIT) and self._text[self._at] != "]":
            if _RESPONSE_START.match(self._text, self._at):  # the next page follows one that was cut
                break
            yield self._line, Hit(self._next())
        line, rest = self._line, None
        if self._text.startswith("]", self._at):
            self._text, self._at = head + self._text[self._at :], 0
            self._line -= head.count("\n")
            rest = self._next()
        yield line, Response(rest if isinstance(rest, dict) else {})

    def _next(self) -> Any:
        """Return the object that starts here, or else the text up to the next one that starts like it."""
        while self._text.startswith("{", self._at):
            try:
                document, end = _decoded(self._text, self._at)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 10
                if not (is_cut and self._read_more()):
                    break
            except (ValueError, RecursionError):
                break
            else:
                self._move_to(end)
                return document
        opening = self._opening()
        while (end := self._text.find(opening, self._at + 1)) < 0 and self._read_more():
            pass
        broken = self._text[self._at : end if end >= 0 else None]
        self._move_to(end if end >= 0 else len(self._text))
        if is_last := end < 0 and not self._read_more():
            self._open_arrays = 0
        return Broken(broken.encode(), is_last)

    def _opening(self) -> str:
        """Return how the objects beside this one start: at its indentation, or else with its first key."""
        before = self._text[max(0, self._at - _MAX_INDENT) : self._at]
        indent = before.rpartition("\n")[2]
        found = _OPENING.match(self._text, self._at)
        if found and "\n" not in found[0]:
            return found[0]
        return f"\n{indent}{{" if not indent.strip() else "{"

    def _skip(self, pattern: re.Pattern[str]) -> bool:
        """Move past what fits, with a chunk in hand after it. Return whether any text is left."""
        while True:
            if found := pattern.match(self._text, self._at):
                self._open_arrays += found[0].count("[") - found[0].count("]")
                self._move_to(found.end())
            if self._at > 2 * _CHUNK:  # a syntax error costs time for all the text before it
                self._forget()
            if len(self._text) - self._at >= _CHUNK // 2 or not self._read_more():
                return self._at < len(self._text)

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """Add as much text as is in hand. Return false at the end of the file, or of a record's room."""
        in_hand = len(self._text) - self._at
        if in_hand > MAX_RECORD_LENGTH or not (more := self._file.read(max(_CHUNK, in_hand))):
            return False
        self._forget()
        self._text += more
        return True

    def _forget(self) -> None:
        kept = min(self._at, _MAX_INDENT)
        self._text, self._at = self._text[self._at - kept :], kept


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
