"""Refuses a call whose lower bound is above its upper bound, which a service answers with no matches."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..config.conversions import TIME_CONVERSIONS, end_of, start_of
from ..config.placeholders import placeholders_in
from ..config.queries import Query
from ..text.times import iso

_UPPER_WORD_OF = {"since": "until", "from": "to", "start": "end", "after": "before", "min": "max"}


class Ranges:
    """The pairs of a query's arguments that bound a range, such as `since` and `until`.

    They are two times, or two numbers named like `min_level` and `max_level`.
    """

    def __init__(self, query: Query) -> None:
        names = list(query.arguments or ())
        self._times = {
            one.name
            for one in (placeholders_in(query.params, query.body) if names else ())
            if TIME_CONVERSIONS.keys() & one.conversions
        }
        uppers = {
            name: "_".join(_UPPER_WORD_OF.get(word, word) for word in name.split("_")) for name in names
        }
        self._pairs = [(lower, upper) for lower, upper in uppers.items() if upper != lower and upper in names]

    def mistake_in(self, values: Mapping[str, Any], now: datetime) -> str | None:
        """Describe the first range that is upside down. The times must already be known to be valid."""
        for lower, upper in self._pairs:
            if lower not in values or upper not in values:
                continue
            low, high = values[lower], values[upper]
            if {lower, upper} <= self._times:
                if (start := start_of(low, now)) > (end := end_of(high, now)):
                    return (
                        f"{lower} ({iso(start)}) is later than {upper} ({iso(end)}), so nothing could match. "
                        f"Give the earlier time as {lower}, as in {lower}=2h, {upper}=1h."
                    )
            elif "min" in lower.split("_") and {type(low), type(high)} <= {int, float} and low > high:
                return f"{lower} is above {upper}, so nothing could match. Swap them."
        return None
