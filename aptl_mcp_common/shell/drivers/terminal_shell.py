"""The driver for sessions on POSIX targets."""

import asyncio
import time

from ...channels.base import Channel
from ...channels.sinks import Sink
from ...errors import ToolError
from ...redaction.secrets import redact
from ...util.waiting import ChangeNotifier, in_background
from ..dialects.bash import Bash
from ..dialects.sh import END_PROBE, Sh, dialect_probe, forced_end_probe
from ..dialects.zsh import Zsh
from ..job import UNCONFIRMED, Job, connection_lost_error
from ..machine import Machine
from ..output.escapes import without_escapes
from .base import START_TIMEOUT, OutputSinks, Shell
from .process_table import JobProcesses
from .terminal_parser import TerminalParser

_DIALECTS = {b"bash": Bash(), b"zsh": Zsh()}
_CTRL_C, _CTRL_BACKSLASH = b"\x03", b"\x1c"
_GRACE_SECONDS = 0.5  # how long the shell gets to react to a key or a line
_FIRST_TABLE_WAIT = 0.2  # how long Ctrl-C is held back, so that the job's processes can be listed first
_RESET_TIMEOUT = 5
_MAX_END_PROBES = 4
_SHARED_TERMINAL_NOTE = "A job that an earlier command left in the background may have printed some of this."


class TerminalShell(Shell):
    """An interactive POSIX shell on a terminal. A command can be stopped without losing the shell."""

    def __init__(self, machine: Machine, sinks: OutputSinks) -> None:
        super().__init__(machine, sinks)
        self._parser = TerminalParser(sinks, self._probe_for_end, lambda: self._channel.changes.notify())
        self._channel = Channel(ChangeNotifier(), self._parser.scanner.write)
        self._dialect = Sh()
        self._opened_at = time.monotonic()
        self._end_probes = 0
        self._given_up = False
        self._closing: asyncio.Task[bool] | None = None

    @property
    def ended(self) -> bool:
        return self._given_up or self._parser.exiting or self._channel.closed or self._channel.exited

    async def start(self, recording_id: str, folder: str | None) -> None:
        await self._machine.transport.start(self._channel, None, recording_id=recording_id, terminal=True)
        try:
            async with asyncio.timeout(START_TIMEOUT):
                await self._handshake(folder)
        except TimeoutError:
            raise self._start_error(f"did not answer within {START_TIMEOUT} s") from None
        if self.ended:
            await self._wait_for_last_output()
            raise self._start_error("ended at once")
        self.folder = self._parser.folder

    async def run(self, job: Job) -> None:
        self._channel.changes = job.changes
        if self._parser.terminal_needs_reset:
            await self._reset_terminal()
            if self.ended:
                return
        job.start()
        processes = JobProcesses(self._parser.pid or 0, self._parser.last_background_pid)
        flags = ("s" if "stty" in job.command else "") + ("t" if job.full_screen else "")
        self._send(job.command, job.write_stdout, flags)
        await job.changes.wait_until(lambda: self._command_ended or job.stop_reason)
        if self._command_ended:
            job.withdraw_stop()
        else:
            await self._interrupt(job, processes)
        await self._wait_for_last_output()
        self._store_outcome(job)

    def send_input(self, data: bytes) -> None:
        self._parser.terminal_needs_reset = True
        self._channel.send(data)

    async def close(self) -> bool:
        self._give_up()
        self._closing = self._closing or in_background(self._end_processes())
        return await asyncio.shield(self._closing)

    async def _end_processes(self) -> bool:
        # Closing the channel is not enough: behind a wrapper, the shell and its job would keep running.
        try:
            pid = self._parser.pid
            return not pid or await self._machine.processes.end_all(pid, self._opened_at)
        finally:
            self._channel.close()

    def _give_up(self) -> None:
        """Treat the shell as ended, although its process may still be running."""
        self._given_up = True
        self._channel.changes.notify()

    @property
    def _command_ended(self) -> bool:
        return self._parser.command.status is not None or self.ended

    async def _wait_for_command_end(self, timeout: float | None) -> bool:
        return await self._channel.changes.wait_until(lambda: self._command_ended, timeout)

    async def _wait_for_last_output(self) -> None:
        """Wait briefly for an exited shell's last output, which can arrive after its exit status."""
        if self._channel.exited and self._parser.command.status is None:
            await self._channel.changes.wait_until(lambda: self._channel.closed, _GRACE_SECONDS)

    async def _handshake(self, folder: str | None) -> None:
        """Ask the shell for its dialect, then send it our functions for that dialect."""
        parser, timeout = self._parser, 0.25
        # The question is repeated, because a start-up file may read or discard our input.
        while parser.dialect is None and not self.ended:
            self._channel.send(dialect_probe(parser.token).encode())
            await self._channel.changes.wait_until(lambda: parser.dialect is not None or self.ended, timeout)
            timeout = min(2 * timeout, 2)
        if parser.dialect is not None:
            self._dialect = _DIALECTS.get(parser.dialect, self._dialect)
            self._channel.send(self._dialect.setup(parser.token, folder).encode(errors="surrogateescape"))
            await self._wait_for_command_end(None)

    def _start_error(self, problem: str) -> ToolError:
        printed = without_escapes(self._parser.preamble.take()[-500:]).decode(errors="replace").strip()
        return ToolError(
            f"The login shell on {self._machine.target.address} {problem}. Check that it is a POSIX shell, "
            f"as the config's shell key says. It printed: {redact(printed) or 'nothing'}",
            step="shell",
            config_key="shell",
        )

    def _send(self, command: str, output: Sink, flags: str) -> None:
        opening_line = f"\n\\: {self._parser.token} :\n"  # the shell discards input until this line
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
        await asyncio.wait([listing], timeout=_FIRST_TABLE_WAIT)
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
            confirmed = await processes.end(job_processes.select, await processes.table())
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
            parser.scanner.flush()
            parser.finish_output()
            if channel.lost:
                raise connection_lost_error(self._machine.target)
            if not (parser.wrapped and channel.exit_code == 0):  # a wrapper may exit with 0 after a failure
                job.exit_code, job.signal = channel.exit_code, channel.signal
        if parser.command.shares_terminal and job.stdout.size:
            job.notes.append(_SHARED_TERMINAL_NOTE)
