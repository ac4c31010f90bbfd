"""The Timeline page, one call in full, and the export as CSV."""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

from starlette.responses import Response

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.record import formats
from aptl_mcp_common.record.calls import Outcome
from aptl_mcp_common.record.latest import Position, Search, latest_calls
from aptl_mcp_common.record.reading import Filter, Line, parse_bound, record_files

from ...sight import Sight
from ..state import Visit, download, in_worker

PAGE_ROWS = 100
MAX_EXPORTED_CALLS = 100_000
FILTERS = ("q", "caller", "tool", "server", "session", "outcome", "since", "until")
_REST_PER_SECOND_OF_WORK = 4


@dataclass(frozen=True, kw_only=True)
class _FilterInSight(Filter):
    """A filter that also leaves out the calls that an instructor may not see."""

    sight: Sight

    def matches(self, line: Line, time: datetime) -> bool:
        return super().matches(line, time) and self.sight.includes(line.get("caller"))


async def load(visit: Visit) -> dict[str, Any]:
    try:
        calls, error = await _followed(visit, _search(visit, PAGE_ROWS + 1)), None
    except ToolError as mistake:  # it is shown under the filters, so that they can be corrected
        calls, error = [], str(mistake)
    last = calls[PAGE_ROWS - 1] if len(calls) > PAGE_ROWS else None
    return {
        "calls": calls[:PAGE_ROWS],
        "older": last and f"{last['time']}~{last['call_id']}",
        "is_filtered": any(key in visit.values for key in FILTERS),
        "outcomes": get_args(Outcome),
        "error": error,
        "version": (calls, error),
    }


async def load_call(visit: Visit) -> dict[str, Any]:
    calls = visit.memory.get("calls")
    if not calls or calls[0].get("outcome") in ("started", "running"):
        calls = await _followed(visit, Search(filter=Filter(), limit=1, call_id=visit.required("id")))
    if not (calls and visit.control.sight.includes(calls[0].get("caller"))):
        raise ToolError("The record has no call with this id. Look for it in the timeline.")
    return {"call": calls[0], "version": calls}


async def export(visit: Visit) -> Response:
    search = replace(_search(visit, MAX_EXPORTED_CALLS + 1), before=None)
    body = await in_worker("reports", _csv, visit.console.record, search)
    filters: dict[str, Any] = {key: visit.values[key] for key in FILTERS if key in visit.values}
    visit.record("console.export", **filters)
    return download(body, "timeline.csv", "text/csv")


async def _followed(visit: Visit, search: Search) -> list[Line]:
    """Run a search. A stream runs it again only if the record has grown, and less often if it is slow."""
    folder, memory, began = visit.console.record, visit.memory, time.monotonic()
    if began >= memory.get("search_at", 0):
        size = await asyncio.to_thread(_size_of, folder) if visit.is_stream else None
        if "calls" not in memory or size != memory["size"]:
            memory.update(calls=await in_worker("pages", latest_calls, folder, search), size=size)
        memory["search_at"] = time.monotonic() + (time.monotonic() - began) * _REST_PER_SECOND_OF_WORK
    calls: list[Line] = memory["calls"]
    return calls


def _size_of(folder: Path) -> int | None:
    with suppress(OSError):  # the search reports it
        return sum(path.stat().st_size for path in record_files(folder))
    return None


def _search(visit: Visit, limit: int) -> Search:
    values = visit.values

    def listed(key: str) -> list[str]:
        return [part.strip() for part in values.get(key, "").split(",") if part.strip()]

    since, until = _time(visit, "since"), _time(visit, "until")
    if since and until and since >= until:
        raise ToolError("From must be earlier than Until, as in From 2h and Until 1h.")
    call_filter = _FilterInSight(
        sight=visit.control.sight,
        since=since,
        until=until,
        callers=listed("caller"),
        servers=listed("server"),
        tools=listed("tool"),
        sessions=listed("session"),
        outcomes=listed("outcome"),
        text=re.compile(re.escape(values["q"]), re.IGNORECASE) if "q" in values else None,
    )
    # Skipping a call's last line would make it seem unfinished, so only a final outcome is such a word.
    keys = ["caller", "server", "tool", *["outcome"] * (values.get("outcome") not in ("started", "running"))]
    names = [values[key] for key in keys if key in values and not re.search(r"[*?\[,]", values[key])]
    words = (*names, values.get("q", ""))
    return Search(filter=call_filter, limit=limit, before=_position(values.get("before")), words=words)


def _time(visit: Visit, key: str) -> datetime | None:
    if key not in visit.values:
        return None
    try:
        return parse_bound(visit.values[key], is_end=key == "until")
    except (ValueError, OverflowError) as error:
        raise ToolError(f"For {'From' if key == 'since' else 'Until'}, {error}.") from None


def _position(text: str | None) -> Position | None:
    if text is None:
        return None
    began, _, call_id = text.partition("~")
    try:
        return datetime.fromisoformat(began).astimezone(UTC), call_id
    except (ValueError, OverflowError):
        raise ToolError("This link to older calls is damaged. Start again from the latest.") from None


def _csv(folder: Path, search: Search) -> bytes:
    calls = latest_calls(folder, search)
    if len(calls) > MAX_EXPORTED_CALLS:
        raise ToolError(
            f"More than {MAX_EXPORTED_CALLS:,} calls match. Narrow the filters, or run aptl-mcp audit --csv."
        )
    rows = [formats.csv_row(formats.COLUMNS), *map(formats.as_csv, reversed(calls))]
    return "".join(f"{row}\r\n" for row in rows).encode("utf-8-sig", "backslashreplace")
