"""Removes terminal escape sequences from a stream of output."""

import re

from ...channels.base import Sink

_CONTROL_STRING = rb"[\]PX^_][^\x07\x1b\n]{0,4096}"  # such as a window title or a hyperlink
_SEQUENCE = re.compile(
    rb"\x1b(?:\[[0-?]{0,256}[ -/]{0,4}[@-~]|%b(?:\x07|\x1b\\)|[ -/]{0,4}[0-~])" % _CONTROL_STRING
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]{0,256}[ -/]{0,4}|%b\x1b?|[ -/]{0,4})\Z" % _CONTROL_STRING)
_MAX_SEQUENCE_BYTES = 4100


def without_escapes(data: bytes) -> bytes:
    return _SEQUENCE.sub(b"", data) if b"\x1b" in data else data


class EscapeFilter:
    """Removes escape sequences from a stream, even those that are split across writes.

    With `crlf`, it also removes the carriage return that a terminal puts before each newline.
    """

    def __init__(self, sink: Sink, *, crlf: bool) -> None:
        self._sink = sink
        self._crlf = crlf
        self._pending = b""

    def write(self, data: bytes) -> None:
        data = self._pending + data
        cut = len(data)
        # After its first byte, an unfinished sequence can have an ESC only as its last.
        earliest = max(0, cut - _MAX_SEQUENCE_BYTES, data.rfind(b"\x1b", 0, -1))
        if b"\x1b" in data and (unfinished := _UNFINISHED.search(data, earliest)):
            cut = unfinished.start()
        elif self._crlf and data.endswith(b"\r"):
            cut -= 1
        self._pending = data[cut:]
        self._forward(data[:cut])

    def flush(self) -> None:
        pending, self._pending = self._pending, b""
        self._forward(pending)

    def _forward(self, data: bytes) -> None:
        if self._crlf:
            data = data.replace(b"\r\n", b"\n")
        if data := without_escapes(data):
            self._sink(data)
