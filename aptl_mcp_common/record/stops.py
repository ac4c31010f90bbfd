"""Tells which exercises had already been stopped when a line was written, whatever the line's date.

A line can be dated before a stop that it follows, because the clock was set back or the line waited for
room. It then names that stop, so that it passes neither for a part of the exercise nor for a forgery.
"""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from ..util.file_watch import FileWatch

HEADS_FOLDER = "heads"
_STAMP = "%Y%m%dT%H%M%S.%fZ"


def stop_name(time: datetime) -> str:
    """Return the name of the stop at this time, which is also the stem of the file of its heads."""
    return time.astimezone(UTC).strftime(_STAMP)


class Stops:
    """The stops whose heads are stored in a record's folder."""

    def __init__(self, folder: Path) -> None:
        self._watch = FileWatch(folder / HEADS_FOLDER)
        self._times: dict[str, float] = {}
        self._latest = 0.0

    def later_than(self, time: float) -> list[str]:
        """Return the names of those that are dated after a time, which is in seconds since the epoch."""
        if self._watch.changed():
            self._read()
        return [name for name, stop in self._times.items() if stop > time] if self._latest > time else []

    def _read(self) -> None:
        self._times = {}
        for path in sorted(self._watch.path.glob("*.json")):
            with suppress(ValueError):
                self._times[path.stem] = datetime.fromisoformat(path.stem).timestamp()
        self._latest = max(self._times.values(), default=0)
