"""Keeps output within bounds, and cuts it to fit a reply."""

import codecs
import tempfile
import weakref
from typing import NamedTuple

from ...util.replies import longest_end, longest_start

MAX_KEPT = 64 * 2**20
_IN_MEMORY = 64 * 2**10
_END_KEPT = 2**20
_LONGEST_CHARACTER = 4
_GAP_ROOM = 60
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Piece(NamedTuple):
    text: str
    size: int
    """How many bytes it stands for."""


class Excerpt(NamedTuple):
    text: str
    omitted: range
    """The offsets of the bytes that it leaves out."""
    end: int
    """The offset at which it stops."""


class Tail:
    """The latest bytes of a stream. Offsets count from the stream's start."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.data = bytearray()
        self.size = 0
        self.dropped = 0
        """How many bytes made room since the last `take`."""

    @property
    def start(self) -> int:
        return self.size - len(self.data)

    def write(self, data: bytes) -> None:
        self.size += len(data)
        self.data += data
        self.dropped += max(0, len(self.data) - self._limit)
        del self.data[: -self._limit]

    def since(self, offset: int) -> bytes:
        return bytes(self.data[max(0, offset - self.start) :])

    def take(self) -> bytes:
        data = bytes(self.data)
        self.data.clear()
        self.dropped = 0
        return data


class Capture:
    """One stream of one command: its first `MAX_KEPT` bytes, on disk if many, and its end."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, buffering=0)  # noqa: SIM115 - closed below
        weakref.finalize(self, self._file.close)
        self._overflow = Tail(_END_KEPT)
        self.kept = 0
        self.complete = False

    @property
    def size(self) -> int:
        return self.kept + self._overflow.size

    def write(self, data: bytes) -> None:
        written = 0
        if not self._overflow.size:
            try:
                written = self._file.write(data[: MAX_KEPT - self.kept])
            except OSError:
                written = 0  # a full disk costs the middle of the output, which the reply counts
            self.kept += written
        if written < len(data):
            self._overflow.write(data[written:])

    @property
    def lost(self) -> range:
        """The offsets that are no longer held."""
        return range(self.kept, self.kept + self._overflow.start)

    def read(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes; fewer where they run into what is lost."""
        data = b""
        if offset < self.kept:
            self._file.seek(offset)
            data = self._file.read(min(count, self.kept - offset))
            self._file.seek(self.kept)
        start = offset + len(data) - self.kept - self._overflow.start
        return data + self._overflow.data[start : start + count - len(data)] if start >= 0 else data

    def page(self, offset: int, room: int) -> Piece:
        """As much from `offset` on as takes `room` characters of a reply."""
        data = self.read(offset, room * _LONGEST_CHARACTER)
        return fitting_start(data, room, final=self.complete and offset + len(data) >= self.size)

    def excerpt(self, room: int, start: int = 0) -> Excerpt:
        """Everything from `start` on if it fits in `room` characters, or else both its ends."""
        if self.size - start <= room * _LONGEST_CHARACTER:
            whole = self.page(start, room)
            rest = self.read(start + whole.size, _LONGEST_CHARACTER)
            if start + whole.size == self.size or (not self.complete and _is_part_of_a_character(rest)):
                return Excerpt(whole.text, range(0), start + whole.size)
        half = max(0, room - _GAP_ROOM) // 2
        head = self.page(start, half)
        earliest = max(start + head.size, self.size - half * _LONGEST_CHARACTER)
        earliest = max(earliest, self.lost.stop) if self.lost else earliest
        tail = fitting_end(self.read(earliest, self.size - earliest), half)
        omitted = range(start + head.size, self.size - tail.size)
        return Excerpt(f"{head.text}\n[… {len(omitted)} bytes omitted …]\n{tail.text}", omitted, self.size)

    def find(self, wanted: bytes, offset: int) -> int | None:
        """The first offset, from `offset` on, at which `wanted` stands."""
        step = 2**18
        while offset < self.size:
            offset = self.lost.stop if offset in self.lost else offset
            block = self.read(offset, step + len(wanted) - 1)
            if (found := block.find(wanted)) >= 0:
                return offset + found
            offset += min(step, len(block))
        return None


def fitting_start(data: bytes, room: int, *, final: bool) -> Piece:
    """Unless `final`, an unfinished character at the end waits for the rest of its bytes."""
    text, _ = codecs.utf_8_decode(data, "surrogateescape", final)
    return _piece(longest_start(text, room))


def fitting_end(data: bytes, room: int) -> Piece:
    whole_characters = data[:3].lstrip(_CONTINUATION_BYTES) + data[3:]
    return _piece(longest_end(whole_characters.decode(errors="surrogateescape"), room))


def _piece(escaped: str) -> Piece:
    data = escaped.encode(errors="surrogateescape")
    return Piece(data.decode(errors="replace"), len(data))


def _is_part_of_a_character(data: bytes) -> bool:
    return bool(data) and codecs.utf_8_decode(data, "surrogateescape", False)[1] == 0
