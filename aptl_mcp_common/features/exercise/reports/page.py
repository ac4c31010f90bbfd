"""A debrief as one HTML page, which has no script and loads nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple, get_args

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from aptl_mcp_common.text.cleaning import printable

from ..debrief.report import NO_GROUP, VERDICTS, FindingVerdict, Report, Total
from ..debrief.techniques import OTHER_TACTIC, TACTICS, describe
from . import wording
from .summary import guessed_techniques, median_response

_MEANINGS = {
    "detected": "An alert is tied to the action by what it holds, or by red's address and the target.",
    "possible": "An alert fits the action, but the evidence does not settle that it is this action's.",
    "logged": "A sensor recorded the action, but no rule raised an alert.",
    "missed": "No alert or log record fits the action.",
    "pending": "An alert may still arrive.",
    "not_observable": "The action stayed on red's own machine. It is left out of the coverage.",
    "unknown": "Some alerts could not be read, or the command may not have run.",
}
_ORIGINS = {
    "action": "tied to an action",
    "red": "from red's addresses, with no action",
    "baseline": "of a kind seen before the start",
    "login": "raised by the lab's own logins",
    "other": "from elsewhere",
}

WIDTH = 1000
LEFT = 130
_COLUMNS = 86
_BLOCK = 10
_MAX_STACK = 70
_LANE_PADDING = 9
_MAX_LANES_PER_TEAM = 8
_MAX_TICKS = 9
_TICKS = {1: (1, 2, 5, 10, 15, 30), 60: (1, 2, 5, 10, 15, 30), 3600: (1, 2, 3, 6, 12, 24)}
_TICK_SECONDS = [unit * count for unit, counts in _TICKS.items() for count in counts]
_STACK_ORDER = list(dict.fromkeys(["alert", *get_args(FindingVerdict)[:3], *VERDICTS]))


def as_html(report: Report) -> str:
    """Return the page. Whatever came from a command or an alert is escaped."""
    page = _template().render(
        report=report,
        total=report.totals.all,
        timeline=Timeline(report),
        matrix=_matrix(report),
        has_alert_labels=any(one.technique and one.technique.source == "alert" for one in report.actions),
        shade=_shade,
        commands={action.call_id: action.command for action in report.actions},
        guessed=guessed_techniques(report),
        finding_counts=Counter(one.verdict for one in report.findings),
        median_response=median_response(report),
        meanings=_MEANINGS,
        origins=_ORIGINS,
        no_group=NO_GROUP,
        say=wording,
    )
    return printable(page.lstrip())


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")


def _matrix(report: Report) -> dict[str, list[Total]]:
    """Return the totals of the techniques that red used, by tactic."""
    columns = defaultdict(list)
    for total in sorted(report.totals.by_technique, key=lambda one: one.name):
        if total.name != NO_GROUP:
            columns[describe(total.name)[0]].append(total)
    return {tactic: columns[tactic] for tactic in (*TACTICS, OTHER_TACTIC) if tactic in columns}


def _shade(total: Total) -> str:
    """Return the verdict whose colour suits a technique's coverage."""
    if total.coverage is None:
        return "not_observable"
    at_least, at_most = total.coverage
    if at_least >= 0.75:
        return "detected"
    if at_most < 0.25:
        return "missed"
    return "logged" if at_least or at_most < 1 else "unknown"


class _Mark(NamedTuple):
    time: datetime
    kind: str
    text: str


class Block(NamedTuple):
    """A rectangle for one mark, or for all those of a kind in a column if they are too many to tell apart."""

    x: float
    y: float
    height: float
    kind: str
    text: str


class Lane(NamedTuple):
    """One row of the timeline."""

    team: str
    name: str
    top: float
    height: float
    blocks: list[Block]


class Timeline:
    """A lane for each caller, and the ticks of the time axis, in an SVG that is `WIDTH` wide."""

    width, block_width = WIDTH, _BLOCK - 1.5

    def __init__(self, report: Report) -> None:
        self._start = report.start.timestamp()
        self._seconds = max(1.0, report.end.timestamp() - self._start)
        red, blue = defaultdict(list), defaultdict(list)
        for action in report.actions:
            red[action.caller].append(_Mark(action.time, action.verdict, action.command[:120]))
        for finding in report.findings:
            blue[finding.caller].append(_Mark(finding.time, finding.verdict, (finding.note or "")[:120]))
        detected = [one.alerts[0] for one in report.actions if one.verdict == "detected" and one.alerts]
        alerts = (
            {"First alerts": [_Mark(one.time, "alert", one.title) for one in detected]} if detected else {}
        )
        self.lanes: list[Lane] = []
        self.height = 0.0
        for team, marks_by_name in (("red", red), ("sensors", alerts), ("blue", blue)):
            if len(marks_by_name) > _MAX_LANES_PER_TEAM:
                marks_by_name = {f"All of {team}": [one for marks in marks_by_name.values() for one in marks]}
            for name in sorted(marks_by_name):
                self._add_lane(team, name, marks_by_name[name])

    @property
    def ticks(self) -> Iterator[tuple[float, str]]:
        days = 86_400 * (1 + int(self._seconds / 86_400 / _MAX_TICKS))
        step = next((one for one in _TICK_SECONDS if self._seconds / one <= _MAX_TICKS), days)
        form = "%H:%M:%S" if step < 60 else "%H:%M" if step < 86_400 else "%m-%d"
        for time in range(-int(-self._start // step) * step, int(self._start + self._seconds) + 1, step):
            x = LEFT + (time - self._start) / self._seconds * _COLUMNS * _BLOCK
            yield round(x, 1), f"{datetime.fromtimestamp(time, UTC):{form}}"

    def _add_lane(self, team: str, name: str, marks: Sequence[_Mark]) -> None:
        columns = defaultdict(list)
        for mark in sorted(marks, key=lambda one: _STACK_ORDER.index(one.kind)):
            column = int((mark.time.timestamp() - self._start) / self._seconds * _COLUMNS)
            columns[min(max(column, 0), _COLUMNS - 1)].append(mark)
        tallest = max(map(len, columns.values()))
        unit = min(_BLOCK, _MAX_STACK / tallest)
        height = max(tallest * unit, _BLOCK) + 2 * _LANE_PADDING
        blocks = []
        for column, stack in columns.items():
            y = self.height + height - _LANE_PADDING
            for kind, count, text in _runs(stack, is_merged=unit < _BLOCK / 2):
                y -= count * unit
                drawn = count * unit - min(1.5, unit / 6)
                blocks.append(Block(LEFT + column * _BLOCK, round(y, 2), round(drawn, 2), kind, text))
        self.lanes.append(Lane(team, name, self.height, height, blocks))
        self.height += height


def _runs(stack: Sequence[_Mark], is_merged: bool) -> list[tuple[str, int, str]]:
    """Return the kind, size and tooltip of each block in a column."""
    if not is_merged:
        return [(one.kind, 1, f"{one.time:%H:%M:%S} {wording.label(one.kind)}: {one.text}") for one in stack]
    counts = Counter(one.kind for one in stack)
    return [(kind, count, f"{wording.label(kind)}: {count:,}") for kind, count in counts.items()]
