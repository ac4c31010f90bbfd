"""Owns the connections, the sessions and the running commands."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Self

from ..channels.base import Target
from ..channels.recording_ids import check_session_id, fresh_id
from ..errors import ToolError, suggestion
from ..tool import LOCAL_CALLER
from ..util.logs import log_fault
from ..util.waiting import in_background
from .drivers.kinds import run_once
from .job import DEFAULT_TIMEOUT, CommandResult, Job
from .machine import Machine
from .output.asciicast import Cast, sessions_are_recorded
from .session import DEFAULT_IDLE_TIMEOUT, PersistentSession

_ENDINGS_REMEMBERED = 1000
_LONGEST_CLEANUP = 1.3
_LONGEST_GOODBYE = 0.2

Runner = Callable[[Machine, Job, str], Coroutine[Any, Any, None]]


class ShellManager:
    """Pools connections by target. A session belongs to its caller, and no other can name it."""

    def __init__(self) -> None:
        self._machines: dict[Target, Machine] = {}
        self._sessions: dict[tuple[str, str], PersistentSession] = {}
        self._endings: dict[tuple[str, str], str] = {}
        self._jobs: dict[Job, str] = {}
        self._cleanups: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def run(
        self, target: Target, command: str, *, timeout: float | None = DEFAULT_TIMEOUT
    ) -> CommandResult:
        """Run one command in a new shell. A timeout, in seconds, ends it.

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
        """Start a shell, which is closed after `idle_timeout` seconds without use or work."""
        session_id = fresh_id("session") if session_id is None else session_id
        check_session_id(session_id)
        key = (caller, session_id)
        if key in self._sessions:
            raise ToolError(f"Session {session_id} is already open. Use it, close it, or choose another id.")
        cast = Cast(caller, session_id, target) if sessions_are_recorded() else None
        session = PersistentSession(
            self.machine(target), session_id, idle_timeout, lambda reason: self._forget(key, reason), cast
        )
        self._sessions[key] = session
        try:
            await session.open()
        except BaseException:
            session.end("its shell did not start")
            raise
        return session

    def session(self, session_id: str, *, caller: str = LOCAL_CALLER) -> PersistentSession:
        """An open session. If there is none of that id, the error says why."""
        if session := self._sessions.get((caller, session_id)):
            return session
        check_session_id(session_id)
        if reason := self._endings.get((caller, session_id)):
            raise ToolError(f"Session {session_id} has ended, as {reason}. Open a new one.")
        others = [one.id for one in self.sessions(caller=caller)]
        raise ToolError(f"There is no session {session_id}.{suggestion(session_id, others)}")

    def sessions(self, *, caller: str = LOCAL_CALLER) -> list[PersistentSession]:
        return [session for (owner, _), session in self._sessions.items() if owner == caller]

    async def close(self) -> None:
        """End every session and command, and disconnect. A later call connects anew."""
        for job in list(self._jobs):
            job.stop("the server is closing")
        for session in list(self._sessions.values()):
            session.end("the server closed")
        if self._cleanups:
            await asyncio.wait(self._cleanups, timeout=_LONGEST_CLEANUP)
        machines, self._machines = self._machines.values(), {}
        if machines:
            await asyncio.wait(
                [in_background(one.transport.close()) for one in machines], timeout=_LONGEST_GOODBYE
            )

    def machine(self, target: Target) -> Machine:
        if target not in self._machines:
            self._machines[target] = Machine(target)
        return self._machines[target]

    def start(
        self,
        target: Target,
        job: Job,
        recording_id: str,
        caller: str = LOCAL_CALLER,
        runner: Runner = run_once,
    ) -> Job:
        """Begin a job outside any session."""
        self._jobs[job] = caller
        job.on_finish.append(lambda: self._jobs.__delitem__(job))
        self._await_on_close(in_background(_to_the_end(runner(self.machine(target), job, recording_id), job)))
        return job

    def jobs(self, *, caller: str = LOCAL_CALLER) -> list[Job]:
        return [job for job, owner in self._jobs.items() if owner == caller]

    def _forget(self, key: tuple[str, str], reason: str) -> None:
        self._await_on_close(self._sessions.pop(key).end(reason))
        self._endings.pop(key, None)
        self._endings[key] = reason
        if len(self._endings) > _ENDINGS_REMEMBERED:
            del self._endings[next(iter(self._endings))]

    def _await_on_close(self, task: asyncio.Task[Any]) -> None:
        self._cleanups.add(task)
        task.add_done_callback(self._cleanups.discard)


async def _to_the_end(running: Coroutine[Any, Any, None], job: Job) -> None:
    try:
        await running
    except ToolError as failure:
        job.finish(failure)
    except Exception as error:
        log_fault("A command failed unexpectedly.", error)
        job.finish(ToolError(f"The command failed unexpectedly: {type(error).__name__}: {error}"))
    finally:
        job.finish()
