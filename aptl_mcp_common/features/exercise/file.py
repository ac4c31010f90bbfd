"""Reads an exercise file, and changes it safely."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from aptl_mcp_common.config.files import read_json, repeated_key_problems, too_deep
from aptl_mcp_common.config.problems import model_problems
from aptl_mcp_common.errors import Problem, UnusableFileError
from aptl_mcp_common.files.editing import locked
from aptl_mcp_common.payloads.sizes import is_within
from aptl_mcp_common.text.nesting import MAX_NESTING, nested_deeper_than

from .model import Exercise, Overrule

MAX_FILE_BYTES = 4 * 2**20
MAX_FILE_VALUES = 50_000


def load_exercise(path: Path) -> Exercise:
    """Return the exercise in a file, or raise `UnusableFileError` with all its problems."""
    if path.suffix.lower() == ".zip":
        raise UnusableFileError([Problem(str(path), "it is a pack. Give the exercise file here.")])
    return validate_exercise(str(path), read_json(path, MAX_FILE_BYTES))


def validate_exercise(label: str, document: Any) -> Exercise:
    """Return the exercise that a parsed document describes. `label` names the document in errors."""
    if nested_deeper_than(MAX_NESTING, document):
        raise too_deep(label)
    if not is_within(document, values=MAX_FILE_VALUES, characters=MAX_FILE_BYTES):
        raise UnusableFileError(
            [Problem(label, f"it holds more than the limit of {MAX_FILE_VALUES:,} values.")]
        )
    problems = repeated_key_problems(label, document)
    try:
        exercise = Exercise.model_validate(document)
    except ValidationError as error:
        raise UnusableFileError([*problems, *model_problems(label, document, error)]) from None
    if problems:
        raise UnusableFileError(problems)
    return exercise


@contextmanager
def editing_exercise(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the file's JSON object to be changed, and then write it back if it is still valid.

    The file is locked meanwhile and replaced atomically. Its other keys keep their order and value.
    """
    load_exercise(path)  # first, so that no lock file is left beside a wrong path
    with locked(path, MAX_FILE_BYTES) as file:
        document = read_json(file.path, MAX_FILE_BYTES)
        yield document
        validate_exercise(str(file.path), document)
        file.save(document)


def write_overrule(path: Path, call_id: str, overrule: Overrule | None) -> bool:
    """Store the instructor's verdict on an action of any round, and return whether that changed it.

    `None` withdraws it.
    """
    with editing_exercise(path) as document:
        before = None
        for run in [*document.get("rounds", ()), document]:
            before = run.get("overrules", {}).pop(call_id, before)
        if overrule:
            document.setdefault("overrules", {})[call_id] = overrule.model_dump(exclude_defaults=True)
    return overrule != (Overrule.model_validate(before) if before else None)
