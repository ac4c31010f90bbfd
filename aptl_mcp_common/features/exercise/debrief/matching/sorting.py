"""Sorts each event into a series as it is read. This is all the work that most events ever cost."""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

from ...sensors.events import Event
from ..actions import Action
from .connections import SSH_PORT
from .keys import Vocabulary
from .routes import Router
from .sessions import is_part_of_a_session
from .store import ROW, Spool

_MAX_UNIFORM_SERIES = 10_000
_MAX_SHAPES = 2**14
_NOWHERE = 0
_SINGLE = -1
_ANY_STRANGER = "*"

_OF_THE_RULE = ("sensor", "is_alert", "rule_id", "category", "action", "occurred_within", "is_blocked")
_OF_THE_ROUTE = ("forwarded_ips", "destination_ip", "host_names", "url_domain")
_describe = attrgetter(*_OF_THE_RULE)
_shape_of = attrgetter(
    *_OF_THE_RULE,
    *_OF_THE_ROUTE,
    "destination_port",
    "network_protocol",
    "network_transport",
    "http_request_method",
    "is_direction_guessed",
    "process_name",
    "user_name",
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
    latest_of_others: dict[str, float] = field(default_factory=dict)
    """The time of each sensor's last event that is in no series."""

    def last_times(self) -> Iterator[tuple[str, float]]:
        """Yield sensors and times, among which is the time of each sensor's last event."""
        yield from self.latest_of_others.items()
        for event, rows in self.series.values():
            yield event.sensor, max(array("d", rows)[::4])

    def add(self, other: "Sorted") -> None:
        for kind, (event, rows) in other.series.items():
            self.series.setdefault(kind, (event, bytearray()))[1].extend(rows)
        self.cited |= other.cited
        for sensor, time in other.latest_of_others.items():
            self.latest_of_others[sensor] = max(time, self.latest_of_others.get(sensor, time))


class _Shape(NamedTuple):
    """What follows from the fields of an event that take few values."""

    traits: Hashable
    is_unrelated: bool
    is_single: bool
    """Whether each such event must be matched by itself."""
    is_only_counted: bool
    rows: tuple[dict[Hashable, bytearray], dict[Hashable, bytearray]]
    """The series of each variant: for events whose log line gives a time, and for the others."""


class Sorter:
    """Takes the events of one reading, in one process."""

    def __init__(self, rules: "SortingRules", spool: Spool) -> None:
        self.result = Sorted()
        self._rules = rules
        self._cited_ids = rules.cited_ids
        self._keys = rules.vocabulary.keys
        self._keep = spool.add
        self._shapes: defaultdict[Hashable, dict[str | None, _Shape]] = defaultdict(dict)
        self._learned = 0

    def take(self, event: Event) -> None:
        by_source = self._shapes[_shape_of(event)]
        shape = by_source.get(event.source_ip) or self._learn(event, by_source)
        _, is_unrelated, is_single, is_only_counted, by_variant = shape
        # The subject is what routine and repeated events are known by.
        variant: Hashable
        if event.url:
            variant, subject = 0, event.url.partition("?")[0]
        elif event.file_path:
            variant, subject = 1, event.file_path
        elif event.process_command_line:
            variant, subject = 2, event.process_command_line
        elif event.dns_names:
            variant, subject = 3, event.dns_names[0]
        else:
            variant, subject = 4, event.registry_path or event.user_name or ""
        if event.other_text:
            variant += 5
        if is_single:
            variant = _SINGLE
        elif not is_unrelated and (keys := self._keys(event)):
            variant = (
                (variant, *keys) if all(kind in ("folder", "strangers") for kind, _ in keys) else _SINGLE
            )
        if self._cited_ids and (ids := self._cited_ids & {event.id, event.other_id}):
            place = self._keep(event)
            self.result.cited[place] = sorted(ids)
        elif not is_only_counted:
            place = self._keep(event)
        elif event.is_alert:
            place = _NOWHERE
        else:
            latest = self.result.latest_of_others
            latest[event.sensor] = max(event.time, latest.get(event.sensor, event.time))
            return
        occurred = event.occurred
        if (rows := by_variant[occurred is None].get(variant)) is None:
            rows = by_variant[occurred is None][variant] = self._rows_for(event, shape, variant)
        rows += _pack(
            event.time, occurred or event.time, place, crc32(subject.encode(), event.destination_port or 0)
        )

    def _learn(self, event: Event, by_source: dict[str | None, _Shape]) -> _Shape:
        rules, source = self._rules, event.source_ip
        self._learned += 1
        if self._learned % _MAX_SHAPES == 0:
            self._shapes.clear()
        is_stranger = not event.forwarded_ips and rules.router.is_stranger(source)
        if is_stranger and (shape := by_source.get(_ANY_STRANGER)):
            return by_source.setdefault(source, shape)
        route = rules.router.route(event)
        if route.is_unrelated:
            traits: Hashable = route.is_host_listed and route.host
        else:
            # No action tells apart two ports, or two users, that no command names.
            port = event.destination_port and bisect_right(rules.port_bounds, event.destination_port) + 1
            user = event.user_name if event.user_name in rules.users else bool(event.user_name)
            traits = (
                route,
                event.network_protocol,
                event.network_transport,
                event.http_request_method,
                event.url_domain,
                event.process_name,
                port,
                user,
            )
        is_single = is_part_of_a_session(event) or event.category in ("iam", "registry")
        is_single |= event.is_direction_guessed and route.is_callback
        is_only_counted = route.is_unrelated and not (is_single or rules.keeps_all)
        shape = by_source[source] = _Shape(traits, route.is_unrelated, is_single, is_only_counted, ({}, {}))
        if is_stranger and route.is_unrelated:
            by_source[_ANY_STRANGER] = shape
        return shape

    def _rows_for(self, event: Event, shape: _Shape, variant: Hashable) -> bytearray:
        series = self.result.series
        kind = Kind(True, (_describe(event), shape.traits, variant, event.occurred is None))
        is_full = len(series) > _MAX_UNIFORM_SERIES and kind not in series and not shape.is_unrelated
        if variant == _SINGLE or is_full:
            kind = Kind(False, (_describe(event), event.occurred is None))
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
