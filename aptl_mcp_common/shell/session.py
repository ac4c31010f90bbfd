"""A shell that keeps its state between commands."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from ..channels.base import LimitWatch
from ..concurrency.waiting import ChangeNotifier, in_background, is_paused
from ..errors import ToolError
from ..logs import log_fault, logger
from ..redaction.secrets import redact
from .drivers.base import OutputSinks, Shell
from .drivers.selection import new_shell
from .job import DEFAULT_TIMEOUT, CallerPausedError, CommandResult, Job, sit_out_pause
from .machine import Machine
from .output.asciicast import Cast
from .output.capture import Tail
from .output.screen import Mirror, Screen

DEFAULT_IDLE_TIMEOUT = 600.0
MAX_QUEUED = 1000
_SECONDS_AT_LIMIT = 5  # how long a new session waits for a channel, if the target has none left
_TRANSCRIPT_BYTES = 2**20
_LATE_OUTPUT_BYTES = 4096
_STATE_LOST = "Its variables, functions, options and jobs are lost. The session goes on in a new shell in {}."


class PersistentSession:
    """A shell that runs commands one after another, and keeps its folder and variables between them.

    Get one from the manager's `open_session`. If the shell ends, the next command runs in a new shell
    in the same folder, and its result has `state_lost` set.
    """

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
        """The most recent output of the whole session."""
        self.on_transcript: list[Callable[[], None]] = []
        """Each is called as soon as the transcript has grown."""
        self.late_output = Tail(_LATE_OUTPUT_BYTES)
        """The most recent output that was printed while no command was running."""
        self.screen = Screen(self.target.columns, self.target.rows)
        self.mirror = Mirror()
        self.cast = cast
        """The session's asciicast recording, if sessions are recorded."""
        self.changes = ChangeNotifier()
        self.jobs: deque[Job] = deque()
        """The running job, followed by the queued ones."""
        self.end_reason: str | None = None
        self.was_taken_away = False
        """The server has ended the session, for another reason than its caller's wish or idleness."""
        self.on_end: list[Callable[[str], object]] = [on_end]
        """Each is called once, with the reason why the session ended."""
        self._machine = machine
        self._idle_timeout = idle_timeout
        self._shell: Shell | None = None
        self._closing_shells: set[Shell] = set()
        """The shells that have been given up, until their processes are confirmed to have ended."""
        self._folder: str | None = None
        self._unreported_move: ToolError | None = None
        """A new shell could not enter the session's folder and no reply has said so. No command runs yet."""
        self._loss_unreported = False
        """A shell has ended and no reply has said so, so the next job must report `state_lost`."""
        self._used_at = time.monotonic()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._worker: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[bool] | None = None

    async def run(self, command: str, *, timeout: float | None = DEFAULT_TIMEOUT) -> CommandResult:
        """Run a command once the earlier ones have finished, and return its result.

        After `timeout` seconds the command is stopped. A POSIX shell keeps its state when that happens.

        Raises:
            ToolError: The command never started, or its outcome is unknown.
        """
        return await self.submit(Job(command, timeout)).result()

    async def close(self) -> bool:
        """End the shell and its jobs, except detached ones. Return whether their end is confirmed."""
        return await asyncio.shield(self.end("it was closed"))

    @property
    def has_shell(self) -> bool:
        return bool(self._shell and not self._shell.ended)

    @property
    def notes(self) -> list[str]:
        """What the caller should know about how the shell was started."""
        return self._shell.notes if self._shell else []

    @property
    def running(self) -> Job | None:
        job = self.jobs[0] if self.jobs else None
        return job if job and job.started and not job.finished else None

    async def open(self) -> None:
        """Start the first shell. The manager calls this."""
        try:
            async with asyncio.timeout(DEFAULT_TIMEOUT):
                with LimitWatch(_SECONDS_AT_LIMIT).watching():
                    await self._start_shell()
        except TimeoutError:
            raise ToolError(
                f"{self.target.address} did not start a shell within {DEFAULT_TIMEOUT:.0f} s. Try again."
            ) from None
        if self.end_reason:
            await self._close_shell()
            raise self._ended_error()
        self._worker = in_background(self._run_queue())
        self._check_idle()

    def submit(self, job: Job) -> Job:
        """Queue a job, without waiting for it."""
        if refusal := self._refusal():
            job.finish(refusal)
            raise refusal
        job.on_output = self._on_output
        job.on_finish.append(self.changes.notify)
        self.command_count += 1
        self.jobs.append(job)
        self.touch()
        self.changes.notify()
        return job

    def type(self, text: str) -> Job:
        """Send input to the running command, and return its job."""
        job = self.running
        if not (job and self._shell):
            raise ToolError(f"No command is running in session {self.id}, so nothing was sent.")
        self._shell.send_input(text)
        self.touch()
        return job

    def touch(self) -> None:
        """Note that the session is in use, which postpones its idle timeout."""
        self.restart_idle_timer()
        self.last_activity = datetime.now(UTC)

    def restart_idle_timer(self) -> None:
        self._used_at = time.monotonic()

    def end(self, reason: str) -> asyncio.Task[bool]:
        """End the session: finish all of its jobs at once, and close the shell in the background.

        `reason` completes "The session has ended, as …". The task returns what `close` returns.
        """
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
            self._closing = in_background(self._close_shell())
            while self.on_end:
                self.on_end.pop()(reason)
        return self._closing

    def _refusal(self) -> ToolError | None:
        """Return why a new command cannot be queued, if there is a reason."""
        if self.end_reason:
            return self._ended_error()
        if len(self.jobs) >= MAX_QUEUED:
            return ToolError(
                f"Session {self.id} already has {MAX_QUEUED} commands waiting. Send more once some end."
            )
        move, self._unreported_move = self._unreported_move, None
        return move

    def _ended_error(self) -> ToolError:
        return ToolError(f"Session {self.id} has ended, as {self.end_reason}.")

    async def _run_queue(self) -> None:
        while await self.changes.wait_until(lambda: self.jobs):
            job = self.jobs[0]
            if not job.finished:
                job.finish(await self._run_job(job))
            self.jobs.popleft()
            self.touch()

    async def _run_job(self, job: Job) -> ToolError | None:
        """Run a job, in a new shell if the last one has ended. Return its failure, if any."""
        try:
            shown = await self.cast.bounded_redacted(job.command) if self.cast else ""
            mirrored = await self.mirror.redacted(shown or job.command)
            while not (job.started or job.finished):
                shell = self._shell
                if not shell or shell.ended:
                    promised = self._folder
                    async with job.preparing():
                        shell = await self._replace_shell()
                    if promised and shell.folder != promised:
                        self._fail_jobs_after_move(promised)
                        break
                if is_paused():
                    async with job.preparing():
                        await sit_out_pause(*self.jobs)
                    continue
                self.mirror.redacted_command(mirrored)
                if self.cast:
                    job.recording = self.cast.position()
                    self.cast.redacted_command(shown)
                with suppress(CallerPausedError):
                    await self._run_in_shell(shell, job)
        except ToolError as failure:
            if job.started:  # the queued jobs rely on shell state that is now lost
                for waiting in list(self.jobs)[1:]:
                    waiting.stop("the connection was lost")
            return failure
        except Exception as error:
            log_fault(f"Session {self.id} failed.", error)
            await self._close_shell()
            job.state_lost = True
            return ToolError(f"The session failed unexpectedly: {type(error).__name__}: {redact(str(error))}")
        return None

    def _fail_jobs_after_move(self, promised: str) -> None:
        """Fail every waiting job, since each was meant for a folder that the new shell is not in."""
        move = ToolError(
            f"The command never started: the session's shell had ended, and the new one could not enter "
            f"{promised}. The session is now in {self._folder or 'the login folder'}, without its variables, "
            "functions, options and jobs. Send the command again if it should run there.",
            state_lost=True,
        )
        reported = any(job.awaited and not job.finished for job in self.jobs)
        self._unreported_move, self._loss_unreported = None if reported else move, False
        for job in self.jobs:
            job.state_lost = True
            job.finish(move)

    async def _run_in_shell(self, shell: Shell, job: Job) -> None:
        self.screen.clear()
        try:
            await shell.run(job)
        finally:
            self._folder = shell.folder or self._folder
            if job.started:
                self._note_lost_state(job, shell)

    def _note_lost_state(self, job: Job, shell: Shell) -> None:
        """Note in the job that the shell's state was lost, before or during it.

        If no call will report this job, the next job carries the note too.
        """
        if self._loss_unreported:
            self._add_lost_state_note(job, "The shell had ended before this command.")
            self._loss_unreported = job.cancelled or job.finished
        if shell.ended:
            self._add_lost_state_note(job, "The shell ended.")
            self._loss_unreported = not job.awaited or job.finished
            self._shell = None
            self._retire(shell)

    def _add_lost_state_note(self, job: Job, event: str) -> None:
        job.state_lost = True
        job.notes.append(f"{event} {_STATE_LOST.format(self._folder or 'the login folder')}")

    async def _replace_shell(self) -> Shell:
        if self._shell:
            self._loss_unreported = True
            self._retire(self._shell)
            self._shell = None
        return await self._start_shell()

    async def _start_shell(self) -> Shell:
        shell = new_shell(
            self._machine, OutputSinks(late=self._on_late_output, terminal=self._on_terminal_output)
        )
        try:
            await shell.start(self._machine.transport.recording_id_for(self.id), self._folder)
        except BaseException:
            self._retire(shell)
            raise
        self._shell, self._folder = shell, shell.folder
        return shell

    def _retire(self, shell: Shell) -> None:
        """Close a shell in the background. If that fails, it is tried again when the session ends."""
        self._closing_shells.add(shell)
        in_background(self._close_one(shell))

    async def _close_one(self, shell: Shell) -> bool:
        if confirmed := await shell.close():
            self._closing_shells.discard(shell)
        return confirmed

    async def _close_shell(self) -> bool:
        """Close the shell, and the earlier ones that may still be running. Return whether all have ended."""
        if self._shell:
            self._closing_shells.add(self._shell)
            self._shell = None
        confirmed = all(await asyncio.gather(*map(self._close_one, self._closing_shells)))
        if not confirmed:
            logger.warning(
                "Processes of session %s may still be running on %s.", self.id, self.target.address
            )
        return confirmed

    def _on_output(self, data: bytes) -> None:
        self.transcript.write(data)
        for listener in self.on_transcript:
            listener()
        self.changes.notify()

    def _on_late_output(self, data: bytes) -> None:
        self.late_output.write(data)
        self._on_output(data)
        self.mirror.stream.write(data.replace(b"\n", b"\r\n"))
        if self.cast:
            self.cast.plain_output(data)

    def _on_terminal_output(self, data: bytes) -> None:
        self.screen.write(data)
        self.mirror.stream.write(data)
        if self.cast:
            self.cast.output(data)

    def _check_idle(self) -> None:
        left = self._idle_timeout if self.jobs else self._used_at + self._idle_timeout - time.monotonic()
        if left > 0:
            self._idle_timer = asyncio.get_running_loop().call_later(left, self._check_idle)
        else:
            self.end(f"it was idle for {self._idle_timeout * 1000:.0f} ms")
