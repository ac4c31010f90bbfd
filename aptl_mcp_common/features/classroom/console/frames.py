"""What a terminal shows at one moment, live or in a recording, and how that is sent to a browser."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from aptl_mcp_common.shell.output.emulator import Emulator
from aptl_mcp_common.shell.output.screen import PLACES_CURSOR

SCROLLBACK_ROWS = 1000
LEFT_OUT = b"\r\n\x1b[0;2m[Some output is left out here.]\x1b[m\r"
_STYLE = re.compile("\x1b\\[[0-9;:]*m")
_MORE_THAN_STYLE = re.compile(rb"\x1b(?!\[[0-9;:]*[mK])")
# A full-screen program is over when it leaves the alternate screen, or when the next command is shown.
_ENDS_FULL_SCREEN = rb"\x1b\[\?1049l|(?:^|\n)(?:\x1b\[0;1m)?\$ "
_CHANGES_MODE = re.compile(b"(%s)|%s" % (PLACES_CURSOR.pattern, _ENDS_FULL_SCREEN))


class Frame(NamedTuple):
    """A terminal's scrollback and screen. A row keeps its number as it scrolls, so it is sent only once."""

    rows: Sequence[str] = ()
    """As `Emulator.styled_rows` describes them, without the empty ones at the end of the screen."""
    first: int = 0
    """The number of the first row."""
    top: int = 0
    """The number of the screen's first row."""
    is_full_screen: bool = False
    """Whether a program draws on the whole screen, which can then be read only whole."""
    keys: str = ""
    """The latest input to that program."""

    @property
    def screen(self) -> Sequence[str]:
        return self.rows[self.top - self.first :]

    def starting_at(self, number: int) -> "Frame":
        """Return this frame without the scrollback above a row."""
        first = min(max(number, self.first), self.top)
        return self._replace(rows=self.rows[first - self.first :], first=first)

    def changes_since(self, before: "Frame") -> dict[str, Any]:
        """Return this frame as JSON values, without the rows that an earlier frame of its terminal has."""
        start, known = max(before.top, self.first), dict(enumerate(before.screen, before.top))
        numbered = enumerate(self.rows[start - self.first :], start)
        changed = {number: row for number, row in numbered if known.get(number) != row}
        return {**self._asdict(), "rows": changed, "count": len(self.rows)}


class Terminal:
    """Turns output into frames."""

    def __init__(self, columns: int, rows: int) -> None:
        self._emulator = Emulator(columns, rows, SCROLLBACK_ROWS)
        self._height = rows
        self._scrollback: deque[str] = deque(maxlen=SCROLLBACK_ROWS)
        self._top = 0
        self._lines_on_full_screen: int | None = None
        """How many lines were printed since the cursor was last placed, if it was."""

    def feed(self, output: bytes) -> bytes:
        """Apply the start of `output`, for a moment, and return the rest."""
        end, start = self._emulator.feed(output), 0
        for change in deque(_CHANGES_MODE.finditer(output, 0, end), maxlen=1):
            self._lines_on_full_screen, start = 0 if change[1] else None, change.end()
        if self._lines_on_full_screen is not None:
            self._lines_on_full_screen += output.count(b"\n", start, end)
        return output[end:]

    def frame(self, keys: str = "") -> Frame:
        scrolled, screen = self._emulator.take_scrolled_rows(), self._emulator.styled_rows()
        self._scrollback += scrolled
        self._top += len(scrolled)
        while screen and not screen[-1]:
            screen.pop()
        lines = self._lines_on_full_screen
        return Frame(
            rows=[*self._scrollback, *screen],
            first=self._top - len(self._scrollback),
            top=self._top,
            is_full_screen=lines is not None and lines <= self._height,
            keys=keys,
        )


def without_scrolled_lines(output: bytes, height: int, scrollback: int) -> bytes:
    """Leave out the start of plain output that would scroll off a screen and its scrollback anyway."""
    # Twice the height is kept, since the cursor may first have to pass every row that is there.
    wanted = 2 * height + scrollback
    skipped, *kept = output.rsplit(b"\n", wanted + 1)
    if len(kept) <= wanted or _MORE_THAN_STYLE.search(output):
        return output
    return LEFT_OUT + output[len(skipped) :]


def plain_text(rows: Sequence[str]) -> str:
    return _STYLE.sub("", "\n".join(rows))
