"""Finds the markers that a shell prints to report events, such as the end of a command.

A marker is the byte RS (0x1E), a random token, a message, the byte US (0x1F) and a newline. The text
that we send to the shell writes RS as an escape, so its echo is never mistaken for a marker. Each
command has a new token, so a marker that is replayed from an earlier command is ordinary text.
"""

import re
import secrets
from collections.abc import Callable

from .base import Sink

_END = re.compile(rb"\x1f(\r*)\n")
_MAX_MESSAGE_BYTES = 16_384
_MAX_DIGITS = 10


def new_token() -> str:
    return secrets.token_hex(8).upper()  # a terminal can be set to turn all output into capitals


def number_in(field: bytes) -> int | None:
    """Return the pid or exit code that a field of a message holds, or `None` if it is garbled."""
    return int(field) if field.isdigit() and len(field) <= _MAX_DIGITS else None


class MarkerScanner:
    """Splits a stream into text and marker messages. It delays only bytes that may be part of a marker."""

    def __init__(self, token: str, on_text: Sink, on_message: Callable[[bytes], None]) -> None:
        self._on_text = on_text
        self._on_message = on_message
        self._pending = b""
        self.crlf = False
        """Whether the last marker ended in CRLF, as it does on a terminal."""
        self.expect(token)

    def expect(self, token: str) -> None:
        """From now on, recognise only the markers that carry `token`."""
        self._start = b"\x1e" + token.encode()

    def write(self, data: bytes) -> None:
        data, self._pending = self._pending + data, b""
        position = 0
        while (start := data.find(self._start, position)) >= 0:
            body = start + len(self._start)
            limit = body + _MAX_MESSAGE_BYTES
            # A marker that is cut short by the next one is text. This also keeps the search linear.
            if (next_start := data.find(self._start, body, limit)) >= 0:
                limit = next_start
            if end := _END.search(data, body, limit):
                self._emit_text(data[position:start])
                self.crlf = bool(end[1])
                self._on_message(data[body : end.start()])
                position = end.end()
            elif len(data) < limit:
                break
            else:
                self._emit_text(data[position:body])
                position = body
        else:
            start = data.rfind(b"\x1e", max(position, len(data) - len(self._start)))
            if start < 0 or not self._start.startswith(data[start:]):
                start = len(data)
        self._pending = data[start:]
        self._emit_text(data[position:start])

    def flush(self) -> None:
        pending, self._pending = self._pending, b""
        self._emit_text(pending)

    def _emit_text(self, data: bytes) -> None:
        if data:
            self._on_text(data)
