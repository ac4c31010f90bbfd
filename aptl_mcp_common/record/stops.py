"""Tells which exercises had already been stopped when a line was written, whatever the line's date.

A line can be dated before a stop that it follows, because the clock was set back or the line waited for
room. It then names that stop, so that it passes neither for a part of the exercise nor for a forgery.
"""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from ..files.watching import FileWatch

HEADS_FOLDER = "heads"
RECHECK_SECONDS = 0.01
"""The folder is looked at no more often than this, unless the clock is set back."""
_STAMP = "%Y%m%dT%H%M%S.%fZ"


def stop_name(moment: datetime) -> str:
    """Return the name of the stop at this time, which is also the stem of the file of its heads."""
    return moment.astimezone(UTC).strftime(_STAMP)


class Stops:
    """The stops whose heads are stored in a record's folder."""

    def __init__(self, folder: Path) -> None:
        self._watch = FileWatch(folder / HEADS_FOLDER)
        self._times: dict[str, float] = {}
        self._latest = 0.0
        self._checked_at = 0.0

    def later_than(self, moment: float) -> list[str]:
        """Return the names of those that are dated after a moment, which is in seconds since the epoch."""
        if not 0 <= (now := time.time()) - self._checked_at < RECHECK_SECONDS:
            self._checked_at = now
            if self._watch.changed():
                self._read()
        return [name for name, stop in self._times.items() if stop > moment] if self._latest > moment else []

    def _read(self) -> None:
        self._times = {}
        for path in sorted(self._watch.path.glob("*.json")):
            with suppress(ValueError):
                self._times[path.stem] = datetime.fromisoformat(path.stem).timestamp()
        self._latest = max(self._times.values(), default=0)
