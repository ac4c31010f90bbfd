"""Decides whether to retry a read-only request, and how long to wait first."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from .responses import Response

MAX_ATTEMPTS = 3

_TRANSIENT_STATUSES = {429, 502, 503, 504}
_FIRST_DELAY_SECONDS = 0.2


def retry_delay(response: Response, attempt: int) -> float | None:
    """Return the seconds to wait before another attempt, or None if there should be none."""
    if response.status not in _TRANSIENT_STATUSES or attempt >= MAX_ATTEMPTS:
        return None
    retry_after = response.headers.get("retry-after", "").strip()
    if retry_after.replace(".", "", 1).isdecimal():
        return float(retry_after)
    try:
        moment = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return _FIRST_DELAY_SECONDS * attempt
    return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
