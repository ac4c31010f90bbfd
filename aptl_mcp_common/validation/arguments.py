"""Checks a call's arguments, and names each mistake so that an agent can correct it."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cached_property
from itertools import islice
from typing import Any

from pydantic import BaseModel, ValidationError

from ..concurrency.workers import run_in_worker
from ..errors import ToolError, suggestion
from ..payloads.sizes import MAX_VALUES, has_too_many_values, is_within
from ..text.nesting import MAX_NESTING, nested_deeper_than
from .messages import describe_model_error, describe_schema_error
from .patterns import backtracking_patterns_in, linear_matcher, nodes_of, patterns_in
from .schemas import KEEPS_NULL, Schema, defaults_of, portable_schema, types_of

MAX_CHECK_SECONDS = 10
MAX_BACKTRACKING_SECONDS = 2
"""The time for small arguments, which are slow to check only if a pattern backtracks."""

_MAX_LISTED_MISTAKES = 8
_MAX_MISTAKES_READ = 1000
_MAX_MODEL_MATCH_SECONDS = 0.02
_PLAIN_ROOT = {"type", "properties", "required", "additionalProperties", KEEPS_NULL}


class Arguments:
    """The arguments of one tool. It holds their JSON Schema, and validates each call against it."""

    def __init__(self, declared: type[BaseModel] | Schema | None) -> None:
        self._model = declared if isinstance(declared, type) else None
        schema = declared.model_json_schema() if isinstance(declared, type) else declared or {}
        self.schema = {"additionalProperties": False, **portable_schema(schema)}
        self._defaults = defaults_of(self.schema["properties"])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the schema. A worker may be unable to import a model, so it is never sent one."""
        return Arguments, (self.schema,)

    def is_quick(self, given: Mapping[str, Any]) -> bool:
        """Whether `parse` takes only a few milliseconds. If not, an event loop must use `parse_bounded`."""
        if self._model:
            return not self._model_patterns
        return not self._may_backtrack and _is_small(given)

    async def parse_bounded(self, given: Mapping[str, Any]) -> Any:
        """Do what `parse` does, with the slow part in a worker, and refuse arguments that take too long."""
        seconds = seconds_to_check(given)
        try:
            if self._model is None:
                _refuse_deep_nesting(given)  # pickle recurses
                return await run_in_worker(self.parse, given, seconds=seconds)
            # The model has to run in this process, so a worker first tries its patterns.
            values, patterns = self._coerced(given), self._model_patterns
            if await run_in_worker(self._time, patterns, values, seconds=seconds) <= _MAX_MODEL_MATCH_SECONDS:
                return self.parse(given)
        except TimeoutError:
            pass
        raise too_slow_to_check()

    def parse(self, given: Mapping[str, Any]) -> Any:
        """Validate a call's arguments, and return them as the tool's model or as a dict with defaults.

        Raises:
            ToolError: The arguments are invalid. The message lists the mistakes.
        """
        values = self._coerced(given)
        if self._model is None:
            if not self._each_fits(values):
                _raise_if_any(map(describe_schema_error, self._validator.iter_errors(values)))
            return {name: deepcopy(one) for name, one in self._defaults.items()} | values
        try:
            return self._model.model_validate_json(json.dumps(values), strict=True)
        except ValidationError as error:
            if error.error_count() > _MAX_MISTAKES_READ:
                raise _invalid_arguments([f"{error.error_count()} values do not fit the schema."]) from None
            mistakes = [describe_model_error(one, self.schema) for one in error.errors()]
            raise _invalid_arguments(mistakes) from None

    def _each_fits(self, values: Mapping[str, Any]) -> bool:
        """Whether the values are known to be valid from a check of each by itself, which is quicker."""
        validators = self._validator_of
        return self.schema.keys() <= _PLAIN_ROOT and all(
            name in validators and validators[name].is_valid(value) for name, value in values.items()
        )

    def _coerced(self, given: Mapping[str, Any]) -> dict[str, Any]:
        properties = self.schema["properties"]
        if len(given) > len(properties) + _MAX_MISTAKES_READ and self.schema["additionalProperties"] is False:
            raise _invalid_arguments([f"There are {len(given):,} of them.", self._known_arguments()])
        # Some clients send null for every argument that the model left out.
        kept = self.schema.get(KEEPS_NULL, ())
        values = {name: value for name, value in given.items() if value is not None or name in kept}
        _raise_if_any(self._missing_or_unknown(values))
        values |= {name: _coerce(values[name], one) for name, one in properties.items() if name in values}
        _refuse_deep_nesting(values)
        return values

    def _missing_or_unknown(self, values: Mapping[str, Any]) -> list[str]:
        known = self.schema["properties"]
        mistakes = [f"{name} is required." for name in self.schema.get("required", ()) if name not in values]
        unknown = [name for name in values if name not in known]
        if unknown and self.schema["additionalProperties"] is False:
            mistakes += [
                f"{name[:100]} is not an argument.{suggestion(name, known)}"
                for name in unknown[: _MAX_LISTED_MISTAKES // 2]
            ]
            mistakes.append(self._known_arguments())
        return mistakes

    def _known_arguments(self) -> str:
        return f"This tool takes: {', '.join(self.schema['properties']) or 'nothing'}."

    @cached_property
    def _validator(self) -> Any:
        # jsonschema is slow to import, and tools with pydantic models never need it.
        from .validator import LinearValidator

        return LinearValidator(self.schema)

    @cached_property
    def _validator_of(self) -> dict[str, Any]:
        # jsonschema would make these anew for every call.
        return {name: self._validator.evolve(schema=one) for name, one in self.schema["properties"].items()}

    @cached_property
    def _may_backtrack(self) -> bool:
        patterns = set(patterns_in(self.schema))
        # For this keyword, jsonschema matches the patterns itself.
        if patterns and any("unevaluatedProperties" in node for node in nodes_of(self.schema)):
            return True
        return not all(map(linear_matcher, patterns))

    @cached_property
    def _model_patterns(self) -> list[re.Pattern[str]]:
        assert self._model
        return list(backtracking_patterns_in(self._model.__pydantic_core_schema__))

    def _time(self, patterns: list[re.Pattern[str]], values: Mapping[str, Any]) -> float:
        from .validator import seconds_to_match

        return seconds_to_match(self.schema, patterns, values)


def seconds_to_check(given: Mapping[str, Any]) -> float:
    """Return the time that a worker may spend on checking these arguments."""
    return MAX_BACKTRACKING_SECONDS if _is_small(given) else MAX_CHECK_SECONDS


def too_slow_to_check() -> ToolError:
    """Return the error for arguments whose check was stopped."""
    return _invalid_arguments(
        ["They took too long to check. Send fewer or shorter values, and make each fit its pattern."]
    )


def _is_small(given: Mapping[str, Any]) -> bool:
    # A string that holds JSON may be parsed into many values.
    texts = (value for value in given.values() if isinstance(value, str))
    return is_within(given, values=300, characters=2**16) and not any(
        text.count(",") + text.count("[") > 300 and text.lstrip().startswith(("{", "[")) for text in texts
    )


def _refuse_deep_nesting(values: Mapping[str, Any]) -> None:
    if nested_deeper_than(MAX_NESTING, values):
        raise _invalid_arguments([f"They are nested more than {MAX_NESTING} levels deep."])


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
    if value.lstrip().startswith(("{", "[")) and has_too_many_values(value):
        raise _invalid_arguments([f"JSON in a string may have at most {MAX_VALUES:,} values."])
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
        type(None): {"null"},
    }
    return parsed if schema_types_of.get(type(parsed), set()).intersection(types) else value


def _finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("JSON has no such number")
    return number


def _raise_if_any(mistakes: Iterable[str]) -> None:
    if found := list(islice(mistakes, _MAX_LISTED_MISTAKES)):
        raise _invalid_arguments(found)


def _invalid_arguments(mistakes: list[str]) -> ToolError:
    return ToolError(f"Invalid arguments. {' '.join(mistakes[:_MAX_LISTED_MISTAKES])}")
