"""Reads the record and the sensors, ties their events to actions, and finds each verdict."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from aptl_mcp_common.errors import ConfigError, suggestion
from aptl_mcp_common.startup import collection_paused

from ..model import Exercise, Verdict
from ..notebook import cited_ids
from ..sensors.sources import Reading, Source
from .actions import Action, Activity, read_activity
from .hosts import Hosts
from .matching import Matches
from .matching.clocks import Clock
from .matching.run import Considered, Matched, Period, match_events
from .report import Sensor, SourceSummary
from .verdicts import Horizon, Verdicts

_USUAL_SETTLE_SECONDS = 60.0


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """All that the record and the sensors show about one exercise. Times are seconds since the epoch."""

    start: float
    end: float
    hosts: Hosts
    aliases: dict[str, str]
    """The listed host behind each name that the exercise does not list, as far as the events show it."""
    activity: Activity
    matches: Matches
    verdicts: dict[Action, tuple[Verdict, str]]
    """Each action of the exercise, in order, with its verdict and the reason."""
    is_complete: bool
    warnings: list[str]
    sources: list[SourceSummary]
    sensors: list[Sensor]
    considered: list[Considered]
    """The events that were nearest to the explained action."""
    near: int
    """How many events were near it."""


def analyse(
    exercise: Exercise, record: Path, sources: Sequence[Source], now: float, *, explained: str | None = None
) -> Analysis:
    """Analyse an exercise. `explained` is the call id of an action whose events are all to be kept."""
    hosts = Hosts(exercise)
    with collection_paused():
        activity = read_activity(exercise, hosts, record)
    actions = {one.call_id: one for one in activity.actions if one.is_in_exercise}
    if explained is not None and explained not in actions:
        hint = suggestion(explained, actions)
        raise ConfigError(f"{explained} is not the call_id of an action of red in this exercise.{hint}")
    period = _period(exercise, activity, now)
    matched = match_events(
        activity, hosts, sources, period, cited_ids(activity.entries), actions.get(explained or "")
    )
    verdicts = Verdicts(exercise, hosts, matched.matches, _horizon(exercise, matched, now))
    return Analysis(
        start=period.start,
        end=period.end if exercise.end else period.last_activity,
        hosts=hosts,
        aliases=matched.aliases,
        activity=activity,
        matches=matched.matches,
        verdicts={one: verdicts.of(one) for one in actions.values()},
        is_complete=all(one.is_complete for one in matched.readings),
        warnings=[
            *_source_warnings(matched.readings),
            *(
                f"hosts does not list {name}. Its alerts show that it is {host}."
                for name, host in matched.aliases.items()
            ),
            *_record_warnings(exercise, activity, record),
        ],
        sources=[
            SourceSummary(name=one.source.name, events=one.events, complete=one.is_complete)
            for one in matched.readings
        ],
        sensors=[_sensor(name, clock) for name, clock in sorted(matched.clocks.items())],
        considered=matched.considered,
        near=matched.near,
    )


def _period(exercise: Exercise, activity: Activity, now: float) -> Period:
    """Return the exercise's times. After a clock was set back, actions may lie outside those in its file."""
    actions = [one for one in activity.actions if one.is_in_exercise]
    starts = [one.start for one in actions]
    start = min([*starts, *([exercise.start.timestamp()] if exercise.start else [])], default=now)
    entries = (datetime.fromisoformat(one["time"]).timestamp() for one in activity.entries)
    last_activity = max([start, *(one.end for one in actions), *entries])
    end = max([exercise.end.timestamp(), *starts]) if exercise.end else math.inf
    return Period(start, end, last_activity, _settle_seconds(exercise))


def _settle_seconds(exercise: Exercise, rule_interval: float = 0) -> float:
    given = exercise.settle_seconds
    return _USUAL_SETTLE_SECONDS + rule_interval if given is None else given


def _horizon(exercise: Exercise, matched: Matched, now: float) -> Horizon:
    # Damage is dated by some sensor's clock, and nothing says whose.
    offsets = [clock.offset for clock in matched.clocks.values()] or [0.0]
    return Horizon(
        now=now,
        settle_seconds=_settle_seconds(exercise, matched.rule_interval),
        latest_event=matched.latest_event,
        has_failed=any(one.failures for one in matched.readings),
        damage=[
            one._replace(since=one.since - offset, until=one.until - offset)
            for reading in matched.readings
            for one in reading.damage
            for offset in {round(offset) for offset in offsets}
        ],
        is_live=all(one.source.settings.is_live for one in matched.readings),
    )


def _sensor(name: str, clock: Clock) -> Sensor:
    offset = round(clock.offset, 3) if clock.pairs or clock.is_wrong else None
    return Sensor(name=name, offset_seconds=offset, pairs=clock.pairs, clock_is_wrong=clock.is_wrong)


def _source_warnings(readings: Iterable[Reading]) -> Iterator[str]:
    for reading in readings:
        yield from (f"{reading.source.name}: {text}" for text in reading.warnings)
        if reading.is_complete and not reading.events:
            yield f"{reading.source.name}: It holds no event within a day of the exercise."


def _record_warnings(exercise: Exercise, activity: Activity, record: Path) -> Iterator[str]:
    if activity.problems:
        yield f"The record is not intact, as `aptl-mcp audit --verify` shows. {activity.problems[0]}"
    yield from activity.warnings
    call_ids = {one.call_id for one in activity.actions if one.is_in_exercise}
    if not call_ids:
        yield f"The record in {record} holds no command by {_listed(exercise.red.callers)} in this exercise."
    if activity.other_callers:
        yield f"These callers ran commands, but are in neither team: {_listed(activity.other_callers)}."
    if activity.ambiguous_callers:
        yield f"These callers match both teams, and are left out: {_listed(activity.ambiguous_callers)}."
    if not exercise.red.all_addresses:
        yield "The exercise gives no red.addresses, so only an alert that holds part of a command can count."
    if unused := exercise.overrules.keys() - call_ids:
        yield f"These overrules name no action of this exercise: {_listed(unused)}."


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
