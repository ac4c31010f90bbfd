"""One command, from the moment it is asked for until its outcome is known."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from ..channels.base import Target
from ..channels.sinks import Sink, discard
from ..errors import ToolError
from ..util.waiting import ChangeNotifier
from .output.capture import Capture

DEFAULT_TIMEOUT = 30.0
MAX_COMMAND_BYTES = 4 * 2**20
UNCONFIRMED = "It could not be confirmed that all of its processes ended."
_LONGEST_STOP = 5  # then the caller is answered, whatever the target does
_RESULT_CHARACTERS = 2**21


@dataclass(frozen=True)
class CommandResult:
    """What a command did. A text of more than about two million characters loses its middle."""

    stdout: str
    """On a terminal, this holds both streams."""
    stderr: str
    exit_code: int | None
    """`None` if it is not known."""
    signal: str | None
    timed_out: bool
    state_lost: bool
    """The session's shell was replaced, before or by this command."""
    notes: tuple[str, ...]


class Job:
    """Whoever runs a job watches `stop_reason`, and calls `finish` once."""

    def __init__(self, command: str, timeout: float | None, *, full_screen: bool = False) -> None:
        _check(command)
        self.command = command
        self.changes = ChangeNotifier()
        self.stdout = Capture()
        self.stderr = Capture()
        self.on_output: Sink = discard
        self.on_finish: list[Callable[[], None]] = []
        self.full_screen = full_screen
        self.awaited = False
        self.cancelled = False
        self.started = False
        self.finished = False
        self.last_output_at = 0.0
        self.exit_code: int | None = None
        self.signal: str | None = None
        self.stop_reason: str | None = None
        self.timed_out = False
        self.failure: ToolError | None = None
        self.state_lost = False
        self.notes: list[str] = []
        self._timer: asyncio.TimerHandle | None = None
        self._preparation: asyncio.Timeout | None = None
        if timeout is not None:
            self._timer = asyncio.get_running_loop().call_later(timeout, self._time_out, timeout)

    @asynccontextmanager
    async def preparing(self) -> AsyncIterator[None]:
        """Connecting and the like, which is abandoned if the job is stopped before it starts."""
        try:
            async with asyncio.timeout(None) as self._preparation:
                yield
        except TimeoutError:
            raise self.failure or ToolError("The target did not answer.") from None
        finally:
            self._preparation = None

    def start(self) -> None:
        """Call this at the last moment before the command is sent."""
        if self.failure:
            raise self.failure
        self.started = True

    def write_stdout(self, data: bytes) -> None:
        self._write(self.stdout, data)

    def write_stderr(self, data: bytes) -> None:
        self._write(self.stderr, data)

    def stop(self, reason: str) -> None:
        """Ask for the end. `reason` completes the sentence "The command was interrupted: …"."""
        if self.finished or self.stop_reason:
            return
        self.stop_reason = reason
        self._cancel_timer()
        if not self.started:
            self.finish()
            if self._preparation:
                self._preparation.reschedule(0)
            return
        self._timer = asyncio.get_running_loop().call_later(_LONGEST_STOP, self._give_up)
        self.changes.notify()

    def completed_after_all(self) -> None:
        """It ended by itself before anything was done to stop it, so its own result stands."""
        if not self.finished:
            self.stop_reason, self.timed_out = None, False

    def finish(self, failure: ToolError | None = None) -> None:
        if self.finished:
            return
        if self.stop_reason and not failure:
            outcome = "was interrupted" if self.started else "never started"
            failure = ToolError(f"The command {outcome}: {self.stop_reason}.")
            self.exit_code = self.signal = None
        self.failure = failure
        self.finished = self.stdout.complete = self.stderr.complete = True
        self._cancel_timer()
        while self.on_finish:
            self.on_finish.pop()()
        self.changes.notify()

    async def wait(self, timeout: float | None = None) -> bool:
        return await self.changes.wait_until(lambda: self.finished, timeout)

    @contextmanager
    def stopped_if_cancelled(self) -> Iterator[None]:
        """Around a call that will report this job."""
        self.awaited = True
        try:
            yield
        except asyncio.CancelledError:
            self.cancelled = True
            self.stop("its request was cancelled")
            raise
        finally:
            self.awaited = False

    async def result(self) -> CommandResult:
        with self.stopped_if_cancelled():
            await self.wait()
        if self.failure and not (self.timed_out and self.started):
            raise self.failure
        return CommandResult(
            stdout=self.stdout.excerpt(_RESULT_CHARACTERS).text,
            stderr=self.stderr.excerpt(_RESULT_CHARACTERS).text,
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

    def _time_out(self, timeout: float) -> None:
        self.timed_out = True
        waiting = "" if self.started else ", waiting for a connection or for an earlier command"
        self.stop(f"it timed out after {timeout * 1000:.0f} ms{waiting}")

    def _give_up(self) -> None:
        self.notes.append(UNCONFIRMED)
        self.finish()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()


def _check(command: str) -> None:
    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character.")
    try:
        size = len(command.encode())
    except UnicodeEncodeError:
        raise ToolError("The command holds half of a surrogate pair, which is not text.") from None
    if size > MAX_COMMAND_BYTES:
        raise ToolError(f"A command may have at most {MAX_COMMAND_BYTES // 2**20} MiB.")


def connection_lost(target: Target) -> ToolError:
    return ToolError(
        f"The connection to {target.address} was lost while the command ran, so its outcome is unknown "
        "and it may still be running. It was not run again. The next call reconnects."
    )
