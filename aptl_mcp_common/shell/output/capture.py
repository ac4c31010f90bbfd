"""Stores a bounded amount of a command's output, and cuts it to fit a reply.

Offsets and sizes count bytes. `room` counts the characters that a text takes inside a JSON string.
"""

import codecs
import tempfile
import weakref
from typing import NamedTuple

from ...util.replies import json_size, longest_end, longest_start

MAX_KEPT = 64 * 2**20
"""How many bytes are stored from the start of a stream."""
MAX_CHARACTER_BYTES = 4
"""The size of the longest character in UTF-8."""
LARGEST_OFFSET = 2**63
"""Stands in for an offset or a size that is not known yet, when a reply is measured."""
_IN_MEMORY_BYTES = 64 * 2**10
_TAIL_BYTES = 2**20
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Piece(NamedTuple):
    """A decoded part of a stream."""

    text: str
    size: int
    """How many bytes were decoded to make the text."""


class Excerpt(NamedTuple):
    """A stream's text, with its middle cut out if it was too long for the reply."""

    text: str
    omitted: range
    """The offsets of the bytes that were cut out."""
    end: int
    """The offset just after the last byte in the text."""


class Tail:
    """A buffer that holds the last `limit` bytes of a stream. Offsets count from the stream's start."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.data = bytearray()
        self.size = 0
        """How many bytes were ever written."""
        self.dropped = 0
        """How many old bytes were discarded since the last `take`."""

    @property
    def start(self) -> int:
        """The offset of the first byte that is still in the buffer."""
        return self.size - len(self.data)

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.data += data
        self.dropped += max(0, len(self.data) - self._limit)
        del self.data[: -self._limit]

    def since(self, offset: int) -> bytes:
        return bytes(self.data[max(0, offset - self.start) :])

    def take(self) -> bytes:
        """Empty the buffer, and return what it held."""
        data = bytes(self.data)
        self.data.clear()
        self.dropped = 0
        return data


class Capture:
    """The stdout or stderr of one command.

    It stores the first `MAX_KEPT` bytes, which move from memory to a temporary file as they grow, and
    the last 1 MiB. Anything between the two is lost.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, buffering=0)  # noqa: SIM115 - closed below
        weakref.finalize(self, self._file.close)
        self._overflow = Tail(_TAIL_BYTES)
        self.kept = 0
        """How many bytes from the start of the stream are stored."""
        self.complete = False
        """Whether the stream has ended."""

    @property
    def size(self) -> int:
        return self.kept + self._overflow.size

    def write(self, data: bytes) -> None:
        written = 0
        if not self._overflow.size:
            try:
                written = self._file.write(data[: MAX_KEPT - self.kept])
            except OSError:
                written = 0  # on a full disk the middle of the output is lost, and the reply says so
            self.kept += written
        if written < len(data):
            self._overflow.write(data[written:])

    @property
    def lost(self) -> range:
        """The offsets of the bytes that are not stored."""
        return range(self.kept, self.kept + self._overflow.start)

    def read(self, offset: int, count: int) -> bytes:
        """Return up to `count` bytes from `offset`, stopping at the first lost byte."""
        data = b""
        if offset < self.kept:
            self._file.seek(offset)
            data = self._file.read(min(count, self.kept - offset))
            self._file.seek(self.kept)
        start = offset + len(data) - self.kept - self._overflow.start
        return data + self._overflow.data[start : start + count - len(data)] if start >= 0 else data

    def page(self, offset: int, room: int) -> Piece:
        """Return as much text from `offset` as fits in `room` characters."""
        data = self.read(offset, room * MAX_CHARACTER_BYTES)
        return fitting_start(data, room, final=self.complete and offset + len(data) >= self.size)

    def excerpt(self, room: int, start: int = 0) -> Excerpt:
        """Return the text from `start`, with its middle cut out if it exceeds `room` characters."""
        if self.size - start <= room * MAX_CHARACTER_BYTES:
            whole = self.page(start, room)
            rest = self.read(start + whole.size, MAX_CHARACTER_BYTES)
            if start + whole.size == self.size or (not self.complete and _is_incomplete_character(rest)):
                return Excerpt(whole.text, range(0), start + whole.size)
        half = max(0, room - json_size(_omission_notice(self.size))) // 2
        head = self.page(start, half)
        earliest = max(start + head.size, self.size - half * MAX_CHARACTER_BYTES)
        earliest = max(earliest, self.lost.stop) if self.lost else earliest
        tail = fitting_end(self.read(earliest, self.size - earliest), half)
        omitted = range(start + head.size, self.size - tail.size)
        return Excerpt(head.text + _omission_notice(len(omitted)) + tail.text, omitted, self.size)

    def find(self, wanted: bytes, offset: int) -> int | None:
        """Return the offset of the first occurrence of `wanted` at or after `offset`, if there is one."""
        step = 2**18
        while offset < self.size:
            offset = self.lost.stop if offset in self.lost else offset
            block = self.read(offset, step + len(wanted) - 1)
            if (found := block.find(wanted)) >= 0:
                return offset + found
            offset += min(step, len(block))
        return None


def fitting_start(data: bytes, room: int, *, final: bool) -> Piece:
    """Decode the longest start of `data` that fits in `room` characters.

    Unless `final` is set, an incomplete character at the end is left out, as its other bytes may follow.
    """
    text, _ = codecs.utf_8_decode(data, "surrogateescape", final)
    return _piece(longest_start(text, room))


def fitting_end(data: bytes, room: int) -> Piece:
    """Decode the longest end of `data` that fits in `room` characters."""
    whole_characters = data[:3].lstrip(_CONTINUATION_BYTES) + data[3:]
    return _piece(longest_end(whole_characters.decode(errors="surrogateescape"), room))


def _omission_notice(size: int) -> str:
    return f"\n[… {size} bytes omitted …]\n"


def _piece(escaped: str) -> Piece:
    data = escaped.encode(errors="surrogateescape")
    return Piece(data.decode(errors="replace"), len(data))


def _is_incomplete_character(data: bytes) -> bool:
    return bool(data) and codecs.utf_8_decode(data, "surrogateescape", False)[1] == 0
