"""Finds the records of Suricata that came twice: from its own file, and through Wazuh or a shipper."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence

from ...sensors.events import SURICATA_SENSOR
from .clocks import Clocks
from .routes import Router
from .store import Series, Store


class Copies:
    """Pairs a record with its copy, by its rule, its ends, its subject and the time that Suricata gave it."""

    def __init__(self, store: Store, router: Router, clocks: Clocks, watched: Container[int]) -> None:
        self._store = store
        self._router = router
        self._clocks = clocks
        self._watched = watched
        self.originals: dict[int, int] = {}
        """For each watched event that was left out, the place of the one that is kept."""

    def left_out_of(self, all_series: Sequence[Series]) -> list[Series]:
        """Return the series with one event of each pair."""
        by_rule = defaultdict(list)
        for series in all_series:
            by_rule[series.event.rule_id, series.event.is_alert].append(series)
        return [
            one
            for group in by_rule.values()
            for one in (self._once(group) if len(set(map(_is_direct, group))) > 1 else group)
        ]

    def _once(self, group: list[Series]) -> Iterator[Series]:
        unpaired: dict[tuple[bool, Hashable], list[int]] = {}
        # Blue saw the copy in the SIEM, so that one is kept, unless only the SIEM's clock would place it.
        for series in sorted(group, key=lambda one: (not self._has_own_times(one), _is_direct(one))):
            is_direct, kept = _is_direct(series), []
            for position, identity in enumerate(self._identities(series)):
                place = series.places[position]
                if places := unpaired.get((not is_direct, identity)):
                    original = places.pop(0)
                    if place and place in self._watched:
                        self.originals[place] = original
                else:
                    unpaired.setdefault((is_direct, identity), []).append(place)
                    kept.append(position)
            if kept:
                yield series.only(kept)

    def _has_own_times(self, series: Series) -> bool:
        return series.event.occurred is None or self._clocks.of(series.event).is_own_time

    def _identities(self, series: Series) -> Iterator[Hashable]:
        are_alike = series.is_uniform and self._has_own_times(series)
        for time, place, subject in zip(series.times, series.places, series.subjects, strict=True):
            event = series.event
            if place and not are_alike:  # a stranger's alert has no place, as it is only counted
                event = self._store[place]
                time = event.occurred or event.time
            route = self._router.route(event)
            # Elastic's shippers drop what is less than a millisecond.
            yield round(time * 1e6) // 1000, subject, route.is_unrelated or route


def _is_direct(series: Series) -> bool:
    return series.event.sensor.startswith(SURICATA_SENSOR)
