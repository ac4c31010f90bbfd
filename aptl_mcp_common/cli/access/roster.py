"""Reads a roster: a table, saved from a spreadsheet, with a row for each caller."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...config.files import read_text
from ...errors import Problem, UnusableFileError

MAX_ROSTER_BYTES = 2**20
MAX_ROWS = 1000
MAX_COLUMNS = 500
_DELIMITERS = ",;\t|"
_SYNONYMS = {"caller": "name", "server": "servers", "tool": "tools", "readonly": "read_only"}


class Row(NamedTuple):
    """One caller's row. Its cells are under their headings, and empty ones are left out."""

    line: int
    cells: dict[str, str]


class Roster(NamedTuple):
    """A roster's headings as they were typed, and its rows."""

    headings: list[str]
    rows: list[Row]


def column_key(heading: str) -> str:
    """Return a heading in one spelling, so that `Read-only` and `read_only` are the same column."""
    key = re.sub(r"[\s_-]+", "_", heading.lower())
    return _SYNONYMS.get(key, key)


def read_roster(path: Path) -> Roster:
    """Read the table that starts at the first row with a `name` heading, or raise `UnusableFileError`."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise _unusable(path, "this is a workbook. Save the sheet as CSV.")
    text = read_text(path, MAX_ROSTER_BYTES)
    widths = {delimiter: _heading_count(text, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(widths, key=widths.__getitem__)
    if not widths[delimiter]:
        raise _unusable(path, "no row has the heading name. Start with a row such as name,servers.")
    headings: list[str] = []
    rows = []
    for line, cells in _records(path, text, delimiter):
        if not headings and _is_heading_row(cells):
            headings = cells
            keys = [column_key(heading) for heading in headings if heading]
            if repeated := next((key for key in keys if keys.count(key) > 1), None):
                raise _unusable(path, f"the column {repeated} appears twice; keep one.", line)
        elif headings and cells != headings:  # the headings are repeated where two tables were joined
            if any(cells[len(headings) :]):
                fault = f"it has more cells than there are headings. Quote a cell that holds {delimiter!r}."
                raise _unusable(path, fault, line)
            rows.append(
                Row(line, {key: cell for key, cell in zip(headings, cells, strict=False) if key and cell})
            )
    if not 0 < len(rows) <= MAX_ROWS:
        raise _unusable(path, f"it has {len(rows):,} rows below its headings, and needs 1 to {MAX_ROWS:,}.")
    return Roster([heading for heading in headings if heading], rows)


def _heading_count(text: str, delimiter: str) -> int:
    """Count the cells of the row of headings if the text has this delimiter, or return 0 if there is none."""
    for line in text.splitlines():
        if len(line) < csv.field_size_limit():
            cells = _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            if _is_heading_row(cells):
                return len(cells)
    return 0


def _is_heading_row(cells: list[str]) -> bool:
    return "name" in map(column_key, cells)


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row, except empty rows and comments."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in map(_trimmed, reader):
            if any(cells) and (not cells[0].startswith("#") or _is_heading_row(cells)):
                if len(cells) > MAX_COLUMNS:
                    raise _unusable(path, f"it has more than {MAX_COLUMNS} columns.", line)
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _unusable(path, f"{error}. Check its quotes.", line) from None


def _trimmed(cells: list[str]) -> list[str]:
    """Remove the space around each cell, and the empty cells at the end of the row."""
    trimmed = [cell.strip().strip("\ufeff\u200b") for cell in cells]
    while trimmed and not trimmed[-1]:
        trimmed.pop()
    return trimmed


def _unusable(path: Path, message: str, line: int | None = None) -> UnusableFileError:
    return UnusableFileError([Problem(str(path), message, line=line)])
