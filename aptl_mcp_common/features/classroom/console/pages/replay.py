"""The list of recordings, and the player."""

from datetime import timedelta
from typing import Any

from starlette.responses import JSONResponse, Response

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.record.latest import Search, latest_calls
from aptl_mcp_common.record.reading import Filter

from .. import recordings
from ..screens import plain_text
from ..state import Visit, in_worker

PAGE_ROWS = 50
MAX_CALLS_LISTED = 500
_LONGEST_WAIT_BEFORE_START = timedelta(minutes=15)
"""A call may wait for an approval before its recording begins."""


async def load_list(visit: Visit) -> dict[str, Any]:
    state, offset = visit.console.settings.state_folder, int(visit.number("offset"))
    text = visit.values.get("q", "").lower()
    found = await in_worker(
        "pages", recordings.list_recordings, state, visit.control.sight, text, offset, PAGE_ROWS + 1
    )
    return {"recordings": found[:PAGE_ROWS], "has_more": len(found) > PAGE_ROWS, "page_rows": PAGE_ROWS}


async def load_player(visit: Visit) -> dict[str, Any]:
    state, name = visit.console.settings.state_folder, visit.required("file")
    recording = await _recording_in_sight(visit)
    start = min(visit.number("t"), recording.seconds)
    period = Filter(
        since=recording.began - _LONGEST_WAIT_BEFORE_START,
        until=recording.began + timedelta(seconds=recording.seconds + 2),
    )
    search = Search(filter=period, limit=MAX_CALLS_LISTED, recording=name)
    text = plain_text(await in_worker("pages", recordings.screen_at, state, name, start))
    calls = await in_worker("pages", latest_calls, visit.console.record, search)
    visit.record("console.replay", file=name)
    return {"recording": recording, "start": start, "text": text, "calls": calls[::-1]}


async def frames(visit: Visit) -> Response:
    state, name = visit.console.settings.state_folder, (await _recording_in_sight(visit)).name
    return JSONResponse(await in_worker("pages", recordings.frames_from, state, name, visit.number("t")))


async def _recording_in_sight(visit: Visit) -> recordings.Recording:
    state, name = visit.console.settings.state_folder, visit.required("file")
    recording = await in_worker("pages", recordings.describe, state, name)
    if not visit.control.sight.includes(recording.caller):
        raise ToolError(recordings.NO_SUCH_RECORDING)
    return recording
