"""Lists and signals the processes on a POSIX target, by running `kill` in a separate channel.

The job's own channel cannot do this. Signals that are sent through the transport are not reliable:
a server may refuse them for root, or behind a forced command. Keys such as Ctrl-C reach only the
terminal's foreground process group.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from ...channels.base import Channel, Transport
from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ...util.waiting import ChangeNotifier, in_background
from .process_table import LIST_COMMAND, ProcessTable

_BATCH_TIMEOUT = 3
_MAX_SIGNALS_PER_COMMAND = 800  # Dropbear limits a command line to 9,000 bytes
_NO_SIGNAL = "0"
# Each step waits that many seconds, sends the signal, and then checks which processes are left.
_ESCALATION = ((0, "TERM"), (0.03, _NO_SIGNAL), (0.2, "KILL"), (0.05, "KILL"), (0.2, _NO_SIGNAL))


class RemoteProcesses:
    """Sends signals to a target's processes, and reads its process table.

    Concurrent requests are batched into one channel, so that forty shells close as fast as one.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._signals_before_listing: list[tuple[str, int]] = []
        self._signals_after_listing: list[tuple[str, int]] = []
        self._next_batch: asyncio.Task[ProcessTable] | None = None
        self._batch_lock = asyncio.Lock()

    async def table(self) -> ProcessTable:
        return await self.signal(_NO_SIGNAL, ())

    async def interrupt_shell(self, pid: int) -> ProcessTable:
        """Make a session's shell abandon its command, and return the table from just before that.

        The shell traps SIGURG for this. Other processes ignore SIGURG, so a reused pid does no harm.
        """
        self._signals_after_listing.append(("URG", pid))
        return await self.table()

    async def signal(self, name: str, pids: Iterable[int]) -> ProcessTable:
        """Send a signal, and return the table as it is afterwards."""
        self._signals_before_listing += [(name, pid) for pid in pids]
        self._next_batch = self._next_batch or in_background(self._run_batch())
        return await asyncio.shield(self._next_batch)

    async def end_all(self, pid: int, opened_at: float) -> bool:
        """End a channel's shell and all that it started. Return whether they are confirmed to have ended.

        `opened_at` is when the channel was opened, on the monotonic clock.
        """
        table = await self.table()
        if not table.processes:
            await self.signal("HUP", [-pid, pid])
            return False
        if table.find(pid, opened_at):
            # The shell is killed first. If it trapped TERM, it could go on to its next command.
            self._signals_before_listing.append(("KILL", pid))
        return await self.end(lambda table: table.channel_processes(pid, opened_at), table)

    async def end(self, select: Callable[[ProcessTable], set[int]], table: ProcessTable) -> bool:
        """End the processes that `select` picks, with TERM and then KILL. Return whether none is left."""
        remaining = select(table)
        for pause, name in _ESCALATION:
            if not remaining:
                break
            await asyncio.sleep(pause)
            # Parents are signalled first, so that none of them starts its next command.
            oldest_first = sorted(remaining, key=lambda pid: table.processes[pid].started_at)
            table = await self.signal(name, oldest_first)
            remaining = select(table) | (remaining & table.processes.keys())
        return bool(table.processes) and not remaining

    async def _run_batch(self) -> ProcessTable:
        """Wait for the previous batch, then send every queued signal and list the processes."""
        async with self._batch_lock:
            self._next_batch = None
            before = [signal for signal in self._signals_before_listing if signal[0] != _NO_SIGNAL]
            after = self._signals_after_listing
            self._signals_before_listing, self._signals_after_listing = [], []
            with suppress(ToolError, TimeoutError):
                async with asyncio.timeout(_BATCH_TIMEOUT):
                    while len(before) > _MAX_SIGNALS_PER_COMMAND:
                        await self._run_in_sh(_kill_commands(before[:_MAX_SIGNALS_PER_COMMAND]))
                        del before[:_MAX_SIGNALS_PER_COMMAND]
                    command = f"{_kill_commands(before)}{LIST_COMMAND}; {_kill_commands(after)}"
                    return ProcessTable.parse(await self._run_in_sh(command))
            return ProcessTable({})

    async def _run_in_sh(self, command: str) -> bytes:
        if self._transport.target.shell == "powershell":  # on Linux, PowerShell may be the login shell
            return await run_urgently(self._transport, "sh", f"{command}\nexit\n")
        return await run_urgently(self._transport, command)


async def run_urgently(transport: Transport, command: str, stdin: str = "") -> bytes:
    """Run a short internal command, ahead of any that are waiting for a channel, and return its stdout."""
    changes, output = ChangeNotifier(), bytearray()
    channel = Channel(changes, output.extend)
    try:
        await transport.start(channel, command, recording_id=fresh_id("stop"), urgent=True)
        if stdin:
            channel.send(stdin.encode())
        await changes.wait_until(lambda: channel.closed)
    finally:
        channel.close()
    return bytes(output)


def _kill_commands(signals: list[tuple[str, int]]) -> str:
    by_signal: dict[str, list[str]] = {}
    for name, pid in signals:
        by_signal.setdefault(name, []).append(str(pid))
    return "".join(f"kill -{name} {' '.join(pids)} 2>/dev/null; " for name, pids in by_signal.items())
