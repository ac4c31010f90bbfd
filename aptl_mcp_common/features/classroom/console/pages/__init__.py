"""The tables of the console's pages, downloads and actions, each by its path below `/console`."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from starlette.responses import Response

from aptl_mcp_common.errors import AptlError

from ..state import Console, Visit
from . import approvals, classroom, debrief, knowledge, replay, timeline


class Page(NamedTuple):
    """A page, and the function that loads what its template shows.

    Two keys of what it loads are for the page's stream. `screens` has the terminals to keep up to date, by
    the id of their element. `version` spares the rendering for as long as its value stays the same.
    """

    template: str
    load: Callable[[Visit], Awaitable[dict[str, Any]]]
    refresh_seconds: float = 0
    """How often the template's `live` block is rendered again while the page is open. 0 means never."""
    label: str | None = None
    """Its name in the menu, if it is there."""


_LIVE_LAB = {
    "/class": Page("class.html", classroom.load_class, 1, "Class"),
    "/sessions": Page("sessions.html", classroom.load_sessions, 0.5, "Sessions"),
}
_APPROVALS = {"/approvals": Page("approvals.html", approvals.load, 0.2, "Approvals")}
_STORED = {
    "/timeline": Page("timeline.html", timeline.load, 1, "Timeline"),
    "/timeline/call": Page("call.html", timeline.load_call, 1),
    "/replay": Page("recordings.html", replay.load_list, 3, "Replay"),
    "/replay/play": Page("player.html", replay.load_player),
    "/debrief": Page("debrief.html", debrief.load, 1, "Debrief"),
    "/knowledge": Page("knowledge.html", knowledge.load, 0, "Knowledge"),
    "/knowledge/entry": Page("entry.html", knowledge.load_entry),
}

DOWNLOADS: dict[str, Callable[[Visit], Awaitable[Response]]] = {
    "/timeline/export": timeline.export,
    "/replay/frames": replay.frames,
    "/debrief/download": debrief.download,
}

ACTIONS: dict[str, Callable[[Visit], Awaitable[str]]] = {
    "/class/pause": classroom.pause,
    "/class/resume": classroom.resume,
    "/class/end-session": classroom.end_session,
    "/approvals/allow": approvals.allow,
    "/approvals/deny": approvals.deny,
    "/debrief/overrule": debrief.overrule,
}
"""Each takes a form, records what it does, and returns a sentence that says so."""


def pages_of(console: Console) -> dict[str, Page]:
    live_lab = _LIVE_LAB if console.settings.has_live_lab else {}
    return live_lab | (_APPROVALS if console.has_approvals else {}) | _STORED


async def frame_context(visit: Visit) -> dict[str, Any]:
    """Return what every page shows around its content."""
    try:
        waiting = len(await visit.waiting_approvals())
    except AptlError:  # the Approvals page gives the reason, and the other pages still work
        waiting = 0
    menu = {path: page.label for path, page in pages_of(visit.console).items() if page.label}
    return {"visit": visit, "menu": menu, "waiting": waiting}


async def context_of(page: Page, visit: Visit) -> dict[str, Any]:
    """Return all that a page shows. If it cannot be loaded, `problem` says why."""
    try:
        content = await page.load(visit)
    except AptlError as error:
        content = {"problem": str(error)}
    return await frame_context(visit) | content
