"""Where all the events went."""

from array import array
from bisect import insort
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...sensors.events import Event
from ..actions import Action
from ..evidence import Evidence

MAX_SAMPLES = 100
"""How many events are kept for each action and verdict. The earliest are kept, and all are counted."""
MAX_LIKE_SAMPLES = 10
"""An event of a flood, or one that is no alert, is kept only if it is among this many earliest."""

Origin = Literal["action", "login", "baseline", "other", "red", "unexplained"]
"""What explains an event. `other` is noise that is neither our own login nor routine. Nothing explains the
last two, of which `red` is from red's address."""


class Hit(NamedTuple):
    """An event that was given to an action."""

    time: float
    """When the sensor reported it, with any error of its clock taken off."""
    evidence: Evidence | None
    event: Event


@dataclass(slots=True)
class Tally:
    """A count of events by rule, with the earliest few."""

    counts: dict[str, int] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    samples: list[Hit] = field(default_factory=list)
    is_blocked: bool = False

    @property
    def total(self) -> int:
        return sum(self.counts.values())

    def count(self, event: Event, times: int) -> None:
        self.counts[event.rule_id] = self.counts.get(event.rule_id, 0) + times
        self.titles.setdefault(event.rule_id, event.rule_name)
        self.is_blocked |= event.is_blocked

    def keep(self, hit: Hit, among: int) -> bool:
        """Keep a hit if it is among the earliest, and return whether it is."""
        if len(self.samples) >= among and hit.time >= self.samples[among - 1].time:
            return False
        insort(self.samples, hit, key=lambda one: one.time)
        del self.samples[MAX_SAMPLES:]
        return True


@dataclass(eq=False, slots=True)
class Fate:
    """What became of an event. The other events of its session share it."""

    origin: Origin
    reason: str = ""
    """Why it is noise."""
    action: Action | None = None
    evidence: Evidence | None = None
    rivals: tuple[Action, ...] = ()
    """The actions that fit it equally well, with the nearest in time first. Later it goes to one of them."""
    tied: tuple[Action, ...] = ()
    """The rivals that time does not tell apart. If nothing else does, it is `possible` for each."""


class Citation(NamedTuple):
    """What became of an alert that a finding of blue cites."""

    origin: Origin
    time: float
    hosts: frozenset[str]
    action: Action | None
    alert: str
    """The same for each id that the alert has."""
    techniques: tuple[str, ...]
    is_alert: bool
    """If not, it is a log record."""


class Share(NamedTuple):
    """What some of the exercise's alerts have in common."""

    origin: Origin
    action: Action | None
    is_from_red: bool
    """Whether they name an address of red as their source."""


@dataclass
class Matches:
    """The events of each action, and the alerts of none."""

    sure: defaultdict[Action, Tally] = field(default_factory=lambda: defaultdict(Tally))
    possible: defaultdict[Action, Tally] = field(default_factory=lambda: defaultdict(Tally))
    logged: defaultdict[Action, Tally] = field(default_factory=lambda: defaultdict(Tally))
    census: Counter[Share] = field(default_factory=Counter)
    """It counts each alert of the exercise once."""
    noise: Counter[tuple[str, str, str, str]] = field(default_factory=Counter)
    """How many alerts are not red's, by the reason, the rule's id and name, and the host."""
    unexplained: defaultdict[tuple[str, str], Tally] = field(default_factory=lambda: defaultdict(Tally))
    """The alerts that are neither an action's nor noise, by rule and host."""
    unidentified: Counter[str] = field(default_factory=Counter)
    """How many alerts of each rule came from red, were not routine, and held no part of any command."""
    other_times: "array[float]" = field(default_factory=lambda: array("d"))
    """When each alert came that was given to no action."""
    citations: dict[str, Citation] = field(default_factory=dict)
