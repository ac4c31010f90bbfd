"""Shares the event loop's time among the channels that print, so that a flood delays only itself.

Output is never held back once it has arrived, so every event stays in order. Instead, a transport asks how
much it should let arrive at once. That is as much as takes a few milliseconds to handle: megabytes of plain
text, or kilobytes of escape sequences. A caller's channels divide one share between them.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from ..util.budgets import current_caller

MIN_BYTES = 2048
MAX_BYTES = 2 * 2**20
_SLOWEST_SECONDS_PER_BYTE = 250e-9  # assumed until some output has been timed
_WHOLE_SHARES = 2  # more callers than this divide their shares, while they print much
_BUSY_SECONDS = 1

_channels: Counter[str | None] = Counter()
_last_busy: dict[str | None, float] = {}
"""When each caller last used up an allowance, oldest first."""


class OutputShare:
    """One channel's part of the current caller's share.

    Args:
        seconds: The most time that handling all of one caller's allowances may take.
        per_piece, per_byte: The seconds that the transport spends on output before it is timed here.
    """

    def __init__(self, seconds: float, *, per_piece: float = 0, per_byte: float = 0) -> None:
        self._caller = current_caller.get()
        self._seconds = seconds
        self._per_piece = per_piece
        self._per_byte = per_byte
        self._handled_bytes = 0
        self._handled_seconds = 0.0
        self._is_open = True
        _channels[self._caller] += 1
        self.allowance = self._bytes_at(_SLOWEST_SECONDS_PER_BYTE)
        """How many bytes may arrive at once."""

    @contextmanager
    def handling(self, size: int) -> Iterator[None]:
        """Time the handling of a piece of output, and fit the allowance to it."""
        began = time.thread_time()
        yield
        self._handled_bytes += size
        self._handled_seconds += time.thread_time() - began + self._per_piece + size * self._per_byte
        if self._handled_bytes >= self.allowance / 2 or self._handled_seconds > self._seconds / 2:
            _last_busy.pop(self._caller, None)
            _last_busy[self._caller] = time.monotonic()
            self.allowance = self._bytes_at(self._handled_seconds / max(1, self._handled_bytes))
            self._handled_bytes, self._handled_seconds = 0, 0.0

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            _channels[self._caller] -= 1
            if not _channels[self._caller]:
                del _channels[self._caller]

    def _bytes_at(self, seconds_per_byte: float) -> int:
        seconds = self._seconds / max(1, _busy_callers() / _WHOLE_SHARES) / max(1, _channels[self._caller])
        return max(MIN_BYTES, int(seconds / max(seconds_per_byte, seconds / MAX_BYTES)))


def _busy_callers() -> int:
    while _last_busy and time.monotonic() - _last_busy[oldest := next(iter(_last_busy))] > _BUSY_SECONDS:
        del _last_busy[oldest]
    return len(_last_busy)
