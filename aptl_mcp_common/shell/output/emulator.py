"""A terminal emulator whose work is bounded, whatever a program prints."""

import codecs
import re
import time
from collections import deque

from avt import Line, Vt  # type: ignore[attr-defined]  # the package has no __all__

SLICE_SECONDS = 0.002
# Some sequences rewrite every cell of the screen. One step holds only a few of those.
_MAX_STEP_BYTES = 32
_STEP_BYTES_TIMES_CELLS = _MAX_STEP_BYTES * 200 * 50
_REPEAT_END = b"b"  # ends the sequence that repeats a character up to 65,535 times, so it also ends a step
_PLAIN = "\x1b[0m"
_WRAPPED = "\N{RETURN SYMBOL}"  # ends the repr of a row whose text goes on in the next
_RUST_ESCAPE = re.compile(r"\\u\{([0-9a-f]+)\}|\\(.)")


class Emulator:
    """Applies terminal output to a screen of a fixed size, using asciinema's avt.

    Like a real terminal, it ignores what it does not understand. Its memory depends only on its size and
    its `scrollback`. Output may be cut anywhere, even inside a character or an escape sequence.
    """

    def __init__(self, columns: int, rows: int, scrollback: int = 0) -> None:
        self._terminal = Vt(columns, rows, scrollback_limit=0)
        self._scrolled: deque[Line] = deque(maxlen=scrollback)
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._step_bytes = max(1, min(_MAX_STEP_BYTES, _STEP_BYTES_TIMES_CELLS // (columns * rows)))

    def feed(self, output: bytes | bytearray) -> int:
        """Apply the start of `output`, for about `SLICE_SECONDS`, and return how many bytes that was.

        On the event loop, call this through `run_slice` until nothing is left.
        """
        deadline, start = time.monotonic() + SLICE_SECONDS, 0
        while start < len(output) and (not start or time.monotonic() < deadline):
            limit = min(start + self._step_bytes, len(output))
            end = output.find(_REPEAT_END, start, limit) + 1 or limit
            self._scrolled += self._terminal.feed_str(self._decode(output[start:end]))[1]
            start = end
        return start

    def text(self) -> str:
        """Return what the screen shows, without the blanks at the end of each row and of the screen."""
        return "\n".join(row.text.rstrip() for row in self._terminal.view()).rstrip("\n")

    def styled_rows(self) -> list[str]:
        """Return each row's text, with an SGR sequence such as `ESC[0;31;1m` wherever its style changes.

        Each sequence gives the whole style. A row holds no other control character.
        """
        return list(map(_styled_row, self._terminal.view()))

    def take_scrolled_rows(self) -> list[str]:
        """Return the styled rows that have left the top of the screen since the last call."""
        rows = list(map(_styled_row, self._scrolled))
        self._scrolled.clear()
        return rows


def _styled_row(row: Line) -> str:
    # A row's repr is `Line("...")`, with the styled text as a Rust literal. Reading that is many times
    # faster than reading the style of each cell.
    literal = repr(row)[len('Line("') : -len('")')]
    if _WRAPPED in literal and literal.count(_WRAPPED) > row.text.count(_WRAPPED):
        literal = literal.removesuffix(_WRAPPED)
    if "\\\\" not in literal:  # with no escaped backslash, this commonest escape is unambiguous
        literal = literal.replace("\\u{1b}", "\x1b")
    text = _RUST_ESCAPE.sub(lambda escape: escape[2] or chr(int(escape[1], 16)), literal)
    # Blanks at the end can be seen only if they have a style.
    if text.rfind(_PLAIN) == text.rfind("\x1b"):
        text = text.rstrip(" ")
    return text.removeprefix(_PLAIN).removesuffix(_PLAIN)
