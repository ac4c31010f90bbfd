"""Reads a roster: a table from a spreadsheet, with a row for each student, who gets a caller's name."""

import csv
import hashlib
import io
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import NamedTuple

from anyascii import anyascii

from aptl_mcp_common.config.files import read_text
from aptl_mcp_common.errors import ConfigError, Problem, UnusableFileError
from aptl_mcp_common.serving.access.grants import RESERVED_NAMES

# Moodle writes its headings in the user's language, so those of German, Spanish and French are here too.
_FULL_NAMES = ("name", "full_name", "fullname", "student", "student_name", "display_name", "participant")
_FIRST_NAMES = (
    *("first_name", "firstname", "given_name", "forename", "student_first_name"),
    *("vorname", "nombre", "prenom"),
)
_LAST_NAMES = (
    *("last_name", "lastname", "surname", "family_name", "student_last_name"),
    *("nachname", "apellido(s)", "apellidos", "nom", "nom_de_famille"),
)
_LOGINS = (
    *("username", "user_name", "login", "login_id", "sis_login_id"),
    *("email", "e_mail", "email_address", "student_email"),
    *("e_mail_adresse", "direccion_de_correo", "adresse_de_courriel"),
)
_IDS = ("id", "student_id", "sis_user_id", "id_number", "orgdefinedid")

NAMING_COLUMNS = frozenset([*_FULL_NAMES, *_FIRST_NAMES, *_LAST_NAMES, *_LOGINS])
"""A roster needs one of these columns."""
STUDENT_COLUMNS = NAMING_COLUMNS | {*_IDS}

_USABLE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MAX_STEM_LENGTH = 56

MAX_ROSTER_BYTES = 4 * 2**20
MAX_LINE_LENGTH = 2**16
MAX_ROWS = 1000
MAX_COLUMNS = 2000
MAX_LINES = 20_000
LISTS = ("servers", "tools", "approve")
SWITCHES = ("read_only", "instructor")
SETTINGS = (*LISTS, *SWITCHES, "expires", "env_file")
"""The columns that stand for the flags of `access add`."""
SEATING = ("team", "address")
"""The columns that fill an exercise."""

WITH_DECIMALS = re.compile(r"\d{1,20}[.,]00?")
"""A whole number as a spreadsheet or a data frame may save it: `2101.0` or `2101,00`."""
_WITH_EXPONENT = re.compile(r"\d(?:[.,]\d+)?[Ee]\+\d\d")

_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADINGS = 100
# Gradebooks add rows of their own. These are all that such a row has in the columns for names and logins.
_GRADEBOOK_LABELS = {"points possible", "points", "date", "overall average", "group average", "class average"}
_CANVAS_TEST_STUDENT = {"student", "test"}
_SYNONYMS = {"caller": "name", "server": "servers", "tool": "tools", "readonly": "read_only"}
_SYNONYMS |= {"teams": "team", **dict.fromkeys(["addresses", "ip", "ip_address"], "address")}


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
    key = re.sub(r"[\s_-]+", "_", anyascii(heading).lower())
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
    known = {delimiter: _most_known_headings(lines, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(known, key=known.__getitem__)
    if not known[delimiter]:
        raise _unusable(
            path,
            "no row has the heading name, or one such as First name, Student, Username or Email. "
            "Give the column of names one of these headings.",
        )
    headings: list[str] = []
    rows = []
    for line, cells in _records(path, text, delimiter):
        if cells == headings:  # they are repeated where two tables were joined
            continue
        if not headings and _known_headings(cells) >= known[delimiter]:
            headings = cells
        elif headings and not _is_comment(cells, headings):
            if any(cells[len(headings) :]):
                fault = f"it has more cells than there are headings. Quote a cell that holds {delimiter!r}."
                raise _unusable(path, fault, line)
            pairs = zip(headings, cells, strict=False)
            try:
                row = Row(line, {key: _as_typed(cell, key) for key, cell in pairs if key and cell})
            except ConfigError as error:
                raise _unusable(path, str(error), line) from None
            if not _is_a_gradebooks_own(row, headings):
                rows.append(row)
    if not 0 < len(rows) <= MAX_ROWS:
        raise _unusable(path, f"it has {len(rows):,} rows below its headings, and needs 1 to {MAX_ROWS:,}.")
    return Roster([heading for heading in headings if heading], rows)


def _most_known_headings(lines: list[str], delimiter: str) -> int:
    """Count the known headings of the table if the text has this delimiter, or return 0 if it has none."""
    rows = (
        _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        for line in lines[:_MAX_LINES_ABOVE_HEADINGS]
    )
    # Another row may look like headings too, as `Email,teacher@example.edu` and `ann,student` do.
    return max(map(_known_headings, rows), default=0)


def _known_headings(cells: list[str]) -> int:
    keys = set(map(column_key, cells))
    if keys.isdisjoint(NAMING_COLUMNS):
        return 0
    return len(keys & {*STUDENT_COLUMNS, *SETTINGS, *SEATING}) + ("name" in keys)


def _as_typed(cell: str, heading: str) -> str:
    """Undo a spreadsheet's format of a number, in the columns whose numbers can only be whole."""
    key = column_key(heading)
    if not (key in STUDENT_COLUMNS or key in SWITCHES or "port" in key.split("_")):
        return cell
    if WITH_DECIMALS.fullmatch(cell):
        return str(int(Decimal(cell.replace(",", "."))))
    return without_exponent(cell, heading)


def without_exponent(cell: str, heading: str) -> str:
    """Return `2101` for `2.101E+03`, and other text as it is. Raise `ConfigError` if it lost digits."""
    if not _WITH_EXPONENT.fullmatch(cell):
        return cell
    number = Decimal(cell.replace(",", "."))
    if len(number.as_tuple().digits) <= number.adjusted():
        raise ConfigError(
            f"{heading} is {cell}, so a spreadsheet has rounded it. Fill that column again, as text."
        )
    return str(int(number)) if number == int(number) else cell


def _is_comment(cells: list[str], headings: list[str]) -> bool:
    # Brightspace puts # before each login and number.
    return cells[0].startswith("#") and {"OrgDefinedId", "End-of-Line Indicator"}.isdisjoint(headings)


def _is_a_gradebooks_own(row: Row, headings: list[str]) -> bool:
    """Tell whether a row is no student's, but one that a learning platform adds to its export."""
    cells = row.by_key
    who = [cell.lower() for key, cell in cells.items() if key in STUDENT_COLUMNS]
    if "SIS Login ID" in headings:  # Canvas
        name = " ".join(cells.get(key, "") for key in ("student", "lastname", "firstname"))
        if not who or set(re.findall(r"\w+", name.lower())) == _CANVAS_TEST_STUDENT:
            return True
    if cells.get("username", "").endswith("_previewuser"):  # Blackboard
        return True
    return len(who) == 1 and who[0] in _GRADEBOOK_LABELS and "name" not in cells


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


class Student(NamedTuple):
    """The person of one row."""

    name: str
    """As the roster has it."""
    ids: dict[str, str]
    """Their login, email address or number, by its column. These tell namesakes apart."""

    @property
    def is_caller_name(self) -> bool:
        return bool(_USABLE_NAME.fullmatch(self.name))

    def __str__(self) -> str:
        ids = [one for one in dict.fromkeys(self.ids.values()) if one != self.name]
        return f"{self.name} ({', '.join(ids)})" if ids else self.name


def student_of(cells: Mapping[str, str]) -> Student:
    """Return the student of a row, whose cells are under their `column_key`. The name may be empty."""

    def first_of(keys: Iterable[str]) -> str:
        return next((" ".join(cells[key].split()) for key in keys if key in cells), "")

    # Brightspace puts # before each login and number, so that a spreadsheet keeps them as text.
    ids = {key: first_of([key]).lstrip("#") for key in (*_LOGINS, *_IDS) if key in cells}
    name = first_of(_FULL_NAMES) or f"{first_of(_FIRST_NAMES)} {first_of(_LAST_NAMES)}".strip()
    name = name or first_of(_LOGINS).lstrip("#")
    return Student(name, ids)


def caller_names(students: Sequence[Student], taken: Container[str] = ()) -> list[str]:
    """Return each student's caller name. A name that can be a caller's is kept as it is.

    Namesakes get a suffix from who they are, and not from their order, so a later export gives the same.
    So does a student whose name would be one of `taken`.
    """
    stems = [student.name if student.is_caller_name else stem(student.name) for student in students]
    counts = Counter(start.lower() for start in stems)
    names = []
    for student, start in zip(students, stems, strict=True):
        is_taken = counts[start.lower()] > 1 or start in RESERVED_NAMES or start in taken
        if start and is_taken and not student.is_caller_name:
            digest = hashlib.sha256(str(student).encode(errors="replace")).hexdigest()
            names.append(f"{start[:_MAX_STEM_LENGTH]}-{digest[:6]}")
        else:
            names.append(start)
    return names


def stem(name: str) -> str:
    """Return `zoe-ames` for `Zoë Ames`, `Ames, Zoë` and `zoe.ames@example.edu`."""
    last, _, first = name.partition("@")[0].partition(",")
    words = re.findall("[a-z0-9]+", re.sub("['`]", "", anyascii(f"{first} {last}")).lower())
    return "-".join(words)[:_MAX_STEM_LENGTH].rstrip("-")
