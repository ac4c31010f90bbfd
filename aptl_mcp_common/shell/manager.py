"""The entry point of the shell engine, which owns the transports, sessions and one-shot jobs."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, Self
from weakref import WeakSet

from ..channels.base import Target
from ..channels.recording_ids import check_session_id, fresh_id
from ..concurrency.waiting import in_background
from ..errors import ToolError, suggestion
from ..logs import log_fault, logger, redact_in_logs
from ..redaction.secrets import redact
from ..tool import LOCAL_CALLER
from .drivers.selection import run_once
from .job import DEFAULT_TIMEOUT, UNCONFIRMED, CallerPausedError, CommandResult, Job, sit_out_pause
from .machine import Machine
from .output.asciicast import Cast, sessions_are_recorded
from .processes.recovery import Report, abandoned_journals
from .processes.table import ChannelProcesses
from .session import DEFAULT_IDLE_TIMEOUT, PersistentSession

_MAX_END_REASONS = 1000
_MAX_LOGGED = 20
# How many seconds `close` waits for processes to end, and then for connections to close.
_CLEANUP_TIMEOUT = 15
_DISCONNECT_TIMEOUT = 0.2
_RECOVERY_TIMEOUT = 1  # the next server goes on with what is unfinished
# An MCP client may kill a server two seconds after it leaves, so what is unfinished is logged before that.
_SLOW_CLEANUP_SECONDS = 1.5

Runner = Callable[[Machine, Job, str], Coroutine[Any, Any, None]]
"""A function that runs a job on a machine, under a recording id."""


class SSHConnectionManager:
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
        self._running: dict[str, Machine] = {}
        """Where each such job runs, by recording id, until its clean-up is over too."""
        self._abandoned: WeakSet[Job] = WeakSet()
        """The jobs whose caller has gone, so that nothing of theirs may be left running."""
        self._pending_tasks: set[asyncio.Task[Any]] = set()
        self._on_recovery: Report = lambda outcome: None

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
        machine = self.machine(target)
        machine.journal.open()
        session = PersistentSession(
            machine,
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

    def release(self, caller: str, reason: str) -> None:
        """End the caller's sessions and commands, and what its earlier commands left in the background.

        `reason` completes "The command was interrupted: …". Detached processes keep running.
        """
        for job in self.jobs(caller=caller):
            self._stop_with_leftovers(job, reason)
        for session in self.sessions(caller=caller):
            session.was_taken_away = True
            session.end(reason)
        for machine in self._machines.values():
            self._end_processes(machine, machine.leftovers.take(caller))

    async def close(self) -> None:
        """End every session, command and background job, and disconnect. A later call connects again.

        This waits up to 15 seconds for the targets, and logs what may still be running after that.
        """
        for job in list(self._jobs):
            self._stop_with_leftovers(job, "the server is stopping")
        for session in list(self._sessions.values()):
            session.was_taken_away = True
            session.end("the server closed")
        for machine in self._machines.values():
            self._end_processes(machine, [*machine.leftovers.take(), *machine.processes.due])
            self._add_pending_task(in_background(machine.recovery.close(_RECOVERY_TIMEOUT)))
        if not await self._wait_for_pending_tasks(_SLOW_CLEANUP_SECONDS):
            self._log_unfinished("Still ending")
            await self._wait_for_pending_tasks(_CLEANUP_TIMEOUT - _SLOW_CLEANUP_SECONDS)
        self._log_unfinished("Could not end")
        machines, self._machines = self._machines.values(), {}
        for machine in machines:
            machine.journal.close(all_ended=not self._unfinished_on(machine))
        if machines:
            await asyncio.gather(*(one.transport.settle() for one in machines))
            await asyncio.wait([in_background(one.close()) for one in machines], timeout=_DISCONNECT_TIMEOUT)

    def machine(self, target: Target) -> Machine:
        """Return the state that all work on a target shares. Making it ends what a crash has left there."""
        if target not in self._machines:
            self._machines[target] = Machine(target, lambda outcome: self._on_recovery(outcome))
            redact_in_logs(target.secrets)
        return self._machines[target]

    def recover(self, targets: Iterable[Target], report: Report) -> None:
        """Start to end what stopped servers have left on these targets, before their first use."""
        self._on_recovery = report
        for target in filter(abandoned_journals, targets):
            self.machine(target)

    def start(
        self,
        target: Target,
        job: Job,
        recording_id: str,
        caller: str = LOCAL_CALLER,
        runner: Runner = run_once,
        prepare: Callable[[], Awaitable[None]] | None = None,
    ) -> Job:
        """Start a job outside any session, without waiting for it. `prepare` runs first, in its time."""
        self._jobs[job] = caller
        job.on_finish.append(lambda: self._jobs.__delitem__(job))
        machine = self.machine(target)
        machine.journal.open()
        running = _run_when_ready(prepare, runner, machine, job, recording_id)
        with target.secrets.activate():
            self._add_pending_task(in_background(self._run_job(machine, job, recording_id, caller, running)))
        return job

    def jobs(self, *, caller: str = LOCAL_CALLER) -> list[Job]:
        """Return the caller's unfinished jobs that run outside a session."""
        return [job for job, owner in self._jobs.items() if owner == caller]

    async def _run_job(
        self, machine: Machine, job: Job, recording_id: str, caller: str, running: Coroutine[Any, Any, None]
    ) -> None:
        self._running[recording_id] = machine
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
            self._running.pop(recording_id, None)
        if job.leftovers and job in self._abandoned:  # it ended by itself just as it was stopped
            self._end_processes(machine, [job.leftovers])
        elif leftovers := job.leftovers:
            machine.leftovers.add(leftovers, caller)
            machine.journal.mark_closed([leftovers])
            if job.failure and job.deadline:  # its connection was lost, and its timeout still holds
                asyncio.get_running_loop().call_at(
                    job.deadline, lambda: self._end_processes(machine, machine.leftovers.take_one(leftovers))
                )
        elif job in self._abandoned and UNCONFIRMED in job.notes:
            logger.warning("Command %s may still be running on %s.", recording_id, machine.target.address)

    def _stop_with_leftovers(self, job: Job, reason: str) -> None:
        self._abandoned.add(job)
        job.stop(reason)

    def _end_processes(self, machine: Machine, channels: list[ChannelProcesses]) -> None:
        async def end() -> None:
            if not await machine.processes.end_all(*channels):
                logger.warning(
                    "Processes of earlier commands may still be running on %s.", machine.target.address
                )

        if channels:
            self._add_pending_task(in_background(end()))

    async def _wait_for_pending_tasks(self, timeout: float) -> bool:
        """Return whether all the pending tasks, and any that they add, end within `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._pending_tasks:
                    await asyncio.wait(self._pending_tasks)
        return not self._pending_tasks

    def _unfinished_on(self, machine: Machine) -> list[str]:
        names = [name for name, where in self._running.items() if where is machine]
        return names + [f"shell {one.root}" for one in sorted(machine.processes.due)]

    def _log_unfinished(self, event: str) -> None:
        for machine in self._machines.values():
            if names := self._unfinished_on(machine):
                more = f" and {len(names) - _MAX_LOGGED} more" if len(names) > _MAX_LOGGED else ""
                listed = ", ".join(names[:_MAX_LOGGED]) + more
                logger.warning("%s the processes of %s on %s.", event, listed, machine.target.address)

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


async def _run_when_ready(
    prepare: Callable[[], Awaitable[None]] | None,
    runner: Runner,
    machine: Machine,
    job: Job,
    recording_id: str,
) -> None:
    """Run a job. If its caller was paused while it waited for the target, try again after the pause."""
    if prepare:
        async with job.preparing():
            await prepare()
    attempt_id = recording_id
    while True:
        with suppress(CallerPausedError):
            return await runner(machine, job, attempt_id)
        async with job.preparing():
            await sit_out_pause(job)
        attempt_id = fresh_id(recording_id)  # the first attempt may have started a shell
