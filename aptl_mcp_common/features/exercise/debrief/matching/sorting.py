"""Sorts each event into a series as it is read. This is all the work that most events ever cost."""

import math
from bisect import bisect_right
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

from ...sensors.events import Event
from ..actions import Action
from .connections import SSH_PORT
from .keys import Vocabulary
from .routes import Route, Router
from .sessions import is_part_of_a_session
from .store import ROW, Spool

_MAX_UNIFORM_SERIES = 10_000
_MAX_SHAPES = 2**15
_NOWHERE = 0

_describe = attrgetter(
    "sensor", "is_alert", "rule_id", "category", "action", "occurred_within", "is_blocked", "process_name"
)
_shape_of = attrgetter(
    *("sensor", "is_alert", "rule_id", "category", "action", "occurred_within", "is_blocked", "process_name"),
    *("source_ip", "forwarded_ips", "destination_ip", "destination_port", "host_names", "url_domain"),
    *("network_protocol", "user_name"),
)
_pack = ROW.pack


class Kind(NamedTuple):
    """What the events of one series share."""

    is_uniform: bool
    traits: Hashable


@dataclass
class Sorted:
    """The events that one reading gave to one process. It can be sent to another."""

    series: dict[Kind, tuple[Event, bytearray]] = field(default_factory=dict)
    cited: dict[int, list[str]] = field(default_factory=dict)
    """The ids under which findings cite an event, by its place."""
    latest: dict[str, float] = field(default_factory=dict)
    """The time of each sensor's last event."""

    def add(self, other: "Sorted") -> None:
        for kind, (event, rows) in other.series.items():
            self.series.setdefault(kind, (event, bytearray()))[1].extend(rows)
        self.cited |= other.cited
        self.latest |= {one: max(time, self.latest.get(one, time)) for one, time in other.latest.items()}


class _Shape(NamedTuple):
    """What follows from the fields of an event that take few values."""

    route: Route
    traits: Hashable
    is_single: bool
    """Whether each such event must be matched by itself."""
    rows: dict[Hashable, bytearray]


def subject_of(event: Event) -> int:
    """Return a hash of what an event is about, by which routine and repeated events are known."""
    subject = (
        (event.url and event.url.partition("?")[0])
        or event.file_path
        or event.process_command_line
        or event.registry_path
        or (event.dns_names and event.dns_names[0])
        or event.user_name
        or ""
    )
    return crc32(subject.encode(), event.destination_port or 0)


class Sorter:
    """Takes the events of one reading, in one process."""

    def __init__(self, rules: "SortingRules", spool: Spool) -> None:
        self.result = Sorted()
        self._rules = rules
        self._keys = rules.vocabulary.keys
        self._keep = spool.add
        self._shapes: dict[Hashable, _Shape] = {}

    def take(self, event: Event) -> None:
        rules, result, time = self._rules, self.result, event.time
        if time > result.latest.get(event.sensor, -math.inf):
            result.latest[event.sensor] = time
        route, _, is_single, by_variant = shape = self._shapes.get(_shape_of(event)) or self._learn(event)
        is_cited = event.id in rules.cited_ids or event.other_id in rules.cited_ids
        variant: Hashable
        if is_single:
            variant = event.occurred is None
        elif route.is_unrelated:
            variant = ("unrelated", event.occurred is None)
        elif (keys := self._keys(event)) and any(kind != "folder" for kind, _ in keys):
            variant = event.occurred is None
        else:
            variant = (
                *keys,
                event.occurred is None,
                not event.url,
                not event.other_text,
                not event.dns_names,
                not event.process_command_line,
                not event.file_path,
            )
        if is_single or not route.is_unrelated or is_cited or rules.keeps_all:
            place = self._keep(event)
            if is_cited:
                result.cited[place] = [one for one in (event.id, event.other_id) if one in rules.cited_ids]
        elif event.is_alert:
            place = _NOWHERE  # it is only counted
        else:
            return
        if (rows := by_variant.get(variant)) is None:
            rows = by_variant[variant] = self._rows_for(event, shape, variant)
        rows += _pack(time, event.occurred or time, place, subject_of(event))

    def _learn(self, event: Event) -> _Shape:
        rules = self._rules
        route = rules.router.route(event)
        if route.is_unrelated:
            traits: Hashable = route.hosts
        else:
            # No action tells apart two ports, or two users, that no command names.
            port = event.destination_port and bisect_right(rules.port_bounds, event.destination_port) + 1
            user = event.user_name if event.user_name in rules.users else bool(event.user_name)
            traits = (route, event.network_protocol, event.url_domain, port, user)
        is_single = is_part_of_a_session(event) or event.category in ("iam", "registry")
        if len(self._shapes) > _MAX_SHAPES:
            self._shapes.clear()
        shape = self._shapes[_shape_of(event)] = _Shape(route, traits, is_single, {})
        return shape

    def _rows_for(self, event: Event, shape: _Shape, variant: Hashable) -> bytearray:
        series = self.result.series
        kind = Kind(True, (_describe(event), shape.traits, variant))
        is_full = len(series) > _MAX_UNIFORM_SERIES and kind not in series and not shape.route.is_unrelated
        if isinstance(variant, bool) or is_full:
            kind = Kind(False, (_describe(event)[:-1], event.occurred is None))
        return series.setdefault(kind, (event, bytearray()))[1]


class SortingRules:
    """What the recorded commands can tell apart."""

    def __init__(
        self,
        actions: Iterable[Action],
        router: Router,
        vocabulary: Vocabulary,
        cited_ids: Collection[str],
        *,
        keeps_all: bool,
    ) -> None:
        self.router = router
        self.vocabulary = vocabulary
        self.cited_ids = frozenset(cited_ids)
        self.keeps_all = keeps_all
        """Whether events from other sources are kept too, so that they can be shown."""
        bounds, self.users = {SSH_PORT, SSH_PORT + 1}, {"root"}
        for action in actions:
            command = action.command
            bounds.update(
                end
                for one in command.endpoints
                for ports in one.ports or ()
                for end in (ports.start, ports.stop)
            )
            self.users.update(filter(None, [action.user, *(one.user for one in command.invocations)]))
        self.port_bounds = sorted(bounds)
