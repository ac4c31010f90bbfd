"""Gives each event to at most one action, a uniform series in stretches and the others one by one."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import repeat

from msgspec.structs import replace

from ...sensors.events import Event
from ..evidence import SLACK_SECONDS, Evidence
from .baseline import Baseline
from .choosing import ROUTINE, STRANGER, Chooser
from .clocks import Clocks
from .keys import program_of
from .ledger import Entry, Ledger
from .linking import Linker, Routine, Sighting
from .matches import Fate
from .runs import is_elevation
from .sessions import CLOSERS, OPENERS, Sessions
from .store import Series, Store

_NOT_ROUTINE = (Evidence.HIDDEN_TARGET, Evidence.HIDDEN_WORK, Evidence.UNSURE_HOST, Evidence.UNSURE_CLOCK)
_INSTANT = 1e-6
_ORDER_SECONDS = 0.05
"""A sensor may stamp the lines of one session in another order than they were written."""


class Matcher:
    """Matches the events of one exercise. Call `learn_baseline` first, and then `match`."""

    def __init__(
        self, linker: Linker, chooser: Chooser, clocks: Clocks, store: Store, series: Sequence[Series]
    ) -> None:
        self._linker = linker
        self._chooser = chooser
        self._clocks = clocks
        self._store = store
        self._uniform = [one for one in series if one.is_uniform]
        self._singles = [one for one in series if not one.is_uniform]
        self._baseline = Baseline()

    def learn_baseline(self, since: float, start: float) -> None:
        """Note the events of a period before the start that no recorded action explains."""
        for series in (*self._uniform, *self._singles):
            seen = self._sighting(series.event)
            if series.is_uniform and seen.route.is_unrelated:
                continue
            offset = seen.clock.offset
            first, stop = (
                bisect_left(series.times, time + offset) for time in (since, start - SLACK_SECONDS)
            )
            stretches = zip(repeat(seen), self._stretches(series, seen, first, stop))
            entries = stretches if series.is_uniform else self._one_by_one(series, first, stop)
            for seen, entry in entries:
                evidence = entry.fate.evidence
                is_explained = evidence and (evidence.is_sure or evidence in _NOT_ROUTINE)
                if not (seen.route.is_unrelated or is_explained):
                    self._baseline.learn(seen.event, seen.route, series.subjects[entry.first : entry.stop])

    def match(self, ledger: Ledger) -> None:
        for whole in self._uniform:
            for series, seen in self._by_routine(whole):
                for entry in self._stretches(series, seen, 0, len(series.times)):
                    self._chooser.note(seen, entry.fate)
                    ledger.book(entry)
        sessions = Sessions()
        for _, number, position in heapq.merge(*map(self._in_order, range(len(self._singles)))):
            series = self._singles[number]
            event = self._store[series.places[position]]
            seen = self._sighting(event, series)
            route, offset = seen.route, seen.clock.offset
            time = series.times[position] - offset
            if fate := sessions.fate_of(event, route, time):
                ledger.book(Entry(series, position, position + 1, route, offset, fate, True), event)
                continue
            if is_elevation(event) and not event.user_name:
                seen.event = replace(event, user_name=sessions.actor_of(event, route))
            seen.routine = self._routine(seen, series.subjects[position])
            fate = self._chooser.fate(seen, time)
            self._chooser.note(seen, fate)
            sessions.begin(event, route, time, fate)
            ledger.book(Entry(series, position, position + 1, route, offset, fate), event)
        ledger.settle()

    def _sighting(self, event: Event, series: Series | None = None) -> Sighting:
        return self._linker.sighting(event, self._clocks.of(series.event if series else event))

    def _one_by_one(self, series: Series, first: int, stop: int) -> Iterator[tuple[Sighting, Entry]]:
        for position in range(first, stop):
            seen = self._sighting(self._store[series.places[position]], series)
            fate = self._chooser.fate(seen, series.times[position] - seen.clock.offset)
            yield seen, Entry(series, position, position + 1, seen.route, seen.clock.offset, fate)

    def _in_order(self, number: int) -> Iterator[tuple[float, int, int]]:
        """Yield each event's turn. Within one stamp, a session's beginning comes first and its end last."""
        series = self._singles[number]
        clock, action = self._clocks.of(series.event), series.event.action
        step = _INSTANT if clock.is_own_time else _ORDER_SECONDS
        shift = -clock.offset + (-step if action in OPENERS else step if action in CLOSERS else 0)
        return zip((time + shift for time in series.times), repeat(number), range(len(series.times)))

    def _routine(self, seen: Sighting, subject: int) -> Routine:
        event, route = seen.event, seen.route
        if subject in (self._baseline.subjects(event, route) or ()):
            has_subject = event.url or event.file_path or event.process_command_line or event.dns_names
            return "itself" if has_subject else "its kind"
        return "its kind" if self._baseline.is_varied(event, route) else "no"

    def _by_routine(self, series: Series) -> Iterator[tuple[Series, Sighting]]:
        """Yield the events of a uniform series that are routine, and those that are not."""
        seen = self._sighting(series.event)
        subjects = self._baseline.subjects(seen.event, seen.route) or Counter()
        found = set(series.subjects) if subjects else {series.subjects[0]}
        for is_known, part in ((True, found & subjects.keys()), (False, found - subjects.keys())):
            if part:
                seen = self._sighting(series.event)
                seen.routine = self._routine(seen, next(iter(part)))
                positions = (at for at, one in enumerate(series.subjects) if (one in subjects) == is_known)
                yield series if part == found else series.only(list(positions)), seen

    def _stretches(self, series: Series, seen: Sighting, first: int, last_stop: int) -> Iterator[Entry]:
        """Yield the longest runs of a uniform series that share a fate.

        Between two changes each action's distance grows or shrinks steadily, so a run whose ends agree has
        one fate throughout.
        """
        times, route, offset = series.times, seen.route, seen.clock.offset
        if route.is_unrelated or self._is_always_routine(seen):
            yield Entry(series, first, last_stop, route, offset, STRANGER if route.is_unrelated else ROUTINE)
            return
        while first < last_stop:
            fate = self._chooser.fate(seen, times[first] - offset)
            change = self._linker.next_change(seen, times[first] - offset)
            if doubt := seen.clock.doubt:
                change = min(change, self._linker.next_change(seen, times[first] - offset + doubt) - doubt)
            stop = bisect_left(times, change + offset, first + 1, last_stop)
            while stop - first > 1 and not _agree(fate, self._chooser.fate(seen, times[stop - 1] - offset)):
                stop = (first + stop) // 2
            yield Entry(series, first, stop, route, offset, fate)
            first = stop

    def _is_always_routine(self, seen: Sighting) -> bool:
        """Tell whether no action can claim an event, so that its times need not be looked at."""
        if seen.keys or seen.routine == "no":
            return False
        is_a_commands = program_of(seen.event) in self._linker.vocabulary.programs
        return (seen.routine == "itself" or not seen.route.source) and not is_a_commands


def _agree(one: Fate, other: Fate) -> bool:
    fields = ("origin", "reason", "action", "evidence", "rivals", "tied")
    return all(getattr(one, name) == getattr(other, name) for name in fields)
