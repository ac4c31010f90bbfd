"""Notices OpenSearch's closed indices, which a pattern leaves out of a search without a word.

A search that asks for them too costs no more, and is refused if there is one. Only then is it sent again.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from aptl_mcp_common.errors import ToolError

WITH_CLOSED = {"expand_wildcards": "open,closed"}
ONLY_OPEN = {"expand_wildcards": "open"}

_DAY = re.compile(r"\d{4}\.\d\d\.\d\d\Z")


def without_closed(params: dict[str, Any], error: ToolError) -> tuple[dict[str, Any], str] | None:
    """Return the parameters to search again with, and a warning, if a closed index is why a search failed."""
    if WITH_CLOSED.items() <= params.items() and (closed := closed_index_in(error)):
        return params | ONLY_OPEN, closed_index_warning(closed)
    return None


def closed_index_in(error: ToolError) -> str | None:
    """Return the name of the closed index for which a search was refused, if that was the reason."""
    match error.details.get("data"):
        case {"error": {"type": "index_closed_exception", "index": str(name)}}:
            return name
    return None


def closed_index_warning(name: str) -> str:
    return (
        f"The index {name[:255]} is closed, and others may be, so results from there are missing. "
        "The operator opens one with POST /INDEX/_open."
    )


def closed_during(resolved: Any, since: float, until: float) -> Iterator[str]:
    """Yield the closed indices, in an answer of `/_resolve/index`, that may have records of a period.

    One that is named after a day has the records from that day until the next index begins.
    """
    first, last = (f"{datetime.fromtimestamp(moment, UTC):%Y.%m.%d}" for moment in (since, until))
    dated = [(one, _DAY.search(one["name"])) for one in resolved["indices"]]
    for index, day in dated:
        if "closed" not in index["attributes"]:
            continue
        series = _DAY.sub("", index["name"])
        days = (other[0] for _, other in dated if other and other.string[: other.start()] == series)
        if not day or (day[0] <= last and not any(day[0] < other <= first for other in days)):
            yield index["name"]
