"""The drivers for shells that run on pipes: PowerShell and cmd.

The shell prints markers on both stdout and stderr: S when it is ready, B before a command, E after
a command, and X if it exits. A marker's message is that letter, a value (the shell's identity for S,
and otherwise the exit code), and the working folder in quotes, which are empty if it cannot be told.
"""

import re
import time
from abc import abstractmethod
from collections.abc import Callable

from ...channels.base import Channel, Sink, discard
from ...channels.identity import BOOT_ID_FILE, TAG_VARIABLE, server_id
from ...channels.markers import MarkerScanner, new_token
from ...channels.recording_ids import fresh_id
from ...concurrency.waiting import ChangeNotifier, in_background
from ...config.containers import code_page_of
from ...errors import ToolError
from ..dialects.base import ShellFormatter
from ..dialects.cmd import Cmd
from ..dialects.powershell import PowerShell
from ..job import UNCONFIRMED, Job, connection_lost_error
from ..machine import Machine
from ..output.capture import Tail, quoted_end
from ..output.escapes import EscapeFilter
from ..processes.table import ChannelProcesses
from ..processes.windows import end_tree, parse_listing
from .base import START_TIMEOUT, OutputSinks, Shell, Transcoder

_MESSAGE = re.compile(r'(?:\d+-)?([SBEX])(\S*) ?(?:"(.*)")?', re.DOTALL)
_NUMBER = re.compile(r"-?[0-9]{1,10}")
_CTRL_C = "\x03"
_DRAIN_SECONDS = 0.3
# This does for PowerShell on Linux what `identify` does for a POSIX shell.
_IDENTIFY = (
    "if ($IsLinux) {{ & {{ $own, $boot, $first = '/proc/self/stat', '{boot_id}', '/proc/1/stat' | "
    "ForEach-Object {{ try {{ [IO.File]::ReadAllText($_) }} catch {{ '' }} }}; "
    "$env:{variable} = '{server}:' + ($own -split '\\) ')[-1].Split(' ')[3]; "
    '[Console]::Out.Write("<$boot|$first|$own>") }} }}; '
)


class _Stream:
    """Converts stdout or stderr to UTF-8, and sends it to `command` between B and E, or else to `late`."""

    def __init__(self, token: str, encoding: str, late: Sink, on_message: Callable[..., None]) -> None:
        self.preamble = Tail(2**20)
        self.command: Sink = discard
        self.busy = True
        """The shell is still starting or running a command, as far as this stream has shown."""
        self._late = late
        self._on_message = on_message
        self._filter = EscapeFilter(self.preamble.write, crlf=False)
        self._scanner = MarkerScanner(token, lambda data: self._filter.write(data), self._message)
        self._transcoder = Transcoder(encoding, self._scanner.write)

    def write(self, data: bytes) -> None:
        self._transcoder.write(data)

    def flush(self) -> None:
        self._transcoder.flush()
        self._scanner.flush()
        self._filter.flush()

    def _message(self, message: bytes) -> None:
        if found := _MESSAGE.fullmatch(message.decode(errors="replace")):
            self._filter.flush()
            self.busy = found[1] == "B"
            self._filter = EscapeFilter(self.command if self.busy else self._late, crlf=self._scanner.crlf)
            self._on_message(*found.groups())


class PipeShell(Shell):
    """A shell on pipes. Pipes have no Ctrl-C, so a command is stopped by ending the whole shell."""

    _name: str
    _start_commands: tuple[str, ...]
    """The commands that may start the shell, tried in order. They need no quoting in any login shell."""
    _formatter: ShellFormatter
    _encoding = "utf-8"

    def __init__(self, machine: Machine, sinks: OutputSinks) -> None:
        super().__init__(machine, sinks)
        self._changes = ChangeNotifier()
        self._token = new_token()
        self._opened_at = time.monotonic()
        self._identity: str | None = None
        """The value of the S marker, such as the shell's pid. It is `None` until the shell is ready."""
        self._job: Job | None = None
        self._frame_count = 0
        self._exit_code: int | None = None
        self._exit_marker_seen = False
        self._new_channel()

    @abstractmethod
    def _setup_script(self) -> str:
        """Return the script that prepares a new shell and makes it print the S marker."""

    @abstractmethod
    async def _end_processes(self) -> bool:
        """End the shell and all that it started. Return whether they are confirmed to have ended."""

    def _processes(self, closed_at: float) -> ChannelProcesses | None:
        """Return how to find the shell's processes in /proc, if the target has that."""
        return None

    @property
    def ended(self) -> bool:
        return self._exit_marker_seen or bool(self._closing) or self._channel.ended

    async def start(self, recording_id: str, folder: str | None) -> None:
        printed: list[str] = []
        for start_command in self._start_commands:
            await self._machine.transport.start(self._channel, start_command, recording_id=recording_id)
            self._channel.send(self._setup_script().encode())
            answered = await self._changes.wait_until(
                lambda: self._idle or self._exit_marker_seen or self._channel.closed, START_TIMEOUT
            )
            if self._idle and not self.ended:
                break
            printed += [quoted_end(stream.preamble.take()) for stream in self._streams]
            if not answered or self._exit_marker_seen or start_command == self._start_commands[-1]:
                raise self._start_error(
                    "ended" if answered else f"did not answer in {START_TIMEOUT} s", printed
                )
            recording_id = fresh_id(recording_id)
            self._new_channel()
        if processes := self._processes(time.monotonic()):
            self._machine.journal.add(processes.root, self._opened_at, bytes(self._streams[0].preamble.data))
        if folder:
            self._send(self._frame(self._formatter.change_folder(folder)), discard, discard)
            await self._changes.wait_until(lambda: self._idle or self._channel.ended)
            if not self._idle:
                raise self._start_error("ended", [])

    async def run(self, job: Job) -> None:
        frame = self._frame(job.command)
        job.start()
        job.shell, job.folder = self._machine.target.shell, self.folder
        self._job = job
        self._channel.changes = self._changes = job.changes
        self._send(frame, self._also_on_screen(job.write_stdout), self._also_on_screen(job.write_stderr))
        await self._changes.wait_until(lambda: self._idle or self._channel.ended or job.stop_reason)
        if self._idle:
            job.exit_code = self._exit_code
        elif self._channel.ended:
            await self._drain()
            self._store_outcome_after_exit(job)
        else:
            job.state_lost = True  # set first, as the caller may get its reply before `close` returns
            if not await self.close():
                job.notes.append(UNCONFIRMED)

    async def run_once(self, job: Job, recording_id: str) -> None:
        """Start the shell, run one job, and let the shell exit. Its background processes keep running."""
        try:
            async with job.preparing():
                await self.start(recording_id, None)
            await self.run(job)
        except BaseException:
            in_background(self.close())
            raise
        if not job.stop_reason:
            job.leftovers = self._processes(time.monotonic())
        self._ask_to_exit()

    def send_input(self, text: str) -> None:
        if text != _CTRL_C or not self._job:
            raise ToolError(
                f"{self._name} runs on pipes, where a command's input is empty, so nothing was sent. Pipe "
                "the input into the program as part of the command. The only input that works is ctrl-c on "
                "its own, which ends the command and restarts the shell."
            )
        self._job.stop("Ctrl-C was pressed")

    def _ask_to_exit(self) -> None:
        self._channel.send_eof()

    async def _close(self) -> bool:
        try:
            if self._identity is None:
                return True  # it has run nothing, and exits when its input is closed
            confirmed = await self._end_processes()
            await self._drain()
            return confirmed
        finally:
            self._channel.close()

    async def _drain(self) -> None:
        """Wait briefly for the last output, which can arrive after the exit status."""
        await self._changes.wait_until(lambda: self._channel.closed, _DRAIN_SECONDS)
        for stream in self._streams:
            stream.flush()

    def _store_outcome_after_exit(self, job: Job) -> None:
        """Store the outcome of a job whose shell exited or was disconnected while the job ran."""
        channel = self._channel
        if self._exit_code is not None:
            job.exit_code = self._exit_code
        elif channel.lost:
            raise connection_lost_error(self._machine.target)
        elif channel.exit_code != 1:  # 1 tells nothing: PowerShell as a login shell turns any failure into 1
            job.exit_code, job.signal = channel.exit_code, channel.signal

    @property
    def _idle(self) -> bool:
        return not any(stream.busy for stream in self._streams)

    def _new_channel(self) -> None:
        self._streams = [
            _Stream(self._token, self._encoding, self._sinks.late, self._on_message) for _ in range(2)
        ]
        self._channel = Channel(self._changes, *(stream.write for stream in self._streams))

    def _frame(self, command: str) -> bytes:
        """Return the bytes that make the shell run a command between its B and E markers."""
        self._frame_count += 1
        try:
            command.encode(self._encoding)
            return self._formatter.frame(command, f"{self._token}{self._frame_count}-").encode(self._encoding)
        except UnicodeEncodeError as error:
            reason = f"the config's encoding, {self._encoding}, has no {error.object[error.start]!r}"
        except ValueError as error:
            reason = str(error)
        raise ToolError(f"The command never started: {reason}.")

    def _send(self, frame: bytes, stdout: Sink, stderr: Sink) -> None:
        self._exit_code = None
        for stream, sink in zip(self._streams, (stdout, stderr), strict=True):
            stream.command, stream.busy = sink, True
        self._channel.send(frame)

    def _also_on_screen(self, sink: Sink) -> Sink:
        def write(data: bytes) -> None:
            self._sinks.terminal(data.replace(b"\n", b"\r\n"))
            sink(data)

        return write

    def _on_message(self, kind: str, value: str, folder: str | None) -> None:
        if folder is not None:
            self.folder = folder or None
        if kind == "S":
            self._identity = value
        elif kind != "B":
            self._exit_code = int(value) if _NUMBER.fullmatch(value) else None
            self._exit_marker_seen |= kind == "X"
        self._changes.notify()

    def _start_error(self, problem: str, printed: list[str]) -> ToolError:
        return ToolError(
            f"{self._name} on {self._machine.target.address} {problem} before it was ready. Is it installed "
            "there, and is the config's shell key right? "
            f"The target printed: {' '.join(printed).strip() or 'nothing'}",
            step="shell",
            config_key="shell",
        )


class PowerShellOnPipes(PipeShell):
    """PowerShell, on Windows or on Linux. Its identity is `<pid>/windows`, or its process session's id."""

    _name = "PowerShell"
    _start_commands = tuple(
        f"{one} -NoLogo -NoProfile -NonInteractive -Command -" for one in ("pwsh", "powershell")
    )
    _formatter: PowerShell = PowerShell()

    def _setup_script(self) -> str:
        identify = _IDENTIFY.format(variable=TAG_VARIABLE, server=server_id(), boot_id=BOOT_ID_FILE)
        return identify + self._formatter.setup(self._token, self._machine.target.columns)

    def _processes(self, closed_at: float) -> ChannelProcesses | None:
        # The whole process session counts: PowerShell may be the child of a login shell, and orphans can
        # be recognised only by their session.
        identity = self._identity or ""
        return ChannelProcesses(int(identity), self._opened_at, closed_at) if identity.isdigit() else None

    async def _end_processes(self) -> bool:
        if processes := self._processes(self._closed_at):
            return await self._machine.processes.end_all(processes)
        if self._exit_marker_seen or self._channel.ended:
            return False  # Windows reuses pids quickly, so this one may now be another process's
        pid = int((self._identity or "").removesuffix("/windows"))
        return await end_tree(self._machine.transport, lambda one: one.pid == pid)


class CmdOnPipes(PipeShell):
    """Windows' cmd, in the code page of the target's encoding."""

    _name = "cmd"
    _start_commands = ("cmd /d /q /e:on /v:on",)
    _formatter: Cmd

    def __init__(self, machine: Machine, sinks: OutputSinks) -> None:
        self._encoding = machine.target.encoding
        try:
            self._formatter = Cmd(code_page_of(self._encoding))
        except ValueError as error:
            raise ToolError(f"The encoding {error}.", config_key="encoding") from None
        super().__init__(machine, sinks)

    def _setup_script(self) -> str:
        return self._formatter.setup(self._token)

    def _ask_to_exit(self) -> None:
        self._channel.send(b"exit\r\n")

    async def _end_processes(self) -> bool:
        if self._exit_marker_seen or self._channel.ended:
            return False
        # cmd cannot report its own pid, so it is found by our token in its command line. Wine hides the
        # command lines of other processes. There, it is found as the parent of the wmic that it ran
        # when it started.
        listed = parse_listing(self._streams[0].preamble.take())
        parents = [one.parent for one in listed if "wmic" in one.command_line]
        return await end_tree(
            self._machine.transport,
            lambda one: f"/k rem {self._token}" in one.command_line or parents == [one.pid],
        )
