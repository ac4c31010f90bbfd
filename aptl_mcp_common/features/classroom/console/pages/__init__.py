"""The console's own pages, and what every page shows around its content."""

from typing import Any

from markupsafe import Markup

from aptl_mcp_common.errors import AptlError

from ..rendering import render
from ..state import Console, Page, Section, Status, Visit
from . import approvals, classroom, replay, timeline


class OwnPages(Section):
    """The pages about callers and their calls."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        if console.settings.has_live_lab:
            self.pages["/class"] = Page("class.html", classroom.load_class, 1, "Class")
            self.pages["/sessions"] = Page("sessions.html", classroom.load_sessions, 0.5, "Sessions")
        if console.has_approvals:
            self.pages["/approvals"] = Page("approvals.html", approvals.load, 0.2, "Approvals")
        may_have_recordings = (
            not console.settings.opened_file or (console.settings.state_folder / "casts").is_dir()
        )
        self.pages |= {
            "/timeline": Page("timeline.html", timeline.load, 1, "Timeline"),
            "/timeline/call": Page("call.html", timeline.load_call, 1),
            "/replay": Page(
                "recordings.html", replay.load_list, 3, "Replay" if may_have_recordings else None
            ),
            "/replay/play": Page("player.html", replay.load_player),
        }
        self.downloads = {"/timeline/export": timeline.export, "/replay/frames": replay.frames}
        self.actions = {
            "/class/pause": classroom.pause,
            "/class/resume": classroom.resume,
            "/class/end-session": classroom.end_session,
            "/approvals/allow": approvals.allow,
            "/approvals/deny": approvals.deny,
        }


async def count_waiting(visit: Visit) -> int:
    try:
        return len(await visit.waiting_approvals())
    except AptlError:  # the Approvals page gives the reason, and the other pages still work
        return 0


async def status_strips(visit: Visit) -> Markup:
    return Markup().join([await _strip(status, visit) for status in visit.console.statuses])


async def _strip(status: Status, visit: Visit) -> Markup:
    try:
        context = await status.load(visit)
    except AptlError as error:
        return Markup(render("warning.html", {"problem": str(error)}))
    return Markup(render(status.template, {"visit": visit, "menu": visit.console.menu, **context}))


async def frame_context(visit: Visit) -> dict[str, Any]:
    """Return what every page shows around its content."""
    waiting, status = await count_waiting(visit), await status_strips(visit)
    return {"visit": visit, "menu": visit.console.menu, "waiting": waiting, "strips": status}


async def context_of(page: Page, visit: Visit) -> dict[str, Any]:
    """Return what a page shows inside its frame. If it cannot be loaded, `problem` says why."""
    try:
        content = await page.load(visit)
    except AptlError as error:
        content = {"problem": str(error)}
    return {"visit": visit, "menu": visit.console.menu} | content
