"""Reads the times that sensors and logs write, as seconds since the epoch."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache

_MONTH_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTHS = {name: f"{number:02}" for number, name in enumerate(_MONTH_NAMES, 1)}
_MONTH = "[A-Z][a-z][a-z]"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_OFFSET = r"[+-]\d\d:?\d\d"
_FORMS = (
    # Classic syslog, and Apache's error log.
    rf"(?:{_MONTH} )?(?P<month>{_MONTH})  ?(?P<day>\d\d?) (?P<clock>{_CLOCK})(?: (?P<year>20\d\d)\b)?",
    # RFC 3339, nginx's error log, and IIS.
    rf"(?P<year>\d{{4}})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T ](?P<clock>{_CLOCK})(?P<zone>Z|{_OFFSET})?",
    # Access logs.
    rf"(?P<day>\d\d?)/(?P<month>{_MONTH})/(?P<year>\d{{4}})[: ](?P<clock>{_CLOCK})(?: (?P<zone>{_OFFSET}))?",
    # The fast log of Snort and Suricata.
    rf"(?P<month>\d\d)/(?P<day>\d\d)(?:/(?P<year>\d{{4}}))?-(?P<clock>{_CLOCK})",
    # Wazuh's own header on what it is sent.
    rf"(?P<year>\d{{4}}) (?P<month>{_MONTH}) (?P<day>\d\d) (?P<clock>{_CLOCK})",
)
TIME_PATTERN = "|".join(re.sub(r"\?P<\w+>", "?:", form) for form in _FORMS)
"""A regular expression, without groups, for a time in a line of a log."""

_EPOCH = re.compile(r"\d{9,19}(?:\.\d{1,12})?")
_LAST_EPOCH_SECOND = 1e11
_ZONE_STEP = 900
_MAX_ZONE = 14 * 3600 + _ZONE_STEP / 2
_YEAR = 365.2425 * 86400
_MAX_LENGTH = 40


def seconds(stamp: str) -> float:
    """Return the time of a document. One without a zone is in UTC.

    Raises:
        ValueError: It is no time, or has no year.
    """
    with suppress(ValueError):
        if "-" in stamp:  # or else a number of seconds could pass for a date
            moment = datetime.fromisoformat(stamp)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if parsed := _parsed(stamp[:_MAX_LENGTH], None):
        return parsed[0]
    raise ValueError("It has no time that can be read.")


def logged_time(stamp: str, near: float) -> tuple[float | None, float]:
    """Return the time in a line of a log, and how much later it may really have been.

    A missing year or zone is taken to be that which puts the time nearest to `near`.
    """
    if "." in stamp and stamp[10:11] == "T":  # no two of these are the same, so the cache is no use
        try:
            if (moment := datetime.fromisoformat(stamp)).tzinfo:
                return moment.timestamp(), 0.0
        except ValueError:
            pass
    if not (parsed := _parsed(stamp[:_MAX_LENGTH], near // 2**20)):
        return None, 0.0
    time, has_zone, within = parsed
    if not has_zone and -_MAX_ZONE < near - time < _MAX_ZONE:
        time += (near - time + _ZONE_STEP / 2) // _ZONE_STEP * _ZONE_STEP
    return time, within


@lru_cache(maxsize=4096)
def _parsed(stamp: str, fortnight: float | None) -> tuple[float, bool, float] | None:
    """Return a time as if a missing zone were UTC, whether it has a zone, and its precision.

    `fortnight` is a rough time, in units of 2**20 seconds, which settles a missing year.
    """
    if _EPOCH.fullmatch(stamp):
        time, within = float(stamp), float("." not in stamp)
        while time > _LAST_EPOCH_SECOND:  # it is in milliseconds, or a smaller unit
            time, within = time / 1000, 0.0
        return time, True, within
    for form in _forms():
        if found := form.fullmatch(stamp):
            break
    else:
        return None
    parts, near = found.groupdict(), (fortnight or 0) * 2**20
    month, clock, zone = _MONTHS.get(parts["month"], parts["month"]), parts["clock"], parts.get("zone")
    after_year = f"-{month}-{parts['day']:0>2}T{clock}{zone or 'Z'}"
    this_year = 1970 + int(near // _YEAR)
    for year in [parts["year"]] if parts["year"] else (this_year, this_year - 1, this_year + 1):
        try:
            time = datetime.fromisoformat(f"{year}{after_year}").timestamp()
        except ValueError:
            continue
        if parts["year"] or (fortnight and abs(time - near) <= _YEAR / 2 + 86400):
            return time, bool(zone), float(len(clock) == len("00:00:00"))
    return None


@cache
def _forms() -> list[re.Pattern[str]]:
    return [re.compile(form, re.ASCII) for form in _FORMS]
