"""Adds a roster's callers to the access file, and writes what each of them is handed."""

import re
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ...access.file import editing, insert_caller
from ...access.grants import Name, new_token
from ...config.shipped import shipped_configs
from ...errors import ConfigError, Problem, UnusableFileError
from ...util.files import make_private_folder, replace_file
from ...util.logs import logger
from ..client_config.entries import shared_lab_entry
from ..client_config.formats import FORMATS
from .rights import VARIABLE_NAME, RightsReader
from .roster import Roster, Row, column_key, read_roster

_LISTS = ("servers", "tools", "approve")
_SWITCHES = ("read_only", "instructor")
_COLUMNS = ("name", *_LISTS, *_SWITCHES, "expires", "env_file")
_TRUTH = dict.fromkeys(["yes", "y", "true", "x", "1"], True) | dict.fromkeys(["no", "n", "false", "0"], False)
_NAME: TypeAdapter[str] = TypeAdapter(Name)


def import_roster(
    path: Path, access_file: Path, defaults: Mapping[str, Any], *, out: Path, url: str, client: str
) -> list[str]:
    """Add every caller of the roster, or none, and return their names.

    `defaults` are the flags of `access add`, for whatever a row leaves empty.
    """
    shared_lab_entry(url, client)  # checks the URL before anything is written
    entries = _entries(path, read_roster(path), RightsReader(access_file), defaults)
    tokens = {name: new_token() for name in entries}
    with ExitStack() as undo:
        with editing(access_file, create=True) as callers:
            for name, entry in entries.items():
                insert_caller(callers, access_file, name, tokens[name], entry)
            # These come first, because a token that is not written down is lost.
            for name, token in tokens.items():
                _write_handout(out / name, token, url, client, undo)
        undo.pop_all()
    return list(entries)


def _write_handout(folder: Path, token: str, url: str, client: str, undo: ExitStack) -> None:
    try:
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700)
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
        replace_file(folder / "token.txt", f"{token}\n")
        entry, _ = shared_lab_entry(url, client, token)
        replace_file(folder / f"{client}{FORMATS[client].suffix}", f"{entry}\n")
    except OSError as error:
        raise ConfigError(f"Cannot write {folder}: {error.strerror}. Choose another --out.") from None


def _entries(
    path: Path, roster: Roster, reader: RightsReader, defaults: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return each caller's entry, or raise `UnusableFileError` with a problem for each faulty row."""
    rows, problems = [], []
    for row in roster.rows:
        try:
            name, flags = _flags(row, defaults, path.parent)
            rows.append((row, name, flags, reader.variables_of(flags["servers"])))
        except ConfigError as error:
            problems.append(Problem(str(path), str(error), line=row.line))
    if problems:
        raise UnusableFileError(problems)
    columns = _variable_columns(path, roster.headings, [used for *_, used in rows])
    entries, first_lines = {}, dict[str, int]()
    for row, name, flags, used in rows:
        try:
            # Names that differ only in case would share a folder on some systems.
            if (first_line := first_lines.setdefault(name.lower(), row.line)) != row.line:
                raise ConfigError(f"{name} is also on line {first_line}.")
            own = [f"{variable}={row.cells[key]}" for key, variable in columns.items() if key in row.cells]
            entry = reader.changed(name, {"servers": []}, {**flags, "values": (*flags["values"], *own)})
        except ConfigError as error:
            problems.append(Problem(str(path), str(error), line=row.line))
            continue
        entries[name] = entry
        for variable in columns.values():
            if used and variable in used and variable not in entry.get("values", {}):
                logger.warning("%s has no %s in the roster, so it may use the shared one.", name, variable)
    if problems:
        raise UnusableFileError(problems)
    return entries


def _flags(row: Row, defaults: Mapping[str, Any], folder: Path) -> tuple[str, dict[str, Any]]:
    """Return a row's name, and the flags of `access add` that its other cells stand for."""
    cells, flags = {column_key(heading): cell for heading, cell in row.cells.items()}, dict(defaults)
    try:
        name = _NAME.validate_python(cells.get("name", ""))
    except ValidationError:
        raise ConfigError(
            f"{cells.get('name', '')[:100]!r} cannot be a caller's name. A name has 1 to 64 ASCII letters, "
            "digits, - and _, and is not local or token."
        ) from None
    for key, cell in cells.items():
        if key in _LISTS:
            flags[key] = tuple(re.split(r"[\s,;]+", cell))
        elif key in _SWITCHES:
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
    return name, flags


def _variable_columns(path: Path, headings: list[str], used: list[set[str] | None]) -> dict[str, str]:
    """Return the variable of each heading that names one. `used` has the variables of each row's configs."""
    known = {column_key(variable): variable for variables in used for variable in variables or ()}
    columns = {}
    for heading in headings:
        key = column_key(heading)
        if key in _COLUMNS:
            continue
        if key in known:
            columns[heading] = known[key]
        elif None in used and VARIABLE_NAME.fullmatch(heading) and heading.isupper():
            columns[heading] = heading  # a config that is not at hand may use it, and the server will check
        elif close := get_close_matches(key[:100], [*_COLUMNS[1:], *known], n=1, cutoff=0.8):
            # Ignoring a misspelt column would leave the whole class with other rights or one target.
            meant = known.get(close[0], close[0])
            message = f"{heading[:100]} is no column, and no variable of these servers. Did you mean {meant}?"
            raise UnusableFileError([Problem(str(path), message)])
        else:
            logger.warning(
                "The column %r is ignored: it is no setting, and no config uses it.", heading[:100]
            )
    return columns
