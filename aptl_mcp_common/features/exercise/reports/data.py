"""A debrief as JSON and as CSV."""

import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any

from aptl_mcp_common.record.formats import csv_cell, csv_row
from aptl_mcp_common.text.cleaning import printable
from aptl_mcp_common.text.times import iso

from ..debrief.report import GradedAction, Report

CSV_COLUMNS = (
    "time",
    "caller",
    "command",
    "hosts",
    "step",
    "technique",
    "technique_source",
    "verdict",
    "reason",
    "overruled_from",
    "seconds_to_detect",
    "blocked",
    "alert_count",
    "rules",
    "alerts",
    "logged_count",
    "call_id",
)


def as_json(report: Report) -> str:
    """Return the whole report. Each action is on one line, so that `grep` and `diff` work on it."""
    members = [f"  {to_json(key)}: {_json_lines(value)}" for key, value in _plain(report).items()]
    return "{\n" + ",\n".join(members) + "\n}"


def as_csv(report: Report) -> str:
    """Return a header, and a row for each action. No cell can run as a formula."""
    rows = (csv_row(map(csv_cell, _cells(action))) for action in report.actions)
    return printable("\n".join([csv_row(CSV_COLUMNS), *rows]))


def to_json(value: object, indent: int | None = None) -> str:
    """Encode part of a report as ASCII, which every terminal and reader takes unchanged."""
    return json.dumps(value, default=_plain, indent=indent)


def _json_lines(value: object) -> str:
    if isinstance(value, list) and value:
        return "[\n    " + ",\n    ".join(map(to_json, value)) + "\n  ]"
    return to_json(value)


def _plain(value: object) -> Any:
    if isinstance(value, datetime):
        return iso(value)
    assert is_dataclass(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _cells(action: GradedAction) -> Iterator[object]:
    yield from (iso(action.time), action.caller, action.command, " ".join(action.hosts), action.step)
    yield from (action.technique.id, action.technique.source) if action.technique else (None, None)
    yield from (action.verdict, action.reason, action.overruled.verdict if action.overruled else None)
    yield from (action.seconds_to_detect, action.blocked, action.alert_count)
    yield ", ".join(f"{rule.id} {rule.title}" for rule in action.rules)
    yield " ".join(alert.id for alert in action.alerts)
    yield from (action.logged_count, action.call_id)
