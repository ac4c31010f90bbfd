"""Recognises lines that a program redraws after a carriage return, as a progress bar does."""

import re

from ...payloads.replies import longest_start
from .capture import Capture, Excerpt, without_incomplete_end

_MIN_REDRAWS = 10
_MAX_WHOLE_BYTES = 2**19
_EARLIER_STATES = re.compile(r"^[^\n]*\r(?=[^\r\n]*\S)", re.MULTILINE)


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
