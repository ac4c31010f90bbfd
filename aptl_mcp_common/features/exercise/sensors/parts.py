"""Cuts a large file of JSON Lines into parts that can be read at the same time."""

import io
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec

from .formats import Formats
from .records import is_by_line

_SAMPLE_BYTES = 2**16
_COUNTING_BYTES = 2**18


class FilePart(NamedTuple):
    """A range of a file's bytes, which holds whole lines."""

    start: int
    end: float
    first_line: int


WHOLE = FilePart(0, float("inf"), 1)


def file_parts(path: Path, size: int, formats: Formats) -> list[FilePart]:
    """Return ranges of about `size` bytes, or only `WHOLE` for a file that cannot be cut.

    A cut is made only between two lines that are events. So all damage has its neighbours in its own part.
    """
    try:
        if not path.is_file() or (length := path.stat().st_size) < size * 1.5:
            return [WHOLE]
        with path.open("rb") as file:
            start = file.read(_SAMPLE_BYTES).decode("utf-8-sig", "replace")
            if not is_by_line(start):
                return [WHOLE]
            found = (_cut_after(file, offset, formats) for offset in range(size, length - size // 2, size))
            parts, line = [], 1
            for first, end in pairwise([0, *sorted(set(filter(None, found)))]):
                parts.append(FilePart(first, end, line))
                line += _count_lines(file, first, end)
    except OSError:  # reading it will say why
        return [WHOLE]
    return [*parts, FilePart(int(parts[-1].end), WHOLE.end, line)] if parts else [WHOLE]


def _cut_after(file: io.BufferedReader, offset: int, formats: Formats) -> int | None:
    file.seek(offset)
    cut_line, *lines = file.read(_SAMPLE_BYTES).split(b"\n")
    offset, follows_event = offset + len(cut_line) + 1, False
    for line in lines[:-1]:
        try:
            is_event = bool(formats.read(msgspec.json.decode(line), "", ""))
        except (ValueError, RecursionError, msgspec.DecodeError):
            is_event = False
        if is_event and follows_event:
            return offset
        offset, follows_event = offset + len(line) + 1, is_event
    return None


def _count_lines(file: io.BufferedReader, start: int, end: int) -> int:
    file.seek(start)
    lines = 0
    for offset in range(start, end, _COUNTING_BYTES):
        block = file.read(min(_COUNTING_BYTES, end - offset))
        lines += len(block) - len(block.replace(b"\n", b""))  # several times as fast as `count`
    return lines
