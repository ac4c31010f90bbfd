"""Estimates how far each sensor's times are from the record's.

Each event that holds a rare part of a command says that the offset is within a range: its time, less the
span of that command. The offset on which the most commands agree wins.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from ..sensors.events import WAZUH_SENSOR, Event
from .actions import MAX_CLOCK_OFFSET, Action
from .evidence import SLACK_SECONDS
from .linking import MIN_CONTENT_SECONDS, Key, Linker

_MAX_ACTIONS_PER_KEY = 4
_MAX_TIMES_PER_ACTION = 8
"""An action that fits events at more times than this is like routine traffic, which would fit any offset."""
_MIN_AGREEING = 3
_IN_STEP_SECONDS = 0.25
_MAX_DELAY_SECONDS = 600.0


@dataclass(frozen=True)
class Clock:
    """What is known about one sensor's times."""

    offset: float = 0.0
    """The seconds by which its events are stamped later than their actions. It includes the usual delay."""
    pairs: int = 0
    """How many actions the offset was measured on."""
    is_wrong: bool = False
    """Whether the offset is negative, or too large for a delay."""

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


class ClockEstimator:
    """Collects pairs of events and actions, and then gives each sensor's `Clock`."""

    def __init__(self, linker: Linker, settle_seconds: float) -> None:
        self._linker = linker
        self._max_delay = max(settle_seconds, _MAX_DELAY_SECONDS)
        self._times: defaultdict[str, defaultdict[Action, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._rare_actions: dict[Key, list[Action]] = {}

    def observe(self, event: Event, keys: Iterable[Key]) -> None:
        if event.action == "login":
            return
        times_by_action, route = self._times[event.sensor], self._linker.route(event)
        for key in keys:
            if key not in self._rare_actions:
                self._rare_actions[key] = self._linker.actions_with(key, _MAX_ACTIONS_PER_KEY)
            for action in self._rare_actions[key]:
                times = times_by_action[action]
                span = action.end - action.start + SLACK_SECONDS
                if len(times) > _MAX_TIMES_PER_ACTION or any(abs(event.time - one) <= span for one in times):
                    continue
                evidence = self._linker.content_evidence(action, key, event, route)
                if evidence and evidence.is_content and not action.command.is_background:
                    times.append(event.time)

    def clocks(self, sensors: Iterable[str]) -> dict[str, Clock]:
        clocks = {sensor: self._estimate(self._times[sensor]) for sensor in sensors}
        # Wazuh's manager stamps the events of all its agents, so they share its error.
        measured = [one for sensor, one in clocks.items() if sensor.startswith(WAZUH_SENSOR) and one.pairs]
        errors = [one.error for one in measured]
        if errors and max(errors) - min(errors) <= 2 * SLACK_SECONDS and all(errors):
            for sensor, clock in clocks.items():
                if sensor.startswith(WAZUH_SENSOR) and not clock.pairs:
                    clocks[sensor] = Clock(median(errors), 0, is_wrong=True)
        return clocks

    def _estimate(self, times_by_action: dict[Action, list[float]]) -> Clock:
        ranges = [
            _Range(time - action.end, time - action.start, action, time)
            for action, times in times_by_action.items()
            if len(times) <= _MAX_TIMES_PER_ACTION
            for time in times
            if abs(time - action.start) <= MAX_CLOCK_OFFSET
        ]
        paired = _count_pairs(ranges)
        near = [one for one in ranges if one.high >= -SLACK_SECONDS and one.low <= MIN_CONTENT_SECONDS]
        agreeing = _most_agreeing(ranges)
        # An earlier run of the same commands also agrees on an offset, so a clock that looks right is kept.
        if 2 * _count_pairs(near) >= len(agreeing):
            agreeing = _most_agreeing(near)
        elif 2 * len(agreeing) < paired:
            return Clock()
        is_unanimous = len(agreeing) == len(ranges) > 1
        if len(agreeing) < _MIN_AGREEING and not is_unanimous:
            return Clock()
        if 2 * sum(one.low <= 0 <= one.high for one in agreeing) > len(agreeing):
            return Clock(0.0, len(agreeing))
        # Short commands pin the offset down best.
        shortest = sorted(agreeing, key=lambda one: one.high - one.low)[: (len(agreeing) + 1) // 2]
        offset = median((one.low + one.high) / 2 for one in shortest)
        return Clock(offset, len(agreeing), is_wrong=not 0 <= offset <= self._max_delay)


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
