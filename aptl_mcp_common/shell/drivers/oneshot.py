"""The driver for one-shot commands on POSIX targets."""

import time
from collections.abc import Callable

from ...channels.base import Channel
from ...channels.sinks import Sink, discard
from ...errors import ToolError
from ...redaction.secrets import redact
from ..dialects.sh import NO_PAGERS, Sh, marker_command
from ..job import UNCONFIRMED, Job, connection_lost_error
from ..machine import Machine
from ..output.capture import Tail
from ..output.escapes import EscapeFilter
from ..output.markers import MarkerScanner, new_token

_MAX_INLINE_COMMAND_BYTES = 8000  # Dropbear limits a command line to 9,000 bytes
_DRAIN_SECONDS = 0.3
_DRAIN_MIN_BYTES = 4096
_KILLED_EXIT_CODE = 128 + 9  # how a shell reports a process that SIGKILL ended
_LEFT_RUNNING_NOTE = (
    "A process that the command left in the background still holds its output open. "
    "What it prints from now on is dropped: redirect it to a file, or use a session."
)


class _Stream:
    """Stdout or stderr. Text before the first marker comes from the login, so it is kept apart."""

    def __init__(self, token: str, sink: Sink, on_message: Callable[[bytes], None]) -> None:
        self.preamble = Tail(2000)
        self._sink = sink
        self._on_message = on_message
        self._filter: EscapeFilter | None = None
        self.scanner = MarkerScanner(token, self._text, self._message)

    def flush(self) -> None:
        self.scanner.flush()
        if self._filter:
            self._filter.flush()

    def _text(self, data: bytes) -> None:
        (self._filter or self.preamble).write(data)

    def _message(self, message: bytes) -> None:
        self._filter = self._filter or EscapeFilter(self._sink, crlf=self.scanner.crlf)
        self._on_message(message)


class OneShot:
    """Runs one command in a channel of its own.

    The shell first prints a marker with its pid, so that the command can be stopped. Behind a wrapper,
    it also prints a marker `E<status>` after the command.
    """

    def __init__(self, machine: Machine, job: Job, recording_id: str) -> None:
        self._machine = machine
        self._job = job
        self._recording_id = recording_id
        token = new_token()
        self._command_line, self._stdin = _command_line(job.command, token)
        self._stdout = _Stream(token, job.write_stdout, self._on_message)
        self._stderr = _Stream(token, job.write_stderr, discard)
        self._channel = Channel(job.changes, self._stdout.scanner.write, self._stderr.scanner.write)
        self._pid: int | None = None
        self._on_terminal = False
        self._reported_code: int | None = None
        """The exit code from the end marker, which is printed only behind a wrapper."""

    async def run(self) -> None:
        job, channel = self._job, self._channel
        opened_at = time.monotonic()
        async with job.preparing():
            await self._machine.transport.start(
                channel, self._command_line, recording_id=self._recording_id, before_send=job.start
            )
        await job.changes.wait_until(lambda: self._command_ended or job.stop_reason)
        if not self._command_ended:
            await self._end_processes(opened_at)
        if self._ended_by_itself:
            job.withdraw_stop()
        if not job.stop_reason and self._reported_code is None:
            await self._drain()
        if job.stop_reason:
            channel.close()
        self._stdout.flush()
        self._stderr.flush()
        channel.stdout = channel.stderr = discard
        if not job.stop_reason:
            self._store_outcome()

    @property
    def _command_ended(self) -> bool:
        return self._channel.closed or self._channel.exited or self._reported_code is not None

    @property
    def _ended_by_itself(self) -> bool:
        """Whether the command ended before we could stop it. A shell that we killed reports no code."""
        code = self._reported_code if self._on_terminal else self._channel.exit_code
        return code not in (None, _KILLED_EXIT_CODE)

    def _on_message(self, message: bytes) -> None:
        if message.startswith(b"E") and message[1:].isdigit():
            self._reported_code = int(message[1:])
            self._stdout.flush()
            self._channel.stdout = discard
        elif message.isdigit() and self._pid is None:
            self._pid, self._on_terminal = int(message), self._stdout.scanner.crlf
            if self._stdin:
                self._channel.send(self._stdin)
        self._job.changes.notify()

    async def _drain(self) -> None:
        """Wait for the rest of the output, which can arrive after the exit status.

        A background process can hold the output open for ever, so stop once little is arriving.
        """
        job, channel = self._job, self._channel
        while not job.stop_reason:
            before = job.stdout.size + job.stderr.size
            if await job.changes.wait_until(lambda: channel.closed, _DRAIN_SECONDS):
                return
            if job.stdout.size + job.stderr.size - before < _DRAIN_MIN_BYTES:
                # The channel is left open, because closing it would send the process SIGPIPE.
                job.notes.append(_LEFT_RUNNING_NOTE)
                return

    async def _end_processes(self, opened_at: float) -> None:
        job = self._job
        await job.changes.wait_until(lambda: self._pid or self._channel.closed, 1)
        if not (self._pid and await self._machine.processes.end_all(self._pid, opened_at)):
            job.notes.append(UNCONFIRMED)

    def _store_outcome(self) -> None:
        """Store the exit status in the job, or raise `ToolError` if the connection or shell failed."""
        job, channel = self._job, self._channel
        if self._reported_code is not None:
            job.exit_code = self._reported_code
        elif channel.lost:
            raise connection_lost_error(self._machine.target)
        elif self._pid is None:
            printed = (self._stdout.preamble.take() + self._stderr.preamble.take()).decode(errors="replace")
            printed = redact(printed).strip()
            raise ToolError(
                f"{self._machine.target.address} did not run the command. Check that its login shell is a "
                f"POSIX shell, as the config's shell key says. It printed: {printed or 'nothing'}",
                step="shell",
                config_key="shell",
            )
        elif not (self._on_terminal and channel.exit_code == 0):  # a wrapper may exit with 0 after a failure
            job.exit_code, job.signal = channel.exit_code, channel.signal


def _command_line(command: str, token: str) -> tuple[str, bytes]:
    """Return the command line for the login shell, and the input to send after its first marker.

    A command that is too long for the command line is sent as that input.
    """
    quoted = Sh().quote(command)
    load, stdin = f"__aptl={quoted}", b""
    if len(quoted.encode()) > _MAX_INLINE_COMMAND_BYTES:
        stdin = f"{quoted}\n".encode()
        lines = stdin.count(b"\n")
        load = f'eval "__aptl=$(head -n {lines})"'
    run = 'eval "$__aptl" </dev/null'
    # Behind a wrapper, the command gets a process group of its own, so that its background processes
    # survive the terminal's hang-up. A marker reports its status, because the wrapper may not.
    wrapped = f"{NO_PAGERS}; set -m; (set +m; {run}); {marker_command(token, 'E$?')}"
    plain = f"{marker_command(token, '')} >&2; {run}"
    no_echo = "[ -t 0 ] && stty -echo; " if stdin else ""
    report_pid = marker_command(token, "$$")
    return f"{no_echo}{report_pid}; {load}; if [ -t 1 ]; then {wrapped}; else {plain}; fi", stdin
