"""The list of recordings, and the player."""

from bisect import bisect_right
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from starlette.responses import JSONResponse, Response

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.record.latest import Search, latest_calls, recording_of, search_calls
from aptl_mcp_common.record.reading import Filter, Line

from .. import recordings
from ..frames import plain_text
from ..state import Visit, in_worker
from .searching import filter_of, followed

PAGE_ROWS = 50
CHAPTERS_PER_PAGE = 2000
FILTERS = ("q", "caller", "since", "until")
MAX_CALLS_READ = 100_000
_MAX_MATCHES = 5000
_MAX_TITLE_CHARACTERS = 400
_LONGEST_WAIT_BEFORE_START = timedelta(minutes=15)
"""A call may wait for an approval before its recording begins."""


class Chapter(NamedTuple):
    """A call, at its place in a recording."""

    seconds: float
    title: str


class Matches(NamedTuple):
    """The recordings that have a call with some text."""

    chapters: dict[str, Chapter]
    """The latest such call of each, by the recording's name."""
    searched_since: datetime | None
    """If the search stopped early, calls before this time were not looked at."""


async def load_list(visit: Visit) -> dict[str, Any]:
    state, offset = visit.console.settings.state_folder, int(visit.number("offset"))
    is_filtered, matches = any(key in visit.values for key in FILTERS), Matches({}, None)
    try:
        wanted, error = filter_of(visit), None
        if text := visit.values.get("q"):
            search = Search(filter=wanted, limit=_MAX_MATCHES, words=(text, "casts/"))
            matches = await followed(visit, "searches", _matches, search)
        selection = recordings.Selection(wanted, set(matches.chapters), offset, PAGE_ROWS + 1)
        found = await in_worker("searches" if is_filtered else "pages", recordings.select, state, selection)
    except ToolError as mistake:  # it is shown under the filters, so that they can be corrected
        found, error = [], str(mistake)
    return {
        "recordings": found[:PAGE_ROWS],
        "matches": matches,
        "is_filtered": is_filtered,
        "error": error,
        "has_more": len(found) > PAGE_ROWS,
        "page_rows": PAGE_ROWS,
    }


async def load_player(visit: Visit) -> dict[str, Any]:
    state, name = visit.console.settings.state_folder, visit.required("file")
    recording = await _recording_in_sight(visit)
    start = min(visit.number("t"), recording.seconds)
    text = plain_text(await in_worker("pages", recordings.screen_at, state, name, start))
    chapters = await in_worker("pages", _chapters_around, visit.console.record, recording, visit.number("t"))
    visit.record("console.replay", file=name)
    return {"recording": recording, "start": start, "text": text, **chapters}


async def frames(visit: Visit) -> Response:
    state, name = visit.console.settings.state_folder, (await _recording_in_sight(visit)).name
    return JSONResponse(await in_worker("pages", recordings.frames_from, state, name, visit.number("t")))


async def _recording_in_sight(visit: Visit) -> recordings.Recording:
    state, name = visit.console.settings.state_folder, visit.required("file")
    recording = await in_worker("pages", recordings.describe, state, name)
    if not visit.control.sight.includes(recording.caller):
        raise ToolError(recordings.NO_SUCH_RECORDING)
    return recording


def _matches(folder: Path, search: Search) -> Matches:
    calls, searched_since = search_calls(folder, search)
    if len(calls) == search.limit:
        searched_since = datetime.fromisoformat(calls[-1]["time"])
    chapters = {name: _chapter(call) for call in reversed(calls) if (name := recording_of(call)[0])}
    return Matches(chapters, searched_since)


def _chapters_around(folder: Path, recording: recordings.Recording, seconds: float) -> dict[str, Any]:
    """Return the page of a recording's calls that has this moment, and the calls next to that page."""
    period = Filter(
        since=recording.began - _LONGEST_WAIT_BEFORE_START,
        until=recording.began + timedelta(seconds=recording.seconds + 2),
    )
    calls = latest_calls(folder, Search(filter=period, limit=MAX_CALLS_READ, recording=recording.name))
    chapters = sorted(map(_chapter, calls))
    chosen = max(0, bisect_right(chapters, seconds, key=lambda chapter: chapter.seconds) - 1)
    start = chosen - chosen % CHAPTERS_PER_PAGE
    end = start + CHAPTERS_PER_PAGE
    return {
        "chapters": chapters[start:end],
        "earlier": chapters[start - 1] if start else None,
        "later": chapters[end] if end < len(chapters) else None,
        "count": len(chapters),
        "has_all": len(chapters) < MAX_CALLS_READ,
    }


def _chapter(call: Line) -> Chapter:
    match call.get("arguments"):
        case {"command": str(title)}:
            pass
        case {"text": str(typed)}:
            title = f"typed: {typed}"
        case _:
            title = str(call.get("tool"))
    return Chapter(recording_of(call)[1], title[:_MAX_TITLE_CHARACTERS])
