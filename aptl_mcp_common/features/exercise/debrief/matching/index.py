"""Finds the actions that have a key and ran at about a given time."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable
from typing import Generic, TypeVar

from ..actions import Action

K = TypeVar("K", bound=Hashable)

_MAX_CANDIDATES = 64
"""Bounds the work for one event. Of more actions than this at once, the latest are considered."""


class _Group:
    """Actions of similar length, in the order in which they began."""

    def __init__(self) -> None:
        self.longest = 0.0
        self.starts: list[float] = []
        self.spans: list[tuple[float, Action]] = []


class ActionIndex(Generic[K]):
    """Actions by key. They must be added in the order of their start times."""

    def __init__(self) -> None:
        # Actions are grouped by length, so that one long job does not widen the search for all short ones.
        self._groups: dict[K, defaultdict[int, _Group]] = {}

    def add(self, key: K, action: Action, end: float) -> None:
        length = end - action.start
        magnitude = -1 if math.isinf(length) else int(math.log(max(length, 1), 16))
        group = self._groups.setdefault(key, defaultdict(_Group))[magnitude]
        group.longest = max(group.longest, length)
        group.starts.append(action.start)
        group.spans.append((end, action))

    def overlapping(self, key: K, since: float, until: float) -> list[Action]:
        """Return the actions with this key that ran at some time between `since` and `until`."""
        found: list[Action] = []
        if groups := self._groups.get(key):
            for group in groups.values():
                last = bisect_right(group.starts, until)
                first = max(bisect_left(group.starts, since - group.longest, 0, last), last - _MAX_CANDIDATES)
                if first < last:
                    found += [action for end, action in group.spans[first:last] if end >= since]
        return found

    def count(self, key: K) -> int:
        return sum(len(group.starts) for group in self._groups.get(key, {}).values())
