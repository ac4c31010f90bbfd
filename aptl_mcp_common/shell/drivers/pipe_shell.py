"""A shell on pipes. They have no Ctrl-C, so a command is stopped by ending its shell.

The shell marks both streams: S when it is ready, B before a command, E after it, and X if it exits.
A marker's message is that letter, a number, and the working folder in quotes.
"""

import asyncio
import codecs
import re
import time
from abc import abstractmethod
from collections.abc import Callable

from ...channels.base import Channel
from ...channels.recording_ids import fresh_id
from ...channels.sinks import Sink, discard
from ...errors import ToolError
from ...util.waiting import ChangeNotifier, in_background
from ..dialects.base import ShellFormatter
from ..job import UNCONFIRMED, Job, connection_lost
from ..machine import Machine
from ..output.capture import Tail
from ..output.escapes import EscapeFilter
from ..output.markers import MarkerScanner, new_token
from .shell import START_TIMEOUT, Listeners, Shell

_MESSAGE = re.compile(r'(?:\d+-)?([SBEX])(\S*) ?(?:"(.*)")?', re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]+")
_CTRL_C = b"\x03"
_DRAIN_SECONDS = 0.3


class _Stream:
    """Passes one stream on as UTF-8: to a command between its markers, and otherwise to `late`."""

    def __init__(self, token: str, encoding: str, late: Sink, on_message: Callable[..., None]) -> None:
        self.preamble = Tail(2**20)
        self.command: Sink = discard
        self.busy = True
        """The marker that ends the start, or the command, is yet to come."""
        self._late = late
        self._on_message = on_message
        self._decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)("replace")
        self._filter = EscapeFilter(self.preamble.write, crlf=False)
        self._scanner = MarkerScanner(token, lambda data: self._filter.write(data), self._message)

    def write(self, data: bytes) -> None:
        self._scanner.write(self._decoder.decode(data).encode() if self._decoder else data)

    def flush(self) -> None:
        self._scanner.flush()
        self._filter.flush()

    def _message(self, message: bytes) -> None:
        if found := _MESSAGE.fullmatch(message.decode(errors="replace")):
            self._filter.flush()
            self.busy = found[1] == "B"
            self._filter = EscapeFilter(self.command if self.busy else self._late, crlf=self._scanner.crlf)
            self._on_message(*found.groups())


class PipeShell(Shell):
    _name: str
    _requests: tuple[str, ...]
    """Tried in turn. Each is bare words, which any login shell reads alike."""
    _formatter: ShellFormatter
    _encoding = "utf-8"

    def __init__(self, machine: Machine, listeners: Listeners) -> None:
        super().__init__(machine, listeners)
        self._changes = ChangeNotifier()
        self._token = new_token()
        self._opened_at = time.monotonic()
        self._identity: str | None = None
        """What the shell said of itself when it was ready."""
        self._job: Job | None = None
        self._frames = 0
        self._code: int | None = None
        self._exited = False
        self._closing: asyncio.Task[bool] | None = None
        self._new_channel()

    @abstractmethod
    def _setup(self) -> str: ...

    @abstractmethod
    async def _end_processes(self) -> bool:
        """End the shell and all that it started. Whether that is confirmed."""

    @property
    def ended(self) -> bool:
        return self._exited or bool(self._closing) or self._gone

    async def start(self, recording_id: str, folder: str | None) -> None:
        said: list[str] = []
        for request in self._requests:
            await self._machine.transport.start(self._channel, request, recording_id=recording_id)
            self._channel.send(self._setup().encode())
            answered = await self._changes.wait_until(
                lambda: self._idle or self._exited or self._channel.closed, START_TIMEOUT
            )
            if self._idle and not self.ended:
                break
            said += [_text_of(stream.preamble) for stream in self._streams]
            if not answered or self._exited or request == self._requests[-1]:
                raise self._not_started("ended" if answered else f"did not answer in {START_TIMEOUT} s", said)
            recording_id = fresh_id(recording_id)
            self._new_channel()
        if folder:
            self._send(self._frame(self._formatter.change_folder(folder)), discard, discard)
            await self._changes.wait_until(lambda: self._idle or self._gone)

    async def run(self, job: Job) -> None:
        frame = self._frame(job.command)
        job.start()
        self._job = job
        self._channel.changes = self._changes = job.changes
        self._send(frame, self._also_on_screen(job.write_stdout), self._also_on_screen(job.write_stderr))
        await self._changes.wait_until(lambda: self._idle or self._gone or job.stop_reason)
        if self._idle:
            job.exit_code = self._code
        elif self._gone:
            await self._drain()
            self._conclude_without_shell(job)
        else:
            job.state_lost = True  # now, as the caller may be answered before a slow target is
            if not await self.close():
                job.notes.append(UNCONFIRMED)

    async def run_once(self, job: Job, recording_id: str) -> None:
        """Start, run one job and leave. What the job left in the background is not ended."""
        try:
            async with job.preparing():
                await self.start(recording_id, None)
            await self.run(job)
        except BaseException:
            in_background(self.close())
            raise
        self._leave()

    def type(self, data: bytes) -> None:
        if data != _CTRL_C or not self._job:
            raise ToolError(
                f"{self._name} runs on pipes, where a command's input is empty, so nothing was sent. Pipe "
                "the input into the program within the command. Only ctrl-c, alone, works: it ends the "
                "command and restarts the shell."
            )
        self._job.stop("Ctrl-C was pressed")

    async def close(self) -> bool:
        self._closing = self._closing or in_background(self._close())
        return await asyncio.shield(self._closing)

    def _leave(self) -> None:
        self._channel.send_eof()

    async def _close(self) -> bool:
        try:
            if self._identity is None:
                return True  # it has run nothing, and ends with its input
            confirmed = await self._end_processes()
            await self._drain()
            return confirmed
        finally:
            self._channel.close()

    async def _drain(self) -> None:
        """The end of a process can overtake its last output."""
        await self._changes.wait_until(lambda: self._channel.closed, _DRAIN_SECONDS)
        for stream in self._streams:
            stream.flush()

    def _conclude_without_shell(self, job: Job) -> None:
        channel = self._channel
        if self._code is not None:
            job.exit_code = self._code
        elif channel.lost:
            raise connection_lost(self._machine.target)
        elif channel.exit_code != 1:  # PowerShell, as a login shell, turns every failure into 1
            job.exit_code, job.signal = channel.exit_code, channel.signal

    @property
    def _idle(self) -> bool:
        return not any(stream.busy for stream in self._streams)

    @property
    def _gone(self) -> bool:
        return self._channel.closed or self._channel.exited

    def _new_channel(self) -> None:
        self._streams = [
            _Stream(self._token, self._encoding, self._listeners.late, self._on_message) for _ in range(2)
        ]
        self._channel = Channel(self._changes, *(stream.write for stream in self._streams))

    def _frame(self, command: str) -> bytes:
        self._frames += 1
        try:
            command.encode(self._encoding)
            return self._formatter.frame(command, f"{self._token}{self._frames}-").encode(self._encoding)
        except UnicodeEncodeError as error:
            reason = f"the config's encoding, {self._encoding}, has no {error.object[error.start]!r}"
        except ValueError as error:
            reason = str(error)
        raise ToolError(f"The command never started: {reason}.")

    def _send(self, frame: bytes, stdout: Sink, stderr: Sink) -> None:
        self._code = None
        for stream, sink in zip(self._streams, (stdout, stderr), strict=True):
            stream.command, stream.busy = sink, True
        self._channel.send(frame)

    def _also_on_screen(self, sink: Sink) -> Sink:
        def write(data: bytes) -> None:
            self._listeners.terminal(data.replace(b"\n", b"\r\n"))
            sink(data)

        return write

    def _on_message(self, kind: str, value: str, folder: str | None) -> None:
        self.folder = folder or self.folder
        if kind == "S":
            self._identity = value
        elif kind != "B":
            self._code = int(value) if _NUMBER.fullmatch(value) else None
            self._exited |= kind == "X"
        self._changes.notify()

    def _not_started(self, what: str, said: list[str]) -> ToolError:
        return ToolError(
            f"{self._name} on {self._machine.target.address} {what} before it was ready. Is it installed "
            f"there, as the config's shell says? The target printed: {' '.join(said).strip() or 'nothing'}",
            step="shell",
            config_key="shell",
        )


def _text_of(tail: Tail) -> str:
    return tail.take()[-500:].decode(errors="replace").strip()
