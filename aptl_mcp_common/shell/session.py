"""A shell that keeps its state between commands."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime

from ..channels.recording_ids import reserve_recording_id
from ..errors import ToolError
from ..util.logs import log_fault
from ..util.waiting import ChangeNotifier, in_background
from .drivers.kinds import new_shell
from .drivers.shell import Listeners, Shell
from .job import DEFAULT_TIMEOUT, CommandResult, Job
from .machine import Machine
from .output.asciicast import Cast
from .output.capture import Tail
from .output.screen import Screen

DEFAULT_IDLE_TIMEOUT = 600.0
MAX_QUEUED = 1000
_TRANSCRIPT_BYTES = 2**20
_LATE_BYTES = 4096
_STATE_LOST = "Its variables, functions, options and jobs are lost. The session goes on in a new shell in {}."


class PersistentSession:
    """Runs commands in turn in one shell. `ShellManager.open_session` makes one."""

    def __init__(
        self,
        machine: Machine,
        session_id: str,
        idle_timeout: float,
        on_end: Callable[[str], None],
        cast: Cast | None = None,
    ) -> None:
        self.id = session_id
        self.target = machine.target
        self.created_at = self.last_activity = datetime.now(UTC)
        self.command_count = 0
        self.transcript = Tail(_TRANSCRIPT_BYTES)
        self.late_output = Tail(_LATE_BYTES)
        self.screen = Screen(self.target.columns, self.target.rows)
        self.cast = cast
        self.changes = ChangeNotifier()
        self.jobs: deque[Job] = deque()
        """The running one, then those that wait."""
        self.end_reason: str | None = None
        self._machine = machine
        self._idle_timeout = idle_timeout
        self._on_end = on_end
        self._shell: Shell | None = None
        self._folder: str | None = None
        self._loss_unreported = False
        self._used_at = time.monotonic()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._worker: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[bool] | None = None

    async def run(self, command: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> CommandResult:
        """Run a command after those before it. A timeout, in seconds, ends it and keeps the shell.

        Raises:
            ToolError: The command never started, or its outcome is unknown.
        """
        return await self.submit(Job(command, timeout)).result()

    async def close(self) -> bool:
        """End the shell and its jobs, except detached ones. Whether their end is confirmed."""
        return await asyncio.shield(self.end("it was closed"))

    @property
    def has_shell(self) -> bool:
        return bool(self._shell and not self._shell.ended)

    @property
    def running(self) -> Job | None:
        job = self.jobs[0] if self.jobs else None
        return job if job and job.started and not job.finished else None

    async def open(self) -> None:
        try:
            async with asyncio.timeout(DEFAULT_TIMEOUT):
                await self._start_shell()
        except TimeoutError:
            raise ToolError(f"{self.target.address} gave no shell within {DEFAULT_TIMEOUT:.0f} s.") from None
        if self.end_reason:
            await self._drop_shell()
            raise self._ended_error()
        self._worker = in_background(self._work())
        self._check_idle()

    def submit(self, job: Job) -> Job:
        if self.end_reason or len(self.jobs) >= MAX_QUEUED:
            full = ToolError(f"Session {self.id} already has {MAX_QUEUED} commands waiting.")
            refusal = self._ended_error() if self.end_reason else full
            job.finish(refusal)
            raise refusal
        job.on_output = self._record
        job.on_finish.append(self.changes.notify)
        self.command_count += 1
        self.jobs.append(job)
        self.touch()
        self.changes.notify()
        return job

    def type(self, text: str) -> Job:
        """Send input to the running command, and return that."""
        job = self.running
        if not (job and self._shell):
            raise ToolError(f"No command is running in session {self.id}, so nothing was sent.")
        self._shell.type(text.encode())
        self.touch()
        return job

    def touch(self) -> None:
        self._used_at = time.monotonic()
        self.last_activity = datetime.now(UTC)

    def end(self, reason: str) -> asyncio.Task[bool]:
        """Answer every waiting call at once, and begin to clean up."""
        if not self._closing:
            self.end_reason = reason
            for job in self.jobs:
                job.stop(f"session {self.id} ended, as {reason}")
                job.finish()
            if self._idle_timer:
                self._idle_timer.cancel()
            if self._worker:
                self._worker.cancel()
            self.changes.notify()
            if self.cast:
                self.cast.close()
            self._closing = in_background(self._drop_shell())
            self._on_end(reason)
        return self._closing

    def _ended_error(self) -> ToolError:
        return ToolError(f"Session {self.id} has ended, as {self.end_reason}.")

    async def _work(self) -> None:
        while await self.changes.wait_until(lambda: self.jobs):
            job = self.jobs[0]
            if not job.finished:
                job.finish(await self._attempt(job))
            self.jobs.popleft()
            self.touch()

    async def _attempt(self, job: Job) -> ToolError | None:
        try:
            while not (job.started or job.finished):
                shell = self._shell
                if not shell or shell.ended:
                    async with job.preparing():
                        shell = await self._replace_shell()
                await self._run_in(shell, job)
        except ToolError as failure:
            if job.started:  # the rest were queued for the state that is now lost
                for waiting in list(self.jobs)[1:]:
                    waiting.stop("the connection was lost")
            return failure
        except Exception as error:
            log_fault(f"Session {self.id} failed.", error)
            await self._drop_shell()
            job.state_lost = True
            return ToolError(f"The session failed unexpectedly: {type(error).__name__}: {error}")
        return None

    async def _run_in(self, shell: Shell, job: Job) -> None:
        self.screen.clear()
        if self.cast:
            self.cast.command(job.command)
        try:
            await shell.run(job)
        finally:
            self._folder = shell.folder or self._folder
            if job.started:
                self._account_for_state(job, shell)

    def _account_for_state(self, job: Job, shell: Shell) -> None:
        """A loss is repeated until a reply is sure to carry it."""
        if self._loss_unreported:
            self._report_loss(job, "The shell had ended before this command.")
            self._loss_unreported = job.cancelled or job.finished
        if shell.ended:
            self._report_loss(job, "The shell ended.")
            self._loss_unreported = not job.awaited or job.finished
            self._shell = None
            in_background(shell.close())

    def _report_loss(self, job: Job, what: str) -> None:
        job.state_lost = True
        job.notes.append(f"{what} {_STATE_LOST.format(self._folder or 'the login folder')}")

    async def _replace_shell(self) -> Shell:
        if self._shell:
            self._loss_unreported = True
            in_background(self._shell.close())
            self._shell = None
        return await self._start_shell()

    async def _start_shell(self) -> Shell:
        shell = new_shell(self._machine, Listeners(late=self._record_late, terminal=self._show))
        try:
            await shell.start(reserve_recording_id(self.id), self._folder)
        except BaseException:
            in_background(shell.close())
            raise
        self._shell, self._folder = shell, shell.folder
        return shell

    async def _drop_shell(self) -> bool:
        shell, self._shell = self._shell, None
        return await shell.close() if shell else True

    def _record(self, data: bytes) -> None:
        self.transcript.write(data)
        self.changes.notify()

    def _record_late(self, data: bytes) -> None:
        self.late_output.write(data)
        self._record(data)
        if self.cast:
            self.cast.plain_output(data)

    def _show(self, data: bytes) -> None:
        self.screen.write(data)
        if self.cast:
            self.cast.output(data)

    def _check_idle(self) -> None:
        left = self._idle_timeout if self.jobs else self._used_at + self._idle_timeout - time.monotonic()
        if left > 0:
            self._idle_timer = asyncio.get_running_loop().call_later(left, self._check_idle)
        else:
            self.end(f"it was idle for {self._idle_timeout * 1000:.0f} ms")
