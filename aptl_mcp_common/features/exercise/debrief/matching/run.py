"""Reads the sources of an exercise, measures their clocks, and matches their events."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from heapq import nsmallest
from typing import NamedTuple

from aptl_mcp_common.startup import collection_paused

from ...sensors.events import Event
from ...sensors.sources import Reading, Source
from ..actions import MAX_CLOCK_OFFSET, Action, Activity
from ..evidence import SLACK_SECONDS, Weight
from ..hosts import Hosts
from .aliases import AliasFinder
from .choosing import Chooser
from .clocks import MIN_CONTENT_SECONDS, Clock, ClockEstimator, Clocks
from .copies import Copies
from .intake import Intake
from .ledger import Ledger, origin_of
from .linking import Linker
from .matcher import Matcher
from .matches import Citation, Fate, Matches
from .repeats import confirm_repeats
from .sessions import CLOSERS
from .sorting import SortingRules
from .store import Series

MAX_CONSIDERED = 200

_ARCHIVE_BASELINE_SECONDS = 600
_MAX_MEASURED = 2000
"""Of a longer series, only an even sample is used to measure its clock."""


class Period(NamedTuple):
    """The times of an exercise, in seconds since the epoch."""

    start: float
    end: float
    """It is infinite if the exercise has no end."""
    last_activity: float
    settle_seconds: float


class Considered(NamedTuple):
    """An event near an action that is to be explained."""

    event: Event
    time: float
    """When it happened, on the record's clock."""
    weight: Weight
    fate: Fate


@dataclass(frozen=True)
class Matched:
    """The result of matching, and how well the sources could be read."""

    matches: Matches
    readings: list[Reading]
    clocks: dict[str, Clock]
    aliases: dict[str, str]
    latest_event: float | None
    """On the record's clock."""
    rule_interval: int
    """The longest time between two runs of any source's rules."""
    considered: list[Considered]
    """The events that were nearest to the explained action, in order of time."""
    near: int
    """How many events were near it."""


def match_events(
    activity: Activity,
    hosts: Hosts,
    sources: Sequence[Source],
    period: Period,
    cited_ids: Collection[str],
    explained: Action | None = None,
) -> Matched:
    """Tie the events of the sources to the recorded actions. This blocks."""
    with collection_paused():
        linker = Linker(activity.actions, hosts, period.settle_seconds)
    rules = SortingRules(
        activity.actions, linker.router, linker.vocabulary, cited_ids, keeps_all=bool(explained)
    )
    with closing(Intake(sources, rules)) as intake:
        clocks, aliases = _read(intake, linker, period)
        series = list(intake.series(lambda event: clocks.of(event).is_own_time))
        cited = {place: intake.originals.get(place, place) for place in intake.cited}
        copies = Copies(intake.store, linker.router, clocks, set(cited.values()))
        series = copies.left_out_of(series)
        cited = {place: copies.originals.get(original, original) for place, original in cited.items()}
        series.sort(
            key=lambda one: (one.times[0], one.event.sensor, one.event.rule_id)
        )  # however it was read
        linker.router.add_watched(one.event for one in series)
        near, count = _near(explained, series, clocks, period) if explained else ({}, 0)
        ledger = Ledger(
            intake.store, clocks, (period.start, period.end), {*cited.values(), *near}, activity.actions
        )
        matcher = Matcher(
            linker, Chooser(linker, activity, hosts, period.start), clocks, intake.store, series
        )
        with collection_paused():
            matcher.learn_baseline(activity.known_since, period.start)
            matcher.match(ledger)
        _note_citations(intake, cited, ledger, linker, clocks, period)
        considered = []
        for place, time in sorted(near.items(), key=lambda pair: pair[1]):
            assert explained
            event = intake.store[place]
            weight = linker.weigher.weigh(explained, event, linker.router.route(event))
            considered.append(Considered(event, time, weight, ledger.fates[place]))
    confirm_repeats(ledger.matches, (one for one in activity.actions if one.is_in_exercise))
    ends = (time - clocks.of_sensor[sensor].offset for sensor, time in intake.latest.items())
    intervals = [*(one.rule_interval for one in sources), *(one.event.rule_interval for one in series)]
    return Matched(
        matches=ledger.matches,
        readings=intake.readings,
        clocks=clocks.of_sensor,
        aliases=aliases,
        latest_event=max(ends, default=None),
        rule_interval=max(intervals, default=0),
        considered=considered,
        near=count,
    )


def _read(intake: Intake, linker: Linker, period: Period) -> tuple[Clocks, dict[str, str]]:
    """Read the alerts of a long period, which shows the clocks, and then the archives of a short one."""
    end = (
        period.last_activity if math.isinf(period.end) else max(period.end, period.last_activity)
    ) + period.settle_seconds
    intake.read(period.start - MAX_CLOCK_OFFSET, end + MAX_CLOCK_OFFSET)
    (clocks, aliases), events = _measure(intake, linker, period), sum(one.events for one in intake.readings)
    offsets = [0, *(clock.offset for clock in clocks.of_sensor.values())]
    intake.read(period.start + min(offsets) - _ARCHIVE_BASELINE_SECONDS, end + max(offsets), archives=True)
    if events != sum(one.events for one in intake.readings):
        clocks, aliases = _measure(intake, linker, period)
    linker.router.add_aliases(aliases)
    return clocks, aliases


def _measure(intake: Intake, linker: Linker, period: Period) -> tuple[Clocks, dict[str, str]]:
    """Learn the clocks and the aliases from the events that hold a rare part of a command."""
    estimator, aliases = (
        ClockEstimator(period.start, period.settle_seconds),
        AliasFinder(linker.hosts, linker.router),
    )
    for series in intake.series(lambda event: False, only_singles=True):
        if series.event.action not in ("login", "session_opened", *CLOSERS):
            for event in map(
                intake.store.__getitem__, series.places[:: len(series.places) // _MAX_MEASURED + 1]
            ):
                for action in linker.rare_matches(event):
                    estimator.observe(event, action)
                    aliases.observe(event, action)
    clocks = estimator.clocks(intake.latest)
    return clocks, aliases.found(clocks)


def _note_citations(
    intake: Intake, cited: dict[int, int], ledger: Ledger, linker: Linker, clocks: Clocks, period: Period
) -> None:
    ranks: dict[str, tuple[bool, ...]] = {}
    ids_by_place = intake.cited
    for place, original in cited.items():
        fate = ledger.fates[original]
        event = intake.store[original or place]
        clock, origin = clocks.of_sensor[event.sensor], origin_of(fate)[0]
        if (
            origin in ("red", "unexplained")
            and not period.start - SLACK_SECONDS <= event.time - clock.offset <= period.end
        ):
            origin = "baseline"
        hosts, action = linker.router.route(event).hosts, fate.action if origin == "action" else None
        citation = Citation(
            origin, event.time - clock.error, hosts, action, event.id, event.techniques, event.is_alert
        )
        # Wazuh gives one id to several records, and may give it to two alerts. Blue gets the benefit.
        rank = (event.is_alert, place == original, bool(action))
        for cited_id in ids_by_place[place]:
            if rank > ranks.get(cited_id, ()):
                ranks[cited_id], ledger.matches.citations[cited_id] = rank, citation


def _near(
    action: Action, all_series: Sequence[Series], clocks: Clocks, period: Period
) -> tuple[dict[int, float], int]:
    """Return the times of the events that are nearest to an action, by their places, and a count of all."""
    since, until = action.start - SLACK_SECONDS, action.end + max(period.settle_seconds, MIN_CONTENT_SECONDS)
    found, count = [], 0
    for series in all_series:
        offset = clocks.of(series.event).offset
        first, stop = bisect_left(series.times, since + offset), bisect_right(series.times, until + offset)
        count += stop - first
        for position in range(first, min(stop, first + MAX_CONSIDERED)):
            time = series.times[position] - offset
            is_during = time <= action.end + SLACK_SECONDS
            found.append(
                (not is_during, not series.event.is_alert, position - first, time, series.places[position])
            )
    return {place: time for *_, time, place in nsmallest(MAX_CONSIDERED, found)}, count
