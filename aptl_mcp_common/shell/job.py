"""A job is one command, tracked from the moment it is requested until its outcome is known."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..channels.base import LimitWatch, Sink, Target, discard
from ..concurrency.waiting import ChangeNotifier, is_paused, wait_while_paused
from ..errors import ToolError
from ..tool import RecordingPosition
from .output.capture import Capture

if TYPE_CHECKING:  # listing tools does not need it
    from .processes.table import ChannelProcesses

DEFAULT_TIMEOUT = 30.0
MAX_COMMAND_BYTES = 4 * 2**20
UNCONFIRMED = "It could not be confirmed that all of its processes ended."
_STOP_TIMEOUT = 5  # this many seconds after a stop, the job finishes even if the target does not answer
_MAX_RESULT_CHARACTERS = 2**21


class CallerPausedError(Exception):
    """A job was about to start during its caller's pause. Nothing was sent, so it can be tried again."""


@dataclass(frozen=True)
class CommandResult:
    """The outcome of a command. Output of more than about two million characters is cut in the middle."""

    stdout: str
    """On a terminal, this holds both streams."""
    stderr: str
    exit_code: int | None
    """`None` if the exit code is not known."""
    signal: str | None
    """The name of the signal that ended the command, if the target reported one."""
    timed_out: bool
    state_lost: bool
    """The session's shell ended before or during this command, so its variables and jobs are gone."""
    notes: tuple[str, ...]
    """Warnings about the result, as sentences."""


class Job:
    """A command with its timeout, its output and its outcome.

    The code that runs a job calls `start`, writes the output, ends the command if `stop_reason` is
    set, and finally calls `finish`. Other code asks for a stop with `stop`, and waits with `wait`.
    """

    def __init__(self, command: str, timeout: float | None, *, full_screen: bool = False) -> None:
        _check_command(command)
        self.command = command
        self.changes = ChangeNotifier()
        self.finishing = ChangeNotifier()
        """Wakes those who wait only for the outcome, and not at each step before it."""
        self.stdout = Capture()
        self.stderr = Capture()
        self.on_output: Sink = discard
        self.on_finish: list[Callable[[], None]] = []
        self.full_screen = full_screen
        """The command gets a terminal type that full-screen programs accept."""
        self.awaited = False
        """A call is waiting for the job, and will report its outcome."""
        self.cancelled = False
        """The call that was waiting for the job was cancelled."""
        self.started = False
        self.finished = False
        self.last_output_at = 0.0
        self.shell: str | None = None
        """The kind of shell that runs it, once it has started."""
        self.folder: str | None = None
        """The folder in which it began, if its shell has said."""
        self.exit_code: int | None = None
        self.signal: str | None = None
        self.stop_reason: str | None = None
        self.timed_out = False
        self.failure: ToolError | None = None
        self.state_lost = False
        self.notes: list[str] = []
        self.leftovers: ChannelProcesses | None = None
        """What a one-shot command may have left running, once it has ended without being stopped."""
        self.recording: RecordingPosition | None = None
        """Where it began to run in its session's recording."""
        self.limit_watch = LimitWatch()
        self._timer: asyncio.TimerHandle | None = None
        self._preparation: asyncio.Timeout | None = None
        self._timeout = timeout
        self.deadline: float | None = None
        """When the job times out, on the event loop's clock."""
        if timeout is not None:
            self._time_out_after(timeout)

    @asynccontextmanager
    async def preparing(self) -> AsyncIterator[None]:
        """Wrap work such as connecting, so that it is cancelled if the job is stopped before it starts."""
        try:
            async with asyncio.timeout(None) as self._preparation:
                with self.limit_watch.watching():
                    yield
        except TimeoutError:
            raise self.failure or ToolError("The target did not answer. Try again.") from None
        finally:
            self._preparation = None

    def start(self) -> None:
        """Mark the job as started, just before its command is sent.

        This raises the job's failure if it has one, and `CallerPausedError` if it must not start yet.
        """
        if self.failure:
            raise self.failure
        if not self.started and is_paused():
            raise CallerPausedError
        self.started = True

    @contextmanager
    def clock_stopped(self) -> Iterator[None]:
        """Keep the time that the block takes from counting towards the timeout."""
        if self.deadline is None or self.finished or self.stop_reason:
            yield
            return
        left = self.deadline - asyncio.get_running_loop().time()
        self._cancel_timer()
        try:
            yield
        finally:
            if not (self.finished or self.stop_reason):
                self._time_out_after(left)

    def write_stdout(self, data: bytes) -> None:
        self._write(self.stdout, data)

    def write_stderr(self, data: bytes) -> None:
        self._write(self.stderr, data)

    def stop(self, reason: str) -> None:
        """Ask for the job to be stopped. `reason` completes "The command was interrupted: …"."""
        if self.finished or self.stop_reason:
            return
        self.stop_reason = reason
        self._cancel_timer()
        if not self.started:
            self.finish()
            if self._preparation:
                self._preparation.reschedule(0)
            return
        self._timer = asyncio.get_running_loop().call_later(_STOP_TIMEOUT, self._finish_unconfirmed)
        self.changes.notify()

    def withdraw_stop(self) -> None:
        """Keep the command's own result, because it ended before anything was done to stop it."""
        if not self.finished:
            self.stop_reason, self.timed_out = None, False

    def finish(self, failure: ToolError | None = None) -> None:
        """Set the job's final outcome, and wake the tasks that wait for it. Later calls do nothing."""
        if self.finished:
            return
        if self.stop_reason and not failure:
            outcome = "was interrupted" if self.started else "never started"
            failure = ToolError(f"The command {outcome}: {self.stop_reason}.")
            self.exit_code = self.signal = None
        self.failure = failure
        self.finished = self.stdout.complete = self.stderr.complete = True
        self._cancel_timer()
        self.on_output = discard  # a stored job must not keep its session's buffers in memory
        while self.on_finish:
            self.on_finish.pop()()
        self.finishing.notify()
        self.changes.notify()

    async def wait(self, timeout: float | None = None) -> bool:
        """Wait for the job to finish. Return `False` if `timeout` seconds pass first."""
        return await self.finishing.wait_until(lambda: self.finished, timeout)

    @contextmanager
    def output_reserved(self) -> Iterator[None]:
        """Keep the output from being dropped between the job's end and the reply that reports it."""
        self.stdout.reserve(1)
        self.stderr.reserve(1)
        try:
            yield
        finally:
            self.stdout.reserve(-1)
            self.stderr.reserve(-1)

    @contextmanager
    def waited_for(self) -> Iterator[None]:
        """Wrap a call's wait for this job: its output is reserved, and cancelling the call stops it."""
        self.awaited = True
        try:
            with self.output_reserved():
                yield
        except asyncio.CancelledError:
            self.cancelled = True
            self.stop("its request was cancelled")
            raise
        finally:
            self.awaited = False

    async def result(self) -> CommandResult:
        """Wait for the result. A timeout of a started command is a result; other failures are raised."""
        with self.waited_for():
            await self.wait()
        if self.failure and not (self.timed_out and self.started):
            raise self.failure
        return CommandResult(
            stdout=self.stdout.excerpt(_MAX_RESULT_CHARACTERS).text,
            stderr=self.stderr.excerpt(_MAX_RESULT_CHARACTERS).text,
            exit_code=self.exit_code,
            signal=self.signal,
            timed_out=self.timed_out,
            state_lost=self.state_lost,
            notes=tuple(self.notes),
        )

    def _write(self, capture: Capture, data: bytes) -> None:
        if not self.finished:
            capture.write(data)
            self.last_output_at = time.monotonic()
            self.on_output(data)

    def _time_out_after(self, seconds: float) -> None:
        assert self._timeout is not None
        self._timer = asyncio.get_running_loop().call_later(seconds, self._time_out, self._timeout)
        self.deadline = self._timer.when()

    def _time_out(self, timeout: float) -> None:
        self.timed_out = True
        waiting = "" if self.started else ", waiting for a connection or for an earlier command"
        if self.limit_watch.reason:
            waiting = f", as {self.limit_watch.reason}"
        self.stop(f"it timed out after {timeout * 1000:.0f} ms{waiting}")

    def _finish_unconfirmed(self) -> None:
        self.notes.append(UNCONFIRMED)
        self.finish()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


async def sit_out_pause(*jobs: Job) -> None:
    """Wait until the caller's pause is over. The wait uses up none of these jobs' timeouts."""
    with ExitStack() as clocks:
        for job in jobs:
            clocks.enter_context(job.clock_stopped())
        await wait_while_paused()


def _check_command(command: str) -> None:
    if "\0" in command:
        raise ToolError("A command cannot contain a NUL character. To print one, use printf '\\0'.")
    try:
        size = len(command.encode())
    except UnicodeEncodeError:
        raise ToolError(
            "The command contains half of a surrogate pair, so it is not valid Unicode. Remove it."
        ) from None
    if size > MAX_COMMAND_BYTES:
        raise ToolError(
            f"A command may have at most {MAX_COMMAND_BYTES // 2**20} MiB. Use write_file for data."
        )


def connection_lost_error(target: Target) -> ToolError:
    return ToolError(
        f"The connection to {target.address} was lost while the command ran, so its outcome is unknown "
        "and it may still be running. It was not run again. The next call reconnects."
    )
