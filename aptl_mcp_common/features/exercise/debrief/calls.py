"""Reads the calls of an exercise, and those around it, from the record."""

import math
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from aptl_mcp_common.record.reading import Filter, Line, RecordReader
from aptl_mcp_common.record.stops import stop_name
from aptl_mcp_common.record.verification import verify_record

from ..model import Exercise

NEARBY_SECONDS = 86_400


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
    start = exercise.start.timestamp() if exercise.start else -math.inf
    end = exercise.end.timestamp() if exercise.end else math.inf
    stop = stop_name(exercise.record_heads.until) if exercise.record_heads else None
    lines = RecordReader(folder, Filter(stop=stop)).new_calls()
    timed = [(line, datetime.fromisoformat(line["time"]).timestamp()) for line in lines]
    since, until = start - NEARBY_SECONDS, end + NEARBY_SECONDS
    return Calls(
        calls=[Call(line, time, start <= time <= end) for line, time in timed if since <= time <= until],
        known_since=since if timed and timed[0][1] < since else -math.inf,
        known_until=until if timed and timed[-1][1] > until else math.inf,
        warnings=[],
        problems=verify_record(folder, exercise.record_heads).problems,
    )
