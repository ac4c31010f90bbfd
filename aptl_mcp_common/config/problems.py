"""Turns the errors of the JSON parser and of pydantic into problems that say what to change."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from ..errors import Problem
from .written import object_at

Place = tuple[str | int, ...]
"""The path to a value in a document: object keys and list indexes, from the top down."""

MISSING_KEY = "add this key"
NOT_AN_OBJECT = "should be an object"

_CONFLICT = "conflict"
_TRAILING_COMMA = "remove the comma after the last item."
# Advice for a syntax error, by the text at which the parser stopped.
_SYNTAX_FIXES = {
    r"//|/\*|#": "JSON has no comments.",
    r"['\u2018\u2019\u201c\u201d]": 'Use straight double quotes (").',
    r"\\": r"Write each backslash as \\, or use / in a path.",
    r"```": "Remove the ``` lines that came with the pasted text.",
    r"\u00a0": "That is a no-break space; type a plain one.",
}


@dataclass(frozen=True)
class UnknownKey:
    """A marker that replaces an unknown key's value, so that pydantic's error carries the valid keys."""

    known: tuple[str, ...]


class UnknownBlockError(ValueError):
    """A key at the top of a config is not ours, and no plug-in adds it."""

    def __init__(self, known: Iterable[str]) -> None:
        self.known = tuple(known)


class UnknownKeyProblem(Problem):
    """A problem with a key's name, whatever its value is."""


class Fault(NamedTuple):
    """Something that is wrong at one place in a document."""

    place: Place
    message: str
    is_unknown_key: bool = False
    meant: str | None = None
    """The key of which an unknown one is probably a misspelling."""

    def as_problem(self, file: str) -> Problem:
        kind = UnknownKeyProblem if self.is_unknown_key else Problem
        message = self.message if self.message.endswith((".", "?")) else f"{self.message}."
        return kind(file, message, ".".join(map(str, self.place)) or None)


def syntax_problem(file: str, error: json.JSONDecodeError) -> Problem:
    """Describe a JSON syntax error, with the line to edit and, for a common mistake, the fix."""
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
    """Yield a problem for each fault that a model found in `document`."""
    return (fault.as_problem(file) for fault in faults_in(document, error))


def faults_in(document: Any, error: ValidationError) -> Iterator[Fault]:
    """Yield each fault that a model found. No value is quoted, as it may be a secret."""
    # Each member of a union reports the same value, so the messages for one place are joined.
    # Conflicts between keys stay separate even at one place, so they are also grouped by their message.
    messages: dict[tuple[Place, str], list[str]] = {}
    unknown: dict[Place, str | None] = {}
    for details in error.errors():
        if _is_inherited(document, details["loc"]):
            continue
        place, message = _place_of(document, details), _message(details)
        messages.setdefault((place, message if details["type"] == _CONFLICT else ""), []).append(message)
        if given := _unknown_key(details):
            unknown[place] = _closest_key(details["loc"][-1], given.known)
    misspelt = {(*place[:-1], meant) for place, meant in unknown.items()}
    for (place, _), found in messages.items():
        if not (place in misspelt and found == [MISSING_KEY]):
            yield Fault(place, ", or ".join(dict.fromkeys(found)), place in unknown, unknown.get(place))


@lru_cache(maxsize=256)  # one slip may be copied into thousands of queries
def _closest_key(key: str | int, known: tuple[str, ...]) -> str | None:
    return next(iter(get_close_matches(str(key)[:100], known, n=1)), None)


def raise_conflicts(conflicts: Iterable[tuple[Place, str]]) -> None:
    """Raise one error that lists these conflicts between keys, if there are any.

    A validator's `ValueError` could report only one of them.
    """
    errors = [
        InitErrorDetails(type=PydanticCustomError(_CONFLICT, "{why}", {"why": why}), loc=place, input=None)
        for place, why in conflicts
    ]
    if errors:
        raise ValidationError.from_exception_data("config", errors, hide_input=True)


def _is_inherited(document: Any, location: Place) -> bool:
    """Whether a fault is in an argument that a query inherits. It is reported where it is written."""
    match location:
        case "queries", str(name), "arguments", argument, *_:
            query = object_at(document, "queries", name)
            return "extends" in query and argument not in object_at(query, "arguments")
    return False


def _place_of(document: Any, details: ErrorDetails) -> Place:
    """Return the path to the fault, without the steps that pydantic adds for the members of a union."""
    steps = []
    for step in details["loc"]:
        if step in document if isinstance(document, Mapping) else _is_index(step, document):
            document = document[step]
            steps.append(step)
    return (*steps, details["loc"][-1]) if details["type"] == "missing" else tuple(steps)


def _is_index(step: int | str, value: object) -> bool:
    return isinstance(value, list) and isinstance(step, int)


def _unknown_key(details: ErrorDetails) -> UnknownKey | UnknownBlockError | None:
    given = details["input"], details.get("ctx", {}).get("error")
    return next((one for one in given if isinstance(one, UnknownKey | UnknownBlockError)), None)


def _message(details: ErrorDetails) -> str:
    context = details.get("ctx", {})
    if given := _unknown_key(details):
        if meant := _closest_key(details["loc"][-1], given.known):
            return f"there is no such key. Did you mean {meant}?"
        is_block = isinstance(given, UnknownBlockError)
        advice = ". If a plug-in or a feature adds this block, it is not installed" if is_block else ""
        return f"there is no such key. The keys here are {', '.join(given.known)}{advice}"
    match details["type"]:
        case "missing":
            return MISSING_KEY
        case "model_type" | "model_attributes_type" | "dict_type":
            return NOT_AN_OBJECT
        case "list_type" | "tuple_type":
            return "should be a list"
        case "string_type" | "path_type":
            return "should be a string in double quotes"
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
