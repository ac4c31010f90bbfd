"""The conversions that a placeholder may apply to an argument, as in `{until|end_of_day|iso}`."""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any

from ... import plugins
from ...text.times import iso
from . import general, times

Conversion = Callable[[Any, datetime], Any]
"""Takes a value and the time of the call. Its `ValueError` says what the caller should give instead."""


def of_value(convert: Callable[[Any], Any]) -> Conversion:
    return lambda value, now: convert(value)


def _of_each_item(convert: Callable[[Any], Any]) -> Conversion:
    return lambda value, now: list(map(convert, value)) if isinstance(value, list) else convert(value)


TIME_CONVERSIONS: dict[str, Conversion] = {
    "iso": lambda value, now: iso(times.start_of(value, now)),
    "date": lambda value, now: times.start_of(value, now).date().isoformat(),
    "epoch_s": lambda value, now: int(times.start_of(value, now).timestamp()),
    "epoch_ms": lambda value, now: round(times.start_of(value, now).timestamp() * 1000),
    "end_of_day": times.end_of,
}
_GENERAL: dict[str, Conversion] = {
    "text": _of_each_item(general.text),
    "json": of_value(general.text),
    "commas": of_value(general.commas),
    "pad3": _of_each_item(general.pad3),
    "bit": of_value(general.bit),
    "contains": of_value(general.contains),
    "starred": of_value(general.starred),
    "before_port": of_value(general.before_port),
    "tilde": of_value(general.tilde),
    "or_uuid": of_value(general.or_uuid),
    "number_range": of_value(general.number_range),
    "technique": of_value(general.technique),
    **TIME_CONVERSIONS,
}


@cache
def all_conversions() -> dict[str, Conversion]:
    """Return the general conversions, and those that features add, by name."""
    return {name: one for table in (_GENERAL, *plugins.hooks("conversions")) for name, one in table.items()}
