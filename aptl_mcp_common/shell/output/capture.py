"""Stores a bounded amount of a command's output, and cuts it to fit a reply.

Offsets and sizes count bytes. `room` counts the characters that a text takes inside a JSON string.
"""

import codecs
import weakref
from typing import NamedTuple

from ...concurrency.budgets import current_caller
from ...payloads.replies import json_size, longest_end, longest_start
from ...redaction.secrets import redact
from ...tool import LOCAL_CALLER
from .storage import BLOCK_BYTES, STORAGE, Stream

MAX_CHARACTER_BYTES = 4
"""The size of the longest character in UTF-8."""
LARGEST_OFFSET = 2**63
"""Stands in for an offset or a size that is not known yet, when a reply is measured."""
QUOTABLE_BYTES = 2**14
"""The size of a `Tail` that an error may quote. It leaves room for a whole secret before the quoted part."""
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
    collapsed: bool = False
    """Whether the earlier states of redrawn lines were removed from the text."""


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

    Its start and its end are stored, on the budget of the caller whose call created it. Anything
    between the two is lost.
    """

    def __init__(self) -> None:
        self._stream = Stream(current_caller.get() or LOCAL_CALLER)

    @property
    def size(self) -> int:
        return self._stream.size

    @property
    def complete(self) -> bool:
        """Whether the stream has ended."""
        return self._stream.complete

    @complete.setter
    def complete(self, complete: bool) -> None:
        self._stream.complete = complete

    @property
    def lost(self) -> range:
        """The offsets of the bytes that are not stored."""
        stream = self._stream
        return range(len(stream.blocks) * BLOCK_BYTES, stream.size - len(stream.end))

    @property
    def loss_reason(self) -> str | None:
        """Why the `lost` bytes are not stored, as a clause."""
        return self._stream.loss_reason

    def write(self, data: bytes) -> None:
        if data:
            if not self.size:  # unlike __del__, this runs at an exit before the storage's file is closed
                weakref.finalize(self, STORAGE.release, self._stream)
            STORAGE.write(self._stream, data)

    def read(self, offset: int, count: int) -> bytes:
        """Return up to `count` bytes from `offset`, stopping at the first lost byte."""
        return STORAGE.read(self._stream, offset, count) if offset < self.size else b""

    def reserve(self, calls: int) -> None:
        """Count more calls, or fewer, that wait to read the stream. They keep it from being dropped."""
        self._stream.readers += calls

    def discard(self) -> None:
        """Free what is stored, unless a call has reserved it."""
        if not self._stream.readers:
            STORAGE.release(self._stream)

    def page(self, offset: int, room: int) -> Piece:
        """Return as much text from `offset` as fits in `room` characters."""
        data = self.read(offset, room * MAX_CHARACTER_BYTES)
        end = offset + len(data)
        # Half a character is final if its other half is lost, or paging would never get past it.
        return fitting_start(data, room, final=(self.complete and end >= self.size) or end in self.lost)

    def excerpt(self, room: int, start: int = 0) -> Excerpt:
        """Return the text from `start`, with its middle cut out if it exceeds `room` characters."""
        if self.size == start:
            return Excerpt("", range(0), start)
        if self.size - start <= room * MAX_CHARACTER_BYTES:
            whole = self.page(start, room)
            end = start + whole.size
            if end == self.size or (
                not self.complete and _is_incomplete_character(self.read(end, MAX_CHARACTER_BYTES))
            ):
                return Excerpt(whole.text, range(0), end)
        half = max(0, room - json_size(_omission_notice(self.size))) // 2
        head = self.page(start, half)
        earliest = max(start + head.size, self.size - half * MAX_CHARACTER_BYTES)
        earliest = max(earliest, self.lost.stop) if self.lost else earliest
        tail = fitting_end(self.read(earliest, self.size - earliest), half)
        omitted = range(start + head.size, self.size - tail.size)
        return Excerpt(head.text + _omission_notice(len(omitted)) + tail.text, omitted, self.size)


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


def without_incomplete_end(data: bytes) -> bytes:
    """Return `data` without its last character, if only the first bytes of that character are there."""
    end = data[-MAX_CHARACTER_BYTES:]
    return data[: len(data) - len(end) + codecs.utf_8_decode(end, "surrogateescape", False)[1]]


def quoted_end(printed: bytes, length: int = 500) -> str:
    """Return the end of a target's output, for an error. It is redacted first, so no cut splits a secret."""
    return redact(printed[-QUOTABLE_BYTES:].decode(errors="replace")).strip()[-length:]


def _omission_notice(size: int) -> str:
    return f"\n[… {size} bytes omitted …]\n"


def _piece(escaped: str) -> Piece:
    data = escaped.encode(errors="surrogateescape")
    return Piece(data.decode(errors="replace"), len(data))


def _is_incomplete_character(data: bytes) -> bool:
    return bool(data) and not without_incomplete_end(data)
