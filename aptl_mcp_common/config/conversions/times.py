"""Turns an argument into a moment, where a bare date stands for the start or the end of its day."""

from datetime import UTC, date, datetime, time
from typing import Any

from ...text.times import parse_time


def start_of(value: Any, now: datetime) -> datetime:
    return _moment(value, now, time.min)


def end_of(value: Any, now: datetime) -> datetime:
    return _moment(value, now, time(23, 59, 59, 999_000))


def _moment(value: Any, now: datetime, time_of_day: time) -> datetime:
    parsed = value if isinstance(value, date) else parse_time(value, now)
    return parsed if isinstance(parsed, datetime) else datetime.combine(parsed, time_of_day, UTC)
