"""Finds lines in stored output: those that contain a text, and those that a progress bar redraws."""

import re
from typing import NamedTuple

from ...payloads.replies import longest_start
from .capture import Capture, Excerpt, without_incomplete_end
from .slices import run_slice

_SLICE_BYTES = 2**20
_CONTEXT_BYTES = 200
_MIN_REDRAWS = 10
_MAX_WHOLE_BYTES = 2**19
_EARLIER_STATES = re.compile(r"^[^\n]*\r(?=[^\r\n]*\S)", re.MULTILINE)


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


def has_many_redraws(text: str) -> bool:
    return text.count("\r") - text.count("\r\n") >= _MIN_REDRAWS


def last_states(text: str) -> str:
    """Return `text` with only the last state of each redrawn line that is not blank."""
    return _EARLIER_STATES.sub("", text) if "\r" in text else text


def last_state_excerpt(capture: Capture, room: int, start: int) -> Excerpt:
    """Return an excerpt like `Capture.excerpt`, with only the last state of each redrawn line."""
    size = capture.size - start
    # Output that fits only once it is collapsed need not lose its middle.
    if size <= _MAX_WHOLE_BYTES and len(data := capture.read(start, size)) == size and b"\r" in data:
        data = data if capture.complete else without_incomplete_end(data)
        whole = data.decode(errors="replace")
        text = last_states(whole)
        if longest_start(text, room) == text:
            return Excerpt(text, range(0), start + len(data), collapsed=text != whole)
    excerpt = capture.excerpt(room, start)
    text = last_states(excerpt.text)
    return excerpt._replace(text=text, collapsed=text != excerpt.text)
