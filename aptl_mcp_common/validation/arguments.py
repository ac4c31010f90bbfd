"""Checks a call's arguments, and names each mistake so that an agent can correct it."""

import json
import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from ..errors import ToolError, suggestion
from ..util.nesting import MAX_NESTING, nested_deeper_than
from .schemas import Schema, portable_schema, types_of

if TYPE_CHECKING:
    import jsonschema

_MAX_LISTED_MISTAKES = 8


class Arguments:
    """The arguments of one tool. It holds their JSON Schema, and validates each call against it."""

    def __init__(self, declared: type[BaseModel] | Schema | None) -> None:
        self._model = declared if isinstance(declared, type) else None
        schema = declared.model_json_schema() if isinstance(declared, type) else declared or {}
        self.schema = {"additionalProperties": False, **portable_schema(schema)}

    def parse(self, given: Mapping[str, Any]) -> Any:
        """Validate a call's arguments, and return them as the tool's model or as a dict with defaults.

        Raises:
            ToolError: The arguments are invalid. The message lists the mistakes.
        """
        properties = self.schema["properties"]
        # Some clients send null for every argument that the model left out.
        values = {
            name: _coerce(value, properties.get(name, {}))
            for name, value in given.items()
            if value is not None
        }
        _raise_if_any(self._missing_or_unknown(values))
        if nested_deeper_than(MAX_NESTING, values):
            _raise_if_any([f"They are nested more than {MAX_NESTING} levels deep."])
        if self._model is None:
            _raise_if_any(map(_describe, self._validator.iter_errors(values)))
            defaults = {
                name: deepcopy(one["default"]) for name, one in properties.items() if "default" in one
            }
            return defaults | values
        try:
            return self._model.model_validate_json(json.dumps(values), strict=True)
        except ValidationError as error:
            mistakes = [f"{_path_prefix(one['loc'])}{one['msg']}." for one in error.errors()]
            raise _invalid_arguments(mistakes) from None

    def _missing_or_unknown(self, values: Mapping[str, Any]) -> list[str]:
        known = self.schema["properties"]
        mistakes = [f"{name} is required." for name in self.schema.get("required", ()) if name not in values]
        unknown = [name for name in values if name not in known]
        if unknown and self.schema["additionalProperties"] is False:
            mistakes += [
                f"{name[:100]} is not an argument.{suggestion(name, known)}"
                for name in unknown[: _MAX_LISTED_MISTAKES // 2]
            ]
            mistakes.append(f"This tool takes: {', '.join(known) or 'nothing'}.")
        return mistakes

    @cached_property
    def _validator(self) -> "jsonschema.Draft202012Validator":
        import jsonschema  # it is slow to import, and tools with pydantic models never need it

        return jsonschema.Draft202012Validator(self.schema)


def _coerce(value: Any, schema: Schema) -> Any:
    """Convert a value to its declared type, as some clients send every value as JSON text.

    An argument that may be a string stays one, unless it may also be an object and holds one as JSON.
    """
    types = types_of(schema)
    if isinstance(value, float) and value.is_integer() and "integer" in types:
        return int(value)
    if not isinstance(value, str):
        return value
    if "string" in types:
        types = ["object"] if "object" in types else []
    if not types:
        return value
    try:
        parsed = json.loads(value, parse_constant=_finite_float, parse_float=_finite_float)
    except (ValueError, RecursionError):
        return value
    if isinstance(parsed, float):
        parsed = _coerce(parsed, schema)
    schema_types_of = {
        dict: {"object"},
        list: {"array"},
        bool: {"boolean"},
        int: {"integer", "number"},
        float: {"number"},
    }
    return parsed if schema_types_of.get(type(parsed), set()).intersection(types) else value


def _finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("JSON has no such number")
    return number


def _describe(error: "jsonschema.ValidationError") -> str:
    # jsonschema's message begins with the value, which may be long or secret.
    return (
        f"{_path_prefix(error.absolute_path)}{error.message.replace(repr(error.instance), 'the value', 1)}."
    )


def _path_prefix(steps: Iterable[str | int]) -> str:
    path = ".".join(map(str, steps))
    return f"{path}: " if path else ""


def _raise_if_any(mistakes: Iterable[str]) -> None:
    if found := [mistake for mistake, _ in zip(mistakes, range(_MAX_LISTED_MISTAKES), strict=False)]:
        raise _invalid_arguments(found)


def _invalid_arguments(mistakes: list[str]) -> ToolError:
    return ToolError(f"Invalid arguments. {' '.join(mistakes[:_MAX_LISTED_MISTAKES])}")
