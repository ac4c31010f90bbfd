"""The Approvals page, its decisions, and what the record says became of a request."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from markupsafe import Markup

from aptl_mcp_common.dispatch.approvals import LIFETIME_SECONDS, Approvals
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.payloads.sizes import is_within
from aptl_mcp_common.record.latest import Search, latest_calls
from aptl_mcp_common.record.reading import Filter, Line

from ..rendering import as_text, reveal
from ..state import Visit, in_worker

MAX_LISTED = 30
_MAX_LISTED_CHARACTERS = 4000
_LONGEST_LIFE = timedelta(seconds=3 * LIFETIME_SECONDS)
"""A request waits for its decision, then for its call, and is then kept for a while as expired."""
_MAX_REQUESTS_READ = 10_000
_DECISIONS = {
    "approval.request": ("asked", ""),
    "approval.allow": ("allowed", "was already allowed by {by}."),
    "approval.use": ("run", "was already allowed, and its call has run."),
    "approval.deny": ("denied", "was already denied by {by}."),
    "approval.expire": ("expired", "has expired, so its call has not run."),
    "approval.withdraw": (
        "withdrawn",
        "was withdrawn when its caller's access changed. Its call has not run.",
    ),
}
"""What each event means for its request: in a word, and as the end of a sentence."""


async def load(visit: Visit) -> dict[str, Any]:
    """Show exactly what each waiting call would run. A long one is never cut short, but has its own page."""
    waiting = await visit.waiting_approvals()
    chosen = visit.values.get("id")
    requests = [one for one in waiting if chosen in (None, one.id)][:MAX_LISTED]
    arguments = {one.id: visit.memory.get(one.id) for one in requests}
    for request in requests:
        if arguments[request.id] is not None:
            continue
        if is_within(request.arguments, values=100, characters=_MAX_LISTED_CHARACTERS):
            arguments[request.id] = _revealed(request.arguments)
        elif chosen:
            arguments[request.id] = await in_worker("pages", _revealed, request.arguments)
    visit.memory = arguments
    left_out = len(waiting) - len(requests)
    paused = _paused(visit) if requests else []
    return {
        "paused": paused,
        "requests": requests,
        "arguments": arguments,
        "left_out": left_out,
        "version": [*arguments, left_out, paused],
    }


async def allow(visit: Visit) -> str:
    control, request_id = visit.control, visit.required("id")
    async with _explaining_refusal(visit):
        for request in await control.approvals():
            if request.id == request_id and request.caller in _paused(visit):
                raise ToolError(
                    f"{request.caller} is paused, so its call has not run. Resume the caller first."
                )
        request = await control.allow(request_id, by=visit.name, reason=visit.values.get("reason"))
    return await asyncio.to_thread(Approvals().outcome_of, request)


async def deny(visit: Visit) -> str:
    control, request_id = visit.control, visit.required("id")
    async with _explaining_refusal(visit):
        request = await control.deny(request_id, by=visit.name, reason=visit.values.get("reason"))
    return f"Denied {request.tool} for {request.caller}."


def with_requests(folder: Path, lines: list[Line]) -> list[Line]:
    """Give each line about an approval its `decision`, and the `request` that it is about."""
    events = [line for line in lines if _request_id(line)]
    if not events:
        return lines
    times = [datetime.fromisoformat(line["time"]).astimezone(UTC) for line in events]
    period = Filter(
        tools=["approval.request"], since=min(times) - _LONGEST_LIFE, until=max(times) + timedelta(seconds=5)
    )
    asked = latest_calls(folder, Search(filter=period, limit=_MAX_REQUESTS_READ, words=("approval.request",)))
    requests = {_request_id(line): line["arguments"] for line in asked if _request_id(line)}
    for line in events:
        line["request"] = requests.get(_request_id(line), {}) | line["arguments"]
        if line.get("outcome") == "ok":
            line["decision"] = _DECISIONS[line["event"]][0]
    return lines


@asynccontextmanager
async def _explaining_refusal(visit: Visit) -> AsyncIterator[None]:
    """If a request cannot be decided because something has become of it, say what."""
    try:
        yield
    except ToolError:
        request_id = visit.required("id")
        today = Filter(tools=["approval.*"], outcomes=["ok"], since=datetime.now(UTC) - timedelta(hours=12))
        search = Search(filter=today, limit=1, words=(request_id, "approval."))
        for line in await in_worker("searches", latest_calls, visit.console.record, search):
            if _request_id(line) == request_id and (fate := _DECISIONS[line["event"]][1]):
                caller = line["arguments"].get("caller")
                if visit.control.sight.includes(caller):
                    raise ToolError(f"The request of {caller} {fate.format(by=line.get('caller'))}") from None
        raise


def _request_id(line: Line) -> str | None:
    match line:
        case {"event": str(event), "arguments": {"id": str(request_id)}} if event in _DECISIONS:
            return request_id
    return None


def _paused(visit: Visit) -> list[str]:
    return [caller.name for caller in visit.control.callers() if caller.state == "paused"]


def _revealed(arguments: Mapping[str, Any]) -> list[tuple[Markup, Markup]]:
    return [
        (reveal(name, exact=True), reveal(as_text(value), exact=True)) for name, value in arguments.items()
    ]
