"""Checks a call's arguments, and names each mistake so that an agent can correct it."""

import json
import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from ..errors import ToolError, suggestion
from .schemas import Schema, portable_schema, types_of

if TYPE_CHECKING:
    import jsonschema

MAX_NESTING = 64
_MISTAKES_LISTED = 8


class Arguments:
    """The arguments of one tool: their schema for clients, and the check of a call."""

    def __init__(self, declared: type[BaseModel] | Schema | None) -> None:
        self._model = declared if isinstance(declared, type) else None
        schema = declared.model_json_schema() if isinstance(declared, type) else declared or {}
        self.schema = {"additionalProperties": False, **portable_schema(schema)}

    def parse(self, given: Mapping[str, Any]) -> Any:
        """What the tool's handler takes: an instance of its model, or a dict with defaults filled."""
        properties = self.schema["properties"]
        # Some clients send null for every argument that the model left out.
        values = {
            name: _as_declared(value, properties.get(name, {}))
            for name, value in given.items()
            if value is not None
        }
        _refuse(self._misnamed(values))
        if nested_deeper_than(MAX_NESTING, values):
            _refuse([f"They are nested more than {MAX_NESTING} levels deep."])
        if self._model is None:
            _refuse(map(_describe, self._validator.iter_errors(values)))
            defaults = {
                name: deepcopy(one["default"]) for name, one in properties.items() if "default" in one
            }
            return defaults | values
        try:
            return self._model.model_validate_json(json.dumps(values), strict=True)
        except ValidationError as error:
            mistakes = [f"{_place(one['loc'])}{one['msg']}." for one in error.errors()]
            raise _refusal(mistakes) from None

    def _misnamed(self, values: Mapping[str, Any]) -> list[str]:
        known = self.schema["properties"]
        mistakes = [f"{name} is required." for name in self.schema.get("required", ()) if name not in values]
        unknown = [name for name in values if name not in known]
        if unknown and self.schema["additionalProperties"] is False:
            mistakes += [
                f"{name[:100]} is not an argument.{suggestion(name, known)}"
                for name in unknown[: _MISTAKES_LISTED // 2]
            ]
            mistakes.append(f"This tool takes: {', '.join(known) or 'nothing'}.")
        return mistakes

    @cached_property
    def _validator(self) -> "jsonschema.Draft202012Validator":
        import jsonschema  # slow to import, and servers for containers never need it

        return jsonschema.Draft202012Validator(self.schema)


def nested_deeper_than(limit: int, value: object) -> bool:
    level = [value]
    for _ in range(limit + 1):
        containers = [one for one in level if isinstance(one, dict | list)]
        if not containers:
            return False
        level = [child for one in containers for child in (one.values() if isinstance(one, dict) else one)]
    return True


def _as_declared(value: Any, schema: Schema) -> Any:
    """Undo a client's habit of sending any value as JSON text. Declared text stays text."""
    kinds = types_of(schema)
    if isinstance(value, float) and value.is_integer() and "integer" in kinds:
        return int(value)
    if not isinstance(value, str):
        return value
    if "string" in kinds:
        kinds = ["object"] if "object" in kinds else []
    if not kinds:
        return value
    try:
        parsed = json.loads(value, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        return value
    if isinstance(parsed, float):
        parsed = _as_declared(parsed, schema)
    fits = {
        dict: {"object"},
        list: {"array"},
        bool: {"boolean"},
        int: {"integer", "number"},
        float: {"number"},
    }
    return parsed if fits.get(type(parsed), set()).intersection(kinds) else value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("JSON has no such number")
    return number


def _describe(error: "jsonschema.ValidationError") -> str:
    # The library's message opens with the value, which may be long or secret.
    return f"{_place(error.absolute_path)}{error.message.replace(repr(error.instance), 'the value', 1)}."


def _place(steps: Iterable[str | int]) -> str:
    path = ".".join(map(str, steps))
    return f"{path}: " if path else ""


def _refuse(mistakes: Iterable[str]) -> None:
    if found := [mistake for mistake, _ in zip(mistakes, range(_MISTAKES_LISTED), strict=False)]:
        raise _refusal(found)


def _refusal(mistakes: list[str]) -> ToolError:
    return ToolError(f"Invalid arguments. {' '.join(mistakes[:_MISTAKES_LISTED])}")
