"""Finds the latest calls in the record. It reads each file from its end, and no further than it must."""

import heapq
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .files import CHAINED_FILE_NAME, MAX_DISORDER_SECONDS
from .reading import (
    Filter,
    Line,
    LineParser,
    ParsedLine,
    lines_from_end,
    reading_errors,
    record_files,
    second_of,
)

Position = tuple[datetime, str]
"""When a call began, and its id. Calls are ordered by this."""

_EARLIEST = datetime.min.replace(tzinfo=UTC)
_WRITE_DELAY = timedelta(seconds=MAX_DISORDER_SECONDS)
_LINES_BETWEEN_CHECKS = 1000
_WRITTEN_AS_IT_IS = re.compile(r"[A-Za-z0-9_.:/@ -]+")


@dataclass(frozen=True, kw_only=True)
class Search:
    """Which calls to find."""

    filter: Filter
    limit: int
    before: Position | None = None
    """Only calls that began before this one."""
    call_id: str | None = None
    recording: str | None = None
    """Only calls to the shell that has this recording."""
    words: tuple[str, ...] = ()
    """Texts that the last line of each match is known to hold. Other lines are skipped without parsing."""


def latest_calls(folder: Path, search: Search) -> list[Line]:
    """Return the last line of each of the latest calls that match, newest first."""
    finder = _Finder(search)
    for path in _newest_first(folder):
        with reading_errors(path):
            finder.read(path)
    return [line for _, line in sorted(finder.found, reverse=True)]


class _Finder:
    """Keeps the latest matches, as files are read from the newest to the oldest."""

    def __init__(self, search: Search) -> None:
        self.found: list[tuple[Position, Line]] = []
        """A heap, with the oldest match first."""
        self._search = search
        self._found_ids: set[str] = set()
        self._superseded: set[str] = set()
        """The calls whose last line was read, and whose first line was not."""
        words = filter(None, (*search.words, search.call_id, search.recording))
        self._words = [part.lower().encode() for word in words for part in _WRITTEN_AS_IT_IS.findall(word)]
        ends = filter(None, (search.filter.until, search.before and search.before[0]))
        self._last_second = min(map(second_of, ends), default=b"")

    def read(self, path: Path) -> None:
        parser = LineParser(path)
        for number, raw in enumerate(lines_from_end(path)):
            may_match = self._may_match(raw)
            if not may_match and number % _LINES_BETWEEN_CHECKS:
                continue
            if parsed := parser.parse(raw):
                # Lines are written as calls end, so all the calls above this line began before it ended.
                if parsed.ended and parsed.ended + _WRITE_DELAY < self._oldest_wanted():
                    return
                if may_match:
                    self._consider(parsed)

    def _may_match(self, raw: bytes) -> bool:
        if self._last_second and second_of(raw) > self._last_second:
            return False
        return not self._words or all(map(raw.lower().__contains__, self._words))

    def _oldest_wanted(self) -> datetime:
        if len(self.found) == self._search.limit:
            return self.found[0][0][0]
        return self._search.filter.since or _EARLIEST

    def _consider(self, parsed: ParsedLine) -> None:
        call_id, time, _, line = parsed
        position = time, call_id
        is_superseded = call_id in self._superseded or call_id in self._found_ids
        if line.get("outcome") == "started":
            self._superseded.discard(call_id)
        else:
            self._superseded.add(call_id)
        search = self._search
        if (
            not is_superseded
            and (not search.before or position < search.before)
            and search.call_id in (None, call_id)
            and search.recording in (None, recording_of(line)[0])
            and search.filter.matches(line, time)
        ):
            self._found_ids.add(call_id)
            heapq.heappush(self.found, (position, line))
            if len(self.found) > search.limit:
                self._found_ids.remove(heapq.heappop(self.found)[0][1])


def recording_of(line: Line) -> tuple[str | None, float]:
    """Return the name of a call's recording, if it has one, and how many seconds into it the call came."""
    match line.get("recording"):
        case {"file": str(name), "seconds": int(seconds) | float(seconds)}:
            return name, seconds
    return None, 0


def _newest_first(folder: Path) -> list[Path]:
    """Order the files so that a call's last line is read first. In a chain, that is not left to the clock."""
    chains = defaultdict(list)
    for path in sorted(record_files(folder), reverse=True):
        name = CHAINED_FILE_NAME.fullmatch(path.name)
        chains[name["chain"] if name else path.name].append(path)
    ordered = sorted(chains.values(), key=lambda paths: _last_written(paths[0]), reverse=True)
    return [path for paths in ordered for path in paths]


def _last_written(path: Path) -> datetime:
    with reading_errors(path):
        if last := next(filter(None, map(LineParser(path).parse, lines_from_end(path))), None):
            return last.ended or last.began
    return _EARLIEST
