"""The limits on a catalogue's file, which keep a small one from taking all memory or time."""

import io
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_VALUES = 8_000_000
MAX_XML_PARTS = 2_000_000
MAX_EXPANSION = 100
"""How many times its own size a file may unpack to, through all its archives. Real ones reach about 20."""
_ANY_EXPANSION_BYTES = 16_000_000
_BYTES_PER_MEMBER = 10_000  # opening one takes as long as unpacking this much
_BUFFER_BYTES = 2**16


class Unpacking:
    """Counts what all the archives in one file unpack to, since nested ones multiply."""

    def __init__(self, file: IO[bytes]) -> None:
        self._bytes_left = _ANY_EXPANSION_BYTES + MAX_EXPANSION * file.seek(0, io.SEEK_END)
        file.seek(0)

    def counted(self, unpacked: io.BufferedIOBase) -> io.BufferedReader:
        """Return a stream of the same bytes, which raises `ValueError` past the limit."""
        return io.BufferedReader(_Counted(unpacked, self), _BUFFER_BYTES)

    def count_members(self, number: int) -> None:
        self.count(number * _BYTES_PER_MEMBER)

    def count(self, size: int) -> None:
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise ValueError(f"it unpacks to more than {MAX_EXPANSION} times its size. Unpack it first")


class _Counted(io.RawIOBase):
    def __init__(self, source: io.BufferedIOBase, unpacking: Unpacking) -> None:
        self._source = source
        self._unpacking = unpacking

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        self._unpacking.count(size := self._source.readinto(buffer))
        return size


def check_json(text: str) -> None:
    """Refuse JSON with too many values before it is parsed. Each takes far more memory than its text."""
    if len(text) > MAX_VALUES and sum(map(text.count, ",[{")) > MAX_VALUES:
        raise ValueError(f"it has more than {MAX_VALUES:,} values. Give many CVEs as JSON Lines")


def check_xml(text: str) -> None:
    """Refuse XML that could expand, or that has too many parts, before it is parsed."""
    if "<!ENTITY" in text or "<!ATTLIST" in text:
        raise ValueError("it declares XML entities or defaults, which no published catalogue does")
    if sum(map(text.count, "<=")) > MAX_XML_PARTS:
        raise ValueError(f"it has more than {MAX_XML_PARTS:,} tags and attributes")
