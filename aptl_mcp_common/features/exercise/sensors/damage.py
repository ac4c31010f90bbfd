"""The spans of time in which a source may lack events, and how a reading went."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from .times import seconds

MAX_DAMAGE = 200
_MAX_NAMED = 3
_STAMP = re.compile(rb'"(@?timestamp|start)" ?: ?\[?"([^"]{19,40})"')


class Damage(NamedTuple):
    """Events of this span may be missing. Its ends are seconds on the sensor's clock, and may be infinite."""

    since: float
    until: float
    reason: str


@dataclass(kw_only=True)
class Outcome:
    """How the reading of a source, or of a part of one, went. It can be sent to another process."""

    events: int = 0
    failures: list[str] = field(default_factory=list)
    """Why any event may be missing. While there is a reason, no action can be called missed."""
    damage: list[Damage] = field(default_factory=list)
    """Where events may be missing, in the order found. Beyond `MAX_DAMAGE`, the nearest are joined."""
    damaged_places: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return not (self.failures or self.damage)

    @property
    def warnings(self) -> list[str]:
        """The failures, a few sentences for all the damage, and the notes."""
        named = self.damage[:_MAX_NAMED]
        reasons = list(dict.fromkeys(one.reason for one in named))
        if (others := self.damaged_places - len(named)) > 0:
            reasons.append(f"It cannot be read in {others:,} more {'place' if others == 1 else 'places'}.")
        return [*self.failures, *([" ".join(reasons)] if reasons else []), *self.notes]

    def merge(self, later: "Outcome") -> None:
        """Add the outcome of the source's next part."""
        self.events += later.events
        self.failures += [one for one in later.failures if one not in self.failures]
        self.notes += [one for one in later.notes if one not in self.notes]
        self.add_damage(later.damage, later.damaged_places)

    def add_damage(self, damage: list[Damage], places: int) -> None:
        self.damage += damage
        self.damaged_places += places
        if len(self.damage) > MAX_DAMAGE:
            self.damage[_MAX_NAMED:] = _joined(self.damage[_MAX_NAMED:], MAX_DAMAGE * 3 // 4)


def _joined(damage: list[Damage], most: int) -> list[Damage]:
    """Return at most so many spans that cover all of these, and leave the widest gaps between them open."""
    spans: list[Damage] = []
    for one in sorted(damage):
        if spans and one.since <= spans[-1].until:
            spans[-1] = spans[-1]._replace(until=max(one.until, spans[-1].until))
        else:
            spans.append(one)
    by_gap = sorted(range(1, len(spans)), key=lambda at: spans[at - 1].until - spans[at].since)
    cuts = [0, *sorted(by_gap[: most - 1]), len(spans)]
    return [spans[first]._replace(until=spans[end - 1].until) for first, end in pairwise(cuts)]


def times_shown(piece: Any) -> list[float]:
    """Return the times that are legible in a document, or in the bytes of a damaged one."""
    found = _STAMP.findall(piece if isinstance(piece, bytes) else _encoded(piece))
    times = []
    # A flow's start counts too, but another `start` could be that of anything.
    for _, stamp in found if any(key != b"start" for key, _ in found) else ():
        with suppress(ValueError):
            times.append(seconds(stamp.decode()))
    return times


def span_of(times: list[float]) -> tuple[float, float]:
    """Return the span that holds these times, or all time if there are none."""
    return min(times, default=-math.inf), max(times, default=math.inf)


def _encoded(document: Any) -> bytes:
    try:
        return msgspec.json.encode(document)
    except (TypeError, ValueError, RecursionError):
        return b""
