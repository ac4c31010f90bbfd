"""Finds the latest calls in the record. It searches back period by period, and no further than it must."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice, repeat
from pathlib import Path
from typing import NamedTuple

from .reading import Filter, LatestLines, Line
from .survey import Survey, moment_at, period_of

Position = tuple[datetime, str]
"""When a call began, and its id. Calls are ordered by this."""

PERIOD_BYTES = (2**19, 2**22, 2**24, 2**26)
"""About how much of the record each period of a search holds."""
MAX_PARSED_LINES = 10_000
"""A bounded search begins no further period after this many."""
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


class Found(NamedTuple):
    """The result of a bounded search."""

    calls: list[Line]
    """The last line of each call that matches, newest first."""
    stopped_at: datetime | None
    """If there is one, earlier calls were not searched. `before=(stopped_at, "")` goes on from there."""


def search_calls(folder: Path, search: Search) -> Found:
    """Find the latest calls that match, in a bounded part of the record."""
    return _search(folder, search, PERIOD_BYTES, MAX_PARSED_LINES)


def latest_calls(folder: Path, search: Search) -> list[Line]:
    """Return the last line of each of the latest calls that match, newest first, however old they are."""
    return _search(folder, search, chain(PERIOD_BYTES, repeat(PERIOD_BYTES[-1])), math.inf).calls


def _search(folder: Path, search: Search, sizes: Iterable[int], lines_left: float) -> Found:
    texts = filter(None, (*search.words, search.call_id, search.recording))
    words = [part.lower().encode() for text in texts for part in _WRITTEN_AS_IT_IS.findall(text)]
    since, until = period_of(search.filter)
    if search.before:
        until = min(until, math.nextafter(search.before[0].timestamp(), math.inf))
    survey = Survey(folder)
    calls: list[Line] = []
    for start in survey.reach(until, -1, sizes):
        latest = LatestLines(search.filter)
        for parsed, raw in survey.lines(max(since, start), until, words=words):
            lines_left -= 1
            if _is_wanted(search, (parsed.began, parsed.call_id)):
                latest.add(parsed, raw.data)
        found = latest.in_order(newest_first=True)
        in_recording = (one for one in found if search.recording in (None, recording_of(one)[0]))
        calls += islice(in_recording, search.limit - len(calls))
        until = start
        if len(calls) == search.limit or until <= since or (search.call_id and calls):
            return Found(calls, None)
        if lines_left <= 0:
            break
    return Found(calls, moment_at(until))


def _is_wanted(search: Search, position: Position) -> bool:
    return (not search.before or position < search.before) and search.call_id in (None, position[1])


def recording_of(line: Line) -> tuple[str | None, float]:
    """Return the name of a call's recording, if it has one, and how many seconds into it the call came."""
    match line.get("recording"):
        case {"file": str(name), "seconds": int(seconds) | float(seconds)}:
            return name, seconds
    return None, 0
