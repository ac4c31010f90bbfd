"""Shares the event loop's time among the channels that print, so that a flood delays only itself.

Output is never held back once it has arrived, so every event stays in order. Instead, a transport asks how
much it should let arrive at once. That is as much as takes a few milliseconds to handle: megabytes of plain
text, or kilobytes of escape sequences. A caller's channels divide one share between them, and take
turns, so that each pass of the loop is short.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from ..concurrency.budgets import current_caller
from ..concurrency.waiting import in_background
from .base import Sink

MIN_BYTES = 2048
MAX_BYTES = 2 * 2**20
_SLOWEST_SECONDS_PER_BYTE = 250e-9  # assumed until some output has been timed
_WHOLE_SHARES = 2  # more callers than this divide their shares, while they print much
_BUSY_SECONDS = 1
_REST_FACTOR = 2  # so channels that take turns get a third of the loop's time
_LONGEST_WAIT = 0.2  # a longer one could keep a stopped command's end from arriving in time


class _Caller:
    """What the channels of one caller have in common."""

    def __init__(self) -> None:
        self.channels = 0
        self.turn = asyncio.Lock()
        self.last_in_turn: int | None = None


_callers: WeakValueDictionary[tuple[object, str | None], _Caller] = WeakValueDictionary()
_last_busy: dict[str | None, float] = {}
"""When each caller last used up an allowance, oldest first."""


class OutputShare:
    """One channel's part of the current caller's share.

    Args:
        seconds: The most time that handling all of one caller's allowances may take.
        per_piece, per_byte: The seconds that the transport spends on output before it is timed here.
    """

    def __init__(self, seconds: float, *, per_piece: float = 0, per_byte: float = 0) -> None:
        self._name = current_caller.get()
        self._caller = _callers.setdefault((asyncio.get_running_loop(), self._name), _Caller())
        self._seconds = seconds
        self._per_piece = per_piece
        self._per_byte = per_byte
        self._handled_bytes = 0
        self._handled_seconds = 0.0
        self._unrested_seconds = 0.0
        self._is_open = True
        self._caller.channels += 1
        self.allowance = self._bytes_at(_SLOWEST_SECONDS_PER_BYTE)
        """How many bytes may arrive at once."""

    def handle(self, sink: Sink, data: bytes) -> None:
        """Pass a piece of output to `sink`, and fit the allowance to the time that this takes."""
        began, size = time.thread_time(), len(data)
        sink(data)
        self._handled_bytes += size
        seconds = time.thread_time() - began + self._per_piece + size * self._per_byte
        self._handled_seconds += seconds
        self._unrested_seconds += seconds
        if self._handled_bytes >= self.allowance / 2 or self._handled_seconds > self._seconds / 2:
            _last_busy.pop(self._name, None)
            _last_busy[self._name] = time.monotonic()
            self.allowance = self._bytes_at(self._handled_seconds / max(1, self._handled_bytes))
            self._handled_bytes, self._handled_seconds = 0, 0.0

    def take_turn(self, go_on: Callable[[], None]) -> None:
        """Call `go_on` when more may arrive. A channel that prints alone never waits."""
        caller, rest = self._caller, _REST_FACTOR * self._unrested_seconds * max(1, _busy_callers())

        async def wait() -> None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_WAIT), caller.turn:
                    await asyncio.sleep(rest)
            go_on()

        is_alone = caller.last_in_turn in (None, id(self)) and not caller.turn.locked()
        caller.last_in_turn, self._unrested_seconds = id(self), 0
        if is_alone:
            go_on()
        else:
            in_background(wait())

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._caller.channels -= 1
            if self._caller.last_in_turn == id(self):
                self._caller.last_in_turn = None

    def _bytes_at(self, seconds_per_byte: float) -> int:
        seconds = self._seconds / max(1, _busy_callers() / _WHOLE_SHARES) / max(1, self._caller.channels)
        return max(MIN_BYTES, int(seconds / max(seconds_per_byte, seconds / MAX_BYTES)))


def _busy_callers() -> int:
    while _last_busy and time.monotonic() - _last_busy[oldest := next(iter(_last_busy))] > _BUSY_SECONDS:
        del _last_busy[oldest]
    return len(_last_busy)
