"""The Timeline page, one call in full, and the export as CSV."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, get_args

from starlette.responses import Response

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.record import formats
from aptl_mcp_common.record.calls import Outcome
from aptl_mcp_common.record.latest import Found, Position, Search, latest_calls, search_calls
from aptl_mcp_common.record.reading import Filter, Line

from ..state import Visit, download, in_worker
from .approvals import with_requests
from .searching import filter_of, followed

PAGE_ROWS = 100
MAX_EXPORTED_CALLS = 100_000
FILTERS = ("q", "caller", "tool", "server", "session", "outcome", "since", "until")


async def load(visit: Visit) -> dict[str, Any]:
    is_filtered = any(key in visit.values for key in FILTERS)
    try:
        search, error = _search(visit, PAGE_ROWS + 1), None
        calls, stopped_at = await followed(visit, "searches" if is_filtered else "pages", _page, search)
    except ToolError as mistake:  # it is shown under the filters, so that they can be corrected
        calls, stopped_at, error = [], None, str(mistake)
    last = calls[PAGE_ROWS - 1] if len(calls) > PAGE_ROWS else None
    return {
        "calls": calls[:PAGE_ROWS],
        "older": last and f"{last['time']}~{last['call_id']}",
        "stopped_at": stopped_at,
        "is_filtered": is_filtered,
        "outcomes": get_args(Outcome),
        "error": error,
        "version": (calls, stopped_at, error),
    }


async def load_call(visit: Visit) -> dict[str, Any]:
    calls = visit.memory.get("found")
    if not calls or calls[0].get("outcome") in ("started", "running"):
        # Without the call's time, the record is read from its end until the call is found.
        at = _position(visit.values.get("at"))
        moment = Filter(since=at[0], until=at[0] + timedelta(microseconds=1)) if at else Filter()
        search = Search(filter=moment, limit=1, call_id=visit.required("id"))
        calls = await followed(visit, "pages" if at else "searches", _call, search)
    if not (calls and visit.control.sight.includes(calls[0].get("caller"))):
        raise ToolError(
            "The record has no call with this id. One that waits or only reads appears when it ends."
        )
    return {"call": calls[0], "version": calls}


async def export(visit: Visit) -> Response:
    search = replace(_search(visit, MAX_EXPORTED_CALLS + 1), before=None)
    filters: dict[str, Any] = {key: visit.values[key] for key in FILTERS if key in visit.values}
    body = await in_worker("reports", _csv, visit.console.record, search)
    visit.record("console.export", **filters)
    return download(body, "timeline.csv", "text/csv")


def _search(visit: Visit, limit: int) -> Search:
    values = visit.values
    # Skipping a call's last line would make it seem unfinished, so only a final outcome is such a word.
    keys = ["caller", "tool", *["outcome"] * (values.get("outcome") not in ("started", "running"))]
    names = [values[key] for key in keys if key in values and not re.search(r"[*?\[,]", values[key])]
    words = (*names, values.get("q", ""))
    return Search(filter=filter_of(visit), limit=limit, before=_position(values.get("before")), words=words)


def _page(folder: Path, search: Search) -> Found:
    found = search_calls(folder, search)
    return found._replace(calls=with_requests(folder, found.calls))


def _call(folder: Path, search: Search) -> list[Line]:
    return with_requests(folder, latest_calls(folder, search))


def _position(text: str | None) -> Position | None:
    if text is None:
        return None
    began, _, call_id = text.partition("~")
    try:
        return datetime.fromisoformat(began).astimezone(UTC), call_id
    except (ValueError, OverflowError):
        raise ToolError("This link is damaged. Start again from the latest calls.") from None


def _csv(folder: Path, search: Search) -> bytes:
    calls = latest_calls(folder, search)
    if len(calls) > MAX_EXPORTED_CALLS:
        raise ToolError(
            f"More than {MAX_EXPORTED_CALLS:,} calls match. Narrow the filters, or run aptl-mcp audit --csv."
        )
    rows = [formats.csv_row(formats.COLUMNS), *map(formats.as_csv, reversed(calls))]
    return "".join(f"{row}\r\n" for row in rows).encode("utf-8-sig", "backslashreplace")
