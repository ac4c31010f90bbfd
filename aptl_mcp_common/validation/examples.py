"""Makes an example for a pattern whose schema gives none."""

import re
import string
from importlib import import_module
from typing import Any

_MAX_LENGTH = 200
_CHARACTERS = (
    "a1A" + string.ascii_lowercase + string.digits + string.ascii_uppercase + string.punctuation + " "
)
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}


class _NoExampleError(Exception):
    """The pattern has a part for which no example can be made, such as a lookahead."""


def example_for(pattern: str) -> str | None:
    """Return a short text that the pattern matches, or `None` if the pattern is too complex."""
    try:
        # The standard library has no public parser of patterns.
        return _text_of(import_module("re._parser").parse(pattern))
    except (_NoExampleError, ImportError, re.error, RecursionError):
        return None


def _text_of(parts: Any) -> str:
    text = "".join(_text_of_part(str(kind), value) for kind, value in parts)
    if len(text) > _MAX_LENGTH:
        raise _NoExampleError
    return text


def _text_of_part(kind: str, value: Any) -> str:
    match kind:
        case "AT":
            return ""
        case "LITERAL":
            return chr(value)
        case "ANY":
            return "a"
        case "NOT_LITERAL":
            return "b" if chr(value) == "a" else "a"
        case "IN":
            return _member_of(value)
        case "BRANCH":
            return _text_of(value[1][0])
        case "SUBPATTERN":
            return _text_of(value[-1])
        case "MAX_REPEAT" | "MIN_REPEAT" if value[0] <= _MAX_LENGTH:
            fewest, most, repeated = value
            return _text_of(repeated) * int(min(max(fewest, 1), most))
    raise _NoExampleError


def _member_of(members: Any) -> str:
    is_negated = str(members[0][0]) == "NEGATE"
    for character in _CHARACTERS:
        if any(_includes(str(kind), value, character) for kind, value in members) != is_negated:
            return character
    raise _NoExampleError


def _includes(kind: str, value: Any, character: str) -> bool:
    if kind == "CATEGORY":
        *words, name = str(value).split("_")
        return bool(re.match(_CATEGORIES[name], character)) != ("NOT" in words)
    if kind == "RANGE":
        return bool(value[0] <= ord(character) <= value[1])
    return kind == "LITERAL" and chr(value) == character
