"""Describes each mistake in a call's arguments: what was wanted, with an example where one helps."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..payloads.replies import to_json
from .schemas import PATTERN_HINT, Schema, types_of

if TYPE_CHECKING:
    import jsonschema

_TYPE_WORDS = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": 'a list, such as ["a", "b"]',
    "object": 'an object, such as {"name": "value"}',
    "null": "null",
}

_MAX_EXAMPLE_LENGTH = 200
_CHARACTERS = (
    "a1A" + string.ascii_lowercase + string.digits + string.ascii_uppercase + string.punctuation + " "
)
_CATEGORIES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}


def describe_schema_error(error: "jsonschema.ValidationError") -> str:
    """Describe a mistake that jsonschema found."""
    schema = error.schema if isinstance(error.schema, Mapping) else {}
    if error.validator == "pattern":
        wanted = _wanted_form(schema)
    elif error.validator == "type":
        wanted = f"{_message_of(error)} Give {_wanted_type(schema)}.{_description(schema)}"
    elif error.validator in ("anyOf", "oneOf") and error.context:
        options = " Or: ".join(dict.fromkeys(map(describe_schema_error, error.context[:3])))
        return options + _description(schema)
    elif error.validator in ("minLength", "maxLength", "minItems", "maxItems"):
        bound = "at least" if str(error.validator).startswith("min") else "at most"
        unit = "character" if str(error.validator).endswith("Length") else "item"
        count = error.validator_value
        wanted = f"{_message_of(error)} Give {bound} {count} {unit}{'s' * (count != 1)}."
    elif error.validator == "additionalProperties" and "patternProperties" in schema:
        wanted = "a key is not allowed here. The tool's schema says which are."
    else:
        wanted = _message_of(error)
    return _path_prefix(error.absolute_path) + wanted


def describe_model_error(error: Mapping[str, Any], schema: Schema) -> str:
    """Describe a mistake that pydantic found, in arguments that have this schema."""
    if error["type"] == "string_pattern_mismatch":
        wanted = _wanted_form({**_schema_at(error["loc"], schema), "pattern": error["ctx"]["pattern"]})
    else:
        wanted = f"{error['msg'].removeprefix('Value error, ').rstrip('.')}."
    if error["type"].endswith(("_type", "_parsing", "_from_float")):  # the description has the unit or form
        wanted += _description(_schema_at(error["loc"], schema))
    return _path_prefix(error["loc"]) + wanted


def _message_of(error: "jsonschema.ValidationError") -> str:
    # jsonschema's message begins with the value, which may be long or secret.
    return f"{error.message.replace(repr(error.instance), 'the value', 1)}."


def _wanted_form(schema: Schema) -> str:
    if hint := schema.get(PATTERN_HINT):
        return f"give {hint}."
    examples = schema.get("examples") or [example_for(schema["pattern"])]
    such_as = "" if examples[0] is None else f" Give text such as {to_json(examples[0])}."
    return f"the value does not match the pattern in the tool's schema.{such_as}{_description(schema)}"


def _wanted_type(schema: Schema) -> str:
    return ", or ".join(_TYPE_WORDS[kind] for kind in types_of(schema))


def _description(schema: Schema) -> str:
    return f" {schema['description'][:300]}" if schema.get("description") else ""


def _schema_at(steps: Sequence[str | int], schema: Schema) -> Schema:
    for step in steps:
        inner = schema.get("items") if isinstance(step, int) else schema.get("properties", {}).get(step)
        schema = inner if isinstance(inner, Mapping) else {}
    return schema


def _path_prefix(steps: Iterable[str | int]) -> str:
    path = ".".join(map(str, steps))
    return f"{path}: " if path else ""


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
    if len(text) > _MAX_EXAMPLE_LENGTH:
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
        case "MAX_REPEAT" | "MIN_REPEAT" if value[0] <= _MAX_EXAMPLE_LENGTH:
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
