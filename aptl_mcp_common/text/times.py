"""Parses the times that people type, and formats the times in replies."""

import re
from datetime import UTC, date, datetime, time, timedelta

_SECONDS_PER_UNIT = {
    name: seconds
    for names, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86_400,
        "w week weeks": 604_800,
    }.items()
    for name in names.split()
}
_AGO = re.compile(r"(?:now ?- ?|-|last )?(\d{1,9}(?:\.\d+)?) ?([a-z]+)(?: ago)?")
_FROM_NOW = re.compile(r"(?:in |\+)?(\d{1,9}(?:\.\d+)? ?[a-zA-Z]+)")
_EPOCH = re.compile(r"\d{9,10}(\.\d+)?|(?P<milliseconds>\d{12,13})")
_DATE_AND_TIME = re.compile(r"\d{4}-?(?:\d\d-?\d\d|w\d\d(?:-?\d)?)[t _]\d[\d:.,+ -]*(?:z|utc|gmt)?")
_DAYS_BACK = {"today": 0, "yesterday": 1}


def iso(moment: datetime) -> str:
    """Format a time as ISO 8601 with milliseconds, and with `Z` for UTC."""
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(given: object, now: datetime) -> datetime | date:
    """Parse an age, an epoch time, a date or an ISO time. A time without an offset is in UTC.

    Returns a `datetime` in UTC, or a `date` if a whole day was given.

    Raises:
        ValueError: The text has none of these forms.
    """
    typed = " ".join(str(given).split())
    text = typed.lower()
    try:
        if text == "now":
            return now
        if text in _DAYS_BACK:
            return now.date() - timedelta(days=_DAYS_BACK[text])
        if epoch := _EPOCH.fullmatch(text):
            return datetime.fromtimestamp(float(text) / (1000 if epoch["milliseconds"] else 1), UTC)
        if (ago := _AGO.fullmatch(text)) and not typed.endswith("M"):  # M could mean months or minutes
            return now - timedelta(seconds=float(ago[1]) * _SECONDS_PER_UNIT[ago[2]])
        if len(text) <= len("2025-01-31"):
            return date.fromisoformat(text)
        # Python takes any character as the separator, and would read 2025-01-31+01:00 as one in the morning.
        if not _DATE_AND_TIME.fullmatch(text):
            raise ValueError(text)
        moment = datetime.fromisoformat(re.sub(r" ?(UTC|GMT|Z)$", "Z", text.upper()))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, KeyError, OverflowError):
        raise ValueError(
            "give an age (30s, 15m, 2h, 7d, 1w), a date (2025-01-31) or an ISO time (2025-01-31T09:30+01:00)"
        ) from None


def parse_deadline(given: str, now: datetime) -> datetime:
    """Parse a time in the future: a duration from now, an ISO time, or a date, which means its end in UTC.

    Raises:
        ValueError: The text has none of these forms, or the time has passed.
    """
    duration = _FROM_NOW.fullmatch(given.strip())
    try:
        parsed = parse_time(duration[1] if duration else given, now)
        if not isinstance(parsed, datetime):
            parsed = datetime.combine(parsed + timedelta(days=1), time(), UTC)
        deadline = now + (now - parsed) if duration else parsed
    except (ValueError, OverflowError):
        raise ValueError(
            "give a duration (90m, 8h, 7d), a date (2031-01-31) or an ISO time (2031-01-31T17:00+01:00)"
        ) from None
    if deadline <= now:
        raise ValueError(f"{iso(deadline)} has already passed")
    return deadline
