"""jsonschema's validator, with its exponential and quadratic keywords replaced by linear ones."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from .patterns import search
from .schemas import Schema

Errors = Iterator[ValidationError]


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Errors:
    if isinstance(value, str) and not search(pattern, value):
        yield ValidationError(f"the value does not match {pattern!r}")


def _pattern_properties(validator: Any, by_pattern: Schema, value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict):
        for pattern, subschema in by_pattern.items():
            for key, item in value.items():
                if search(pattern, key):
                    yield from validator.descend(item, subschema, path=key, schema_path=pattern)


def _additional_properties(validator: Any, additional: Any, value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {key: item for key, item in value.items() if not any(search(one, key) for one in patterns)}
        schema = {"properties": schema.get("properties", {})}
    yield from Draft202012Validator.VALIDATORS["additionalProperties"](validator, additional, value, schema)


def _unique_items(validator: Any, must_be_unique: bool, value: Any, schema: Schema) -> Errors:
    if must_be_unique and isinstance(value, list) and len(set(map(_canonical, value))) < len(value):
        yield ValidationError("the value has non-unique elements")


def _canonical(value: Any) -> str:
    """Return a text that two JSON values share only if they are equal. 1 equals 1.0, but not true."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


LinearValidator: Any = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique_items,
    },
)


def seconds_to_match(schema: Schema, patterns: Sequence[re.Pattern[str]], value: Any) -> float:
    """Return the CPU time that these patterns take, on the parts of `value` that the schema gives them."""
    seconds = 0.0

    def timed(validator: Any, pattern: str, text: Any, schema: Schema) -> None:
        nonlocal seconds
        started = time.process_time()
        for one in patterns:
            if one.pattern == pattern and isinstance(text, str):
                one.search(text)
        seconds += time.process_time() - started

    def timed_for_keys(validator: Any, by_pattern: Schema, entries: Any, schema: Schema) -> Errors:
        for pattern, subschema in by_pattern.items():
            for key, item in entries.items() if isinstance(entries, dict) else ():
                timed(validator, pattern, key, schema)
                yield from validator.descend(item, subschema)

    timer = validators.extend(LinearValidator, {"pattern": timed, "patternProperties": timed_for_keys})  # type: ignore[no-untyped-call]
    for _ in timer(schema).iter_errors(value):
        pass
    return seconds
