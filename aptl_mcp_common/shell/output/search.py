"""Finds the lines of stored output that contain a text."""

from typing import NamedTuple

from .capture import Capture
from .slices import run_slice

_SLICE_BYTES = 2**20
_CONTEXT_BYTES = 200


class Match(NamedTuple):
    """A line that contains the text. A long line is cut at both ends."""

    offset: int
    line: bytes


async def find_lines(capture: Capture, wanted: bytes, offset: int, limit: int) -> list[Match]:
    """Return the first `limit` matching lines from `offset` on, in the stored output that has arrived."""
    matches: list[Match] = []
    end = capture.size  # a command that keeps printing must not keep the search going

    def search_slice(start: int) -> int:
        """Add the matches that begin in one slice, and return the offset of the next slice."""
        if start in capture.lost:
            return capture.lost.stop
        data = capture.read(start, _SLICE_BYTES + len(wanted) - 1)
        position = 0
        while len(matches) < limit and (found := data.find(wanted, position)) >= 0:
            matches.append(match := _line_around(capture, start + found, len(wanted)))
            position = match.offset + len(match.line) - start
        return start + max(position, min(len(data), _SLICE_BYTES), 1)

    while offset < end and len(matches) < limit:
        offset = await run_slice(search_slice, offset)
    return matches


def _line_around(capture: Capture, offset: int, length: int) -> Match:
    first_stored = capture.lost.stop if capture.lost and offset >= capture.lost.stop else 0
    earliest = max(offset - _CONTEXT_BYTES, first_stored)
    before = capture.read(earliest, offset - earliest).rpartition(b"\n")[2]
    after = capture.read(offset + length, _CONTEXT_BYTES).partition(b"\n")[0]
    return Match(offset - len(before), before + capture.read(offset, length) + after)
