"""Turns a roster's rows into entries of the access file, and into seats on an exercise's teams."""

import re
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple

from aptl_mcp_common.cli.options import split_at_commas
from aptl_mcp_common.config.shipped import shipped_configs
from aptl_mcp_common.errors import ConfigError, Problem, UnusableFileError
from aptl_mcp_common.logs import logger
from aptl_mcp_common.serving.access.grants import RESERVED_NAMES

from .rights import VARIABLE_NAME, RightsReader, assignment
from .roster import (
    LISTS,
    SEATING,
    SETTINGS,
    STUDENT_COLUMNS,
    SWITCHES,
    WITH_DECIMALS,
    Roster,
    Row,
    column_key,
    without_exponent,
)

_MAX_NAMED = 10
_SEPARATOR = re.compile(r"[\s,;]+")
_TEAM = re.compile(r"(?:team\W*)?(red|blue)(?:\W*team)?")
_TRUTH = dict.fromkeys(["yes", "y", "true", "x", "1"], True) | dict.fromkeys(["no", "n", "false", "0"], False)


class _Applicant(NamedTuple):
    """A row, with the caller's name and the flags that it stands for."""

    row: Row
    name: str
    flags: dict[str, Any]
    variables: set[str] | None
    """Those that its servers use, or `None` if a config is not at hand."""

    def shares_a_server_with(self, other: "_Applicant") -> bool:
        own, others = (set(split_at_commas(one.flags["servers"])) for one in (self, other))
        return bool(own & others or (own and others and "*" in own | others))


def entries_of(
    path: Path,
    roster: Roster,
    names: list[str],
    reader: RightsReader,
    defaults: Mapping[str, Any],
    *,
    has_exercise: bool,
) -> dict[str, dict[str, Any]]:
    """Return each caller's entry, or raise `UnusableFileError` with a problem for each faulty row."""
    _refuse_repeated(path, [heading for heading in roster.headings if column_key(heading) in SETTINGS])
    applicants, problems = [], []
    for row, name in zip(roster.rows, names, strict=True):
        try:
            flags = _flags(row, name, defaults, path.parent)
            applicants.append(_Applicant(row, name, flags, reader.variables_of(flags["servers"])))
        except ConfigError as error:
            problems.append(Problem(str(path), str(error), line=row.line))
    if problems:
        raise UnusableFileError(problems)
    used_by_each = [one.variables for one in applicants]
    columns = _variable_columns(path, roster.headings, used_by_each, SEATING if has_exercise else ())
    _warn_of_formatted_numbers(roster, columns)
    used_by_class = {variable for one in applicants for variable in one.variables or ()}
    entries, first_lines = {}, dict[str, int]()
    for applicant in applicants:
        row, name, flags, used = applicant
        try:
            # Names that differ only in case would share a folder on some systems.
            if (first_line := first_lines.setdefault(name.lower(), row.line)) != row.line:
                raise ConfigError(f"{name} is also on line {first_line}. Delete one row, or change its name.")
            # In a class of both teams, a value of --set may be meant for the other team's servers.
            for_others = set() if used is None else used_by_class - used
            shared = [text for text in flags["values"] if assignment(text)[0] not in for_others]
            filled = (key for key in columns if key in row.cells)
            own = [f"{columns[key]}={without_exponent(row.cells[key], key)}" for key in filled]
            entry = reader.changed(name, {"servers": []}, {**flags, "values": (*shared, *own)})
            _refuse_empty_cells(applicant, applicants, columns, reader.values_of(entry))
            entries[name] = entry
        except ConfigError as error:
            problems.append(Problem(str(path), str(error), line=row.line))
    if problems:
        raise UnusableFileError(problems)
    return entries


def seats_of(
    path: Path, roster: Roster, names: list[str], entries: Mapping[str, Mapping[str, Any]]
) -> dict[str, tuple[str | None, list[str]]]:
    """Return each caller's team and addresses, or raise `UnusableFileError` with the faulty rows."""
    if not any("team" in row.by_key for row in roster.rows):
        fault = "--exercise needs the column team, with red or blue for each student."
        raise UnusableFileError([Problem(str(path), fault)])
    seats, problems = {}, []
    for row, name in zip(roster.rows, names, strict=True):
        try:
            seats[name] = _seat(row.by_key)
        except ConfigError as error:
            problems.append(Problem(str(path), str(error), line=row.line))
    if problems:
        raise UnusableFileError(problems)
    if idle := [name for name, (team, _) in seats.items() if not (team or entries[name].get("instructor"))]:
        logger.warning("These are on no team, so they get no result: %s.", ", ".join(idle))
    return seats


def _seat(cells: Mapping[str, str]) -> tuple[str | None, list[str]]:
    if "team" not in cells:
        return None, []
    if not (team := _TEAM.fullmatch(cells["team"].lower())):
        raise ConfigError(f"team should be red or blue, not {cells['team'][:100]!r}.")
    given = cells.get("address", "") if team[1] == "red" else ""
    try:
        return team[1], [str(ip_address(one)) for one in _SEPARATOR.split(given) if one]
    except ValueError:
        raise ConfigError(
            f"address should be IP addresses, such as 192.0.2.10, not {given[:100]!r}."
        ) from None


def _refuse_empty_cells(
    applicant: _Applicant, everyone: list[_Applicant], columns: Mapping[str, str], values: Mapping[str, str]
) -> None:
    """Raise `ConfigError` if an empty cell would leave a student on the shared target."""

    def is_filled_for_a_peer(heading: str) -> bool:
        return any(heading in other.row.cells and applicant.shares_a_server_with(other) for other in everyone)

    name, used = applicant.name, applicant.variables
    for heading, variable in columns.items():
        if variable not in values and (is_filled_for_a_peer(heading) if used is None else variable in used):
            raise ConfigError(
                f"{name} has no {variable}, and would get the server's shared one. Fill in the cell, "
                f"or give the value for all empty cells: --set {variable}=VALUE"
            )
    if not applicant.flags["env_file"] and any(
        other.flags["env_file"] and applicant.shares_a_server_with(other) for other in everyone
    ):
        raise ConfigError(
            f"{name} has no env_file, and would get the server's shared values. Fill in the cell, "
            "or give the file for all empty cells: --env-file FILE"
        )


def _flags(row: Row, name: str, defaults: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return the flags of `access add` that a row's cells stand for."""
    cells, flags = row.by_key, dict(defaults)
    if not name:
        raise ConfigError("it has no name. Give one with a letter or a digit, or delete the row.")
    if any(len(cell.splitlines()) > 1 for key, cell in cells.items() if key in STUDENT_COLUMNS):
        raise ConfigError("its name has a line break. Remove that, or check the row's quotes.")
    if name in RESERVED_NAMES:
        raise ConfigError(f"the record uses the name {name} for callers outside the file. Choose another.")
    for key, cell in cells.items():
        if key in LISTS:
            flags[key] = tuple(_SEPARATOR.split(cell))
        elif key in SWITCHES:
            if cell.lower() not in _TRUTH:
                raise ConfigError(f"{key} should be yes or no, not {cell[:100]!r}.")
            flags[key] = _TRUTH[cell.lower()]
        elif key == "expires":
            flags[key] = cell
        elif key == "env_file":
            flags[key] = str(folder / Path(cell).expanduser())
    # A spreadsheet may capitalise the first letter of a cell.
    flags["servers"] = tuple(
        one.lower() if one.lower() in shipped_configs() else one for one in flags["servers"]
    )
    if not (flags["servers"] or flags["instructor"]):
        raise ConfigError(f"{name} has no servers. Fill in that column, or give --server.")
    return flags


def _warn_of_formatted_numbers(roster: Roster, columns: Mapping[str, str]) -> None:
    """Only the instructor knows whether `2.0` is a version, or the seat 2 as a spreadsheet saved it."""
    for heading, variable in columns.items():
        cells = (row.cells.get(heading, "") for row in roster.rows)
        if number := next(filter(WITH_DECIMALS.fullmatch, cells), None):
            advice = "If a spreadsheet made it from a whole number, format the column as text"
            logger.warning("%s keeps its value %s as it is. %s, and import again.", variable, number, advice)


def _refuse_repeated(path: Path, headings: list[str]) -> None:
    for key, count in Counter(map(column_key, headings)).items():
        if count > 1:
            raise UnusableFileError([Problem(str(path), f"the column {key} appears twice; keep one.")])


def _variable_columns(
    path: Path, headings: list[str], used: list[set[str] | None], seating: tuple[str, ...]
) -> dict[str, str]:
    """Return the variable of each heading that names one. `used` has the variables of each row's configs."""
    known = {column_key(variable): variable for variables in used for variable in variables or ()}
    columns, ignored = {}, []
    for heading in headings:
        key = column_key(heading)
        if key in SETTINGS or key in STUDENT_COLUMNS:
            continue
        if key in known:
            columns[heading] = known[key]
        elif key in seating:
            continue
        elif None in used and VARIABLE_NAME.fullmatch(heading) and heading.isupper():
            columns[heading] = heading  # a config that is not at hand may use it, and the server will check
        elif close := get_close_matches(key[:100], [*SETTINGS, *seating, *known], n=1, cutoff=0.8):
            # Ignoring a misspelt column would leave the whole class with other rights or one target.
            meant = known.get(close[0], close[0])
            message = f"{heading[:100]} is no column, and no variable of these servers. Did you mean {meant}?"
            raise UnusableFileError([Problem(str(path), message)])
        else:
            ignored.append(heading)
    _refuse_repeated(path, [heading for heading in headings if heading not in ignored])
    if ignored:
        more = f", and {len(ignored) - _MAX_NAMED} more" if len(ignored) > _MAX_NAMED else ""
        shown = ", ".join(repr(heading[:100]) for heading in ignored[:_MAX_NAMED]) + more
        hint = " With --exercise FILE, team and address fill it." * ("team" in map(column_key, ignored))
        logger.warning(
            "These columns are no settings, and no config uses them, so they are ignored: %s.%s", shown, hint
        )
    return columns
