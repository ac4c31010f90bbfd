"""Draws the sessions that are being watched. Each is drawn once, however many pages show it."""

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from aptl_mcp_common.concurrency.waiting import ChangeNotifier, in_background
from aptl_mcp_common.shell.output.emulator import Emulator

if TYPE_CHECKING:
    from aptl_mcp_common.shell.session import PersistentSession

FRAME_SECONDS = 0.1
LOOP_SHARE = 0.025
"""The most of the event loop's time that drawing takes. Sessions that have new output share it equally."""
_SAVED_SECONDS = 0.5
"""How much of its share a quiet screen saves up, so that a command and its output are both drawn at once."""
_UNWATCHED_SECONDS = 5
_MAX_SECONDS_PER_FRAME = 0.01
_STYLE = re.compile("\x1b\\[[0-9;:]*m")
_MORE_THAN_STYLE = re.compile(rb"\x1b(?!\[[0-9;:]*[mK])")


class LiveScreen:
    """What one session's terminal shows now. It only reads the session, so the agent notices nothing."""

    def __init__(self, session: "PersistentSession") -> None:
        self.rows: list[str] = []
        """Each frame is a new list, of the rows that `Emulator.styled_rows` describes."""
        self.watched_at = time.monotonic()
        self.drawn_at = self.due_at = 0.0
        self.cost = 0.0
        """How many seconds the last frame took."""
        self._stream = session.mirror.stream
        self.session = session
        self._height = session.target.rows
        self._emulator = Emulator(session.target.columns, session.target.rows)
        self._offset = 0

    @property
    def is_behind(self) -> bool:
        return self._offset < self._stream.size

    def draw(self) -> None:
        began = time.thread_time()
        output = without_scrolled_lines(self._stream.since(self._offset), self._height)
        while output and time.thread_time() - began < _MAX_SECONDS_PER_FRAME:
            output = output[self._emulator.feed(output) :]
        self._offset = self._stream.size - len(output)
        self.rows = shown_rows(self._emulator)
        self.drawn_at, self.cost = time.monotonic(), time.thread_time() - began


class Screens:
    """The screens that some page has asked for in the last few seconds."""

    def __init__(self) -> None:
        self.frame = 0
        """Grows whenever screens were drawn."""
        self._changes = ChangeNotifier()
        self._awaited_until = 0.0
        self._screens: dict[PersistentSession, LiveScreen] = {}
        self._drawing: asyncio.Task[None] | None = None

    async def watch(self, session: "PersistentSession") -> LiveScreen:
        """Return a session's screen, which is kept up to date for as long as this is called again."""
        is_new = session not in self._screens
        screen = self._screens[session] = LiveScreen(session) if is_new else self._screens[session]
        is_stale = screen.is_behind and not self._is_awaited and time.monotonic() - screen.drawn_at > 1
        if is_new or is_stale:
            screen.draw()
            await asyncio.sleep(screen.cost)
        screen.watched_at = time.monotonic()
        if not self._drawing or self._drawing.done():
            self._drawing = in_background(self._draw_while_watched())
        return screen

    async def wait_for_frame_after(self, frame: int, timeout: float) -> None:
        self._awaited_until = time.monotonic() + timeout + FRAME_SECONDS
        await self._changes.wait_until(lambda: self.frame > frame, timeout)

    async def close(self) -> None:
        if self._drawing:
            self._drawing.cancel()
            with suppress(asyncio.CancelledError):
                await self._drawing

    @property
    def _is_awaited(self) -> bool:
        """Whether a page is ready for another frame. One that is closed or has stalled is not."""
        return time.monotonic() < self._awaited_until

    async def _draw_while_watched(self) -> None:
        while self._screens:
            await asyncio.sleep(FRAME_SECONDS)
            now = time.monotonic()
            self._screens = {
                session: screen
                for session, screen in self._screens.items()
                if now - screen.watched_at < _UNWATCHED_SECONDS
            }
            if not self._is_awaited:
                continue
            behind = [screen for screen in self._screens.values() if screen.is_behind]
            due = [screen for screen in behind if screen.due_at <= now]
            began = time.thread_time()
            for screen in sorted(due, key=lambda one: one.drawn_at):
                if time.thread_time() - began < _MAX_SECONDS_PER_FRAME:  # the others are first next time
                    screen.draw()
                    # A screen that is costly to draw waits longer, so a flood delays no other session.
                    wait = screen.cost * len(behind) / LOOP_SHARE
                    screen.due_at = max(screen.due_at, now - _SAVED_SECONDS) + wait
            if due:
                self.frame += 1
                self._changes.notify()


def without_scrolled_lines(output: bytes, height: int) -> bytes:
    """Leave out the start of plain output that would scroll off a screen of this height anyway."""
    # Twice the height is kept, since the cursor may first have to pass every row that is there.
    skipped, *kept = output.rsplit(b"\n", 2 * height + 1)
    if len(kept) <= 2 * height or _MORE_THAN_STYLE.search(output):
        return output
    return output[len(skipped) :]


def shown_rows(emulator: Emulator) -> list[str]:
    """Return the styled rows of a screen, without the empty ones at its end."""
    rows = emulator.styled_rows()
    while rows and not rows[-1]:
        rows.pop()
    return rows


def plain_text(rows: Sequence[str]) -> str:
    return _STYLE.sub("", "\n".join(rows))


def changed_rows(before: Sequence[str], after: Sequence[str]) -> list[str | int]:
    """Return the rows of `after`. One that `before` has too is replaced with its index there."""
    known = {row: index for index, row in enumerate(before)}
    return [known.get(row, row) for row in after]
