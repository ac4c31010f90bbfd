"""Matches a schema's patterns in linear time, with the Rust engine that pydantic ships.

Like Python's engine, it takes `\\w`, `\\d` and `\\s` to cover all of Unicode. It has no lookarounds or
back-references, so a pattern with those needs Python's engine, which can take exponential time.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

Matcher = Callable[[str], object]

# One piece of a pattern: an escape, a character class, or a possessive quantifier.
_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(?P<possessive>[*+?}]\+)", re.DOTALL)
# Python takes these literally. Rust reads \< and \> as word boundaries, and the rest as set operators.
_LITERAL_IN_PYTHON = re.compile(r"\\([<>])|\\.|(?<=.)([\[&~])", re.DOTALL)


def search(pattern: str, text: str) -> bool:
    """Whether the pattern occurs in the text. This takes linear time if the pattern has a linear matcher."""
    if matcher := linear_matcher(pattern):
        return bool(matcher(text.encode(errors="replace").decode()))  # Rust refuses half a surrogate pair
    return bool(re.search(pattern, text))


def fullmatch(pattern: str, text: str) -> bool:
    """Whether all of the text matches. This takes linear time if `whole(pattern)` has a linear matcher."""
    if linear_matcher(whole(pattern)):
        return search(whole(pattern), text)
    return bool(re.fullmatch(pattern, text))


def whole(pattern: str) -> str:
    """Anchor a pattern for the linear engine, whose `$` does not match before a last line break."""
    return f"^(?:{pattern})$"


@cache
def linear_matcher(pattern: str) -> Matcher | None:
    """Return a function that searches a text in linear time, or `None` if the pattern allows none."""
    if any(piece["possessive"] or "--" in piece[0] for piece in _PIECE.finditer(pattern)):
        return None  # the two engines read these differently
    translated = _PIECE.sub(lambda piece: _LITERAL_IN_PYTHON.sub(_as_literal, piece[0]), pattern)
    try:
        schema = core_schema.str_schema(pattern=translated, regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError:
        return None


def _as_literal(match: re.Match[str]) -> str:
    character = match[1] or match[2]
    return rf"\x{ord(character):02x}" if character else match[0]


def patterns_in(schema: object) -> Iterator[str]:
    """Yield the patterns of a JSON Schema, at any depth."""
    for node in nodes_of(schema):
        if isinstance(pattern := node.get("pattern"), str):
            yield pattern
        if isinstance(by_pattern := node.get("patternProperties"), Mapping):
            yield from by_pattern


def backtracking_patterns_in(model_schema: object) -> Iterator[re.Pattern[str]]:
    """Yield the patterns that a pydantic model, given as its core schema, matches with Python's engine."""
    nodes = list(nodes_of(model_schema))
    uses_python = any(node.get("regex_engine") == "python-re" for node in nodes)
    for node in nodes:
        pattern = node.get("pattern")
        if isinstance(pattern, re.Pattern) or (uses_python and isinstance(pattern, str)):
            yield re.compile(pattern)


def nodes_of(schema: object) -> Iterator[Mapping[str, object]]:
    """Yield every object in a schema, at any depth."""
    if isinstance(schema, Mapping):
        yield schema
    if isinstance(schema, Mapping | list | tuple):
        for child in schema.values() if isinstance(schema, Mapping) else schema:
            yield from nodes_of(child)
