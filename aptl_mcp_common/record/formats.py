"""Formats recorded calls as text, JSON or CSV. What a caller sent cannot fake a row or a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable

from .reading import Line

COLUMNS = (
    "time",
    "caller",
    "server",
    "tool",
    "target",
    "session",
    "arguments",
    "outcome",
    "exit_code",
    "status",
    "duration_ms",
    "error",
    "truncated",
    "trace_id",
    "call_id",
    "version",
    "event",
    "recording",
    "reply",
)

# A formula can also begin after a semicolon or a tab, because some spreadsheets split cells there.
_FORMULA = re.compile(r"""(^|[;\t])(?=[\s"]*[=+@\uff1d\uff0b\uff0d\uff20-])""")
_PLAIN_WORD = re.compile(r"[\w.:@\[\]/-]+", re.ASCII)


def as_text(line: Line) -> str:
    """Return the call on one line. Any value that is not a plain word is written as JSON."""
    outcome = as_word(line.get("outcome"))
    for key, label in (("exit_code", "exit"), ("status", "status")):
        if line.get(key) is not None:
            outcome += f" {label}={as_word(line[key])}"
    duration = line.get("duration_ms")
    parts = [
        f"{line['time'][:19]}Z",
        as_word(line.get("caller")),
        as_word(line.get("tool") or line.get("event")),
        outcome,
        f"{duration:.0f}ms" if isinstance(duration, float | int) else "-",
        *(as_json(line[key]) for key in ("arguments", "error", "reply") if line.get(key)),
    ]
    return "  ".join(parts)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_csv(line: Line) -> str:
    return csv_row(csv_cell(line.get(column)) for column in COLUMNS)


def csv_row(cells: Iterable[object]) -> str:
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(cells)
    return row.getvalue()


def as_word(value: object) -> str:
    """Return a plain word as it is, and anything else as JSON, so that it cannot pass for several columns."""
    if value is None:
        return "-"
    return value if isinstance(value, str) and _PLAIN_WORD.fullmatch(value) else as_json(value)


def csv_cell(value: object) -> object:
    """Return a value in a form that a spreadsheet will not run as a formula."""
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return _FORMULA.sub(r"\1'", value.replace("\r", r"\r").replace("\n", r"\n"))
    # Inside JSON, escaping the semicolon stops a formula without changing the value.
    return re.sub(r";(?=[\s\"]*[=+@\uff1d\uff0b\uff0d\uff20-])", r"\\u003b", as_json(value))
