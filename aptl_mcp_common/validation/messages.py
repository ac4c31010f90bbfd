"""Describes each mistake in a call's arguments: what was wanted, with an example where one helps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..payloads.replies import to_json
from .examples import example_for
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
