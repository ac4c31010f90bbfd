"""Reads the calls of an exercise, and those around it, from the record."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from aptl_mcp_common.record.blocks import Block
from aptl_mcp_common.record.parts import Part, write_lines
from aptl_mcp_common.record.reading import Filter, Line, LineParser, RecordReader, was_written_after
from aptl_mcp_common.record.stops import stop_name
from aptl_mcp_common.record.stretches import stretch_problems
from aptl_mcp_common.record.survey import MARGIN_SECONDS, FoundLine, Survey
from aptl_mcp_common.record.verification import verify_record
from aptl_mcp_common.text.wording import counted

from ..model import Exercise, Round
from .belonging import Belonging, Trail

NEARBY_SECONDS = 86_400
NEARBY_CALLS = 2000
"""How many calls are read on each side of an exercise, unless it has more itself."""
_BYTES_PER_CALL = 1200
_START_SECONDS = 5  # `exercise start` records its event within this time of setting the start


class Call(NamedTuple):
    """A recorded call, as its last line has it."""

    line: Line
    time: float
    """When it began by the server's clock, in seconds since the epoch."""
    is_inside: bool
    """Whether it is part of the exercise. Its time does not tell, as the clock may have been set back."""


@dataclass(frozen=True, kw_only=True)
class Calls:
    """The calls that a debrief reads."""

    calls: list[Call]
    """Those of the exercise and the nearest ones on each side, in the order in which they began."""
    known_since: float
    known_until: float
    """No recorded call between these two times was left out. Each is infinite if none was on its side."""
    warnings: list[str]
    problems: list[str]
    """What is wrong with the exercise's stretches of the record's chains."""


def read_calls(exercise: Exercise, folder: Path) -> Calls:
    """Read an exercise's calls from the record in a folder, and verify them."""
    if exercise.record_part:
        return _read_part(exercise, folder, exercise.record_part)
    return _CallReader(exercise, folder).read()


def calls_inside(exercise: Round, folder: Path, wanted: Filter) -> list[Line]:
    """Return the last line of those of a debrief's own calls that match, in its order, and verify nothing."""
    calls = _CallReader(exercise, folder).read(verifies=False).calls
    return [
        one.line
        for one in calls
        if one.is_inside and wanted.matches(one.line, datetime.fromtimestamp(one.time, UTC))
    ]


def write_calls(
    exercise: Exercise,
    folder: Path,
    destination: Path,
    *,
    is_whole: Callable[[Call], bool],
    cut: Callable[[Call], Line | None],
) -> Part:
    """Copy the lines of some of the calls that a debrief reads to another folder, as a part of the record.

    Of each of the other calls, the part holds what `cut` returns, which must keep its version, time and id.
    """
    reader = _CallReader(exercise, folder)
    calls = reader.read()
    kept: dict[str, Call] = {}
    cuts: dict[str, Line] = {}
    lines: list[bytes] = []
    for call in calls.calls:
        call_id = str(call.line["call_id"])
        if is_whole(call):
            lines += (one.data for one in reader.trails[call_id].lines)
        elif line := cut(call):
            cuts[call_id] = line
        else:
            continue
        kept[call_id] = call
    return Part(
        withheld=write_lines(reader.survey, lines, exercise.record_heads, destination),
        order=list(kept),
        inside=[call_id for call_id, call in kept.items() if call.is_inside],
        cut=cuts,
        known_since=calls.known_since if math.isfinite(calls.known_since) else None,
        known_until=calls.known_until if math.isfinite(calls.known_until) else None,
        warnings=calls.warnings,
        problems=_without_folder(calls.problems, folder),
    )


def _read_part(exercise: Exercise, folder: Path, part: Part) -> Calls:
    parser = LineParser(folder)
    lines = [*map(json.dumps, [*part.cut.values(), *RecordReader(folder, Filter()).new_calls()])]
    parsed = {one.call_id: one for line in lines if (one := parser.parse(line.encode()))}
    inside = set(part.inside)
    problems = verify_record(folder, exercise.record_heads, withheld=part.withheld).problems
    return Calls(
        calls=[
            Call(one.fields, one.began.timestamp(), call_id in inside)
            for call_id in dict.fromkeys(part.order)
            if (one := parsed.get(call_id))
        ],
        known_since=-math.inf if part.known_since is None else part.known_since,
        known_until=math.inf if part.known_until is None else part.known_until,
        warnings=part.warnings,
        problems=part.problems or _without_folder(problems, folder),
    )


def _without_folder(problems: list[str], folder: Path) -> list[str]:
    return [problem.replace(f"{folder}: ", "The record: ", 1) for problem in problems]


class _CallReader:
    """One reading of an exercise's calls."""

    def __init__(self, exercise: Round, folder: Path) -> None:
        self.survey = Survey(folder)
        self.trails: dict[str, Trail] = {}
        self._exercise = exercise
        self._stop = stop_name(exercise.record_heads.until) if exercise.record_heads else None
        self._has_own_trace = self._find_whose_trace()
        self._belonging = Belonging(exercise, self._has_own_trace)
        self._start, self._end = self._belonging.start, math.nextafter(self._belonging.end, math.inf)

    def read(self, *, verifies: bool = True) -> Calls:
        blocks = self._own_blocks()
        self._add(self.survey.lines(self._start, self._end, whole=blocks, warns=True))
        wanted = max(NEARBY_CALLS, self._count_between(self._start, self._end))
        since, until = self._read_nearby(self._start, -1, wanted), self._read_nearby(self._end, 1, wanted)
        before, inside, after = self._belonging.place(self.trails.values())
        if len(before) > wanted:
            since = max(since, min(math.nextafter(before[-wanted - 1].time, math.inf), self._start))
        if len(after) > wanted:
            until = min(until, max(after[wanted].time, self._end))
        trails = [one for one in (*before, *inside, *after) if one.is_inside or since <= one.time < until]
        own = set(map(id, blocks))
        strays = [line for one in inside for line in one.lines if id(line.block) not in own]
        period, heads = (self._start, self._end), self._exercise.record_heads
        return Calls(
            calls=[Call(one.last, one.time, one.is_inside) for one in trails],
            known_since=since,
            known_until=until if until == math.inf else math.nextafter(until, -math.inf),
            warnings=self._warnings(inside),
            problems=stretch_problems(self.survey, period, blocks, strays, heads) if verifies else [],
        )

    def _add(self, lines: Iterable[FoundLine]) -> None:
        for parsed, raw in lines:
            call_id, began, _, line = parsed
            if was_written_after(self._stop, line):
                continue
            trail, time = self.trails.get(call_id), began.timestamp()
            # A call's lines have one date. A line with another, which nothing verifies, must not move it out.
            if (
                trail
                and time != trail.time
                and self._is_dated_inside(time) != self._is_dated_inside(trail.time)
            ):
                if not self._is_dated_inside(time):
                    continue
                trail = None
            if not trail:
                trail = self.trails[call_id] = Trail(call_id, time, line)
            trail.add(parsed, raw)

    def _is_dated_inside(self, time: float) -> bool:
        return self._start <= time < self._end

    def _count_between(self, since: float, until: float) -> int:
        return sum(since <= one.time < until for one in self.trails.values())

    def _find_whose_trace(self) -> bool | None:
        """Tell whether only the exercise's calls have its trace id, if the event of its start says."""
        trace_id, start = self._exercise.trace_id, self._exercise.start
        if not (trace_id and start):
            return False
        since, until = start.timestamp() - _START_SECONDS, start.timestamp() + _START_SECONDS
        for parsed, _ in self.survey.lines(since, until, words=[b"exercise.start"]):
            match parsed.fields:
                case {"event": "exercise.start", "arguments": {"own_trace": bool(is_own)}}:
                    if parsed.fields.get("trace_id") == trace_id:
                        return is_own
        return None

    def _own_blocks(self) -> list[Block]:
        """Return the blocks that are dated within the exercise, and those that may be part of it anyway."""
        self.survey.split_at(self._start, self._end)
        heads = self._exercise.record_heads
        links, stop = (heads.links(), heads.until.timestamp()) if heads else ({}, math.inf)
        suspects = self._traced_blocks()
        if self._belonging.stopped_before_start:
            suspects.update(one for one in self.survey.blocks if one.overlaps(stop - MARGIN_SECONDS, stop))
        blocks = []
        for chain, series in self.survey.series().items():
            head = links[chain].seq if chain in links else math.inf
            is_own = False
            for block in series:
                may_be_misdated = block.earliest < self._end or (chain in links and block.latest > stop)
                is_suspect = block in suspects or (is_own and may_be_misdated)
                if is_own := block.overlaps(self._start, self._end) or (is_suspect and block.seqs[0] <= head):
                    blocks.append(block)
        return blocks

    def _traced_blocks(self) -> set[Block]:
        """Return the blocks that show the exercise's trace id, unless that may be much older than it."""
        if self._has_own_trace is False:
            return set()
        trace_id = str(self._exercise.trace_id).encode()
        traced = {one for one in self.survey.blocks if trace_id in (one.first.trace_id, one.last.trace_id)}
        is_set_back = self._belonging.stopped_before_start or any(
            block.steps_back and block.overlaps(self._start, self._end) for block in traced
        )
        return traced if self._has_own_trace or is_set_back else set()

    def _read_nearby(self, origin: float, direction: int, wanted: int) -> float:
        """Read at least this many calls on one side, within a day, and return the time that was reached."""
        if math.isinf(origin):
            return origin
        ends = (block.latest if direction > 0 else block.earliest for block in self.survey.blocks)
        is_all_near = all((one - origin) * direction < NEARBY_SECONDS for one in ends)
        furthest = origin + direction * (math.inf if is_all_near else NEARBY_SECONDS)
        reached = origin
        for bound in self.survey.reach(origin, direction, (wanted * _BYTES_PER_CALL * 2**n for n in count())):
            previous, reached = reached, bound if (bound - origin) * direction < NEARBY_SECONDS else furthest
            self._add(self.survey.lines(*sorted((previous, reached))))
            if reached == furthest or self._count_between(*sorted((origin, reached))) > wanted:
                break
        return reached

    def _warnings(self, inside: list[Trail]) -> list[str]:
        misdated = sum(not self._is_dated_inside(one.time) for one in inside)
        if not (misdated or self._belonging.stopped_before_start or any(one.steps for one in inside)):
            return []
        outside = f", with {counted(misdated, 'call')} dated outside it" if misdated else ""
        return [
            "The server's clock was set back during the exercise. Its calls are in the order of the "
            f"record{outside}. Each keeps its own time, so its alerts may not be found."
        ]
