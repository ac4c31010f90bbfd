"""Estimates how far each sensor's times are from the record's.

Each event that holds a rare part of a command says that the offset is within a range: its time, less the
span of that command. The offset on which the most commands agree wins.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from math import remainder
from statistics import median
from typing import Literal, NamedTuple

from ...sensors.events import WAZUH_SENSOR, Event
from ..actions import MAX_CLOCK_OFFSET, Action
from ..evidence import SLACK_SECONDS

MIN_CONTENT_SECONDS = 60.0
"""How long after an action an event that holds part of its command is still surely its own."""

_MAX_TIMES_PER_ACTION = 8
"""An action that fits events at more times than this is like routine traffic, which would fit any offset."""
_MIN_AGREEING = 3
_IN_STEP_SECONDS = 0.25
_MIN_MARGIN_SECONDS = 0.1
_MAX_DELAY_SECONDS = 600.0
_ZONE_STEP_SECONDS = 900
_MAX_DRIFT_SECONDS = 30

_Stream = Literal["all", "files", "logs", "own"]
"""A sensor reports changed files at once, but polls its logs, whose lines have a time of their own."""


@dataclass(frozen=True)
class Clock:
    """What is known about some of one sensor's times."""

    offset: float = 0.0
    """The seconds by which its events are stamped later than their actions. It includes the usual delay."""
    pairs: int = 0
    """How many actions the offset was measured on."""
    is_wrong: bool = False
    """Whether the offset is negative, or too large for a delay."""
    margin: float = SLACK_SECONDS
    """How much nearer in time an action must be than another, for that to decide between them."""
    in_step: int = 0
    """How many actions fit an offset of zero, even if they are too few to measure it."""
    is_own_time: bool = False
    """Whether it is the clock of the log lines, and not that of the sensor which read them."""
    doubt: float = 0.0
    """How much later its events may really be than `offset` makes them, if two offsets fit what is known."""

    @property
    def uncertainty(self) -> float:
        """The seconds by which an event may seem to come before its action. Some logs have whole seconds."""
        return 1.0 if self.pairs and abs(self.offset) < _IN_STEP_SECONDS else SLACK_SECONDS

    @property
    def error(self) -> float:
        """The seconds to take off an event's time before it is shown. A mere delay is not taken off."""
        return self.offset if self.is_wrong else 0.0


class _Range(NamedTuple):
    """The offsets that would put an event within an action's span."""

    low: float
    high: float
    action: Action
    event_time: float


@dataclass(frozen=True)
class Clocks:
    """The clocks of all sensors."""

    of_sensor: dict[str, Clock]
    _of_stream: dict[tuple[str, _Stream], Clock]

    def time_of(self, event: Event) -> float:
        """Return when an event happened, on the record's clock."""
        clock = self.of(event)
        return (event.occurred if clock.is_own_time and event.occurred else event.time) - clock.offset

    def of(self, event: Event) -> Clock:
        """Return the clock by which an event is best placed in time."""
        overall = self.of_sensor.get(event.sensor, Clock())
        if event.occurred is not None:
            own = self._of_stream.get((event.sensor, "own"), Clock(is_own_time=True))
            if _is_better(own, overall, event.time - event.occurred, event.sensor):
                return own
        measured = self._of_stream.get((event.sensor, _stream_of(event)), Clock())
        return measured if measured.pairs or abs(overall.offset) <= SLACK_SECONDS else overall


class ClockEstimator:
    """Collects pairs of events and actions, and then gives the `Clocks`."""

    def __init__(self, start: float, settle_seconds: float) -> None:
        self._start = start
        self._max_delay = max(settle_seconds, _MAX_DELAY_SECONDS)
        self._ranges: defaultdict[tuple[str, _Stream], defaultdict[Action, list[_Range]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def observe(self, event: Event, action: Action) -> None:
        """Note that an event holds a rare part of an action's command."""
        times: dict[_Stream, float | None] = {
            "all": event.time,
            _stream_of(event): event.time,
            "own": event.occurred,
        }
        span = action.end - action.start + SLACK_SECONDS
        for stream, time in times.items():
            if time is None or abs(time - action.start) > MAX_CLOCK_OFFSET:
                continue
            ranges = self._ranges[event.sensor, stream][action]
            if len(ranges) <= _MAX_TIMES_PER_ACTION and all(
                abs(time - one.event_time) > span for one in ranges
            ):
                latest = time + (event.occurred_within if stream == "own" else 0)
                ranges.append(_Range(time - action.end, latest - action.start, action, time))

    def clocks(self, sensors: Iterable[str]) -> Clocks:
        streams = {key: self._estimate(ranges, key[1] == "own") for key, ranges in self._ranges.items()}
        clocks = {sensor: streams.get((sensor, "all"), Clock()) for sensor in sensors}
        # Wazuh's manager stamps the events of all its agents, so they share its error.
        measured = [one for sensor, one in clocks.items() if sensor.startswith(WAZUH_SENSOR) and one.pairs]
        errors = [one.error for one in measured]
        if errors and max(errors) - min(errors) <= 2 * SLACK_SECONDS and all(errors):
            for sensor, clock in clocks.items():
                if sensor.startswith(WAZUH_SENSOR) and not clock.pairs:
                    clocks[sensor] = Clock(median(errors), 0, is_wrong=True)
        return Clocks(clocks, streams)

    def _estimate(self, by_action: dict[Action, list[_Range]], is_own_time: bool) -> Clock:
        ranges = [one for found in by_action.values() if len(found) <= _MAX_TIMES_PER_ACTION for one in found]
        near = [one for one in ranges if one.high >= -SLACK_SECONDS and one.low <= MIN_CONTENT_SECONDS]
        in_step = _count_pairs([one for one in near if one.low <= SLACK_SECONDS])
        unmeasured = Clock(in_step=in_step, is_own_time=is_own_time)
        agreeing = _most_agreeing(ranges)
        # An earlier run of the same commands also agrees on an offset, so a clock that looks right is kept.
        if 2 * _count_pairs(near) >= len(agreeing):
            agreeing = agreeing if len(near) == len(ranges) else _most_agreeing(near)
        elif 2 * len(agreeing) < _count_pairs(ranges):
            return unmeasured
        is_unanimous = len(agreeing) == len(ranges) > 1
        if len(agreeing) < _MIN_AGREEING and not is_unanimous:
            return unmeasured
        offset = 0.0
        if 2 * sum(one.low <= 0 <= one.high for one in agreeing) <= len(agreeing):
            # Short commands pin the offset down best.
            shortest = sorted(agreeing, key=lambda one: one.high - one.low)[: (len(agreeing) + 1) // 2]
            offset = median((one.low + one.high) / 2 for one in shortest)
        uses = Counter(one.event_time for one in ranges)
        is_wrong = not 0 <= offset <= self._max_delay
        # An event that fits two runs of a command is nearer to one of them, whatever its delay.
        margin = _margin(
            [one for one in agreeing if len(by_action[one.action]) == 1 and uses[one.event_time] == 1], offset
        )
        if self._may_be_a_rehearsal(agreeing, offset):
            return replace(unmeasured, doubt=-offset)
        doubt = offset if len(agreeing) < _MIN_AGREEING and abs(offset) > SLACK_SECONDS else 0.0
        return Clock(offset, len(agreeing), is_wrong, margin, in_step, is_own_time, doubt)

    def _may_be_a_rehearsal(self, agreeing: list[_Range], offset: float) -> bool:
        """Tell whether a run that was not recorded explains an offset as well as a wrong clock does.

        It would be over by the start, and would have the same pace only if that is a steady one.
        """
        times = sorted(one.event_time for one in agreeing)
        gaps = [later - earlier for earlier, later in pairwise(times)]
        is_a_zone = abs(remainder(offset, _ZONE_STEP_SECONDS)) <= _MAX_DRIFT_SECONDS
        is_earlier = times[-1] < self._start and offset < -_MAX_DELAY_SECONDS
        return is_earlier and not is_a_zone and max(gaps) - min(gaps) <= SLACK_SECONDS


def _is_better(own: Clock, reported: Clock, lag: float, sensor: str) -> bool:
    """Tell whether to go by a log line's own time, which is `lag` seconds before the sensor's."""
    # Wazuh stamps a line soon after it is written, so another lag than the usual means another clock.
    is_any_lag_usual = not sensor.startswith(WAZUH_SENSOR)
    if own.pairs:
        return (
            is_any_lag_usual
            or abs(lag - (reported.offset - own.offset)) <= MIN_CONTENT_SECONDS
            or not reported.pairs
        )
    is_usual = is_any_lag_usual or -SLACK_SECONDS <= lag <= MIN_CONTENT_SECONDS
    return not reported.is_wrong and own.in_step + is_usual > reported.in_step


def _stream_of(event: Event) -> _Stream:
    return "files" if event.category == "file" else "logs"


def _margin(ranges: list[_Range], offset: float) -> float:
    """Return twice the time by which nine in ten events miss their action's span at most."""
    if len(ranges) < _MIN_AGREEING:
        return SLACK_SECONDS
    misses = sorted(max(one.low - offset, offset - one.high, 0) for one in ranges)
    return min(SLACK_SECONDS, max(_MIN_MARGIN_SECONDS, 2 * misses[(len(misses) - 1) * 9 // 10]))


def _count_pairs(ranges: list[_Range]) -> int:
    return min(len({one.action for one in ranges}), len({one.event_time for one in ranges}))


def _most_agreeing(ranges: list[_Range]) -> list[_Range]:
    """Return one range for each action that allows the offset which the most actions allow."""
    edges = [(one.low - SLACK_SECONDS, 1, one.action) for one in ranges]
    edges += [(one.high + SLACK_SECONDS, -1, one.action) for one in ranges]
    open_ranges: Counter[Action] = Counter()
    most, best = 0, 0.0
    for offset, change, action in sorted(edges, key=lambda edge: (edge[0], -edge[1])):
        open_ranges[action] += change
        if not open_ranges[action]:
            del open_ranges[action]
        if len(open_ranges) > most:
            most, best = len(open_ranges), offset
    allowing = (one for one in ranges if one.low - SLACK_SECONDS <= best <= one.high + SLACK_SECONDS)
    # One event that fits two repeats counts once, and so do two events of one action.
    smallest_last = sorted(allowing, key=lambda one: -max(one.low, -one.high))
    by_event = {one.event_time: one for one in smallest_last}
    return list({one.action: one for one in by_event.values()}.values())
