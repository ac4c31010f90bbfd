"""The console's own pages, and what every page shows around its content."""

from typing import Any

from aptl_mcp_common.errors import AptlError

from ..state import Console, Page, Section, Visit
from . import classroom, replay, timeline


class OwnPages(Section):
    """The pages about callers and their calls."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        if console.settings.has_live_lab:
            self.pages["/class"] = Page("class.html", classroom.load_class, 1, "Class")
            self.pages["/sessions"] = Page("sessions.html", classroom.load_sessions, 0.5, "Sessions")
        if console.has_approvals:
            self.pages["/approvals"] = Page("approvals.html", classroom.load_approvals, 0.2, "Approvals")
        self.pages |= {
            "/timeline": Page("timeline.html", timeline.load, 1, "Timeline"),
            "/timeline/call": Page("call.html", timeline.load_call, 1),
            "/replay": Page("recordings.html", replay.load_list, 3, "Replay"),
            "/replay/play": Page("player.html", replay.load_player),
        }
        self.downloads = {"/timeline/export": timeline.export, "/replay/frames": replay.frames}
        self.actions = {
            "/class/pause": classroom.pause,
            "/class/resume": classroom.resume,
            "/class/end-session": classroom.end_session,
            "/approvals/allow": classroom.allow,
            "/approvals/deny": classroom.deny,
        }


async def frame_context(visit: Visit) -> dict[str, Any]:
    """Return what every page shows around its content."""
    try:
        waiting = len(await visit.waiting_approvals())
    except AptlError:  # the Approvals page gives the reason, and the other pages still work
        waiting = 0
    return {"visit": visit, "menu": visit.console.menu, "waiting": waiting}


async def context_of(page: Page, visit: Visit) -> dict[str, Any]:
    """Return all that a page shows. If it cannot be loaded, `problem` says why."""
    try:
        content = await page.load(visit)
    except AptlError as error:
        content = {"problem": str(error)}
    return await frame_context(visit) | content
