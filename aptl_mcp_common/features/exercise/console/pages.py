"""The Debrief page, which a worker builds again and again while it is open, its downloads and overrules."""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import Any, ClassVar, NamedTuple, cast, get_args

from starlette.responses import Response

from aptl_mcp_common.concurrency.waiting import in_background
from aptl_mcp_common.errors import AptlError, ConfigError, ToolError
from aptl_mcp_common.features.classroom.console.state import Console, Page, Section, Visit, in_worker

from .. import reports
from ..debrief.build import build_report
from ..debrief.report import Report
from ..file import write_overrule
from ..model import Exercise, Overrule, Verdict
from ..reports import wording
from ..sensors.sources import file_source, served_sources
from ..tools import ServedExercise

_FIRST_WAIT_SECONDS = 3
"""How long a page waits for the debrief. After that it opens without, and its stream brings it."""
_CHART_WIDTH, _CHART_HEIGHT = 600, 150
PAGE_ROWS = 50
DOWNLOADS = {
    "html": ("Report", "html", reports.as_html),
    "csv": ("CSV", "csv", reports.as_csv),
    "json": ("JSON", "json", reports.as_json),
    "navigator": ("Navigator layer", "navigator.json", reports.as_navigator_layer),
    "attire": ("ATTiRe", "attire.json", reports.as_attire),
}
"""The label, the end of the file's name and the writer of each format."""
_MIN_SECONDS_BETWEEN_BUILDS = 3
_REST_PER_SECOND_OF_WORK = 4
_MAX_KEPT_VIEWS = 8
_MAX_CHART_POINTS = 200

Builder = Callable[[], Report]
"""Builds the whole debrief. It is sent to a worker."""


class Selection(NamedTuple):
    """Which of red's actions a page lists."""

    verdict: str | None
    caller: str | None
    offset: int


class Progress(NamedTuple):
    """How many observable actions red had made at a moment, and how many of them were detected."""

    time: datetime
    observable: int
    detected: int


@dataclass(frozen=True)
class View:
    """A report that is cut down to one page, so that the server's process never holds a large one."""

    report: Report
    selected: int
    """How many actions the selection has on all of its pages."""
    findings: int
    progress: list[Progress]


@dataclass
class _Kept:
    exercise: Exercise
    result: View | AptlError | None = None
    building: asyncio.Task[None] | None = None
    stale_at: float = 0


class DebriefPages(Section):
    """The debrief of the runtime's exercise. It reads the configs' alerts, and the option `alert_files`."""

    icons: ClassVar = {"debrief": "M4 4v16h16M9 16v-4M13.5 16V7M18 16v-6"}

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        alert_files = console.settings.options.get("alert_files", ())
        self._served = ServedExercise.of(console.runtime)
        self._record = console.record
        maps = console.settings.options.get("maps", ())
        self._sources = served_sources(console.runtime.catalog.configs, maps)
        self._sources += [file_source(path, maps) for path in alert_files]
        self._kept: dict[Selection, _Kept] = {}
        """The latest view for each selection that was asked for lately."""
        self.pages = {"/debrief": Page("debrief.html", self._load, 1, "Debrief")}
        self.downloads = {"/debrief/download": self._download}
        self.actions = {"/debrief/overrule": self._overrule}

    async def close(self) -> None:
        tasks = [kept.building for kept in self._kept.values() if kept.building]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _load(self, visit: Visit) -> dict[str, Any]:
        _require_both_teams(visit)
        exercise, view = self._served.current() if self._served else None, None
        if exercise and self._sources:
            values = visit.values
            selection = Selection(values.get("verdict"), values.get("caller"), int(visit.number("offset")))
            view = await self._latest_view(exercise, selection)
        return {
            "say": wording,
            "exercise": exercise,
            "has_sources": bool(self._sources),
            "view": view,
            "version": view and view.report.generated,
            "chart": _chart(view.progress) if view and len(view.progress) > 1 else None,
            "verdicts": get_args(Verdict),
            "downloads": {kind: label for kind, (label, _, _) in DOWNLOADS.items()},
            "page_rows": PAGE_ROWS,
        }

    async def _latest_view(self, exercise: Exercise, selection: Selection) -> View | None:
        """Return the latest view, or `None` if none is built yet. It waits a little for a newer one."""
        kept = self._kept.pop(selection, _Kept(exercise))
        self._kept[selection] = kept  # now it is the last to be dropped
        if len(self._kept) > _MAX_KEPT_VIEWS and (oldest := self._kept.pop(next(iter(self._kept)))).building:
            oldest.building.cancel()
        if not kept.building and (time.monotonic() > kept.stale_at or kept.exercise is not exercise):
            kept.exercise = exercise
            kept.building = in_background(_rebuild(kept, self._builder(exercise), selection))
        if kept.building:
            await asyncio.wait([kept.building], timeout=_FIRST_WAIT_SECONDS)
        if isinstance(kept.result, AptlError):
            raise ConfigError(str(kept.result))
        return kept.result

    def _builder(self, exercise: Exercise) -> Builder:
        return partial(build_report, exercise, self._record, self._sources)

    async def _download(self, visit: Visit) -> Response:
        _require_both_teams(visit)
        if (kind := visit.values.get("format", "html")) not in DOWNLOADS:
            raise ToolError(f"format must be one of: {', '.join(DOWNLOADS)}.")
        if not (self._served and self._sources):
            raise ConfigError("A debrief needs --exercise, and a SIEM or --alerts.")
        exercise = self._served.current()
        body = await in_worker("reports", _file, self._builder(exercise), kind)
        visit.record("console.download", format=kind)
        name = re.sub("[^A-Za-z0-9]+", "-", f"debrief {exercise.name}")[:80].strip("-")
        headers = {"content-disposition": f'attachment; filename="{name}.{DOWNLOADS[kind][1]}"'}
        return Response(body, media_type="application/octet-stream", headers=headers)

    async def _overrule(self, visit: Visit) -> str:
        _require_both_teams(visit)
        if not self._served:
            raise ToolError("This console has no exercise. Start it with --exercise.")
        call_id, note, decision = visit.required("call_id"), visit.values.get("note", ""), None
        if "withdraw" not in visit.values:
            if (verdict := visit.required("verdict")) not in get_args(Verdict):
                raise ToolError(f"verdict must be one of: {', '.join(get_args(Verdict))}.")
            decision = Overrule(verdict=cast(Verdict, verdict), note=note, by=visit.name)
        with visit.recording(
            "debrief.overrule", call_id=call_id, verdict=decision and decision.verdict, note=note
        ):
            await asyncio.to_thread(write_overrule, self._served.path, call_id, decision)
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


async def _rebuild(kept: _Kept, build: Builder, selection: Selection) -> None:
    began = time.monotonic()
    try:
        kept.result = await in_worker("reports", _view, build, selection)
    except AptlError as error:
        kept.result = error
    finally:
        rest = max(_MIN_SECONDS_BETWEEN_BUILDS, (time.monotonic() - began) * _REST_PER_SECOND_OF_WORK)
        kept.building, kept.stale_at = None, time.monotonic() + rest


def _file(build: Builder, kind: str) -> bytes:
    return f"{DOWNLOADS[kind][2](build())}\n".encode(errors="backslashreplace")


def _view(build: Builder, selection: Selection) -> View:
    report = build()
    selected = [
        action
        for action in reversed(report.actions)
        if selection.verdict in (None, action.verdict) and selection.caller in (None, action.caller)
    ]
    shown = replace(
        report,
        actions=selected[selection.offset :][:PAGE_ROWS],
        findings=report.findings[::-1][:PAGE_ROWS],
        unmatched_alerts=report.unmatched_alerts[:PAGE_ROWS],
        totals=replace(report.totals, by_step=[], by_host=[]),
    )
    return View(shown, len(selected), len(report.findings), _progress(report))


def _progress(report: Report) -> list[Progress]:
    points: list[Progress] = []
    detected = 0
    for action in report.actions:
        if action.verdict != "not_observable":
            detected += action.verdict == "detected"
            points.append(Progress(action.time, len(points) + 1, detected))
    return points[:: -(len(points) // _MAX_CHART_POINTS + 1)][::-1]
