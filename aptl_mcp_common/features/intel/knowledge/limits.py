"""The limits on a catalogue's file, which keep a small one from taking all memory or time."""

import io
from typing import IO, TYPE_CHECKING, cast

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_VALUES = 8_000_000
MAX_XML_PARTS = 2_000_000
MAX_EXPANSION = 100
"""How many times its own size a file may unpack to, through all its archives. Real ones reach about 20."""
_ANY_EXPANSION_BYTES = 16_000_000
_BYTES_PER_MEMBER = 20_000  # opening one takes as long as unpacking this much
_MAX_PADDING_BYTES = 2**18
_BUFFER_BYTES = 2**16


class Unpacking:
    """Counts what all the archives in one file unpack to, since nested ones multiply."""

    def __init__(self, file: IO[bytes]) -> None:
        self._bytes_left = _ANY_EXPANSION_BYTES + MAX_EXPANSION * file.seek(0, io.SEEK_END)
        self._padding_left = _MAX_PADDING_BYTES
        file.seek(0)

    def counted(self, unpacked: io.BufferedIOBase) -> io.BufferedReader:
        """Return a stream of the same bytes, which raises `ValueError` past the limit."""
        return io.BufferedReader(_Counted(unpacked, self), _BUFFER_BYTES)

    def watched(self, archive: IO[bytes], signature: bytes) -> IO[bytes]:
        """Return the same archive, whose members are counted by their signature before they are parsed."""
        return cast(IO[bytes], _Watched(archive, signature, self))

    def count_members(self, number: int) -> None:
        self._bytes_left -= number * _BYTES_PER_MEMBER
        if self._bytes_left < 0:
            raise ValueError("it has too many members for its size. Unpack it first")

    def count_padding(self) -> None:
        self._padding_left -= 1
        if self._padding_left < 0:
            raise ValueError(f"it has more than {_MAX_PADDING_BYTES:,} bytes of padding. Unpack it first")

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


class _Watched(io.BufferedIOBase):
    def __init__(self, source: IO[bytes], signature: bytes, unpacking: Unpacking) -> None:
        self._source = source
        self._signature = signature
        self._tail = b""
        self._unpacking = unpacking

    def read(self, size: int | None = -1) -> bytes:
        if size == 1:  # gzip reads padding and names a byte at a time
            self._unpacking.count_padding()
        data = self._source.read(-1 if size is None else size)
        joined = self._tail + data  # a signature may lie across two reads
        self._tail = joined[1 - len(self._signature) :]
        self._unpacking.count_members(joined.count(self._signature))
        return data

    def seekable(self) -> bool:
        return self._source.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._source.seek(offset, whence)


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
