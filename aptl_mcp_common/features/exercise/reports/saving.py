"""Writes rendered debriefs into files that only their owner can read."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.writing import make_private_folder, replace_file

from ..debrief.handouts import handout
from ..debrief.report import Report
from .page import as_html

_UNSAFE = re.compile(r"^-|[^A-Za-z0-9_-]")
_MAX_NAME_LENGTH = 64


def save(path: Path, text: str) -> None:
    """Write a rendered debrief, or raise `ConfigError`."""
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            path.write_text(f"{text}\n", encoding="utf-8")
        else:
            replace_file(path.resolve(), f"{text}\n")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def save_handouts(folder: Path, report: Report) -> None:
    """Write each student's own page as `NAME.html`, or raise `ConfigError`."""
    callers = [one.caller for one in report.students]
    try:
        make_private_folder(folder)
        for caller, name in zip(callers, _file_names(callers), strict=True):
            replace_file(folder / f"{name}.html", f"{as_html(handout(report, caller))}\n")
    except OSError as error:
        raise ConfigError(f"Cannot write the handouts into {folder}: {error.strerror}.") from None


def _file_names(callers: Sequence[str]) -> list[str]:
    """Return names that stay in the folder, and that differ even on a disk which ignores case."""
    names = [_UNSAFE.sub("_", caller[:_MAX_NAME_LENGTH]) for caller in callers]
    uses = Counter(name.lower() for name in names)
    return [
        name
        if uses[name.lower()] == 1
        else f"{name}.{hashlib.sha256(ascii(caller).encode()).hexdigest()[:8]}"
        for caller, name in zip(callers, names, strict=True)
    ]
