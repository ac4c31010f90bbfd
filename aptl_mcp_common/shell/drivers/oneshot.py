"""The driver for one-shot commands on POSIX targets."""

import time
from collections.abc import Callable

from ...channels.base import Channel, Sink, discard
from ...channels.markers import MarkerScanner, new_token, number_in
from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ..dialects.login import command_line, quoted_assignment
from ..job import UNCONFIRMED, Job, connection_lost_error
from ..machine import Machine
from ..output.capture import QUOTABLE_BYTES, Tail, quoted_end
from ..output.escapes import EscapeFilter
from ..processes.table import ChannelProcesses
from .base import NO_BASH_NOTE, START_TIMEOUT, Transcoder, as_target_bytes

_SILENT_LOGIN_SECONDS = 3
_DRAIN_SECONDS = 0.3
_DRAIN_MIN_BYTES = 4096
_KILLED_EXIT_CODE = 128 + 9  # how a shell reports a process that SIGKILL ended
_STDOUT_REDIRECTED_NOTE = "The command's stdout is missing, as a start-up file of the account redirects it."
_LEFT_RUNNING_NOTE = (
    "A process that the command left in the background still holds its output open. "
    "What it prints from now on is dropped: redirect it to a file, or use a session."
)


class _Stream:
    """Stdout or stderr. Text before the first marker comes from the login, so it is kept apart."""

    def __init__(self, token: str, encoding: str, sink: Sink, on_message: Callable[[bytes], None]) -> None:
        self.preamble = Tail(QUOTABLE_BYTES)
        self._sink = sink
        self._on_message = on_message
        self._filter: EscapeFilter | None = None
        self.scanner = MarkerScanner(token, self._text, self._message)
        self.transcoder = Transcoder(encoding, self.scanner.write)

    @property
    def has_marker(self) -> bool:
        return self._filter is not None

    def flush(self) -> None:
        self.transcoder.flush()
        self.scanner.flush()
        if self._filter:
            self._filter.flush()

    def end(self) -> None:
        """Drop all further text, even the rest of the chunk that is being scanned. It is a wrapper's."""
        if self._filter:
            self._filter.flush()
        self._filter = EscapeFilter(discard, crlf=False)

    def _text(self, data: bytes) -> None:
        (self._filter or self.preamble).write(data)

    def _message(self, message: bytes) -> None:
        self._filter = self._filter or EscapeFilter(self._sink, crlf=self.scanner.crlf)
        self._on_message(message)


class OneShot:
    """Runs one command in a channel of its own.

    The first command line for a target is written for a POSIX login shell. If the login shell is of
    another kind, that line fails as a whole. From then on, the login shell is only asked to start sh.
    """

    def __init__(
        self,
        machine: Machine,
        job: Job,
        recording_id: str,
        *,
        through_sh: bool,
        as_input: Callable[[str], str] = quoted_assignment,
    ) -> None:
        self._machine = machine
        self._job = job
        self._recording_id = recording_id
        self._through_sh = through_sh
        token, target = new_token(), machine.target
        self._stdout = _Stream(token, target.encoding, job.write_stdout, self._on_message)
        self._stderr = _Stream(token, target.encoding, job.write_stderr, discard)
        command = as_target_bytes(job.command, target.encoding)
        self._command_line, self._stdin = command_line(
            command, token, target.shell, through_sh=through_sh, as_input=as_input
        )
        self._channel = Channel(job.changes, self._stdout.transcoder.write, self._stderr.transcoder.write)
        self._opened_at = time.monotonic()
        self._pid: int | None = None
        self._on_terminal = False
        self._not_loaded = False
        self._login_was_silent = False
        self._reported_code: int | None = None
        """The exit code from the end marker, which is printed only behind a wrapper."""

    async def run(self) -> None:
        job, channel = self._job, self._channel
        async with job.preparing():
            await self._machine.transport.start(
                channel, self._command_line, recording_id=self._recording_id, before_send=job.start
            )
        if await self._login_shell_refused():
            # The command cannot run twice: it is sent again only after a marker has come through, which
            # shows that the first line's marker would have come through too.
            channel.close()
            await OneShot(self._machine, job, fresh_id(self._recording_id), through_sh=True).run()
            return
        await job.changes.wait_until(lambda: self._command_ended or job.stop_reason)
        if not self._command_ended:
            await self._end_processes()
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
            if self._pid:
                job.leftovers = ChannelProcesses(self._pid, self._opened_at, time.monotonic())
            self._store_outcome()

    async def _login_shell_refused(self) -> bool:
        """Wait for the first marker. Return whether the login shell failed on our POSIX line instead."""
        job, channel = self._job, self._channel

        def answered() -> object:
            return self._pid or channel.ended or job.stop_reason

        # Closing the input gives up on a command that is sent there, so that waits for longer.
        if not await job.changes.wait_until(
            answered, START_TIMEOUT if self._stdin else _SILENT_LOGIN_SECONDS
        ):
            self._login_was_silent = True
            channel.send_eof()  # a start-up file may have started a program that waits for input
        await job.changes.wait_until(answered)
        await job.changes.wait_until(
            lambda: self._pid or channel.closed or job.stop_reason, _SILENT_LOGIN_SECONDS
        )
        if self._through_sh or self._pid or job.stop_reason or channel.lost or not channel.closed:
            return False
        complained = self._stdout.preamble.size or self._stderr.preamble.size
        return bool(complained) and not (self._stderr.has_marker or self._shell_was_replaced)

    @property
    def _shell_was_replaced(self) -> bool:
        """Whether the login ran until its input was closed, and did not complain of our line."""
        return self._login_was_silent and not (self._channel.exit_code or self._stderr.preamble.size)

    @property
    def _command_ended(self) -> bool:
        return self._channel.ended or self._reported_code is not None

    @property
    def _ended_by_itself(self) -> bool:
        """Whether the command ended before we could stop it. A shell that we killed reports no code."""
        code = self._reported_code if self._on_terminal else self._channel.exit_code
        return code not in (None, _KILLED_EXIT_CODE)

    def _on_message(self, message: bytes) -> None:
        if message.startswith(b"E") and (code := number_in(message[1:])) is not None:
            self._reported_code = code
            self._stdout.end()
            self._channel.stdout = self._channel.stderr = discard
        elif (pid := number_in(message.partition(b" ")[0])) and self._pid is None:
            self._pid, self._on_terminal = pid, self._stdout.scanner.crlf
            self._machine.journal.add(pid, self._opened_at, message)
            _, found, folder = message.replace(b"\r\n", b"\n").partition(b">/")
            self._job.folder = "/" + folder.decode(errors="surrogateescape") if found else None
            self._job.shell = self._machine.target.shell
            if self._through_sh:
                self._machine.login_is_posix = False
            if self._stdin and not self._job.stop_reason:
                self._channel.send(self._stdin)
        elif message == b"N":
            self._not_loaded = True
        elif message == b"S":
            self._job.notes.append(NO_BASH_NOTE)
            self._job.shell = "sh"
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

    async def _end_processes(self) -> None:
        job = self._job
        # The command has been sent, so it will run however slow the link or the login is.
        await job.changes.wait_until(lambda: self._pid or self._channel.closed, START_TIMEOUT)
        processes = self._pid and ChannelProcesses(self._pid, self._opened_at, time.monotonic())
        if not (processes and await self._machine.processes.end_all(processes)):
            job.notes.append(UNCONFIRMED)

    def _store_outcome(self) -> None:
        """Store the exit status in the job, or raise `ToolError` if the connection or shell failed."""
        job, channel = self._job, self._channel
        if self._reported_code is not None:
            job.exit_code = self._reported_code
        elif channel.lost:
            raise connection_lost_error(self._machine.target)
        elif self._pid is None and self._stderr.has_marker:
            job.exit_code, job.signal = channel.exit_code, channel.signal
            job.notes.append(_STDOUT_REDIRECTED_NOTE)
        elif self._pid is None or self._not_loaded:
            raise self._not_run_error()
        elif not (self._on_terminal and channel.exit_code == 0):  # a wrapper may exit with 0 after a failure
            job.exit_code, job.signal = channel.exit_code, channel.signal

    def _not_run_error(self) -> ToolError:
        printed = [quoted_end(one.preamble.take(), 2000) for one in (self._stdout, self._stderr)]
        outcome = "did not run the command"
        if self._not_loaded:
            cause = "Its shell could not read the command, which needs the program head."
        elif self._shell_was_replaced:
            cause = (
                "A start-up file, such as .bashrc, seems to replace the shell in every login. The operator "
                "can limit that to interactive ones: `case $- in *i*) exec fish ;; esac`. Or use a session."
            )
        else:
            if not any(printed):  # a start-up file may have hidden all of its output
                outcome = "gave no sign of running the command"
            cause = (
                "Its login ended first. Check the account's login shell, its start-up files and any forced "
                "command. For a Windows machine, set the config's shell key."
            )
        return ToolError(
            f"{self._machine.target.address} {outcome}. {cause} "
            f"It printed: {' '.join(printed).strip() or 'nothing'}",
            step="shell",
            config_key="shell",
        )
