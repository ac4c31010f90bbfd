"""Tells which calls belong to an exercise, and in what order they began, even if the clock was set back.

A call's date decides, unless the order of its chain, the stored heads or the trace id prove the date wrong.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from aptl_mcp_common.record.blocks import BRIEF_SECONDS
from aptl_mcp_common.record.reading import Line, ParsedLine, stage_of
from aptl_mcp_common.record.survey import RawLine
from aptl_mcp_common.record.verification import WRITE_DELAY

from ..model import Round

MIN_STEP_SECONDS = 1.0
"""Dates that are out of order by less than this show no step of the clock."""
_STOP_SECONDS = 60  # `exercise stop` stores the heads within this time of setting the end


@dataclass(slots=True, eq=False)
class Trail:
    """The lines of one call. Times are seconds since the epoch, by the server's clock."""

    call_id: str
    time: float
    last: Line
    lines: list[RawLine] = field(default_factory=list)
    chain: str | None = None
    seq: float = math.inf
    """The number of its first line."""
    answered: float = math.inf
    is_inside: bool = False
    steps: int = 0
    """How often the clock had been set back during the exercise when it began."""

    def add(self, parsed: ParsedLine, raw: RawLine) -> None:
        _, began, ended, line = parsed
        self.lines.append(raw)
        if line is not self.last and stage_of(line) >= stage_of(self.last):
            self.time, self.last = began.timestamp(), line
        if ended:
            self.answered = min(self.answered, ended.timestamp())
        if isinstance(seq := line.get("seq"), int) and seq < self.seq:
            self.chain, self.seq = str(line.get("chain")), seq


class Belonging:
    """Places calls before, inside or after one exercise.

    `has_own_trace` is whether only this exercise's calls carry its trace id, or `None` if that is not known.
    """

    def __init__(self, exercise: Round, has_own_trace: bool | None) -> None:
        self.start = exercise.start.timestamp() if exercise.start else -math.inf
        self.end = exercise.end.timestamp() if exercise.end else math.inf
        heads = exercise.record_heads
        self._heads = heads.links() if heads else {}
        self._stop = heads.until.timestamp() if heads else math.inf
        self._runs_to_stop = self.end >= self._stop - _STOP_SECONDS
        self.stopped_before_start = self._stop < self.start - MIN_STEP_SECONDS
        self._trace_id = exercise.trace_id
        self._has_own_trace = has_own_trace
        self._last_before_step = -math.inf
        """The latest date that is known to come before a step back during the exercise."""

    def place(self, trails: Iterable[Trail]) -> tuple[list[Trail], list[Trail], list[Trail]]:
        """Return the calls before, inside and after the exercise, each in the order in which they began."""
        chains: defaultdict[str | None, list[Trail]] = defaultdict(list)
        for trail in trails:
            trail.is_inside, trail.steps = (
                self.start <= trail.time <= self.end and not self._is_late(trail),
                0,
            )
            chains[trail.chain].append(trail)
        unchained = chains.pop(None, [])
        eras = [_eras(sorted(chain, key=lambda trail: trail.seq)) for chain in chains.values()]
        for chain_eras in eras:
            self._follow_chain(chain_eras)
        is_set_back = self.stopped_before_start or self._last_before_step > -math.inf
        if self._runs_to_stop and (self._has_own_trace or (self._has_own_trace is None and is_set_back)):
            for chain_eras in eras:
                self._follow_trace(chain_eras)
        if self._last_before_step > -math.inf or self.stopped_before_start or self._has_own_trace:
            for chain_eras in eras:
                self._count_steps(chain_eras)
        sides: tuple[list[Trail], list[Trail], list[Trail]] = [], [], []
        every = [*unchained, *(trail for chain in chains.values() for trail in chain)]
        for trail in sorted(every, key=lambda one: (one.steps, one.time, one.call_id)):
            is_after = trail.time > self.end or self._is_past_head(trail)
            sides[1 if trail.is_inside else 2 * is_after].append(trail)
        return sides

    def _follow_chain(self, eras: list[list[Trail]]) -> None:
        """Take in the calls whose place in their chain shows that they are inside, whatever their date."""
        first_traced = next((n for n, era in enumerate(eras) if any(map(self._is_traced, era))), 0)
        for era in eras[:first_traced]:  # the clock was ahead, and was put right before the start
            for trail in era:
                trail.is_inside = False
        previous, lost = None, 0.0
        for era in eras[first_traced:]:
            follows_inside = bool(previous and previous.is_inside)
            if previous and follows_inside and not self._is_past_head(era[0]):
                lost += max(0, previous.time - era[0].time)
                self._last_before_step = max(self._last_before_step, previous.time)
            for trail in era:
                if trail.is_inside or self._is_past_head(trail):
                    pass
                elif trail.time < self.start:
                    trail.is_inside = follows_inside and (
                        trail.time + lost <= self.end or self._preceded_stop(trail)
                    )
                elif trail.time > self._stop + MIN_STEP_SECONDS and self._preceded_stop(trail):
                    is_vouched_for = self._is_traced(trail) or self.stopped_before_start
                    if is_vouched_for or (previous and previous.is_inside):
                        trail.is_inside = True
                        self._last_before_step = max(self._last_before_step, trail.time)
                previous = trail

    def _follow_trace(self, eras: list[list[Trail]]) -> None:
        """Take in the calls of the exercise's trace that are dated before its start."""
        # If the trace may be older than the exercise, its calls before a step are dated as the start is.
        for era in eras[not self._has_own_trace and len(eras) > 1 :]:
            for trail in era:
                if trail.time < self.start - MIN_STEP_SECONDS and self._is_traced(trail):
                    trail.is_inside = not self._is_past_head(trail)

    def _count_steps(self, eras: list[list[Trail]]) -> None:
        """Count the steps in a chain, and any that only its calls' dates show."""
        steps, has_begun = 0, False
        for era in eras:
            steps += has_begun
            for trail in era:
                if trail.is_inside:
                    is_later = trail.time < self.start or trail.time > self._last_before_step > -math.inf
                    trail.steps = steps = max(steps, is_later)
                    has_begun = True

    def _is_traced(self, trail: Trail) -> bool:
        return self._trace_id is not None and trail.last.get("trace_id") == self._trace_id

    def _is_past_head(self, trail: Trail) -> bool:
        return trail.chain in self._heads and trail.seq > self._heads[trail.chain].seq

    def _preceded_stop(self, trail: Trail) -> bool:
        return self._runs_to_stop and trail.chain in self._heads and not self._is_past_head(trail)

    def _is_late(self, trail: Trail) -> bool:
        """Tell whether a call came after the stop, although by its date the heads would cover it."""
        return self._is_past_head(trail) and trail.answered < self._stop - WRITE_DELAY.total_seconds()


def _eras(trails: list[Trail]) -> list[list[Trail]]:
    """Divide the calls of a chain, which are in its order, wherever the clock was set back."""
    eras: list[list[Trail]] = [[]]
    latest = -math.inf
    for trail in trails:
        # A call's first line may follow those of later calls, but is written by the time that it is answered.
        written = trail.answered if trail.answered < math.inf else trail.time + BRIEF_SECONDS
        if written < latest - MIN_STEP_SECONDS:
            era, following = eras[-1], [trail]
            # A long call may have come first after the step, and ended too late to show it.
            while len(era) > 1 and era[-1].time <= written:
                following.insert(0, era.pop())
            eras.append(following)
            latest = max(one.time for one in following)
        else:
            eras[-1].append(trail)
            latest = max(latest, trail.time)
    return eras
