"""Each student's results over several packs. The fields are the keys of `aptl-mcp debrief PACK... --json`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from statistics import fmean

from aptl_mcp_common.errors import ConfigError, suggestion

from ..debrief.calls import read_calls
from ..debrief.report import Student
from ..debrief.scoring import in_natural_order
from ..packs.opening import open_pack

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Week:
    """One pack, and how the class did in it."""

    name: str
    """The exercise's name, with its round or its start if another week has that name too."""
    exercise: str
    round: int
    start: datetime
    end: datetime
    complete: bool
    coverage: tuple[float, float] | None
    blue_score: float | None
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class StudentTerm:
    """One student's results."""

    caller: str
    mean_score: float | None
    """The mean of the weeks that have a score."""
    weeks: list[Student | None]
    """The student's row in each week's debrief, or `None` for a week in which they made no call."""

    @property
    def scores(self) -> list[float | None]:
        return [one.score if one else None for one in self.weeks]


@dataclass(frozen=True, kw_only=True)
class Term:
    """The weeks in order of time, and the students in order of name."""

    version: int = FORMAT_VERSION
    caller: str | None = None
    """The student whose own report this is."""
    weeks: list[Week]
    students: list[StudentTerm]


_Results = dict[str, Student | None]


def read_term(packs: Sequence[Path]) -> Term:
    """Debrief each pack in turn, and keep only its totals."""
    read: dict[tuple[str, datetime], tuple[Path, Week, _Results]] = {}
    for path in packs:
        week, results = _read_week(path)
        if twin := read.get((week.exercise, week.start)):
            raise ConfigError(f"{twin[0]} and {path} hold the same round of {week.exercise}. Give only one.")
        read[week.exercise, week.start] = path, week, results
    _, weeks, rows = zip(*sorted(read.values(), key=lambda one: (one[1].start, one[1].name)), strict=True)
    callers = sorted({caller for results in rows for caller in results}, key=in_natural_order)
    return Term(
        weeks=_named_apart(weeks),
        students=[_student(caller, [results.get(caller) for results in rows]) for caller in callers],
    )


def own_term(term: Term, caller: str) -> Term:
    """Return one student's results, with nothing of the class's."""
    students = {one.caller: one for one in term.students}
    if caller not in students:
        raise ConfigError(f"{caller} is no student in any of these packs.{suggestion(caller, students)}")
    weeks = [replace(one, coverage=None, blue_score=None, warnings=[]) for one in term.weeks]
    return Term(caller=caller, weeks=weeks, students=[students[caller]])


def _read_week(path: Path) -> tuple[Week, _Results]:
    with open_pack(path) as material:
        report = material.report()
        calls = read_calls(material.exercise, material.record).calls
    present = {str(call.line.get("caller")) for call in calls if call.is_inside}
    week = Week(
        name=report.exercise,
        exercise=report.exercise,
        round=material.round,
        start=report.start,
        end=report.end,
        complete=report.complete,
        coverage=report.totals.all.coverage,
        blue_score=report.blue.score if report.blue else None,
        warnings=report.warnings,
    )
    return week, {one.caller: one if one.caller in present else None for one in report.students}


def _student(caller: str, weeks: list[Student | None]) -> StudentTerm:
    scores = [one.score for one in weeks if one and one.score is not None]
    return StudentTerm(caller=caller, mean_score=fmean(scores) if scores else None, weeks=weeks)


def _named_apart(weeks: Sequence[Week]) -> list[Week]:
    names, rounds = Counter(one.name for one in weeks), Counter((one.name, one.round) for one in weeks)

    def name(week: Week) -> str:
        if rounds[week.name, week.round] > 1:
            return f"{week.name}, {week.start:%Y-%m-%d %H:%M:%S}"
        return f"{week.name}, round {week.round}" if names[week.name] > 1 else week.name

    return [replace(one, name=name(one)) for one in weeks]
