"""Renders the screen of a full-screen program as text."""

import re
import time
from typing import TYPE_CHECKING, NamedTuple

from .capture import Tail
from .slices import run_slice

if TYPE_CHECKING:
    from .emulator import Emulator

MAX_PENDING_BYTES = 256 * 2**10
MAX_DRAWING_SECONDS = 5
_CURSOR_POSITION = re.compile(rb"\x1b\[\d{1,4};\d{1,4}H")
_RECENT_BYTES = 2**14


class Rendering(NamedTuple):
    """The text of a screen, and how far it can be trusted."""

    text: str
    bytes_behind: int
    """How much output there was no time to draw. The next rendering continues with it."""
    bytes_skipped: int
    """How much output was dropped undrawn since the last rendering, because too much had piled up."""


class Screen:
    """The screen of a session's terminal.

    Rendering is seldom needed, so output is only buffered until `render` is called.
    """

    def __init__(self, columns: int, rows: int) -> None:
        self._size = (columns, rows)
        self._pending = Tail(MAX_PENDING_BYTES)
        self._emulator: Emulator | None = None

    def write(self, data: bytes) -> None:
        self._pending.write(data)

    def clear(self) -> None:
        self._pending.take()
        self._emulator = None

    @property
    def cursor_was_moved(self) -> bool:
        """Whether the latest undrawn output places the cursor, as a full-screen program does."""
        return bool(_CURSOR_POSITION.search(self._pending.data[-_RECENT_BYTES:]))

    async def render(self, seconds: float) -> Rendering:
        """Draw the output that has arrived so far, for at most `seconds`, and return the screen."""
        pending, end = self._pending, self._pending.size
        deadline = time.monotonic() + min(seconds, MAX_DRAWING_SECONDS)
        while pending.start < end and time.monotonic() < deadline:
            await run_slice(self._draw_slice)
        text = self._emulator.text() if self._emulator else ""
        skipped, pending.dropped = pending.dropped, 0
        return Rendering(text, max(0, end - pending.start), skipped)

    def _draw_slice(self) -> None:
        from .emulator import Emulator  # most servers never draw a screen

        self._emulator = self._emulator or Emulator(*self._size)
        del self._pending.data[: self._emulator.feed(self._pending.data)]
