"""Decides whether to retry a read-only request, and how long to wait first."""

from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .responses import RawResponse

MAX_ATTEMPTS = 3

_TRANSIENT_STATUSES = {429, 502, 503, 504}
_FIRST_DELAY_SECONDS = 0.2
_LONGEST_DELAY_SECONDS = 10**9  # a header with enough digits would be read as infinity


def retry_delay(response: "RawResponse", attempt: int) -> float | None:
    """Return the seconds to wait before another attempt, or None if there should be none."""
    if response.status not in _TRANSIENT_STATUSES or attempt >= MAX_ATTEMPTS:
        return None
    asked = retry_after(response.headers)
    return _FIRST_DELAY_SECONDS * attempt if asked is None else asked


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that `Retry-After` asks for, as a number or a date, or None if it gives neither."""
    text = headers.get("retry-after", "").strip()
    if text.replace(".", "", 1).isdecimal():
        return min(float(text), _LONGEST_DELAY_SECONDS)
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
