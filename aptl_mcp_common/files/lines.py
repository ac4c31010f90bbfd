"""Reads files that users hand us, plain or gzipped, in bounded memory and time."""

import gzip
import io
from collections.abc import Iterator
from itertools import count
from typing import IO, TYPE_CHECKING, AnyStr

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_EXPANSION = 500
"""How many times its size a gzip file may hold. Logs stay far below, and one repeated byte reaches 1,000."""
MAX_BLANK_SPACE = 2**20
"""How much a file's blank lines may take, besides `_BLANK_SPACE_PER_LINE` for each line that is not blank."""
MAX_CUT_LINE = 2**30
"""The longest line that is cut. A log that was rotated in place can begin with a long run of NUL bytes."""

_GZIP_MAGIC = b"\x1f\x8b"
_BLANK_SPACE_PER_LINE = 16
_ANY_EXPANSION_BYTES = 2**24
_BUFFER_BYTES = 2**16


class LimitError(ValueError):
    """A file is past a limit. The message is a clause, which is shown after the file's name."""


def expanded(file: io.BufferedReader, max_bytes: int) -> io.BufferedReader:
    """Return a stream of the file's content, which is decompressed if it is gzip. The file may be a pipe.

    Reading it raises `LimitError` past `max_bytes` or `MAX_EXPANSION`, and what `gzip` raises for bad data.
    """
    counted = _Counted(file, max_bytes)
    if file.peek(2).startswith(_GZIP_MAGIC):
        counted = _Counted(gzip.GzipFile(fileobj=counted), max_bytes, compressed=counted)
    return io.BufferedReader(counted, _BUFFER_BYTES)


def numbered_lines(
    file: IO[AnyStr], max_length: int, *, cut_long: bool = False
) -> Iterator[tuple[int, AnyStr]]:
    """Yield each line of a binary or text file that is not blank, with its number and its line break.

    Args:
        file: The file, which is read from its present position.
        max_length: The length of the longest line, with its line break.
        cut_long: Yield the first `max_length + 1` of a longer line, instead of refusing the file.

    Raises:
        LimitError: A line is too long, or the blank lines are over `MAX_BLANK_SPACE`.
    """
    blank_space_left = MAX_BLANK_SPACE
    for number in count(1):
        if not (line := file.readline(max_length + 1)):
            return
        if len(line) > max_length:
            if not cut_long:
                unit = "characters" if isinstance(line, str) else "bytes"
                raise LimitError(f"line {number:,} is longer than the limit of {max_length:,} {unit}")
            _skip_rest(file, line, number)
        if not line.isspace():
            blank_space_left += _BLANK_SPACE_PER_LINE
            yield number, line
        elif (blank_space_left := blank_space_left - len(line)) < 0:
            raise LimitError(f"its blank lines take more than the limit of {MAX_BLANK_SPACE:,} characters")


def _skip_rest(file: IO[AnyStr], start: AnyStr, number: int) -> None:
    rest = start
    for _ in range(MAX_CUT_LINE // _BUFFER_BYTES):
        if not rest or rest[-1:] in ("\n", b"\n"):
            return
        rest = file.readline(_BUFFER_BYTES)
    raise LimitError(f"line {number:,} is longer than {MAX_CUT_LINE:,} characters")


class _Counted(io.RawIOBase):
    """A stream that refuses to give more than its limits. `compressed` is the stream that it expands."""

    def __init__(
        self, source: io.BufferedIOBase, max_bytes: int, compressed: "_Counted | None" = None
    ) -> None:
        self._source = source
        self._max_bytes = max_bytes
        self._compressed = compressed
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        size = self._source.readinto1(buffer)  # `readinto` would drop what it read before any damage
        self._bytes_read += size
        if self._bytes_read > self._max_bytes:
            raise LimitError(f"it holds more than the limit of {self._max_bytes:,} bytes")
        compressed = self._compressed
        if compressed and self._bytes_read > _ANY_EXPANSION_BYTES + MAX_EXPANSION * compressed._bytes_read:
            raise LimitError(f"it expands to more than {MAX_EXPANSION} times its size")
        return size
