"""Removes what a terminal adds to a stream of output."""

import re

from ...channels.sinks import Sink

_STRING = rb"[\]PX^_][^\x07\x1b\n]{0,4096}"  # a title, a link or the like
_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]{0,256}[ -/]{0,4}[@-~]|%b(?:\x07|\x1b\\)|[ -/]{0,4}[0-~])" % _STRING)
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]{0,256}[ -/]{0,4}|%b\x1b?|[ -/]{0,4})\Z" % _STRING)
_LONGEST_SEQUENCE = 4100


def without_escapes(data: bytes) -> bytes:
    return _SEQUENCE.sub(b"", data) if b"\x1b" in data else data


class EscapeFilter:
    """Drops escape sequences, however the stream is cut into pieces.

    With `crlf`, it also takes back the carriage return that a terminal puts before each newline.
    """

    def __init__(self, sink: Sink, *, crlf: bool) -> None:
        self._sink = sink
        self._crlf = crlf
        self._held = b""

    def write(self, data: bytes) -> None:
        data = self._held + data
        cut = len(data)
        if b"\x1b" in data and (unfinished := _UNFINISHED.search(data, max(0, cut - _LONGEST_SEQUENCE))):
            cut = unfinished.start()
        elif self._crlf and data.endswith(b"\r"):
            cut -= 1
        self._held = data[cut:]
        self._pass_on(data[:cut])

    def flush(self) -> None:
        held, self._held = self._held, b""
        self._pass_on(held)

    def _pass_on(self, data: bytes) -> None:
        if self._crlf:
            data = data.replace(b"\r\n", b"\n")
        if data := without_escapes(data):
            self._sink(data)
