"""The entry point of the shell engine, which owns the transports, sessions and one-shot jobs."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Self

from ..channels.base import Target
from ..channels.recording_ids import check_session_id, fresh_id
from ..errors import ToolError, suggestion
from ..redaction.secrets import redact
from ..tool import LOCAL_CALLER
from ..util.logs import log_fault, redact_in_logs
from ..util.waiting import in_background
from .drivers.selection import run_once
from .job import DEFAULT_TIMEOUT, CommandResult, Job
from .machine import Machine
from .output.asciicast import Cast, sessions_are_recorded
from .session import DEFAULT_IDLE_TIMEOUT, PersistentSession

_MAX_END_REASONS = 1000
# How many seconds `close` waits for processes to end, and then for connections to close.
_CLEANUP_TIMEOUT = 1.3
_DISCONNECT_TIMEOUT = 0.2

Runner = Callable[[Machine, Job, str], Coroutine[Any, Any, None]]
"""A function that runs a job on a machine, under a recording id."""


class ShellManager:
    """Runs one-shot commands and opens persistent sessions on any number of targets.

    Work on the same target shares its connections. A session belongs to the caller that opened it, and
    other callers cannot see or use it. Use the manager in `async with`, or call `close` at the end.
    """

    def __init__(self) -> None:
        self._machines: dict[Target, Machine] = {}
        self._sessions: dict[tuple[str, str], PersistentSession] = {}
        self._end_reasons: dict[tuple[str, str], str] = {}
        """Why each recent session ended. Like `_sessions`, it is keyed by caller and session id."""
        self._jobs: dict[Job, str] = {}
        """The caller of each unfinished job that runs outside a session."""
        self._pending_tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def run(
        self, target: Target, command: str, *, timeout: float | None = DEFAULT_TIMEOUT
    ) -> CommandResult:
        """Run one command in a new shell. The command is stopped after `timeout` seconds.

        Raises:
            ToolError: The command never started, or its outcome is unknown.
        """
        return await self.start(target, Job(command, timeout), fresh_id("exec")).result()

    async def open_session(
        self,
        target: Target,
        session_id: str | None = None,
        *,
        idle_timeout: float = DEFAULT_IDLE_TIMEOUT,
        caller: str = LOCAL_CALLER,
    ) -> PersistentSession:
        """Open a session. It closes itself after `idle_timeout` seconds with no use and no command."""
        session_id = fresh_id("session") if session_id is None else session_id
        check_session_id(session_id)
        key = (caller, session_id)
        if key in self._sessions:
            raise ToolError(f"Session {session_id} is already open. Use it, close it, or choose another id.")
        cast = Cast(caller, session_id, target) if sessions_are_recorded() else None
        session = PersistentSession(
            self.machine(target),
            session_id,
            idle_timeout,
            lambda reason: self._on_session_end(key, reason),
            cast,
        )
        self._sessions[key] = session
        try:
            with target.secrets.activate():  # for the task that runs its commands too
                await session.open()
        except BaseException:
            session.end("its shell did not start")
            raise
        return session

    def session(self, session_id: str, *, caller: str = LOCAL_CALLER) -> PersistentSession:
        """Return one of the caller's open sessions, or raise a `ToolError` that says why there is none."""
        if session := self._sessions.get((caller, session_id)):
            return session
        check_session_id(session_id)
        if reason := self._end_reasons.get((caller, session_id)):
            raise ToolError(f"Session {session_id} has ended, as {reason}. Open a new one.")
        others = [one.id for one in self.sessions(caller=caller)]
        raise ToolError(f"There is no session {session_id}.{suggestion(session_id, others)}")

    def sessions(self, *, caller: str = LOCAL_CALLER) -> list[PersistentSession]:
        """Return the caller's open sessions."""
        return [session for (owner, _), session in self._sessions.items() if owner == caller]

    async def close(self) -> None:
        """End every session and command, and disconnect. A later call connects again."""
        for job in list(self._jobs):
            job.stop("the server is closing")
        for session in list(self._sessions.values()):
            session.end("the server closed")
        if self._pending_tasks:
            await asyncio.wait(self._pending_tasks, timeout=_CLEANUP_TIMEOUT)
        machines, self._machines = self._machines.values(), {}
        if machines:
            await asyncio.wait(
                [in_background(one.transport.close()) for one in machines], timeout=_DISCONNECT_TIMEOUT
            )

    def machine(self, target: Target) -> Machine:
        """Return the state that all work on a target shares."""
        if target not in self._machines:
            self._machines[target] = Machine(target)
            redact_in_logs(target.secrets)
        return self._machines[target]

    def start(
        self,
        target: Target,
        job: Job,
        recording_id: str,
        caller: str = LOCAL_CALLER,
        runner: Runner = run_once,
    ) -> Job:
        """Start a job outside any session, without waiting for it."""
        self._jobs[job] = caller
        job.on_finish.append(lambda: self._jobs.__delitem__(job))
        running = runner(self.machine(target), job, recording_id)
        with target.secrets.activate():
            self._add_pending_task(in_background(_run_and_finish(running, job)))
        return job

    def jobs(self, *, caller: str = LOCAL_CALLER) -> list[Job]:
        """Return the caller's unfinished jobs that run outside a session."""
        return [job for job, owner in self._jobs.items() if owner == caller]

    def _on_session_end(self, key: tuple[str, str], reason: str) -> None:
        self._add_pending_task(self._sessions.pop(key).end(reason))
        self._end_reasons.pop(key, None)
        self._end_reasons[key] = reason
        if len(self._end_reasons) > _MAX_END_REASONS:
            del self._end_reasons[next(iter(self._end_reasons))]

    def _add_pending_task(self, task: asyncio.Task[Any]) -> None:
        """Make `close` wait for this task."""
        self._pending_tasks.add(task)
        task.add_done_callback(self._pending_tasks.discard)


async def _run_and_finish(running: Coroutine[Any, Any, None], job: Job) -> None:
    """Await a job's runner, and finish the job however the runner ends."""
    try:
        await running
    except ToolError as failure:
        job.finish(failure)
    except Exception as error:
        log_fault("A command failed unexpectedly.", error)
        reason = f"{type(error).__name__}: {redact(str(error))}"
        job.finish(ToolError(f"The command failed unexpectedly: {reason}"))
    finally:
        job.finish()
