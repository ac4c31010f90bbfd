"""The filters that pages share, and searches of the record that hold up no other page."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar, cast

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.record.latest import Search
from aptl_mcp_common.record.reading import Filter, Line, parse_bound, server_patterns
from aptl_mcp_common.record.survey import record_size

from ...sight import Sight
from ..state import Queue, Visit, in_worker

T = TypeVar("T")

_REST_PER_SECOND_OF_WORK = 4


@dataclass(frozen=True, kw_only=True)
class FilterInSight(Filter):
    """A filter that also leaves out the calls that an instructor may not see."""

    sight: Sight

    def matches(self, line: Line, time: datetime) -> bool:
        return super().matches(line, time) and self.sight.includes(line.get("caller"))


def filter_of(visit: Visit) -> FilterInSight:
    """Return the filter that a page's fields describe. They mean what the flags of `audit` do."""
    values = visit.values

    def listed(key: str) -> list[str]:
        return [part.strip() for part in values.get(key, "").split(",") if part.strip()]

    since, until = _time(visit, "since"), _time(visit, "until")
    if since and until and since >= until:
        raise ToolError("From must be earlier than Until, as in From 2h and Until 1h.")
    return FilterInSight(
        sight=visit.control.sight,
        since=since,
        until=until,
        callers=listed("caller"),
        servers=server_patterns(listed("server")),
        tools=listed("tool"),
        sessions=listed("session"),
        outcomes=listed("outcome"),
        text=re.compile(re.escape(values["q"]), re.IGNORECASE) if "q" in values else None,
    )


async def followed(visit: Visit, queue: Queue, find: Callable[[Path, Search], T], search: Search) -> T:
    """Run a search. A stream runs it again only if the record has grown, and less often if it is slow."""
    folder, memory, began = visit.console.record, visit.memory, time.monotonic()
    if began >= memory.get("search_at", 0):
        size = await asyncio.to_thread(record_size, folder) if visit.is_stream else None
        if "found" not in memory or size != memory["size"]:
            memory.update(found=await in_worker(queue, find, folder, search), size=size)
        memory["search_at"] = time.monotonic() + (time.monotonic() - began) * _REST_PER_SECOND_OF_WORK
    return cast(T, memory["found"])


def _time(visit: Visit, key: str) -> datetime | None:
    if key not in visit.values:
        return None
    try:
        return parse_bound(visit.values[key], is_end=key == "until")
    except (ValueError, OverflowError) as error:
        raise ToolError(f"For {'From' if key == 'since' else 'Until'}, {error}.") from None
