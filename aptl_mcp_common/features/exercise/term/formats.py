"""A term as a table for a terminal, as JSON, as CSV and as one HTML page."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from textwrap import fill
from typing import NamedTuple

from aptl_mcp_common.record.formats import csv_cell, csv_row
from aptl_mcp_common.text.cleaning import printable

from ..debrief.report import RedStudent, Student
from ..reports import wording
from ..reports.data import to_json
from ..reports.page import page_template
from .results import Term

_BARS = "▁▂▃▄▅▆▇█"
_NO_BAR = "·"
_COUNTS = ("precision", "recall", "found", "findable", "cited", "cited_of_red", "actions", "detected")
_CHART_WIDTH, _CHART_HEIGHT, _CHART_MARGIN = 150, 36, 4
LEGEND = (
    "A score is blue's, from 0 to 1. “red 3/5” means that 3 of the student's 5 actions were detected. "
    "A student who made no call is absent, and the mean leaves out each week with no score."
)


def as_summary(term: Term) -> str:
    """Return a table of the weeks, and one of the students with a column for each week."""
    weeks = [["Week", "Exercise", "Date", "Coverage", "Blue"]] + [
        [
            str(number),
            " ".join(one.name.split())[:60] + " (incomplete)" * (not one.complete),
            f"{one.start:%Y-%m-%d}",
            wording.coverage(one.coverage),
            wording.score(one.blue_score),
        ]
        for number, one in enumerate(term.weeks, 1)
    ]
    students = [["Student", "Chart", *(row[0] for row in weeks[1:]), "Mean"]] + [
        [one.caller, _bars(one.scores), *map(result, one.weeks), wording.score(one.mean_score)]
        for one in term.students
    ]
    shown = [row[:3] for row in weeks] if term.caller else weeks
    return printable("\n".join([*_table(shown, 3), "", *_table(students, 2), "", fill(LEGEND, 80)]))


def result(student: Student | None) -> str:
    """Return a student's week in a word or two."""
    if isinstance(student, RedStudent):
        return f"red {student.detected}/{student.actions}"
    if student and student.score is None:
        return "unknown"
    return wording.score(student.score) if student else "absent"


def _bars(scores: Sequence[float | None]) -> str:
    return "".join(_NO_BAR if one is None else _BARS[round(one * (len(_BARS) - 1))] for one in scores)


def _table(rows: Sequence[Sequence[str]], left_aligned: int) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{'<' if at < left_aligned else '>'}{widths[at]}}" for at, cell in enumerate(row))
        yield "  ".join(cells).rstrip()


def as_json(term: Term) -> str:
    return to_json(term, indent=2)


def as_csv(term: Term) -> str:
    """Return a row for each student and week."""
    columns = ("team", "score", *_COUNTS)
    rows: list[list[object]] = [["caller", "week", "date", "present", *columns]]
    for student in term.students:
        for week, own in zip(term.weeks, student.weeks, strict=True):
            values = (getattr(own, column, None) for column in columns)
            rows.append(
                [student.caller, week.name, f"{week.start:%Y-%m-%d}", "yes" if own else "no", *values]
            )
    return _csv(rows)


def as_grades(term: Term) -> str:
    """Return a row for each student, with a column for each week. A week with no score is empty."""
    heading = ["caller", *(one.name for one in term.weeks), "mean_score"]
    return _csv([heading, *([one.caller, *one.scores, one.mean_score] for one in term.students)])


def _csv(rows: Sequence[Sequence[object]]) -> str:
    cells = ([round(one, 4) if isinstance(one, float) else csv_cell(one) for one in row] for row in rows)
    return printable("\n".join(map(csv_row, cells)))


class _Point(NamedTuple):
    x: float
    y: float


def _lines(scores: Sequence[float | None]) -> list[list[_Point]]:
    """Return the stretches of a chart's line. A week with no score breaks it."""
    step = (_CHART_WIDTH - 2 * _CHART_MARGIN) / max(1, len(scores) - 1)
    height = _CHART_HEIGHT - 2 * _CHART_MARGIN
    points = [
        None
        if one is None
        else _Point(round(_CHART_MARGIN + at * step, 1), round(_CHART_MARGIN + (1 - one) * height, 1))
        for at, one in enumerate(scores)
    ]
    return [list(filter(None, stretch)) for has_score, stretch in groupby(points, bool) if has_score]


def as_html(term: Term) -> str:
    """Return a page that has no script and loads nothing."""
    page = page_template(__package__).render(
        term=term,
        chart={"width": _CHART_WIDTH, "height": _CHART_HEIGHT, "margin": _CHART_MARGIN, "lines": _lines},
        result=result,
        legend=LEGEND,
        say=wording,
    )
    return printable(page)
