"""Reads when access ends, in the forms that people type and spreadsheets save."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime

from dateutil import parser

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.text.times import parse_deadline, parse_time

_MAX_LENGTH = 100
_DEFAULTS = datetime(2000, 1, 1, 0), datetime(2004, 3, 3, 1)
"""A part that a text lacks comes from the default, and so differs between these two."""


def read_expiry(given: str, now: datetime) -> datetime | None:
    """Return the time at which access ends, or `None` for never. A date means the end of that day in UTC."""
    if given.strip().lower() in ("", "never"):
        return None
    try:
        return parse_deadline(_as_iso(given, now), now)
    except ValueError as error:
        shown = given[:_MAX_LENGTH]
        raise ConfigError(f"{shown!r} is no time at which access can expire: {error}.") from None


def _as_iso(given: str, now: datetime) -> str:
    """Rewrite a date of any local form in ISO 8601. Other text is returned as it is."""
    with suppress(ValueError):
        parse_time(given, now)
        return given
    if len(given) > _MAX_LENGTH:
        return given
    # dateutil would read UTC+2 as POSIX does, which is two hours behind UTC.
    text = re.sub(r"(?i)(?:UTC|GMT)(?=[+-]\d)", "", " ".join(given.split()))
    readings = {_reading(text)}
    if not re.match(r"\d{4}", text):  # no one writes the day between the year and the month
        readings.add(_reading(text, dayfirst=True))
        # 17/03/31 is not about 2017, but 31/03/17 may be about 2031.
        if (year_first := _reading(text, yearfirst=True)) and year_first.year >= now.year:
            readings.add(year_first)
    found = sorted(one.isoformat() for one in readings if one)
    if len(found) > 1:
        raise ValueError(f"it is ambiguous. Write {' or '.join(found)}")
    return found[0] if found else given


def _reading(text: str, *, dayfirst: bool = False, yearfirst: bool = False) -> date | None:
    """Return a `datetime` or a whole day, or `None` unless the text has a year, a month and a day."""
    try:
        one, other = (
            parser.parse(text, default=default, dayfirst=dayfirst, yearfirst=yearfirst, tzinfos=_offset)
            for default in _DEFAULTS
        )
    except (parser.ParserError, OverflowError):
        return None
    if one.date() != other.date():
        return None
    return one.replace(tzinfo=one.tzinfo or UTC) if one.hour == other.hour else one.date()


def _offset(name: str | None, seconds: int | None) -> int:
    if name and seconds is None:  # CST and IST each stand for several zones
        raise ConfigError(f"Give the time zone {name} as an offset, as in 2031-01-31 17:00 +01:00.")
    return seconds or 0
