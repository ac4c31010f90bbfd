"""A debrief for scripts and spreadsheets: as JSON, and as CSV."""

import json
import re
from collections.abc import Callable
from dataclasses import fields
from datetime import datetime
from functools import cache

import msgspec

from aptl_mcp_common.record.formats import csv_cell, csv_row
from aptl_mcp_common.startup import collection_paused
from aptl_mcp_common.text.cleaning import printable
from aptl_mcp_common.text.times import iso

from ..debrief.report import GradedAction, Report

_encode = msgspec.json.Encoder().encode
_TIME = re.compile(rb'("time": ".{19})(\.\d{3})?\d*')
_CSV_COLUMNS: dict[str, Callable[[GradedAction], object]] = {
    "time": lambda action: iso(action.time),
    "caller": lambda action: action.caller,
    "command": lambda action: action.command,
    "hosts": lambda action: " ".join(action.hosts),
    "step": lambda action: action.step,
    "technique": lambda action: action.technique and action.technique.id,
    "technique_source": lambda action: action.technique and action.technique.source,
    "verdict": lambda action: action.verdict,
    "reason": lambda action: action.reason,
    "overruled_from": lambda action: action.overruled and action.overruled.verdict,
    "seconds_to_detect": lambda action: action.seconds_to_detect,
    "blocked": lambda action: action.blocked,
    "alert_count": lambda action: action.alert_count,
    "rules": lambda action: ", ".join(f"{rule.id} {rule.title}" for rule in action.rules),
    "alerts": lambda action: " ".join(alert.id for alert in action.alerts),
    "logged_count": lambda action: action.logged_count,
    "call_id": lambda action: action.call_id,
    "overruled_by": lambda action: action.overruled and action.overruled.by,
    "found": lambda action: action.found,
}
_GRADE_COLUMNS = (
    "caller",
    "team",
    "score",
    "precision",
    "recall",
    "found",
    "findable",
    "cited",
    "cited_of_red",
    "median_seconds_to_find",
    "findings",
    "unknown_findings",
    "marked_benign",
    "marked_benign_of_red",
    "actions",
    "detected",
    "steps",
    "steps_detected",
    "techniques",
    "techniques_detected",
)


@collection_paused()
def as_json(report: Report) -> str:
    """Return the whole report. Each action is on one line, so that `grep` and `diff` work on it."""
    keys = [field.name for field in fields(report) if field.metadata.get("in_json", True)]
    return "{\n" + ",\n".join(f'  "{key}": {_json_lines(getattr(report, key))}' for key in keys) + "\n}"


def as_csv(report: Report) -> str:
    """Return a header, and a row for each action. No cell can run as a formula."""
    rows = (csv_row(csv_cell(cell(action)) for cell in _CSV_COLUMNS.values()) for action in report.actions)
    return printable("\n".join([csv_row(_CSV_COLUMNS), *rows]))


def as_grades(report: Report) -> str:
    """Return a header, and a row for each student. A cell is empty if it is unknown, or the other team's."""
    rows = ([getattr(student, column, None) for column in _GRADE_COLUMNS] for student in report.students)
    cells = ([round(one, 4) if isinstance(one, float) else csv_cell(one) for one in row] for row in rows)
    return printable("\n".join(map(csv_row, [_GRADE_COLUMNS, *cells])))


def to_json(value: object, indent: int | None = None) -> str:
    """Encode part of a report as ASCII, which every terminal and reader takes unchanged."""
    return _encoder(indent).encode(msgspec.to_builtins(value, builtin_types=[datetime]))


@cache
def _encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(default=iso, indent=indent, check_circular=False)


def _json_lines(value: object) -> str:
    if isinstance(value, list) and value:
        lines = _TIME.sub(_in_milliseconds, b",\n    ".join(map(_json_line, value)))
        return f"[\n    {lines.decode()}\n  ]"
    return to_json(value)


def _json_line(item: object) -> bytes:
    """Encode an item. msgspec takes a quarter of the time, but cannot escape what is not ASCII."""
    try:
        if (line := _encode(item)).isascii():
            return msgspec.json.format(line, indent=0)
    except UnicodeEncodeError:  # half a surrogate pair
        pass
    return to_json(item).encode()


def _in_milliseconds(time: re.Match[bytes]) -> bytes:
    return time[1] + (time[2] or b".000")
