"""The Debrief page, the page of one action's evidence, their downloads, and overrules."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, ClassVar, cast

from starlette.responses import Response

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.features.classroom.console.state import Console, Page, Section, Status, Visit, download

from ..debrief.report import VERDICTS
from ..file import write_overrule
from ..material import Material
from ..model import Overrule, Verdict
from ..reports import wording
from ..sensors.sources import file_source, served_sources
from ..tools import ServedExercise
from .builds import Builds, Built, Order
from .downloads import FORMATS, file_of
from .evidence import Explanations
from .status import Strip, phase_of, students_of
from .views import OVERVIEW_ROWS, PAGE_ROWS, Filters, Progress, Query, View, action_of, view_of

MAX_NOTE_LENGTH = 1000
_WAIT_SECONDS = 3
"""How long a page waits for a debrief. After that it opens without, and its stream brings it."""
_CHART_WIDTH, _CHART_HEIGHT = 600, 150
_CHOICES = {"verdict": VERDICTS, "overruled": ("yes", "no"), "found": ("yes", "no"), "list": OVERVIEW_ROWS}


class DebriefPages(Section):
    """The debrief of the runtime's exercise, from the configs' alerts and the option `alert_files`.

    With the option `pack`, it is the debrief of that pack, and nothing can be changed.
    """

    icons: ClassVar = {"debrief": "M4 4v16h16M9 16v-4M13.5 16V7M18 16v-6"}

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        options = console.settings.options
        self._console = console
        self._served = ServedExercise.of(console.runtime)
        self._pack: Material | None = options.get("pack")
        maps = options.get("maps", ())
        self._sources = served_sources(console.runtime.catalog.configs, maps)
        self._sources += [file_source(path, maps) for path in options.get("alert_files", ())]
        self._builds, self._explanations = Builds(), Explanations()
        self._held: dict[tuple[str, str], frozenset[str]] = {}
        """What was overruled on a page since it was opened, by the instructor and the URL."""
        self.pages = {
            "/debrief": Page("debrief/page.html", self._load, 1, "Debrief"),
            "/debrief/action": Page("debrief/evidence.html", self._load_action, 1),
        }
        self.downloads = {"/debrief/download": self._download}
        self.actions = {"/debrief/overrule": self._overrule}
        self._strip = None
        if self._served and not self._pack:
            self._strip = strip = Strip(console, self._served, self._sources)
            self.status = Status("debrief/strip.html", strip.load)
            self.actions |= {
                "/exercise/start": strip.start,
                "/exercise/stop": strip.stop,
                "/exercise/check": strip.check,
            }

    async def close(self) -> None:
        await self._explanations.close()
        await self._builds.close()
        if self._strip:
            await self._strip.close()

    async def _load(self, visit: Visit) -> dict[str, Any]:
        _require_both_teams(visit)
        if not (self._served and (self._sources or self._pack)):
            return {"order": None, "has_exercise": bool(self._served), "version": 0}
        for name, choices in _CHOICES.items():
            _require_among(visit, name, choices)
        if not visit.is_stream:
            self._held.pop((visit.name, visit.changed()), None)
        filters = Filters(*map(visit.values.get, Filters._fields))
        held = self._held.get((visit.name, visit.changed()), frozenset())
        query = Query(filters, visit.values.get("list"), int(visit.number("offset")), held)
        context = await self._context(visit, view_of, query)
        view: View | None = context["view"]
        return context | {
            "filters": filters,
            "listed": query.listed,
            "formats": FORMATS,
            "page_rows": PAGE_ROWS,
            "chart": _chart(view.progress) if view and len(view.progress) > 1 else None,
            "described": await self._described(visit, view.choices["technique"] if view else []),
        }

    async def _load_action(self, visit: Visit) -> dict[str, Any]:
        _require_both_teams(visit)
        context = await self._context(visit, action_of, visit.required("id"))
        action, findings = context["view"] or (None, [])
        if context["view"] and not action:
            raise ToolError("This round has no such action. Choose one on the Debrief page.")
        explanation = action and await self._explanations.of(
            context["order"], action, _WAIT_SECONDS / 3, may_retry=not visit.is_stream
        )
        return context | {
            "action": action,
            "findings": findings,
            "explanation": explanation,
            "described": await self._described(
                visit, [action.technique.id] if action and action.technique else []
            ),
            "version": (context["version"], explanation),
        }

    async def _context(self, visit: Visit, cut: Callable[..., Any], asked: object) -> dict[str, Any]:
        """Return what both pages show. `view` is `cut(report, asked)`, or `None` until there is a report."""
        order = self._order(visit)
        built, is_outdated = await self._builds.latest(order, _WAIT_SECONDS / (3 if visit.is_stream else 1))
        if built and visit.memory.get("cut") != (built, asked):
            visit.memory |= {"view": await built.read("pages", cut, asked), "cut": (built, asked)}
        rounds = order.exercise.all_rounds
        is_running = order.round == len(rounds) and not self._pack and phase_of(order.exercise) == "running"
        can_overrule = not (self._pack or (self._served and self._served.problem))
        return {
            "say": wording,
            "order": order,
            "view": visit.memory.get("view") if built else None,
            "is_outdated": is_outdated,
            "is_running": is_running,
            "can_overrule": can_overrule,
            # A form shows the file's overrule, which the debrief may not have yet.
            "overrules": {call_id: one for run in rounds for call_id, one in run.overrules.items()},
            "verdicts": VERDICTS,
            "max_note_length": MAX_NOTE_LENGTH,
            "version": (built, asked, order, is_outdated, is_running, can_overrule),
        }

    async def _described(self, visit: Visit, techniques: list[str]) -> set[str]:
        """Return those of the techniques that have a page under Knowledge."""
        if visit.memory.get("techniques") != techniques:
            visit.memory |= {
                "described": await self._console.stored_ids(techniques),
                "techniques": techniques,
            }
        return cast(set[str], visit.memory["described"])

    def _order(self, visit: Visit) -> Order:
        record, pack = self._console.record, self._pack
        if pack:
            _require_among(visit, "round", [str(pack.round)])
            return Order(pack.exercise, pack.round, record, (), (), pack)
        if not (self._served and self._sources):
            raise ToolError("A debrief needs --exercise, and a SIEM or --alerts.")
        exercise = self._served.current()
        rounds = [str(number) for number, _ in enumerate(exercise.all_rounds, 1)]
        _require_among(visit, "round", rounds)
        number = int(visit.values.get("round", rounds[-1]))
        return Order(exercise, number, record, self._sources, students_of(self._console), None)

    async def _download(self, visit: Visit) -> Response:
        _require_both_teams(visit)
        _require_among(visit, "format", FORMATS)
        order, kind, caller = (
            self._order(visit),
            visit.values.get("format", "html"),
            visit.values.get("caller"),
        )
        built, _ = await self._builds.latest(order, None)
        body = await cast(Built, built).read("reports", file_of, kind, caller)
        chosen: dict[str, Any] = {
            name: visit.values[name] for name in ("round", "caller") if name in visit.values
        }
        visit.record("console.download", format=kind, **chosen)
        has_rounds = order.round > 1 or order.exercise.rounds
        parts = ["debrief", order.exercise.name[:60], has_rounds and f"round-{order.round}", caller]
        return download(body, f"{'-'.join(map(str, filter(None, parts)))}.{FORMATS[kind].ending}")

    async def _overrule(self, visit: Visit) -> str:
        _require_both_teams(visit)
        if self._pack:
            raise ToolError("A pack cannot be changed. Overrule in the exercise file, and pack it again.")
        if not self._served:
            raise ToolError("This console has no exercise. Start it with --exercise.")
        call_id, note, decision = visit.required("call_id"), visit.values.get("note", ""), None
        if "withdraw" not in visit.values:
            _require_among(visit, "verdict", VERDICTS)
            if len(note) > MAX_NOTE_LENGTH:
                raise ToolError(f"A note can have at most {MAX_NOTE_LENGTH:,} characters.")
            decision = Overrule(verdict=cast(Verdict, visit.required("verdict")), note=note, by=visit.name)
        self._hold(visit, call_id)
        verdict = decision and decision.verdict
        with visit.recording("debrief.overrule", call_id=call_id, verdict=verdict, note=note):
            has_changed = await asyncio.to_thread(write_overrule, self._served.path, call_id, decision)
        if verdict:
            return f"The verdict is {'now' if has_changed else 'already'} {wording.label(verdict)}."
        return "The overrule is withdrawn." if has_changed else "That verdict is not overruled."

    def _hold(self, visit: Visit, call_id: str) -> None:
        """Keep an action's row on the page that it was overruled on, whatever its verdict becomes."""
        key = visit.name, visit.values.get("page", "")
        self._held[key] = self._held.pop(key, frozenset()) | {call_id}
        if len(self._held) > PAGE_ROWS:
            del self._held[next(iter(self._held))]


def _require_both_teams(visit: Visit) -> None:
    if visit.control.sight.is_limited:
        raise ToolError(
            f"{visit.name} is on a team of the exercise, and the debrief shows what the other team did. "
            "Use an instructor who is on neither team: aptl-mcp access add teacher --instructor"
        )


def _require_among(visit: Visit, name: str, choices: Collection[str]) -> None:
    if name in visit.values and visit.values[name] not in choices:
        raise ToolError(f"{name} must be one of: {', '.join(choices)}.")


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
