"""The driver for sessions on POSIX targets."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum, auto
from typing import ClassVar

from ...channels.base import Channel, Sink, Target
from ...channels.recording_ids import fresh_id
from ...concurrency.waiting import ChangeNotifier, in_background
from ...errors import ToolError
from ...redaction.secrets import redact
from ..dialects.login import KEPT_DIALECTS, dialect_probe, start_interactive
from ..dialects.posix import END_PROBE, Bash, Sh, Zsh, forced_end_probe
from ..job import UNCONFIRMED, Job, connection_lost_error
from ..machine import Machine
from ..output.escapes import without_escapes
from ..processes.table import ChannelProcesses, JobProcesses
from .base import (
    NO_BASH_NOTE,
    START_TIMEOUT,
    OutputSinks,
    Shell,
    Transcoder,
    as_target_bytes,
    encode_for_target,
)
from .terminal_parser import TerminalParser

_CTRL_C, _CTRL_BACKSLASH = b"\x03", b"\x1c"
_GRACE_SECONDS = 0.5  # how long the shell gets to react to a key or a line
_FIRST_TABLE_WAIT = 0.2  # how long Ctrl-C is held back, so that the job's processes can be listed first
_RESET_TIMEOUT = 5
_SECOND_START_TIMEOUT = 4.5
_WRAPPER_EXIT_SECONDS = 5
_MAX_END_PROBES = 4
_OTHER_SHELL_NOTE = "The account's login leads to another shell."
_NO_SHELL_NOTE = "The account's interactive login gave no shell, so one was started as a command."
_REPLACED_NOTE = (
    "The session runs {}, with the account's environment variables but not its aliases or functions."
)
_SHARED_TERMINAL_NOTE = "A job that an earlier command left in the background may have printed some of this."
_FIRST_PROBE_SECONDS = 0.25
_LAST_PROBE_SECONDS = 2
# How long a shell gets to answer a probe that has been printed back. A program that is no shell never does.
_ECHOED_PROBE_SECONDS = 3
_CURSOR_QUERY = b"\x1b[6n"  # counts as an echo: PowerShell prints it, and waits for a terminal's reply
_MAX_HANDOVERS = 2


class TerminalShell(Shell):
    """An interactive POSIX shell on a terminal. A command can be stopped without losing the shell."""

    _dialects: ClassVar[Mapping[str, Sh]] = {"bash": Bash(), "zsh": Zsh()}

    def __init__(self, machine: Machine, sinks: OutputSinks) -> None:
        super().__init__(machine, sinks)
        self._encoding = machine.target.encoding
        self._dialect = Sh()
        self._round_trip = 0.0
        """How long the shell took to answer its set-up. Waits for its answers grow by this."""
        self._end_probes = 0
        self._given_up = False
        self._new_channel()

    @property
    def ended(self) -> bool:
        return self._given_up or self._parser.exiting or self._channel.ended

    async def start(self, recording_id: str, folder: str | None) -> None:
        if await self._log_in(None, recording_id, folder, START_TIMEOUT):
            return
        # A start-up file may hand interactive logins to a program such as tmux, and still run commands.
        failure = self._start_error()
        for read_profile in (True, False):
            if self._channel.lost:
                break
            self._channel.close()
            self._new_channel()
            shell, token = self._machine.target.shell, self._parser.token
            command = start_interactive(shell, token, read_profile=read_profile)
            if await self._log_in(command, fresh_id(recording_id), folder, _SECOND_START_TIMEOUT):
                return
        raise failure

    async def run(self, job: Job) -> None:
        self._channel.changes = job.changes
        if self._parser.terminal_needs_reset:
            await self._reset_terminal()
            if self.ended:
                return
        command = as_target_bytes(job.command, self._encoding)
        job.start()
        job.shell = self._dialect.name
        job.folder = self._parser.folder if self._parser.folder_is_certain else None
        processes = JobProcesses(self._parser.pid or 0, self._parser.last_background_pid)
        flags = ("s" if "stty" in job.command else "") + ("t" if job.full_screen else "")
        self._send(command, job.write_stdout, flags)
        await job.changes.wait_until(lambda: self._command_ended or job.stop_reason)
        if self._command_ended:
            job.withdraw_stop()
        else:
            await self._interrupt(job, processes)
        await self._wait_for_last_output()
        self._store_outcome(job)

    def send_input(self, text: str) -> None:
        if self._channel.input_full:
            raise ToolError("The program has not read its earlier input, so nothing was sent.")
        self._channel.send(encode_for_target(text, self._encoding))
        self._parser.terminal_needs_reset = True

    async def _close(self) -> bool:
        self._give_up()
        # Closing the channel is not enough: behind a wrapper, the shell and its job would keep running.
        try:
            if not (pid := self._parser.pid):
                return True
            ended = await self._machine.processes.end_all(
                ChannelProcesses(pid, self._opened_at, self._closed_at)
            )
            if ended:  # closing hangs up a recording wrapper, which may not have saved its recording yet
                await self._channel.changes.wait_until(lambda: self._channel.ended, _WRAPPER_EXIT_SECONDS)
            return ended
        finally:
            self._channel.close()

    def _new_channel(self) -> None:
        self._parser = TerminalParser(
            self._sinks, self._probe_for_end, lambda: self._channel.changes.notify()
        )
        self._transcoder = Transcoder(self._encoding, self._parser.scanner.write)
        self._channel: Channel = Channel(ChangeNotifier(), self._transcoder.write)
        self._opened_at = time.monotonic()

    def _give_up(self) -> None:
        """Treat the shell as ended, although its process may still be running."""
        self._given_up = True
        self._channel.changes.notify()

    @property
    def _command_ended(self) -> bool:
        return self._parser.command.status is not None or self.ended

    async def _wait_for_command_end(self, timeout: float) -> bool:
        return await self._channel.changes.wait_until(lambda: self._command_ended, timeout + self._round_trip)

    async def _wait_for_last_output(self) -> None:
        """Wait briefly for an exited shell's last output, which can arrive after its exit status."""
        if self._channel.exited and self._parser.command.status is None:
            await self._channel.changes.wait_until(lambda: self._channel.closed, _GRACE_SECONDS)

    async def _log_in(
        self, command: str | None, recording_id: str, folder: str | None, timeout: float
    ) -> bool:
        """Run `command`, or else the interactive login, on a terminal. Return whether a shell is ready."""
        target, parser = self._machine.target, self._parser
        await self._machine.transport.start(self._channel, command, recording_id=recording_id, terminal=True)
        login = TerminalLogin(target, self._channel, parser)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                if await login.reach_shell():
                    await self._set_up(folder)
        if self.ended or parser.command.status is None:
            await self._wait_for_last_output()
            return False
        self.folder = parser.folder
        if command or login.handed_over:
            cause = _NO_SHELL_NOTE if command else _OTHER_SHELL_NOTE
            has_dialect = login.is_configured_dialect or target.shell == "sh"
            self.notes.append(
                f"{cause} {_REPLACED_NOTE.format(target.shell)}" if has_dialect else NO_BASH_NOTE
            )
        return True

    async def _set_up(self, folder: str | None) -> None:
        """Send the shell our functions for its dialect, and wait until it has loaded them."""
        self._dialect = self._dialects.get(self._parser.dialect or "", Sh())
        folder = folder and as_target_bytes(folder, self._encoding)
        sent_at = time.monotonic()
        self._channel.send(self._dialect.setup(self._parser.token, folder).encode())
        await self._channel.changes.wait_until(lambda: self._command_ended)
        self._round_trip = time.monotonic() - sent_at
        self._machine.journal.add(self._parser.pid or 0, self._opened_at, self._parser.birth)

    def _start_error(self) -> ToolError:
        address, parser = self._machine.target.address, self._parser
        if self._channel.lost:
            return ToolError(f"The connection to {address} was lost while the shell started.")
        # The lines that hold our token or our names only repeat what we sent.
        lines = without_escapes(parser.preamble.take()).decode(errors="replace").splitlines()
        printed = "\n".join(line for line in lines if parser.token not in line and "__aptl_" not in line)
        problem = "ended at once" if self.ended else "gave no shell that answers"
        return ToolError(
            f"The login on {address} {problem}, and no shell could be started as a command either. Check the "
            "account's login shell, its start-up files and any forced command. For a Windows machine, set "
            f"the config's shell key. It printed: {redact(printed).strip()[-500:] or 'nothing'}",
            step="shell",
            config_key="shell",
        )

    def _send(self, command: str, output: Sink, flags: str) -> None:
        opening_line = f"\\: {self._parser.token} :\n"  # the shell discards input until this line
        # An empty line ends what keys or input have left of a line, or goes to a background job that reads
        # the terminal. It costs bash time, and there such a job seldom takes only the first line.
        if self._parser.terminal_needs_reset or self._dialect is not self._dialects["bash"]:
            opening_line = f"\n{opening_line}"
        self._parser.expect_command(output)
        self._end_probes = 0
        frame = self._dialect.frame_with(command, self._parser.token, flags=flags)
        self._channel.send((opening_line + frame).encode())

    async def _reset_terminal(self) -> None:
        """Restore the terminal's modes, by running an empty command with the flag that resets them."""
        self._send("", self._sinks.late, flags="s")
        if not await self._wait_for_command_end(_RESET_TIMEOUT):
            self._give_up()
        self._parser.terminal_needs_reset = False

    def _probe_for_end(self) -> None:
        """Ask a shell that is back at its prompt for the end marker of the command."""
        self._end_probes += 1
        if self._end_probes > _MAX_END_PROBES:
            self._give_up()  # the command must have removed our functions
        else:
            self._channel.send(f"{END_PROBE}\n".encode())

    async def _interrupt(self, job: Job, job_processes: JobProcesses) -> None:
        """End the running command, and keep the shell if possible.

        The steps escalate: make the shell abandon the command, press Ctrl-C, signal the command's
        processes, press Ctrl-\\, ask for the end marker, and finally close the shell.
        """
        processes, pid = self._machine.processes, self._parser.pid or 0
        listing = in_background(processes.interrupt_shell(pid))
        await asyncio.wait([listing], timeout=_FIRST_TABLE_WAIT + 3 * self._round_trip)
        if self._command_ended and not self._parser.command.abandoned and not self.ended:
            job.withdraw_stop()
            return
        self._parser.terminal_needs_reset = True
        job_processes.may_be_orphaned = not listing.done()
        if self._parser.command.abandoned:
            # The end marker is on its way. A Ctrl-C now would interrupt our own function in the shell,
            # which can make BusyBox ash exit.
            await self._wait_for_command_end(_GRACE_SECONDS)
        await self._press(_CTRL_C)
        first_table = await listing
        job_processes.select(first_table)  # remembers the process groups from before Ctrl-C
        confirmed = False
        if first_table.find(pid, self._opened_at):
            confirmed, _ = await processes.end(job_processes.select, await processes.table())
        if not confirmed:
            await self._press(_CTRL_BACKSLASH)  # unlike kill, a key also reaches other users' processes
        for _ in range(2):  # twice, because dash may drop one line
            if not await self._wait_for_command_end(_GRACE_SECONDS / 4):
                self._channel.send(forced_end_probe(self._parser.token).encode())
        if not await self._wait_for_command_end(_GRACE_SECONDS) or self.ended:
            confirmed = await self.close()
        if not confirmed:
            job.notes.append(UNCONFIRMED)

    async def _press(self, key: bytes) -> None:
        if not self._command_ended:
            self._channel.send(key)
            await self._wait_for_command_end(_GRACE_SECONDS)

    def _store_outcome(self, job: Job) -> None:
        """Store the outcome in the job: from the end marker, or else from the channel's exit status."""
        parser, channel = self._parser, self._channel
        self.folder = parser.folder
        if parser.command.status is not None:
            job.exit_code = parser.command.status
        else:
            self._transcoder.flush()
            parser.scanner.flush()
            parser.finish_output()
            if channel.lost:
                raise connection_lost_error(self._machine.target)
            if not (parser.wrapped and channel.exit_code == 0):  # a wrapper may exit with 0 after a failure
                job.exit_code, job.signal = channel.exit_code, channel.signal
        if parser.command.shares_terminal and job.stdout.size:
            job.notes.append(_SHARED_TERMINAL_NOTE)


class _Answer(Enum):
    POSIX_SHELL = auto()
    OTHER_SHELL = auto()
    NONE = auto()


class TerminalLogin:
    """Asks the program on a terminal what it is, and has it start the configured shell if it is another."""

    def __init__(self, target: Target, channel: Channel, parser: TerminalParser) -> None:
        self._target = target
        self._channel = channel
        self._parser = parser
        self.handed_over = False
        """The login led to another shell, which we replaced."""

    @property
    def is_configured_dialect(self) -> bool:
        return self._parser.dialect in KEPT_DIALECTS[self._target.shell]

    async def reach_shell(self) -> bool:
        """Return whether a POSIX shell now reads the terminal. Its dialect is then in the parser."""
        parser = self._parser
        for _ in range(_MAX_HANDOVERS):
            answer = await self._probe()
            if answer is _Answer.NONE:
                return False
            # Input that arrived while zsh's line editor was on has lost its newlines, so end that line.
            self._channel.send(b"\n")
            # A shell that we started is the best that the target has, whatever its dialect.
            if answer is _Answer.POSIX_SHELL and (self.is_configured_dialect or parser.shell_replaced):
                return True
            self.handed_over = True
            parser.expect_new_shell()
            self._channel.send(f" {start_interactive(self._target.shell, parser.token)}\n".encode())
            # Input that came any sooner could be swallowed by the old shell's line editor.
            await self._channel.changes.wait_until(lambda: parser.shell_replaced or self._channel.ended)
        return False

    async def _probe(self) -> _Answer:
        """Send the probe until it is answered. A start-up file may read or discard some of our input."""
        parser, channel = self._parser, self._channel
        timeout, echoed_at = _FIRST_PROBE_SECONDS, None
        while not channel.ended:
            if parser.dialect is not None:
                return _Answer.POSIX_SHELL
            if parser.probes_answered > 1:  # one is not enough, as the probe's first line may have been lost
                return _Answer.OTHER_SHELL
            if any(sign in parser.preamble.data for sign in (parser.token.encode(), _CURSOR_QUERY)):
                echoed_at = echoed_at or time.monotonic()
                if time.monotonic() - echoed_at > _ECHOED_PROBE_SECONDS:
                    break
            channel.send(dialect_probe(parser.token).encode())
            await self._wait_for_answer(timeout)
            timeout = min(2 * timeout, _LAST_PROBE_SECONDS)
        return _Answer.NONE

    async def _wait_for_answer(self, timeout: float) -> None:
        parser, before = self._parser, self._parser.probes_answered
        await self._channel.changes.wait_until(
            lambda: parser.dialect is not None or parser.probes_answered > before or self._channel.ended,
            timeout,
        )
