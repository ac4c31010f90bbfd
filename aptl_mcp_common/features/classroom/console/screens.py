"""Draws the sessions that are being watched. Each is drawn once, however many pages show it."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from aptl_mcp_common.concurrency.waiting import ChangeNotifier, in_background

from .frames import LEFT_OUT, SCROLLBACK_ROWS, Frame, Terminal, without_scrolled_lines

if TYPE_CHECKING:
    from aptl_mcp_common.shell.session import PersistentSession

FRAME_SECONDS = 0.05
LEAST_SHARE, MOST_SHARE = 0.02, 0.3
"""How much of the event loop's time drawing may take. Sessions that have new output share it equally."""
_FULL_LOAD = 0.4
"""Drawing gets the least share once other work takes this much of the time. The targets need the rest."""
_LOAD_SECONDS = 0.2
"""The load is an average over about this long."""
_SAVED_SECONDS = 0.5
"""How much of its share a quiet screen saves up, so that a command and its output are both drawn at once."""
_UNWATCHED_SECONDS = 5
_MAX_SECONDS_AT_ONCE = 0.01
_MAX_DRAWS_AT_ONCE = 3


class LiveScreen:
    """What one session's terminal shows now. It only reads the session, so the agent notices nothing."""

    def __init__(self, session: "PersistentSession") -> None:
        self.session = session
        self.frame = Frame()
        self.watched_at = time.monotonic()
        self.drawn_at = self.due_at = 0.0
        self.cost = 0.0
        """How many seconds the last frame took."""
        self._terminal = Terminal(session.target.columns, session.target.rows)
        self._offset = 0

    @property
    def is_behind(self) -> bool:
        mirror = self.session.mirror
        return self._offset < mirror.stream.size or self.frame.keys != mirror.last_keys

    def draw(self, scrollback: int) -> None:
        """Draw the new output, for a moment. Of a flood, only this many rows above the screen are drawn."""
        began, stream = time.thread_time(), self.session.mirror.stream
        output = stream.since(self._offset)
        if self._offset < stream.start:
            output = LEFT_OUT + b"\n" + output
        output = without_scrolled_lines(output, self.session.target.rows, scrollback)
        while output and time.thread_time() - began < _MAX_SECONDS_AT_ONCE:
            output = self._terminal.feed(output)
        self._offset = stream.size - len(output)
        self.frame = self._terminal.frame(self.session.mirror.last_keys)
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
        self._load = _Load()

    async def watch(self, session: "PersistentSession") -> LiveScreen:
        """Return a session's screen, which is kept up to date for as long as this is called again."""
        is_new = session not in self._screens
        screen = self._screens[session] = LiveScreen(session) if is_new else self._screens[session]
        screen.watched_at = time.monotonic()
        if not self._drawing or self._drawing.done():
            self._load = _Load()
            self._drawing = in_background(self._draw_while_watched())
        if is_new or (not self._is_awaited and time.monotonic() - screen.drawn_at > 1):
            for _ in range(_MAX_DRAWS_AT_ONCE):
                if screen.is_behind:
                    self._draw(screen)
                    await asyncio.sleep(screen.cost)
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

    def _draw(self, screen: LiveScreen) -> None:
        screen.draw(SCROLLBACK_ROWS if self._load.share > LEAST_SHARE else 0)
        self._load.leave_out(screen.cost)

    async def _draw_while_watched(self) -> None:
        while self._screens:
            await asyncio.sleep(FRAME_SECONDS)
            now = time.monotonic()
            self._load.measure()
            self._screens = {
                session: screen
                for session, screen in self._screens.items()
                if now - screen.watched_at < _UNWATCHED_SECONDS
            }
            if not self._is_awaited:
                continue
            behind = [screen for screen in self._screens.values() if screen.is_behind]
            due = [screen for screen in behind if screen.due_at <= now]
            slice_began = time.thread_time()
            for screen in sorted(due, key=lambda one: one.cost):
                self._draw(screen)
                # A screen that is costly to draw waits longer, so a flood delays no other session.
                wait = screen.cost * len(behind) / self._load.share
                screen.due_at = max(screen.due_at, now - _SAVED_SECONDS) + wait
                if time.thread_time() - slice_began > _MAX_SECONDS_AT_ONCE:
                    await asyncio.sleep(0)
                    slice_began = time.thread_time()
            if due:
                self.frame += 1
                self._changes.notify()


class _Load:
    """Finds the share of the event loop's time that its other work has lately left for drawing."""

    def __init__(self) -> None:
        self._load = 0.0
        self._since, self._used = time.monotonic(), time.thread_time()

    @property
    def share(self) -> float:
        return min(max(_FULL_LOAD - self._load, LEAST_SHARE), MOST_SHARE)

    def leave_out(self, seconds: float) -> None:
        self._used += seconds

    def measure(self) -> None:
        now, used = time.monotonic(), time.thread_time()
        busy, elapsed = used - self._used, now - self._since
        self._load = (self._load * _LOAD_SECONDS + busy) / (_LOAD_SECONDS + elapsed)
        self._since, self._used = now, used
