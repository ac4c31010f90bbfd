"""Builds the debrief in a worker, again and again while its page is open."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from aptl_mcp_common.concurrency.waiting import in_background
from aptl_mcp_common.errors import AptlError, ConfigError
from aptl_mcp_common.features.classroom.console.work import in_worker
from aptl_mcp_common.runtime import Runtime

from .. import reports
from ..debrief.build import build_report
from ..debrief.report import Report
from ..model import Exercise
from ..sensors.sources import Source, file_source, served_sources
from ..tools import ServedExercise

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


class _Inputs(NamedTuple):
    exercise: Exercise
    record: Path
    sources: Sequence[Source]


@dataclass
class _Kept:
    exercise: Exercise
    result: View | AptlError | None = None
    building: asyncio.Task[None] | None = None
    stale_at: float = 0


class Debriefs:
    """The latest view for each selection that was asked for lately."""

    def __init__(self, runtime: Runtime, record: Path, alert_files: Sequence[Path]) -> None:
        self.served = ServedExercise.of(runtime)
        self._record = record
        self._sources = [*served_sources(runtime.catalog.configs), *map(file_source, alert_files)]
        self._kept: dict[Selection, _Kept] = {}
        self.has_sources = bool(self._sources)

    async def view(self, selection: Selection, wait: float) -> View | None:
        """Return the latest view, or `None` if none is built yet. It waits `wait` seconds for a newer one."""
        inputs = self._inputs()
        kept = self._kept.pop(selection, _Kept(inputs.exercise))
        self._kept[selection] = kept  # now it is the last to be dropped
        if len(self._kept) > _MAX_KEPT_VIEWS and (oldest := self._kept.pop(next(iter(self._kept)))).building:
            oldest.building.cancel()
        if not kept.building and (time.monotonic() > kept.stale_at or kept.exercise is not inputs.exercise):
            kept.exercise = inputs.exercise
            kept.building = in_background(_rebuild(kept, inputs, selection))
        if kept.building:
            await asyncio.wait([kept.building], timeout=wait)
        if isinstance(kept.result, AptlError):
            raise ConfigError(str(kept.result))
        return kept.result

    async def download(self, kind: str) -> bytes:
        return await in_worker("reports", _file, self._inputs(), kind)

    async def close(self) -> None:
        tasks = [kept.building for kept in self._kept.values() if kept.building]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _inputs(self) -> _Inputs:
        if not (self.served and self.has_sources):
            raise ConfigError("A debrief needs --exercise, and a SIEM or --alerts.")
        return _Inputs(self.served.current(), self._record, self._sources)


async def _rebuild(kept: _Kept, inputs: _Inputs, selection: Selection) -> None:
    began = time.monotonic()
    try:
        kept.result = await in_worker("reports", _view, inputs, selection)
    except AptlError as error:
        kept.result = error
    finally:
        rest = max(_MIN_SECONDS_BETWEEN_BUILDS, (time.monotonic() - began) * _REST_PER_SECOND_OF_WORK)
        kept.building, kept.stale_at = None, time.monotonic() + rest


def _file(inputs: _Inputs, kind: str) -> bytes:
    return f"{DOWNLOADS[kind][2](build_report(*inputs))}\n".encode(errors="backslashreplace")


def _view(inputs: _Inputs, selection: Selection) -> View:
    report = build_report(*inputs)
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
