"""Reads the record and the sensors, ties their events to actions, and finds each verdict."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from msgspec import msgpack

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.record.verification import verify_record

from ..model import Exercise, Verdict
from ..sensors.events import Event
from ..sensors.sources import Reading, Source
from .actions import MAX_CLOCK_OFFSET, Action, Activity, read_activity
from .clocks import Clock, ClockEstimator
from .hosts import Hosts
from .linking import Key, KeyedEvent, Linker
from .matching import Matcher, Matches, Tally, confirm_repeats
from .report import Sensor, SourceSummary
from .verdicts import Horizon, Verdicts

_ARCHIVE_BASELINE_SECONDS = 600
_BATCH_SIZE = 250


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """All that the record and the sensors show about one exercise. Times are seconds since the epoch."""

    start: float
    end: float
    hosts: Hosts
    activity: Activity
    matches: Matches
    verdicts: dict[Action, tuple[Verdict, str]]
    """Each action of the exercise, in order, with its verdict and the reason."""
    is_complete: bool
    warnings: list[str]
    sources: list[SourceSummary]
    sensors: list[Sensor]


def analyse(exercise: Exercise, record: Path, sources: Sequence[Source], now: float) -> Analysis:
    hosts = Hosts(exercise)
    activity = read_activity(exercise, hosts, record)
    actions = [one for one in activity.actions if one.is_in_exercise]
    start = exercise.start.timestamp() if exercise.start else min((one.start for one in actions), default=now)
    entry_times = (datetime.fromisoformat(one["time"]).timestamp() for one in activity.entries)
    last_activity = max([start, *(one.end for one in actions), *entry_times])
    end = exercise.end.timestamp() if exercise.end else last_activity

    linker = Linker(activity, hosts, exercise.settle_seconds)
    with closing(_Spool(linker.keys)) as spool:
        intake = _Intake(spool, linker, exercise.settle_seconds, sources)
        clocks = intake.read(start, max(end, last_activity) + exercise.settle_seconds)
        matcher = Matcher(linker, clocks, start, end if exercise.end else math.inf)
        matcher.learn_baseline(
            spool.events(before=start + max([0, *(one.offset for one in clocks.values())]))
        )
        matches = matcher.match(
            spool.events(),
            {str(one) for line in activity.entries for one in line["arguments"].get("alert_ids") or ()},
        )
    confirm_repeats(matches, actions)

    is_complete = not any(reading.failures for reading in intake.readings)
    is_live = all(source.settings.is_live for source in sources)
    horizon = Horizon(
        now=now, latest_event=intake.latest_event(clocks), is_complete=is_complete, is_live=is_live
    )
    verdict = Verdicts(exercise, hosts, horizon).of
    return Analysis(
        start=start,
        end=end,
        hosts=hosts,
        activity=activity,
        matches=matches,
        verdicts={
            one: verdict(
                one,
                matches.sure.get(one) or matches.possible.get(one, Tally()),
                matches.logged.get(one, Tally()),
            )
            for one in actions
        },
        is_complete=is_complete,
        warnings=[*_source_warnings(intake.readings), *_record_warnings(exercise, activity, record)],
        sources=[
            SourceSummary(name=one.source.name, events=one.events, complete=not one.failures)
            for one in intake.readings
        ],
        sensors=[_sensor(name, clock) for name, clock in sorted(clocks.items())],
    )


class _Spool:
    """Events in a nameless temporary file, so that they can be read several times in little memory."""

    def __init__(self, keys: Callable[[Event], list[Key]]) -> None:
        self._keys = keys
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by close()
        self._batches: list[tuple[float, int, int]] = []
        """The time of each batch's earliest event, and the batch's position and size in the file."""
        self._unwritten: list[KeyedEvent] = []

    def append(self, event: Event, keys: list[Key]) -> None:
        self._unwritten.append((event, keys))
        if len(self._unwritten) < _BATCH_SIZE:
            return
        batch, self._unwritten = self._unwritten, []
        data = msgpack.encode([event for event, _ in batch])
        try:
            self._batches.append((min(one.time for one, _ in batch), self._file.seek(0, 2), len(data)))
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise ConfigError(
                f"Cannot keep the alerts in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a "
                "folder with more room."
            ) from None

    def events(self, before: float = float("inf")) -> Iterator[KeyedEvent]:
        """Yield at least all the events that are earlier than `before`."""
        for earliest, position, size in self._batches:
            if earliest < before:
                self._file.seek(position)
                yield from [
                    (one, self._keys(one)) for one in msgpack.decode(self._file.read(size), type=list[Event])
                ]
        yield from self._unwritten

    def close(self) -> None:
        self._file.close()


class _Intake:
    """Reads the sources into a spool, and measures the sensors' clocks on the way."""

    def __init__(
        self, spool: _Spool, linker: Linker, settle_seconds: float, sources: Sequence[Source]
    ) -> None:
        self._spool = spool
        self._linker = linker
        self._estimator = ClockEstimator(linker, settle_seconds)
        self._latest: dict[str, float] = {}
        self.readings = [Reading(source, self._take) for source in sources]

    def read(self, start: float, end: float) -> dict[str, Clock]:
        """Read what is needed for a period, and return each sensor's clock."""
        for reading in self.readings:
            reading.run(start - MAX_CLOCK_OFFSET, end + MAX_CLOCK_OFFSET)
        offsets = [0, *(clock.offset for clock in self._estimator.clocks(self._latest).values())]
        for reading in self.readings:
            reading.run(start + min(offsets) - _ARCHIVE_BASELINE_SECONDS, end + max(offsets), archives=True)
        return self._estimator.clocks(self._latest)

    def latest_event(self, clocks: Mapping[str, Clock]) -> float | None:
        """Return the time of the latest event, on the record's clock."""
        return max((latest - clocks[sensor].offset for sensor, latest in self._latest.items()), default=None)

    def _take(self, event: Event) -> None:
        if event.time > self._latest.get(event.sensor, -math.inf):
            self._latest[event.sensor] = event.time
        if keys := self._linker.keys(event):
            self._estimator.observe(event, keys)
        self._spool.append(event, keys)


def _sensor(name: str, clock: Clock) -> Sensor:
    offset = round(clock.offset, 3) if clock.pairs or clock.is_wrong else None
    return Sensor(name=name, offset_seconds=offset, pairs=clock.pairs, clock_is_wrong=clock.is_wrong)


def _source_warnings(readings: Iterable[Reading]) -> Iterator[str]:
    for reading in readings:
        yield from (f"{reading.source.name}: {text}" for text in (*reading.failures, *reading.notes))
        if not (reading.events or reading.failures):
            yield f"{reading.source.name}: It holds no event within a day of the exercise."


def _record_warnings(exercise: Exercise, activity: Activity, record: Path) -> Iterator[str]:
    if problems := verify_record(record, exercise.record_heads).problems:
        yield f"The record is not intact, as `aptl-mcp audit --verify` shows. {problems[0]}"
    call_ids = {one.call_id for one in activity.actions if one.is_in_exercise}
    if not call_ids:
        yield f"The record in {record} holds no command by {_listed(exercise.red.callers)} in this exercise."
    if activity.other_callers:
        yield f"These callers ran commands, but are in neither team: {_listed(activity.other_callers)}."
    if activity.ambiguous_callers:
        yield f"These callers match both teams, and are left out: {_listed(activity.ambiguous_callers)}."
    if not exercise.red.all_addresses:
        yield "The exercise gives no red.addresses, so only an alert that holds part of a command can count."
    if activity.secret_inputs:
        yield f"Red sent secret input {activity.secret_inputs} times. The record does not show what it was."
    if unused := exercise.overrules.keys() - call_ids:
        yield f"These overrules name no action of this exercise: {_listed(unused)}."


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
