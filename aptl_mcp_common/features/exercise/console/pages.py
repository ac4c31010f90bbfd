"""The Debrief page, its downloads, and overruling a verdict."""

import asyncio
import re
from typing import Any, ClassVar, cast, get_args

from starlette.responses import Response

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.features.classroom.console.state import Console, Page, Section, Visit

from ..file import write_overrule
from ..model import Overrule, Verdict
from ..reports import wording
from .debriefs import DOWNLOADS, PAGE_ROWS, Debriefs, Progress, Selection

_FIRST_WAIT_SECONDS = 3
"""How long a page waits for the debrief. After that it opens without, and its stream brings it."""
_CHART_WIDTH, _CHART_HEIGHT = 600, 150


class DebriefPages(Section):
    """The debrief of the runtime's exercise. It reads the configs' alerts, and the option `alert_files`."""

    icons: ClassVar = {"debrief": "M4 4v16h16M9 16v-4M13.5 16V7M18 16v-6"}

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        alert_files = console.settings.options.get("alert_files", ())
        self._debriefs = Debriefs(console.runtime, console.record, alert_files)
        self.pages = {"/debrief": Page("debrief.html", self._load, 1, "Debrief")}
        self.downloads = {"/debrief/download": self._download}
        self.actions = {"/debrief/overrule": self._overrule}

    async def close(self) -> None:
        await self._debriefs.close()

    async def _load(self, visit: Visit) -> dict[str, Any]:
        _require_both_teams(visit)
        served, debriefs, view = self._debriefs.served, self._debriefs, None
        if served and debriefs.has_sources:
            values = visit.values
            selection = Selection(values.get("verdict"), values.get("caller"), int(visit.number("offset")))
            view = await debriefs.view(selection, _FIRST_WAIT_SECONDS)
        return {
            "say": wording,
            "exercise": served.current() if served else None,
            "has_sources": debriefs.has_sources,
            "view": view,
            "version": view and view.report.generated,
            "chart": _chart(view.progress) if view and len(view.progress) > 1 else None,
            "verdicts": get_args(Verdict),
            "downloads": {kind: label for kind, (label, _, _) in DOWNLOADS.items()},
            "page_rows": PAGE_ROWS,
        }

    async def _download(self, visit: Visit) -> Response:
        _require_both_teams(visit)
        kind, served = visit.values.get("format", "html"), self._debriefs.served
        if kind not in DOWNLOADS:
            raise ToolError(f"format must be one of: {', '.join(DOWNLOADS)}.")
        body = await self._debriefs.download(kind)
        visit.record("console.download", format=kind)
        name = re.sub("[^A-Za-z0-9]+", "-", f"debrief {served.current().name if served else ''}")[:80].strip(
            "-"
        )
        headers = {"content-disposition": f'attachment; filename="{name}.{DOWNLOADS[kind][1]}"'}
        return Response(body, media_type="application/octet-stream", headers=headers)

    async def _overrule(self, visit: Visit) -> str:
        _require_both_teams(visit)
        if not (served := self._debriefs.served):
            raise ToolError("This console has no exercise. Start it with --exercise.")
        call_id, note, decision = visit.required("call_id"), visit.values.get("note", ""), None
        if "withdraw" not in visit.values:
            if (verdict := visit.required("verdict")) not in get_args(Verdict):
                raise ToolError(f"verdict must be one of: {', '.join(get_args(Verdict))}.")
            decision = Overrule(verdict=cast(Verdict, verdict), note=note, by=visit.name)
        with visit.recording(
            "debrief.overrule", call_id=call_id, verdict=decision and decision.verdict, note=note
        ):
            await asyncio.to_thread(write_overrule, served.path, call_id, decision)
        return "The verdict is overruled." if decision else "The overrule is withdrawn."


def _require_both_teams(visit: Visit) -> None:
    if visit.control.sight.is_limited:
        raise ToolError(
            f"{visit.name} is on a team of the exercise, and the debrief shows what the other team did. "
            "Use an instructor who is on neither team: aptl-mcp access add teacher --instructor"
        )


def _chart(progress: list[Progress]) -> dict[str, str]:
    """Return the SVG paths of the areas under the counts of observable and of detected actions."""
    first, last = progress[0], progress[-1]
    seconds = (last.time - first.time).total_seconds() or 1

    def area(count: str) -> str:
        steps = (
            # The last step stops short of the edge, so that it has some width.
            f"H{(point.time - first.time).total_seconds() / seconds * _CHART_WIDTH * 0.97:.1f}"
            f"V{(1 - getattr(point, count) / last.observable) * _CHART_HEIGHT:.1f}"
            for point in progress
        )
        return f"M0 {_CHART_HEIGHT}{''.join(steps)}H{_CHART_WIDTH}V{_CHART_HEIGHT}Z"

    return {count: area(count) for count in ("observable", "detected")}
