"""Parses the registry's two files, again when they change. If any line is invalid, both are refused."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any

from aptl_mcp_common.concurrency.workers import with_pauses
from aptl_mcp_common.config.files import read_text
from aptl_mcp_common.errors import Problem, UnusableFileError
from aptl_mcp_common.files.watching import FileWatch
from aptl_mcp_common.logs import logger
from aptl_mcp_common.text.catalogue_ids import parse_id
from aptl_mcp_common.text.cleaning import clean_text

from .config import Registry

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_LINES = 500_000
MAX_LINE_CHARS = 65_536
SEVERITIES = ("critical", "high", "medium", "low")
STATUSES = ("open", "patched")

_MAX_PROBLEMS_LISTED = 20
_LINE = re.compile(rf"[^\r\n]{{0,{MAX_LINE_CHARS + 1}}}(?:\r\n?|\n)?")
_DIRECTIVE = re.compile(r"#\s*(metadata$|(?:format|version)(?=\s*:))\s*:?\s*(.*)", re.IGNORECASE)

Row = dict[str, Any]
Columns = Mapping[str, Callable[[str], Any]]
"""The parser for each column. It raises a `ValueError` that says what the value should be."""

SAMPLE = (Path(__file__).with_name("vendors.db"), Path(__file__).with_name("vulnerabilities.db"))

_MAX_RELOADS_PER_CALL = 3


@dataclass(frozen=True)
class Tables:
    """The parsed rows of both files."""

    vendors: dict[str, Row]
    """The vendors, keyed by their id in lower case."""
    vulnerabilities: dict[str, Row]
    """The vulnerabilities, keyed by their CVE id."""


def _non_empty(text: str) -> str:
    if not text:
        raise ValueError("some text")
    return text


def _one_of(*choices: str) -> Callable[[str], str]:
    def choose(text: str) -> str:
        for choice in choices:
            if choice.casefold() == text.casefold():
                return choice
        raise ValueError(" or ".join(choices))

    return choose


def _year(text: str) -> int:
    if not re.fullmatch("[0-9]{4}", text):
        raise ValueError("a year of four digits")
    return int(text)


def _cve_id(text: str) -> str:
    if not (found := parse_id(text) or "").startswith("CVE-"):
        raise ValueError("an id such as CVE-2099-0001")
    return found


def _score(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?", text) or float(text) > 10:
        raise ValueError("a number from 0 to 10, such as 7.5")
    return float(text)


def iso_date(text: str) -> str:
    """Return the text if it is a date in the form YYYY-MM-DD. Raises `ValueError` otherwise."""
    try:
        if date.fromisoformat(text).isoformat() == text:
            return text
    except ValueError:
        pass
    raise ValueError("a date as YYYY-MM-DD")


_VENDOR_COLUMNS: Columns = {
    "type": _one_of("VENDOR"),
    "id": _non_empty,
    "name": _non_empty,
    "category": str,
    "hq": str,
    "founded": _year,
}
_VULNERABILITY_COLUMNS: Columns = {
    "type": _one_of("VULN"),
    "id": _non_empty,
    "cve_id": _cve_id,
    "title": _non_empty,
    "vendor_id": _non_empty,
    "severity": _one_of(*SEVERITIES),
    "cvss_score": _score,
    "affected_versions": str,
    "status": _one_of(*STATUSES),
    "published": iso_date,
}


def read_tables(vendors_file: Path, vulnerabilities_file: Path) -> Tables:
    """Read both files. Raises `UnusableFileError` with the file, line and cause of each problem."""
    vendors = {row["id"].casefold(): row for _, row in _read(vendors_file, _VENDOR_COLUMNS, unique=["id"])}
    rows = _read(vulnerabilities_file, _VULNERABILITY_COLUMNS, unique=["id", "cve_id"])
    _raise_if_any(
        Problem(
            str(vulnerabilities_file),
            f"{_quoted(row['vendor_id'])} is not in {vendors_file}.",
            "vendor_id",
            line,
        )
        for line, row in rows
        if row["vendor_id"].casefold() not in vendors
    )
    for _, row in with_pauses(rows):
        vendor = vendors[row["vendor_id"].casefold()]
        row |= {"vendor_id": vendor["id"], "vendor_name": vendor["name"]}
    return Tables(vendors, {row["cve_id"]: row for _, row in rows})


def _read(path: Path, columns: Columns, unique: list[str]) -> list[tuple[int, Row]]:
    file = _FileParser(path, columns, unique)
    _raise_if_any(file.check_metadata())
    _raise_if_any(file.parse_rows())
    return file.rows


def _lines_of(path: Path) -> Iterator[tuple[int, str]]:
    # Splitting a large file in one step would hold the GIL, and so stop the event loop.
    for number, match in enumerate(with_pauses(_LINE.finditer(read_text(path, MAX_FILE_BYTES))), 1):
        if match.end() - match.start() > MAX_LINE_CHARS:
            message = f"it is longer than the limit of {MAX_LINE_CHARS:,} characters."
            raise UnusableFileError([Problem(str(path), message, line=number)])
        if number > MAX_LINES and match[0]:
            raise UnusableFileError(
                [Problem(str(path), f"it has more than the limit of {MAX_LINES:,} lines.")]
            )
        yield number, match[0].strip()


class _FileParser:
    """Parses one file. Its methods yield the problems that they find, and collect the rows in `rows`."""

    def __init__(self, path: Path, columns: Columns, unique: list[str]) -> None:
        self._path = path
        self._columns = columns
        self._first_seen: dict[str, dict[str, int]] = {column: {} for column in unique}
        self._lines = [(number, line) for number, line in _lines_of(path) if line.strip("| ")]
        self._column_order: list[str] = []
        self.rows: list[tuple[int, Row]] = []

    def check_metadata(self) -> Iterator[Problem]:
        found: dict[str, tuple[int, str]] = {}
        for number, line in with_pauses(self._lines):
            if directive := _DIRECTIVE.fullmatch(line):
                if (name := directive[1].upper()) in found:
                    yield self._problem(
                        number, f"{name} appears twice. The first is on line {found[name][0]}."
                    )
                found[name] = number, directive[2]
        if missing := [
            f"# {name}" for name in ("METADATA", "FORMAT:", "VERSION:") if name.strip(":") not in found
        ]:
            yield self._problem(1, f"these header lines are missing: {', '.join(missing)}")
            return
        number, version = found["VERSION"]
        if version != "1.0":
            yield self._problem(number, f"VERSION {_quoted(version)} is unknown. Known: 1.0.")
            return
        number, names = found["FORMAT"]
        if "|" not in names:
            yield self._problem(
                number, "FORMAT has no |. Separate columns and fields with | and nothing else."
            )
            return
        self._column_order = [name.strip().lower() for name in names.split("|")]
        for column in self._columns:
            if (count := self._column_order.count(column)) > 1:
                yield self._problem(number, f"FORMAT has the column {column} more than once.")
            elif not count:
                others = set(self._column_order) - set(self._columns)
                close = get_close_matches(column, others, n=1)
                hint = f" Is it the one called {close[0]}?" if close else ""
                yield self._problem(number, f"FORMAT lacks the column {column}.{hint}")

    def parse_rows(self) -> Iterator[Problem]:
        for number, line in with_pauses(self._lines):
            if line.startswith("#"):
                continue
            if len(fields := line.split("|")) != len(self._column_order):
                counts = f"it has {len(fields)} fields, and FORMAT has {len(self._column_order)}"
                yield self._problem(number, f"{counts}. Put | between fields, and nowhere else.")
                continue
            values, row = dict(zip(self._column_order, map(clean_text, fields), strict=True)), {}
            for column, read in self._columns.items():
                try:
                    row[column] = read(values[column])
                except ValueError as error:
                    yield self._problem(number, f"{_quoted(values[column])} should be {error}.", column)
            for column, seen in self._first_seen.items():
                if column in row and (first := seen.setdefault(row[column].casefold(), number)) != number:
                    yield self._problem(number, f"{_quoted(row[column])} is already on line {first}.", column)
            row.pop("type", None)
            self.rows.append((number, row))

    def _problem(self, line: int, message: str, column: str | None = None) -> Problem:
        return Problem(str(self._path), message, column, line)


def _quoted(value: str) -> str:
    return repr(value[:40])


def _raise_if_any(problems: Iterable[Problem]) -> None:
    if listed := list(islice(problems, _MAX_PROBLEMS_LISTED)):
        raise UnusableFileError(listed)


class WatchedTables:
    """The registry's tables, reloaded whenever either file changes.

    The constructor raises `UnusableFileError` if the files are invalid. If they become invalid later, the
    previous tables are kept.
    """

    def __init__(self, block: Registry) -> None:
        self._files = (block.vendors or SAMPLE[0], block.vulnerabilities or SAMPLE[1])
        self._watches = [FileWatch(file) for file in self._files]
        self._lock = threading.Lock()
        self._files_changed()  # sets the baseline before the read, so that a write during it is noticed
        self._tables = read_tables(*self._files)
        self._stale = False
        self._warning = self._default_warning = "" if block.vendors else "This is a made-up sample."

    def current(self) -> tuple[Tables, str]:
        """Return the up-to-date tables, and the warning that replies must carry, which may be empty."""
        with self._lock:
            self._stale |= self._files_changed()
            for _ in range(_MAX_RELOADS_PER_CALL):
                if not self._stale:
                    break
                self._reload()
            return self._tables, self._warning

    def _reload(self) -> None:
        try:
            tables = read_tables(*self._files)
        except UnusableFileError as error:
            self._stale = self._files_changed()
            self._warning = (
                f"The files changed and cannot be used, so this is the earlier data. {error.problems[0]}"
            )
            logger.warning("%s", self._warning)
            return
        # If a file was written during the read, the tables may mix old and new rows.
        self._stale = self._files_changed()
        if not self._stale:
            self._tables, self._warning = tables, self._default_warning

    def _files_changed(self) -> bool:
        changes = [watch.changed() for watch in self._watches]  # a list, so that every watch is updated
        return any(changes)
