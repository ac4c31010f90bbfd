"""Keeps the lines that could not be written when they were due, until the record has room again."""

import copy
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path

from ..concurrency.forks import reset_after_fork
from ..tool import CallFacts
from .calls import RecordedCall, random_id

MAX_BACKLOG_BYTES = 16 * 2**20


class Backlog:
    """The waiting lines of one record, and a count of those that were not kept. Any thread may use it."""

    def __init__(self) -> None:
        self._reset()
        reset_after_fork(self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._calls: deque[tuple[RecordedCall, int]] = deque()
        self._size = 0
        self._gap: RecordedCall | None = None
        self._lost = 0

    def __bool__(self) -> bool:
        return bool(self._calls or self._gap)

    def keep(self, call: RecordedCall) -> None:
        """Keep a line with the call's present state. Past the limit, it is only counted."""
        size = len(call.line())  # this also redacts it, while its secrets are active
        with self._lock:
            if self._size + size > MAX_BACKLOG_BYTES:
                self.count_lost()
            else:
                self._calls.append((copy.copy(call), size))
                self._size += size

    def count_lost(self) -> None:
        """Count a line that the record will never have."""
        with self._lock:
            self._lost += 1
            if not self._gap:
                self._gap = RecordedCall(caller=None, trace_id=random_id(32), event="record.gap")

    def write_with(self, append: Callable[[RecordedCall], object]) -> None:
        """Hand the waiting lines to `append`, oldest first. If that raises, the rest go on waiting."""
        with self._lock:
            while self._calls:
                append(self._calls[0][0])
                self._size -= self._calls.popleft()[1]
            if self._gap:
                gap = copy.copy(self._gap)
                reason = (
                    f"The record could not be written, so it lacks {self._lost:,} of its lines from here."
                )
                gap.conclude("failed", CallFacts(error=reason), gap.seconds_since_start())
                append(gap)
                self._gap, self._lost = None, 0


_backlogs: dict[Path, Backlog] = {}


def backlog_of(folder: Path) -> Backlog:
    """Return a record's backlog. A process has one, so that a line outlives the recorder that made it."""
    return _backlogs.setdefault(folder, Backlog())
