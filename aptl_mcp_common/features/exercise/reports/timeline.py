"""Lays out the page's timeline."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, get_args

from ..debrief.report import VERDICTS, FindingVerdict, Report
from . import wording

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
