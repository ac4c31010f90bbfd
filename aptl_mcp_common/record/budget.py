"""Limits what each caller adds to the record. A full disk would stop everyone, as no call runs unrecorded."""

import math
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ..concurrency.budgets import RateLimit

ORDINARY_LINE_BYTES = 1024
"""An accepted call's line of up to this size is free, since the limit on calls already bounds those."""
LOW_DISK_BYTES = 64 * 2**20

_KIB, _MIB = 2**10, 2**20
_COST_WHEN_SCARCE = 16
_LOOK_AFTER_BYTES = _MIB
"""The disk and the budget of the process are looked at after this many bytes, and after each second."""


class RecordBudget:
    """Each caller's budgets of bytes: one for the lines of refused calls, and one for all its other lines.

    Space is scarce while the disk is nearly full, or the process is over its own budget. Every byte
    then costs more, so that the heaviest writers stop first and the others go on.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._refusals: defaultdict[str, RateLimit] = defaultdict(
            lambda: RateLimit(per_second=_KIB, burst=_MIB)
        )
        self._calls: defaultdict[str, RateLimit] = defaultdict(
            lambda: RateLimit(per_second=64 * _KIB, burst=16 * _MIB)
        )
        self._process = RateLimit(per_second=4 * _MIB, burst=256 * _MIB)
        self._unspent = 0
        """The bytes that were written since the last look at the disk and at the budget of the process."""
        self._is_scarce = False
        self._next_look = -math.inf

    def allows_refusal(self, caller: str) -> bool:
        """Whether a refused call of this caller gets a line of its own."""
        return self._refusals[caller].available > 0

    def seconds_until_allowed(self, caller: str) -> float:
        """Return how long this caller must wait before a call whose line has a cost."""
        return self._calls[caller].seconds_until()

    def cost(self, size: int, *, is_refusal: bool = False) -> int:
        """Return how much of a caller's budget a line of this size uses."""
        if self._unspent > _LOOK_AFTER_BYTES or time.monotonic() > self._next_look:
            self._look()
        if self._is_scarce:
            return size * _COST_WHEN_SCARCE
        return size if is_refusal else max(0, size - ORDINARY_LINE_BYTES)

    def charge(self, caller: str, size: int, *, is_refusal: bool) -> None:
        """Count a line that was written."""
        self._unspent += size
        if cost := self.cost(size, is_refusal=is_refusal):
            (self._refusals if is_refusal else self._calls)[caller].spend(cost)

    def _look(self) -> None:
        self._next_look = time.monotonic() + 1
        self._process.spend(self._unspent)
        self._unspent, self._is_scarce = 0, self._process.available < 0
        with suppress(OSError):  # the write itself reports a folder that cannot be used
            self._is_scarce |= shutil.disk_usage(self._folder).free < LOW_DISK_BYTES
