"""Cuts a debrief down to what one page shows. Every count is of what the page's filters select."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any, NamedTuple

from ..debrief.gaps import gap_key, gaps_of, listed
from ..debrief.report import (
    GAP_VERDICTS,
    NO_GROUP,
    BlueStudent,
    Gap,
    GradedAction,
    GradedFinding,
    RedStudent,
    Report,
    Student,
    Total,
)
from ..debrief.scoring import note_found, red_student
from ..debrief.techniques import without_a_figure
from ..debrief.totals import total_of

PAGE_ROWS = 50
OVERVIEW_ROWS = {
    "gaps": 5,
    "students": 60,
    "techniques": 6,
    "actions": 20,
    "findings": 5,
    "overrules": 5,
    "alerts": 5,
}
"""The lists of a debrief, and how many rows of each the overview shows."""
_LONG_FIELDS = "gaps", "students", "actions", "unmatched_alerts", "noise", "findings", "benign_marks"
_MAX_CHOICES = 200
_MAX_CHART_POINTS = 200


class Filters(NamedTuple):
    """What an action must be to be shown and counted."""

    caller: str | None = None
    """A caller of blue selects no actions, but leaves out the findings of all others."""
    verdict: str | None = None
    gap: str | None = None
    technique: str | None = None
    host: str | None = None
    overruled: str | None = None
    found: str | None = None

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value}


class Query(NamedTuple):
    """What a page asks of a debrief."""

    filters: Filters
    listed: str | None
    """The one list that is shown. Without one, the page is the overview."""
    offset: int
    held: frozenset[str]
    """The actions that stay in the list even if the filters no longer select them."""


class GapRow(NamedTuple):
    """A gap, with a few of its commands."""

    id: str
    what: str
    """Such as "requests under /admin/"."""
    where: str
    outcome: str
    logged: int
    missed: int
    examples: list[str]


class BlueRow(NamedTuple):
    """A student of blue, with the counts that follow the filters. A score is always of the whole round."""

    student: BlueStudent
    found: int
    findable: int
    findings: int


class FindingRow(NamedTuple):
    """A finding, or a mark of alerts as benign."""

    finding: GradedFinding
    is_benign: bool


class Progress(NamedTuple):
    """How many observable actions red had made at a moment, and how many of them were detected."""

    time: datetime
    observable: int
    detected: int


@dataclass(frozen=True, kw_only=True)
class View:
    """One page of a debrief, which is small however large the debrief is."""

    report: Report
    """The report without its lists."""
    total: Total
    progress: list[Progress]
    counts: dict[str, int]
    rows: dict[str, list[Any]]
    strays: frozenset[str]
    """The held actions that the filters do not select."""
    student: BlueRow | RedStudent | None
    gap: str | None
    """What the chosen gap is about, if it still exists."""
    choices: dict[str, list[str]]


def view_of(report: Report, query: Query) -> View:
    """Return a page of a report. The report is left as it is, for the next page."""
    filters, cut = query.filters, _Cut(report, query.filters)
    actions, findings = cut.actions, cut.findings()
    lists: dict[str, Sequence[Any]] = {
        "gaps": cut.gaps(),
        "students": cut.students(findings),
        "techniques": cut.techniques(),
        "actions": actions[::-1],
        "findings": findings,
        "overrules": [one for one in reversed(actions) if one.overruled],
        "alerts": cut.unmatched_alerts(),
    }
    if query.listed:
        rows = {query.listed: list(lists[query.listed][query.offset : query.offset + PAGE_ROWS])}
    else:
        rows = {name: list(lists[name][:count]) for name, count in OVERVIEW_ROWS.items()}
    if query.held and (with_forms := query.listed or "actions") in ("actions", "overrules"):
        shown = query.held.union(one.call_id for one in rows[with_forms])
        rows[with_forms] = [one for one in reversed(cut.every_action) if one.call_id in shown]
    if "alerts" in rows:
        rows["alerts"] = [replace(one, alerts=one.alerts[:1]) for one in rows["alerts"]]
    chosen_gap = cut.whole_gaps.get(filters.gap or "")
    return View(
        report=_without_lists(report),
        total=total_of("all", actions),
        progress=[] if query.listed else _progress(actions),
        counts={name: len(items) for name, items in lists.items()},
        rows=rows,
        strays=query.held.difference(one.call_id for one in actions),
        student=next(iter(lists["students"]), None) if filters.caller else None,
        gap=_words_of(chosen_gap)[0] if chosen_gap else None,
        choices=_choices(report),
    )


def action_of(report: Report, call_id: str) -> tuple[GradedAction | None, list[FindingRow]]:
    """Return an action, and the first findings that cite its alerts."""
    action = next((one for one in report.actions if one.call_id == call_id), None)
    return action, [row for row in _findings(report) if call_id in row.finding.actions][-PAGE_ROWS:]


class _Cut:
    """The parts of a report that some filters select."""

    def __init__(self, report: Report, filters: Filters) -> None:
        self._report = report
        self._caller = filters.caller
        self.every_action = report.actions
        if any(one.caller == filters.caller and one.team == "blue" for one in report.students):
            self.every_action = list(map(replace, report.actions))
            note_found(self.every_action, (one for one in report.findings if one.caller == filters.caller))
            filters, self._blue_caller = filters._replace(caller=None), filters.caller
        else:
            self._blue_caller = None
        self._filters = filters
        by_id = {one.call_id: one for one in report.actions}
        self.whole_gaps = {_gap_id([by_id[one] for one in gap.actions]): gap for gap in report.gaps}
        self._gap_of = {one: name for name, gap in self.whole_gaps.items() for one in gap.actions}
        self.actions = list(filter(self._selects, self.every_action))

    def _selects(self, action: GradedAction) -> bool:
        filters = self._filters
        return (
            filters.caller in (None, action.caller)
            and filters.verdict in (None, action.verdict)
            and filters.technique in (None, _technique_id(action))
            and filters.host in (None, *action.hosts)
            and filters.overruled in (None, "yes" if action.overruled else "no")
            and filters.found in (None, {True: "yes", False: "no", None: None}[action.found])
            and (filters.gap is None or self._is_in_gap(action, filters.gap))
        )

    def _is_in_gap(self, action: GradedAction, gap: str) -> bool:
        """The last action of a gap is put with other single ones, but still belongs to it."""
        return action.verdict in GAP_VERDICTS and gap in (self._gap_of[action.call_id], _gap_id([action]))

    def gaps(self) -> list[GapRow]:
        members = defaultdict(list)
        for action in self.actions:
            if name := self._gap_of.get(action.call_id):
                members[name].append(action)
        rows = []
        for name, whole in self.whole_gaps.items():
            if actions := members.get(name):
                gap = whole if len(actions) == len(whole.actions) else gaps_of(actions)[0]
                examples = [text for text, _ in Counter(one.command for one in actions).most_common(3)]
                rows.append(GapRow(name, *_words_of(gap), gap.logged, gap.missed, examples))
        return sorted(rows, key=lambda row: -row.logged - row.missed)

    def findings(self) -> list[FindingRow]:
        """Return the findings that cite a selected action, latest first."""
        rows = [row for row in _findings(self._report) if self._blue_caller in (None, row.finding.caller)]
        if not self._filters.given:
            return rows
        selected = {one.call_id for one in self.actions}
        return [row for row in rows if not selected.isdisjoint(row.finding.actions)]

    def students(self, findings: Iterable[FindingRow]) -> list[BlueRow | RedStudent]:
        actions_of = _grouped((one.caller, one) for one in self.actions)
        findings_of = _grouped((one.caller, one) for one, is_benign in findings if not is_benign)
        with_alerts = {one.call_id: one.verdict for one in self.actions if one.alert_count}
        findable = {call_id for call_id, verdict in with_alerts.items() if verdict == "detected"}

        def row_of(student: Student) -> BlueRow | RedStudent:
            if isinstance(student, RedStudent):
                return red_student(student.caller, actions_of[student.caller])
            own = findings_of[student.caller]
            found = with_alerts.keys() & {call_id for one in own for call_id in one.actions}
            return BlueRow(student, len(found), len(findable) + len(found - findable), len(own))

        return [row_of(one) for one in self._report.students if self._caller in (None, one.caller)]

    def techniques(self) -> list[Total]:
        """Return the total of each technique. Those with the most undetected actions come first."""
        unrated = without_a_figure(self.every_action)
        groups = _grouped((one.technique.id, one) for one in self.actions if one.technique)
        totals = [total_of(name, actions) for name, actions in groups.items()]
        totals.sort(key=lambda one: (-sum(one.verdicts[gap] for gap in GAP_VERDICTS), -one.actions))
        return [replace(one, coverage=None) if one.name in unrated else one for one in totals]

    def unmatched_alerts(self) -> Sequence[Any]:
        """These belong to no action, so of all filters only a host can select them."""
        if self._filters.given.keys() - {"host"}:
            return []
        return [one for one in self._report.unmatched_alerts if self._filters.host in (None, one.host)]


def _grouped(pairs: Iterable[tuple[str, Any]]) -> Mapping[str, list[Any]]:
    groups = defaultdict(list)
    for name, item in pairs:
        groups[name].append(item)
    return groups


def _gap_id(actions: Collection[GradedAction]) -> str:
    """Return a name for a gap that stays the same as its count changes."""
    keys = {gap_key(one) for one in actions}
    deed, subject = keys.pop()
    return f"{deed}:{subject}" if subject and not keys else deed


def _words_of(gap: Gap) -> tuple[str, str, str]:
    """Return the parts of a gap's title after its count: what was done, where, and what became of it."""
    deeds, _, outcome = gap.title.partition(" ")[2].rpartition(": ")
    hosts = gap.hosts and re.search(f" (?:on|to) {re.escape(listed(gap.hosts))}", deeds)
    end = hosts.start() if hosts else len(deeds)
    return deeds[:end], deeds[end:].strip(), outcome


def _technique_id(action: GradedAction) -> str:
    return action.technique.id if action.technique else NO_GROUP


def _findings(report: Report) -> list[FindingRow]:
    rows = [FindingRow(one, False) for one in report.findings]
    rows += [FindingRow(one, True) for one in report.benign_marks]
    return sorted(rows, key=lambda row: row.finding.time, reverse=True)


def _without_lists(report: Report) -> Report:
    long: dict[str, Any] = {name: [] for name in _LONG_FIELDS}
    groups: dict[str, Any] = {one.name: [] for one in fields(report.totals) if one.name != "all"}
    return replace(report, **long, totals=replace(report.totals, **groups))


def _choices(report: Report) -> dict[str, list[str]]:
    def most_used(names: Iterable[str]) -> list[str]:
        return sorted(name for name, _ in Counter(names).most_common(_MAX_CHOICES))

    return {
        "caller": [one.caller for one in report.students[:_MAX_CHOICES]],
        "technique": most_used(one.technique.id for one in report.actions if one.technique),
        "host": most_used(host for one in report.actions for host in one.hosts),
    }


def _progress(actions: Iterable[GradedAction]) -> list[Progress]:
    points: list[Progress] = []
    detected = 0
    for action in actions:
        if action.verdict != "not_observable":
            detected += action.verdict == "detected"
            points.append(Progress(action.time, len(points) + 1, detected))
    return points[:: -(len(points) // _MAX_CHART_POINTS + 1)][::-1]
