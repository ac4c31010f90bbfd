"""Tells what the saved responses of a search lack."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from aptl_mcp_common.features.soc.faults import gaps_in_search

from .damage import Damage, times_shown
from .values import Document, as_object, number, text

_CUT = "A search's response in it is cut short."
_UNFINISHED = "A search in it had not finished."


@dataclass
class _Page:
    ids: set[int] = field(default_factory=set)
    """The hashes of its hits' indices and ids."""
    first: float = math.inf
    last: float = -math.inf
    is_by_time: bool = True


class SavedSearches:
    """The responses in one file. Those with the same total are taken for pages of one search."""

    def __init__(self) -> None:
        self._page = _Page()
        self._searches: defaultdict[tuple[int, bool], list[_Page]] = defaultdict(list)
        self._total = (0, False)
        self.faults: dict[str, None] = {}
        """Why any hit may be missing."""

    def add_hit(self, hit: Any) -> None:
        page, hit = self._page, as_object(hit)
        page.ids.add(hash((text(hit.get("_index")), text(hit.get("_id")) or id(page) + len(page.ids))))
        key = hit["sort"][0] if type(hit.get("sort")) is list and hit["sort"] else None
        if (
            page.is_by_time
            and type(key) is int
            and any(abs(key / 1000 - one) < 1 for one in times_shown(hit))
        ):
            page.first, page.last = min(page.first, key / 1000), max(page.last, key / 1000)
        else:
            page.is_by_time = False

    def end_page(self, response: Document) -> None:
        """Take what the response of the latest hits says about them."""
        page, self._page = self._page, _Page()
        if not response:
            self.faults[_CUT] = None
            return
        wrapper = as_object(response.get("result")) or response  # Kibana's
        if wrapper.get("isPartial") or wrapper.get("isRunning"):
            self.faults[_UNFINISHED] = None
        response = as_object(wrapper.get("rawResponse")) or response
        self.faults |= dict.fromkeys(gaps_in_search(response))
        total = as_object(response.get("hits")).get("total")
        if total is not None:  # a later page may be asked not to count again
            counted = total if type(total) is dict else {"value": total}
            self._total = number(counted.get("value")), counted.get("relation", "eq") == "eq"
        self._searches[self._total].append(page)

    def damage(self) -> Iterator[Damage]:
        """Yield the times that a search's pages are not known to cover, if they lack some of its hits."""
        for (total, is_exact), pages in self._searches.items():
            saved = len(set().union(*(page.ids for page in pages)))
            # Without an exact total, only an empty page shows that the end was reached.
            if saved >= total and (is_exact or not pages[-1].ids):
                continue
            of_total = f"{saved:,} of a search's {total:,}{'' if is_exact else ' or more'} hits"
            reason = f"It holds only {of_total if total else 'some pages of a search'}. Save them all."
            since = -math.inf
            for page in sorted(
                (one for one in pages if one.is_by_time and one.ids), key=lambda one: one.first
            ):
                if page.first > since:
                    yield Damage(since, page.first, reason)
                since = max(since, page.last)
            yield Damage(since, math.inf, reason)
