"""Drives a POSIX login shell on a terminal."""

import asyncio
import time

from ...channels.base import Channel
from ...channels.sinks import Sink
from ...errors import ToolError
from ...util.waiting import ChangeNotifier, in_background
from ..dialects.bash import Bash
from ..dialects.sh import END_PROBE, Sh, forced_end, hello
from ..dialects.zsh import Zsh
from ..job import UNCONFIRMED, Job, connection_lost
from ..machine import Machine
from ..output.escapes import without_escapes
from .dialogue import Dialogue
from .process_table import JobProcesses
from .shell import START_TIMEOUT, Listeners, Shell

_DIALECTS = {b"bash": Bash(), b"zsh": Zsh()}
_CTRL_C, _CTRL_BACKSLASH = b"\x03", b"\x1c"
_GRACE = 0.5
_LONGEST_LOOK = 0.2
_LONGEST_RESET = 5
_MOST_PROBES = 4
_SHARED_TERMINAL = "A job that an earlier command left in the background may have printed some of this."


class TerminalShell(Shell):
    def __init__(self, machine: Machine, listeners: Listeners) -> None:
        super().__init__(machine, listeners)
        self._said = Dialogue(listeners, self._probe, lambda: self._channel.changes.notify())
        self._channel = Channel(ChangeNotifier(), self._said.scanner.write)
        self._dialect = Sh()
        self._opened_at = time.monotonic()
        self._probes = 0
        self._given_up = False
        self._closing: asyncio.Task[bool] | None = None

    @property
    def ended(self) -> bool:
        return self._given_up or self._said.ending or self._channel.closed or self._channel.exited

    async def start(self, recording_id: str, folder: str | None) -> None:
        await self._machine.transport.start(self._channel, None, recording_id=recording_id, terminal=True)
        try:
            async with asyncio.timeout(START_TIMEOUT):
                await self._handshake(folder)
        except TimeoutError:
            raise self._not_started(f"did not answer within {START_TIMEOUT} s") from None
        if self.ended:
            await self._await_last_output()
            raise self._not_started("ended at once")
        self.folder = self._said.folder

    async def run(self, job: Job) -> None:
        self._channel.changes = job.changes
        if self._said.terminal_changed:
            await self._reset_terminal()
            if self.ended:
                return
        job.start()
        processes = JobProcesses(self._said.pid or 0, self._said.last_background_pid)
        self._send(job.command, job.write_stdout, flags="s" * ("stty" in job.command) + "t" * job.full_screen)
        await job.changes.wait_until(lambda: self._over or job.stop_reason)
        if self._over:
            job.completed_after_all()
        else:
            await self._interrupt(job, processes)
        await self._await_last_output()
        self._conclude(job)

    def type(self, data: bytes) -> None:
        self._said.terminal_changed = True
        self._channel.send(data)

    async def close(self) -> bool:
        self._give_up()
        self._closing = self._closing or in_background(self._end_processes())
        return await asyncio.shield(self._closing)

    async def _end_processes(self) -> bool:
        try:  # behind a wrapper, closing the channel would leave the shell and its job running
            pid = self._said.pid
            return not pid or await self._machine.processes.end_all(pid, self._opened_at)
        finally:
            self._channel.close()

    def _give_up(self) -> None:
        self._given_up = True
        self._channel.changes.notify()

    @property
    def _over(self) -> bool:
        return self._said.turn.status is not None or self.ended

    async def _wait_until_over(self, timeout: float | None) -> bool:
        return await self._channel.changes.wait_until(lambda: self._over, timeout)

    async def _await_last_output(self) -> None:
        """The status of a shell that has ended can overtake its output."""
        if self._channel.exited and self._said.turn.status is None:
            await self._channel.changes.wait_until(lambda: self._channel.closed, _GRACE)

    async def _handshake(self, folder: str | None) -> None:
        said, patience = self._said, 0.25
        while said.dialect is None and not self.ended:  # again, in case a start-up file read or flushed it
            self._channel.send(hello(said.token).encode())
            await self._channel.changes.wait_until(lambda: said.dialect is not None or self.ended, patience)
            patience = min(2 * patience, 2)
        if said.dialect is not None:
            self._dialect = _DIALECTS.get(said.dialect, self._dialect)
            self._channel.send(self._dialect.setup(said.token, folder).encode(errors="surrogateescape"))
            await self._wait_until_over(None)

    def _not_started(self, what: str) -> ToolError:
        printed = without_escapes(self._said.aside.take()[-500:]).decode(errors="replace").strip()
        return ToolError(
            f"The login shell on {self._machine.target.address} {what}. Is it a POSIX shell, as the "
            f"config's shell says? It printed: {printed or 'nothing'}",
            step="shell",
            config_key="shell",
        )

    def _send(self, command: str, output: Sink, flags: str) -> None:
        opening_line = f"\n\\: {self._said.token} :\n"  # the shell drops its input until it reads this
        self._said.expect_command(output)
        self._probes = 0
        frame = self._dialect.frame_with(command, self._said.token, flags=flags)
        self._channel.send((opening_line + frame).encode())

    async def _reset_terminal(self) -> None:
        self._send("", self._listeners.late, flags="s")
        if not await self._wait_until_over(_LONGEST_RESET):
            self._give_up()
        self._said.terminal_changed = False

    def _probe(self) -> None:
        self._probes += 1
        if self._probes > _MOST_PROBES:
            self._give_up()  # the command has removed our functions
        else:
            self._channel.send(f"{END_PROBE}\n".encode())

    async def _interrupt(self, job: Job, ours: JobProcesses) -> None:
        """End the running command, and keep the shell if it can be kept."""
        processes, pid = self._machine.processes, self._said.pid or 0
        looking = in_background(processes.table_then_urge(pid))
        await asyncio.wait([looking], timeout=_LONGEST_LOOK)
        if self._over and not self._said.turn.abandoned and not self.ended:
            job.completed_after_all()
            return
        self._said.terminal_changed = True
        ours.may_be_orphaned = not looking.done()
        await self._press(_CTRL_C)
        first = await looking
        ours.among(first)
        confirmed = bool(first.find(pid, self._opened_at)) and await processes.end(
            ours.among, await processes.table()
        )
        if not confirmed:
            await self._press(_CTRL_BACKSLASH)  # a key reaches other users' processes, too
        for _ in range(2):  # dash may drop one line
            if not await self._wait_until_over(_GRACE / 4):
                self._channel.send(forced_end(self._said.token).encode())
        if not await self._wait_until_over(_GRACE) or self.ended:
            confirmed = await self.close()
        if not confirmed:
            job.notes.append(UNCONFIRMED)

    async def _press(self, key: bytes) -> None:
        if not self._over:
            self._channel.send(key)
            await self._wait_until_over(_GRACE)

    def _conclude(self, job: Job) -> None:
        said, channel = self._said, self._channel
        self.folder = said.folder
        if said.turn.status is not None:
            job.exit_code = said.turn.status
        else:
            said.scanner.flush()
            said.close_output()
            if channel.lost:
                raise connection_lost(self._machine.target)
            if not (said.wrapped and channel.exit_code == 0):  # a wrapper's 0 may be only its own
                job.exit_code, job.signal = channel.exit_code, channel.signal
        if said.turn.shares_terminal and job.stdout.size:
            job.notes.append(_SHARED_TERMINAL)
