"""Finds the actions that an event may belong to, given its time.

Time only narrows the search, and is never evidence by itself.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ...sensors.events import Event
from ..actions import Action
from ..evidence import SLACK_SECONDS, Evidence, Link, Weight
from ..hosts import Hosts
from .clocks import MIN_CONTENT_SECONDS, Clock
from .index import ActionIndex
from .keys import Key, Vocabulary
from .routes import Route, Router
from .weighing import Weigher

_BACKGROUND_SURE_SECONDS = 60.0
_BACKGROUND_SECONDS = 300.0
_MAX_ACTIONS_OF_A_RARE_KEY = 4
_ANY_HOST = None

Routine = Literal["no", "its kind", "itself"]
"""How an event is like one of the baseline. Of `its kind`, nothing shows whether it is routine itself."""


@dataclass(slots=True)
class Sighting:
    """An event, or one that stands for a uniform series, and what is known about it."""

    event: Event
    route: Route
    keys: Sequence[Key]
    clock: Clock
    routine: Routine = "no"
    weights: dict[Action, Weight] = field(default_factory=dict)

    @property
    def within(self) -> float:
        """How much later than its stamp it may have been."""
        return self.event.occurred_within if self.clock.is_own_time else 0.0

    def distance(self, action: Action, time: float) -> float:
        """An event cannot come before its cause, so being early counts for more than being late."""
        if time < action.start:
            return 4 * max(0.0, action.start - time - self.within)
        return 0.0 if action.is_running else max(0.0, time - action.end)


class Linker:
    """Links events to the recorded actions."""

    def __init__(self, actions: Sequence[Action], hosts: Hosts, settle_seconds: float) -> None:
        self.router, self.vocabulary = Router(hosts, actions), Vocabulary(actions, hosts)
        self.weigher = Weigher(hosts, self.router, self.vocabulary)
        self.hosts = hosts
        self._content_seconds = max(settle_seconds, MIN_CONTENT_SECONDS)
        self._by_content, self._by_host = ActionIndex[Key](), ActionIndex[str | None]()
        self._spans: defaultdict[str | None, list[tuple[Action, float]]] = defaultdict(list)
        self._edges: dict[tuple[str | None, float, float, bool], list[float]] = {}
        for action in sorted(actions, key=lambda one: one.start):
            self._add(action)

    def sighting(self, event: Event, clock: Clock) -> Sighting:
        route = self.router.route(event)
        return Sighting(event, route, () if route.is_unrelated else self.vocabulary.keys(event), clock)

    def rare_matches(self, event: Event) -> Iterator[Action]:
        """Yield each action, of any time, with which an event shares a part that few commands have."""
        seen = self.sighting(event, Clock())
        rare = (key for key in seen.keys if self._by_content.count(key) <= _MAX_ACTIONS_OF_A_RARE_KEY)
        for evidence, action in self._by_keys(seen, list(rare), -math.inf, math.inf):
            if evidence.is_content and not action.command.is_background:
                yield action

    def timely(self, seen: Sighting, time: float) -> list[Link]:
        """Link an event to the actions that were running."""
        since, latest = time - SLACK_SECONDS, time + seen.within
        found = self._by_keys(seen, seen.keys, since, latest + SLACK_SECONDS)
        links = [link for one in found if (link := _in_context(one, seen, time, self._content_seconds))]
        if not any(link.evidence <= Evidence.NAME for link in links):
            until, known = latest + seen.clock.uncertainty, {link.action for link in found}
            hosts = (*seen.route.hosts, _ANY_HOST, *_sender_of(seen))
            near = (one for host in hosts for one in self._by_host.overlapping(host, since, until))
            found = self._weighed(seen, [one for one in dict.fromkeys(near) if one not in known])
            links += [link for one in found if (link := _in_context(one, seen, time, self._content_seconds))]
        return links

    def late(self, seen: Sighting, time: float) -> list[Link]:
        """Link an event to the actions of which it holds a part, and which ended not long before it."""
        links = self._by_keys(seen, seen.keys, time - self._content_seconds, time)
        evidence = None
        if seen.route.source and not seen.route.is_source_known:
            evidence = Evidence.UNSURE_SOURCE  # anyone might have made the same request a little later
        elif not seen.route.source and seen.clock.margin < SLACK_SECONDS:
            evidence = Evidence.LATE  # this sensor is known to be prompt
        return [
            Link(Evidence.LATE if _is_doubtful(found, action) else evidence or found, action)
            for found, action in links
            if found.is_content and action.may_run_until < time - SLACK_SECONDS
        ]

    def untimely(self, seen: Sighting, time: float) -> list[Link]:
        """Link an event to the actions of which it holds a part, although its time does not fit."""
        periods = {Evidence.LATE: (-math.inf, time)}
        if not seen.clock.pairs:
            periods[Evidence.EARLY] = (time, time + MIN_CONTENT_SECONDS)
        return [
            Link(evidence, link.action)
            for evidence, (since, until) in periods.items()
            for link in self._by_keys(seen, seen.keys, since, until)
            if link.evidence <= Evidence.NAME or link.evidence is Evidence.WORD
        ]

    def next_change(self, seen: Sighting, time: float) -> float:
        """Return the time until which the same actions are linked, each at a steadily changing distance."""
        changes = [math.inf]
        for host in (*seen.route.hosts, _ANY_HOST, *_sender_of(seen)):
            key = (host, seen.within, seen.clock.uncertainty, bool(seen.keys))
            if (edges := self._edges.get(key)) is None:
                edges = self._edges[key] = sorted(set(self._edges_of(*key)))
            position = bisect_right(edges, time)
            changes += edges[position : position + 1]
        return min(changes)

    def _edges_of(self, host: str | None, within: float, early: float, has_keys: bool) -> Iterator[float]:
        for action, end in self._spans[host]:
            start = action.start - within
            yield from (start - early, start, action.end, end + SLACK_SECONDS)
            if end > action.end or action.command.opens:
                yield from (one + _BACKGROUND_SURE_SECONDS for one in (action.start, action.end))
            if has_keys:
                yield from (start - SLACK_SECONDS, action.may_run_until + self._content_seconds)

    def _by_keys(self, seen: Sighting, keys: Sequence[Key], since: float, until: float) -> list[Link]:
        near = (action for key in keys for action in self._by_content.overlapping(key, since, until))
        return self._weighed(seen, list(dict.fromkeys(near))) if keys else []

    def _weighed(self, seen: Sighting, actions: Sequence[Action]) -> list[Link]:
        links = []
        for action in actions:
            if (weight := seen.weights.get(action)) is None:
                weight = seen.weights[action] = self.weigher.weigh(action, seen.event, seen.route)
            if isinstance(weight, Evidence):
                links.append(Link(weight, action))
        return links

    def _add(self, action: Action) -> None:
        command = action.command
        for key in self.vocabulary.keys_of_action[action]:
            self._by_content.add(key, action, action.may_run_until)
        works_on = {*action.ran_on, *command.opaque_on}
        works_on.update(one.host for parts in (command.invocations, command.files) for one in parts)
        hosts = {one for host in works_on for one in ([host] if host else self.hosts.red)}
        aims: set[str | None] = {one for end in command.endpoints for one in (end.host, end.proxy) if one}
        is_open = any(
            one.network or not self.weigher.connections.is_comparable(one) for one in command.endpoints
        )
        if (
            command.hides_target
            or is_open
            or any(map(self.router.is_unplaced, hosts))
            or command.dns_names - aims
        ):
            aims.add(_ANY_HOST)
        end = math.inf if action.is_running else min(action.may_run_until, action.end + _BACKGROUND_SECONDS)
        for host in hosts | aims:
            self._by_host.add(host, action, end)
            self._spans[host].append((action, end))


def _is_doubtful(evidence: Evidence, action: Action) -> bool:
    """Tell whether a file's later change may well be someone else's."""
    return evidence is Evidence.FILE_PATTERN or (evidence is Evidence.FILE and bool(action.exit_code))


def _sender_of(seen: Sighting) -> list[str]:
    """Return the source of an event if a command may have run there, or have been aimed at it."""
    route = seen.route
    return [route.source] if route.source and not route.red_address else []


def _in_context(link: Link, seen: Sighting, time: float, content_seconds: float) -> Link | None:
    """Weaken a link for what the baseline and the event's exact time say."""
    evidence, action = link
    if evidence is Evidence.FILE_PATTERN:
        is_during = (
            seen.distance(action, time) <= seen.clock.margin or action.start < time < action.may_run_until
        )
        if seen.routine != "no" and not (is_during and seen.clock.margin < SLACK_SECONDS):
            return Link(Evidence.ROUTINE, action) if is_during else None
        return link if is_during else Link(Evidence.LATE, action) if time > action.end else None
    # Nothing shows when a typed line or a background job ends.
    is_long_over = time > action.end + content_seconds and not (
        action.is_running or action.command.may_linger
    )
    if is_long_over and evidence.holds_a_part and not seen.route.source:
        return Link(Evidence.LATE, action) if seen.routine == "no" else None
    is_prompt = seen.clock.margin < SLACK_SECONDS
    if evidence.holds_a_part and is_prompt and time + seen.within + 2 * seen.clock.margin < action.start:
        return Link(Evidence.EARLY, action) if seen.routine == "no" else None
    # A long command that may log in as anyone is bound to meet a routine job's login.
    is_by_chance = evidence is Evidence.ANY_LOGIN and action.end - action.start > SLACK_SECONDS
    if evidence.holds_a_part and not is_by_chance:
        return link
    if seen.routine != "no":
        return Link(Evidence.ROUTINE, action) if evidence.is_sure and seen.routine == "its kind" else None
    # An interactive login makes its connection when it begins, however long it then lasts.
    last = action.start if action.command.opens else math.inf if action.is_running else action.end
    is_overdue = time > last + _BACKGROUND_SURE_SECONDS
    return Link(Evidence.BACKGROUND, action) if is_overdue and evidence.is_sure else link
