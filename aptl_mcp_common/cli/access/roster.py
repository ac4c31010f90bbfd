"""Reads a roster: a table, saved from a spreadsheet, with a row for each caller."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...config.files import read_text
from ...errors import Problem, UnusableFileError
from .students import NAMING_COLUMNS

MAX_ROSTER_BYTES = 4 * 2**20
MAX_LINE_LENGTH = 2**16
MAX_ROWS = 1000
MAX_COLUMNS = 2000
MAX_LINES = 20_000
_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADINGS = 100
_CANVAS_HEADINGS = ["Student", "ID"]
_CANVAS_NO_STUDENTS = ("", "points possible", "student, test", "test student")  # it adds these rows
_SYNONYMS = {"caller": "name", "server": "servers", "tool": "tools", "readonly": "read_only"}


class Row(NamedTuple):
    """One caller's row. Its cells are under their headings, and empty ones are left out."""

    line: int
    cells: dict[str, str]

    @property
    def by_key(self) -> dict[str, str]:
        return {column_key(heading): cell for heading, cell in self.cells.items()}


class Roster(NamedTuple):
    """A roster's headings as they were typed, and its rows."""

    headings: list[str]
    rows: list[Row]


@cache
def column_key(heading: str) -> str:
    """Return a heading in one spelling, so that `Read-only` and `read_only` are the same column."""
    key = re.sub(r"[\s_-]+", "_", heading.lower())
    return _SYNONYMS.get(key, key)


def read_roster(path: Path) -> Roster:
    """Read the table that starts at the first row with a heading for names, or raise `UnusableFileError`."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise _unusable(path, "this is a workbook. Save the sheet as CSV.")
    text = read_text(path, MAX_ROSTER_BYTES)
    lines = text.splitlines()
    if len(lines) > MAX_LINES:
        raise _unusable(path, f"it has more than the limit of {MAX_LINES:,} lines.")
    for number, one in enumerate(lines, 1):
        if len(one) > MAX_LINE_LENGTH:
            raise _unusable(path, f"it is longer than the limit of {MAX_LINE_LENGTH:,} characters.", number)
    widths = {delimiter: _heading_count(lines, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(widths, key=widths.__getitem__)
    if not widths[delimiter]:
        raise _unusable(
            path,
            "no row has the heading name, or one such as First name, Student, Username or Email. "
            "Give the column of names one of these headings.",
        )
    headings: list[str] = []
    rows = []
    for line, cells in _records(path, text, delimiter):
        if not headings and _is_heading_row(cells) and len(cells) >= widths[delimiter]:
            headings = cells
        elif headings and _is_a_students_row(cells, headings):
            if any(cells[len(headings) :]):
                fault = f"it has more cells than there are headings. Quote a cell that holds {delimiter!r}."
                raise _unusable(path, fault, line)
            rows.append(
                Row(line, {key: cell for key, cell in zip(headings, cells, strict=False) if key and cell})
            )
    if not 0 < len(rows) <= MAX_ROWS:
        raise _unusable(path, f"it has {len(rows):,} rows below its headings, and needs 1 to {MAX_ROWS:,}.")
    return Roster([heading for heading in headings if heading], rows)


def _heading_count(lines: list[str], delimiter: str) -> int:
    """Count the cells of the row of headings if the text has this delimiter, or return 0 if there is none."""
    rows = (
        _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for line in lines[:_MAX_LINES_ABOVE_HEADINGS]
    )
    # A row above the table may look like headings too, as `Email,teacher@example.edu` does.
    return max(map(len, filter(_is_heading_row, rows)), default=0)


def _is_heading_row(cells: list[str]) -> bool:
    return not NAMING_COLUMNS.isdisjoint(map(column_key, cells))


def _is_a_students_row(cells: list[str], headings: list[str]) -> bool:
    if cells == headings:  # they are repeated where two tables were joined
        return False
    if headings[:2] == _CANVAS_HEADINGS and cells[0].lower() in _CANVAS_NO_STUDENTS:
        return False
    # Brightspace starts every row with #, and ends it with one.
    return not cells[0].startswith("#") or (len(cells) == len(headings) > 1 and cells[-1] == "#")


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not empty."""
    text += "\n\n"  # only a cell whose quote is never closed reaches the last of these
    reader = csv.reader(stream := io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in map(_trimmed, reader):
            if cells:
                if stream.tell() == len(text):
                    raise _unusable(path, "a quote is never closed, so later rows would be lost.", line)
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
