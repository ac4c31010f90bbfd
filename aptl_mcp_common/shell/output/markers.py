"""Finds our markers in a stream of output.

A marker is the byte RS, a random token, a message, the byte US and a newline. What we send holds
RS only as an escape, so an echo is never taken for a marker; and each command has a new token, so
neither is a replay of an earlier one.
"""

import re
import secrets
from collections.abc import Callable

from ...channels.sinks import Sink

_END = re.compile(rb"\x1f(\r*)\n")
_LONGEST_MESSAGE = 16_384


def new_token() -> str:
    return secrets.token_hex(8).upper()  # capitals survive a terminal that changes the case


class MarkerScanner:
    """Splits a stream into text and messages. It holds back only what may begin a marker."""

    def __init__(self, token: str, on_text: Sink, on_message: Callable[[bytes], None]) -> None:
        self._on_text = on_text
        self._on_message = on_message
        self._held = b""
        self.crlf = False
        """Whether the newline of the last marker came as a terminal writes it."""
        self.expect(token)

    def expect(self, token: str) -> None:
        self._start = b"\x1e" + token.encode()

    def write(self, data: bytes) -> None:
        data, self._held = self._held + data, b""
        while (start := data.find(self._start)) >= 0:
            body = start + len(self._start)
            end = _END.search(data, body, body + _LONGEST_MESSAGE)
            if end:
                self._text(data[:start])
                self.crlf = bool(end[1])
                self._on_message(data[body : end.start()])
                data = data[end.end() :]
            elif len(data) - body < _LONGEST_MESSAGE:
                break
            else:
                self._text(data[:body])
                data = data[body:]
        else:
            start = data.rfind(b"\x1e", -len(self._start))
            if start < 0 or not self._start.startswith(data[start:]):
                start = len(data)
        self._held = data[start:]
        self._text(data[:start])

    def flush(self) -> None:
        held, self._held = self._held, b""
        self._text(held)

    def _text(self, data: bytes) -> None:
        if data:
            self._on_text(data)
