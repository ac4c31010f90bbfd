"""The conversions that a placeholder may apply to an argument, as in `{until|end_of_day|iso}`."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time
from functools import cache
from typing import Any
from uuid import uuid4

from .. import plugins
from ..payloads.replies import to_json
from ..text.catalogue_ids import parse_id
from ..text.times import iso, parse_time

Conversion = Callable[[Any, datetime], Any]
"""Takes a value and the time of the call. Its `ValueError` says what the caller should give instead."""


def text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value)


def texts(value: Any) -> str | list[str]:
    return list(map(text, value)) if isinstance(value, list) else text(value)


def commas(value: Any) -> Any:
    return ",".join(map(text, value)) if isinstance(value, list) else value


def bit(value: Any) -> int:
    return 1 if value else 0


def contains(value: Any) -> str:
    return starred(re.sub(r"[*?\\]", r"\\\g<0>", text(value)))


def starred(value: Any) -> str:
    return f"*{text(value)}*"


def before_port(value: Any) -> str:
    return f"[{value}]:" if ":" in str(value) else f"{value}:"


def or_uuid(value: Any) -> Any:
    return str(uuid4()) if value is None else value


def number_range(value: Any) -> str:
    """Return one whole number, or a range of two such as `10-15`, without any spaces."""
    match = re.fullmatch(r" *([0-9]{1,9}) *(?:- *([0-9]{1,9}) *)?", text(value))
    if not match:
        raise ValueError("give one whole number, or a range such as 10-15")
    low, high = match.groups()
    if high and int(low) > int(high):
        raise ValueError(f"the range is upside down. Give the lower number first: {high}-{low}")
    return f"{low}-{high}" if high else low


def technique(value: Any) -> str:
    """Return an ATT&CK technique's id as MITRE writes it, from any spelling that `parse_id` knows."""
    found = re.fullmatch(r"ATT&CK-(T[0-9.]+)", parse_id(text(value)[:100]) or "")
    if not found:
        raise ValueError("give one ATT&CK technique, such as T1110, T1110.001 or ATT&CK-T1110")
    return found[1]


def start_of(value: Any, now: datetime) -> datetime:
    """Return an argument as a moment. A bare date stands for the start of its day."""
    return _moment(value, now, time.min)


def end_of(value: Any, now: datetime) -> datetime:
    return _moment(value, now, time(23, 59, 59, 999_000))


def _moment(value: Any, now: datetime, time_of_day: time) -> datetime:
    parsed = value if isinstance(value, date) else parse_time(value, now)
    return parsed if isinstance(parsed, datetime) else datetime.combine(parsed, time_of_day, UTC)


TIME_CONVERSIONS: dict[str, Conversion] = {
    "iso": lambda value, now: iso(start_of(value, now)),
    "date": lambda value, now: start_of(value, now).date().isoformat(),
    "epoch_s": lambda value, now: int(start_of(value, now).timestamp()),
    "epoch_ms": lambda value, now: round(start_of(value, now).timestamp() * 1000),
    "end_of_day": end_of,
}
_VALUE_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "text": texts,
    "json": text,
    "commas": commas,
    "bit": bit,
    "contains": contains,
    "starred": starred,
    "before_port": before_port,
    "or_uuid": or_uuid,
    "number_range": number_range,
    "technique": technique,
}


@cache
def conversion_names() -> list[str]:
    """Return the names of our conversions, and of those that features add under the hook `conversion`."""
    return [*_VALUE_CONVERSIONS, *TIME_CONVERSIONS, *plugins.names("conversion")]


@cache
def conversion_named(name: str) -> Conversion:
    """Return a conversion. One of a feature is imported now, and takes only the value."""
    if name in TIME_CONVERSIONS:
        return TIME_CONVERSIONS[name]
    convert = _VALUE_CONVERSIONS.get(name) or plugins.load("conversion", name)
    return lambda value, now: convert(value)
