"""What is wrong with a file, in the words of the person who wrote it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from ..errors import Problem

Place = tuple[str | int, ...]
"""The keys and positions that lead to a value."""

_MISSING = "add this key"
_DISAGREEMENT = "disagreement"


@dataclass(frozen=True)
class UnknownKey:
    """Stands in for the value of a key that its block lacks, so that the error knows the right keys."""

    known: tuple[str, ...]


def key_meant(details: ErrorDetails) -> str | None:
    """The likely right key, if the fault is a misspelt one."""
    known = details["input"].known if isinstance(details["input"], UnknownKey) else ()
    return next(iter(get_close_matches(str(details["loc"][-1])[:100], known, n=1)), None) if known else None


_TRAILING_COMMA = "remove the comma after the last item."
_SYNTAX_FIXES = {
    r"//|/\*|#": "JSON has no comments.",
    r"['\u2018\u2019\u201c\u201d]": 'Use straight double quotes (").',
    r"\\": r"Write each backslash as \\, or use / in a path.",
    r"```": "Remove the ``` lines that came with the pasted text.",
    r"\u00a0": "That is a no-break space; type a plain one.",
}


def syntax_problem(file: str, error: json.JSONDecodeError) -> Problem:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not error.doc.strip():
        return Problem(file, "it is empty.")
    if fix := next((fix for start, fix in _SYNTAX_FIXES.items() if re.match(start, rest)), None):
        return Problem(file, f"{fix} See column {error.colno}.", line=error.lineno)
    # The parser stops at the next token, which is often a line after the fault.
    line_before = before.count("\n") + 1
    if error.msg.startswith("Expecting ','") and rest.startswith('"') and line_before < error.lineno:
        return Problem(file, "add a comma at the end of this line.", line=line_before)
    if before.endswith(",") and rest.startswith(("}", "]")):
        return Problem(file, _TRAILING_COMMA, line=line_before)
    if error.msg.startswith("Illegal trailing comma"):  # since Python 3.13, it stops at the comma itself
        return Problem(file, _TRAILING_COMMA, line=error.lineno)
    return Problem(file, f"{error.msg.removesuffix(' at')} at column {error.colno}.", line=error.lineno)


def model_problems(file: str, document: Any, error: ValidationError) -> Iterator[Problem]:
    return (problem for _, problem in placed_problems(file, document, error))


def placed_problems(file: str, document: Any, error: ValidationError) -> Iterator[tuple[Place, Problem]]:
    """One problem for each key that a model refused. No value is quoted, as it may be a secret."""
    # The members of a union each refuse the same value, and make one problem together.
    messages: dict[tuple[Place, str], list[str]] = {}
    misspelt = set()
    for details in error.errors():
        place, message = place_of(document, details), _message(details)
        messages.setdefault((place, message if details["type"] == _DISAGREEMENT else ""), []).append(message)
        if meant := key_meant(details):
            misspelt.add((*place[:-1], meant))
    for (place, _), found in messages.items():
        if not (place in misspelt and found == [_MISSING]):
            message = ", or ".join(dict.fromkeys(found))
            message += "" if message.endswith((".", "?")) else "."
            yield place, Problem(file, message, ".".join(map(str, place)) or None)


def refuse_all(disagreements: Iterable[tuple[Place, str]]) -> None:
    """For a model's validator, which could raise only the first fault as a `ValueError`."""
    errors = [
        InitErrorDetails(
            type=PydanticCustomError(_DISAGREEMENT, "{why}", {"why": why}), loc=place, input=None
        )
        for place, why in disagreements
    ]
    if errors:
        raise ValidationError.from_exception_data("config", errors, hide_input=True)


def place_of(document: Any, details: ErrorDetails) -> Place:
    """The path to the fault, without the steps that pydantic adds for the members of a union."""
    steps = []
    for step in details["loc"]:
        if step in document if isinstance(document, Mapping) else _is_index(step, document):
            document = document[step]
            steps.append(step)
    return (*steps, details["loc"][-1]) if details["type"] == "missing" else tuple(steps)


def _is_index(step: int | str, value: object) -> bool:
    return isinstance(value, list) and isinstance(step, int)


def _message(details: ErrorDetails) -> str:
    given, context = details["input"], details.get("ctx", {})
    if isinstance(given, UnknownKey):
        meant = key_meant(details)
        advice = f"Did you mean {meant}?" if meant else f"The keys here are {', '.join(given.known)}"
        return f"there is no such key. {advice}"
    match details["type"]:
        case "missing":
            return _MISSING
        case "model_type" | "model_attributes_type" | "dict_type":
            return "should be an object"
        case "list_type" | "tuple_type":
            return "should be a list"
        case "string_type" | "path_type":
            return "should be a text in double quotes"
        case "int_parsing" | "int_type" | "int_from_float":
            return "should be a whole number"
        case "bool_parsing" | "bool_type":
            return "should be true or false"
        case "string_pattern_mismatch" if context["pattern"] == "^[A-Za-z0-9_-]+$":
            return "may hold only the letters a to z, digits, _ and -"
        case "union_tag_not_found":
            return f"add the key {context['discriminator']}"
        case "union_tag_invalid":
            return f"{context['discriminator']} should be one of {context['expected_tags']}"
    return re.sub("^(Value error,|Input|String) ", "", details["msg"])
