"""The strip at the top of every page: the exercise's state, its Start and Stop, and the lab's health."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Any, Literal

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.features.classroom.console.state import Console, Visit
from aptl_mcp_common.record.trace_context import given_trace_id
from aptl_mcp_common.text.wording import label

from ..file import load_exercise
from ..lifecycle import remove_trace_context, start_exercise, stop_exercise
from ..model import Exercise
from ..sensors.sources import Source
from ..tools import ServedExercise
from .checks import TargetChecks
from .source_checks import SourceChecks

Phase = Literal["not_started", "scheduled", "running", "ended", "stopped"]


def phase_of(exercise: Exercise) -> Phase:
    """Return where an exercise stands. One has `ended` if its time is up, but nobody has stopped it."""
    now = datetime.now(UTC)
    if exercise.record_heads:
        return "stopped"
    if exercise.end and exercise.end <= now:
        return "ended"
    if not exercise.start:
        return "not_started"
    return "running" if exercise.trace_id or exercise.start <= now else "scheduled"


def students_of(console: Console) -> list[str]:
    """Return the callers of the access file, apart from instructors."""
    return [name for name, grant in console.authenticator.grants.items() if not grant.instructor]


class Strip:
    """An instructor who is on a team sees only that team's targets, and can neither start nor stop."""

    def __init__(self, console: Console, served: ServedExercise, sources: Sequence[Source]) -> None:
        self._console = console
        self._served = served
        self._sources = SourceChecks(sources)
        self._targets = TargetChecks(console.runtime, console.authenticator)
        self._changing = asyncio.Lock()

    async def close(self) -> None:
        await self._sources.close()
        await self._targets.close()

    async def load(self, visit: Visit) -> dict[str, Any]:
        exercise, is_limited = self._served.current(), visit.control.sight.is_limited
        phase, students = phase_of(exercise), self._students(visit)
        trace = self._console.runtime.recorder.trace_context.read()
        targets = self._targets.results(students)
        return {
            "exercise": exercise,
            "phase": phase,
            "shown": _state_of(exercise),
            "file_problem": self._served.problem,
            "is_limited": is_limited,
            "can_change": not (self._refusal(visit) or self._served.problem),
            "can_stop": phase in ("running", "ended") and bool(exercise.start),
            "joins": "trace_id" in trace and "exercise" not in trace and not given_trace_id(),
            "sources": [] if is_limited else self._sources.results(),
            "targets": targets,
            "is_checking": self._targets.is_checking(targets),
        }

    async def check(self, visit: Visit) -> str:
        students = self._students(visit)
        with visit.recording("console.check", students=len(students)):
            self._targets.start(students)
            if not visit.control.sight.is_limited:
                self._sources.start()
        return "The checks have begun. Their results appear at the top."

    async def start(self, visit: Visit) -> str:
        async with self._as_shown(visit):
            path, join = self._served.path, "join" in visit.values
            started = await asyncio.to_thread(start_exercise, path, again=True, join=join, by=visit.name)
        if kept := len(started.rounds):
            return f"Round {kept + 1} of {started.name} has started. Round {kept} is kept."
        return f"{started.name} has started."

    async def stop(self, visit: Visit) -> str:
        def stop() -> Exercise:
            stopped = stop_exercise(self._served.path, self._console.record, by=visit.name)
            remove_trace_context(stopped)
            return stopped

        async with self._as_shown(visit):
            stopped = await asyncio.to_thread(stop)
        return f"{stopped.name} is stopped, and the heads of its record are stored."

    @asynccontextmanager
    async def _as_shown(self, visit: Visit) -> AsyncIterator[None]:
        """Let one instructor at a time change the exercise, if it is still as their page showed it."""
        if refusal := self._refusal(visit):
            raise ToolError(refusal)
        async with self._changing:
            exercise = await asyncio.to_thread(load_exercise, self._served.path)
            if visit.required("shown") != _state_of(exercise):
                now = f"round {len(exercise.all_rounds)}, {label(phase_of(exercise))}"
                raise ToolError(f"Nothing was done, since {exercise.name} has changed. It is now: {now}.")
            yield

    def _refusal(self, visit: Visit) -> str | None:
        if visit.control.sight.is_limited:
            return f"{visit.name} is on a team of the exercise, and so cannot start or stop it."
        if not self._console.has_approvals:
            return "This console only reads the lab's state folder. Use aptl-mcp exercise start and stop."
        return None

    def _students(self, visit: Visit) -> list[str]:
        grants, sight = self._console.authenticator.grants, visit.control.sight
        return [
            one for one in students_of(self._console) if sight.includes(one) and not grants[one].has_expired
        ]


def _state_of(exercise: Exercise) -> str:
    """Return a text that changes with each start and stop, so that a button acts only on what was shown."""
    return f"{len(exercise.all_rounds)}/{phase_of(exercise)}/{exercise.start and exercise.start.timestamp()}"
