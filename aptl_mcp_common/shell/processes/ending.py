"""Lists and signals the processes on a POSIX target, by running `kill` in a separate channel.

The job's own channel cannot do this. Signals that are sent through the transport are not reliable:
a server may refuse them for root, or behind a forced command. Keys such as Ctrl-C reach only the
terminal's foreground process group.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

from ...channels.base import Channel, Transport
from ...channels.recording_ids import fresh_id
from ...concurrency.waiting import ChangeNotifier, in_background
from ...errors import ToolError
from ..dialects.login import in_sh, only_for_posix
from .journal import Journal
from .table import LIST_COMMAND, LIST_TAGS_COMMAND, ChannelProcesses, ProcessTable

_BATCH_TIMEOUT = 10  # enough to log in again on a slow link
RETRY_SECONDS = (1, 2, 4, 8, 15, *[30] * 20)
_SILENCE_SECONDS = 1
_MAX_BLIND_HANGUP_SECONDS = 5
_MAX_SIGNALS_PER_COMMAND = 800  # Dropbear limits a command line to 9,000 bytes
_NO_SIGNAL = "0"
# Each step waits that many seconds, sends the signal, and then checks which processes are left.
_ESCALATION = ((0, "TERM"), (0.03, _NO_SIGNAL), (0.2, "KILL"), (0.05, "KILL"), (0.2, _NO_SIGNAL))
_PRUNE_AFTER = 1000


class RemoteProcesses:
    """Sends signals to a target's processes, and reads its process table.

    Concurrent requests are batched into one channel, so that forty shells close as fast as one.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._signals_before_listing: list[tuple[str, int]] = []
        self._signals_after_listing: list[tuple[str, int]] = []
        self._wants_tags = False
        self._next_batch: asyncio.Task[ProcessTable] | None = None
        self._batch_lock = asyncio.Lock()
        self._retrying: asyncio.Task[None] | None = None
        self._closed = False
        self.due: set[ChannelProcesses] = set()
        """The processes that are being ended, or that wait for the target to answer again."""
        self.journal = Journal(transport.target)

    async def table(self, *, tags: bool = False) -> ProcessTable:
        self._wants_tags |= tags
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

    async def end_all(self, *channels: ChannelProcesses) -> bool:
        """End the channels' shells and all that they started. Return whether that is confirmed.

        If the target cannot be reached, this keeps trying in the background for about ten minutes.
        """
        self.due.update(channels)
        self.journal.mark_closed(channels)
        table = await self.table()
        if table.processes:
            running = [
                one for one in table.still_running(channels) if not self.journal.is_outlived(one, table)
            ]
            confirmed, table = await self.end_listed(running, table)
        else:
            confirmed = False
            # Without /proc, nothing shows whether a pid has been reused. Only a recent one is safe.
            recent = [one for one in channels if time.monotonic() - one.closed_at < _MAX_BLIND_HANGUP_SECONDS]
            if table.answered and recent:
                await self.signal("HUP", [pid for one in recent for pid in (-one.root, one.root)])
        if confirmed:
            self.journal.forget(channels)
        if table.answered:
            self.due.difference_update(channels)
        elif not self._closed and (not self._retrying or self._retrying.done()):
            self._retrying = in_background(self._retry())
        return confirmed

    async def end_listed(
        self, channels: Collection[ChannelProcesses], table: ProcessTable
    ) -> tuple[bool, ProcessTable]:
        """End channels that `table` has proved to be ours. Return whether they ended, and the last table."""
        # Each shell is killed first. If it trapped TERM, it could go on to its next command.
        shells = [one.root for one in channels if table.find(one.root, one.opened_at)]
        self._signals_before_listing += [("KILL", pid) for pid in shells]
        return await self.end(lambda table: set().union(*map(table.channel_processes, channels)), table)

    def close(self) -> None:
        """Stop trying to end the processes that are due."""
        self._closed = True
        if self._retrying:
            self._retrying.cancel()

    async def _retry(self) -> None:
        for pause in RETRY_SECONDS:
            await asyncio.sleep(pause)
            if not self.due:
                return
            await self.end_all(*self.due)

    async def end(
        self, select: Callable[[ProcessTable], set[int]], table: ProcessTable
    ) -> tuple[bool, ProcessTable]:
        """End what `select` picks, with TERM and then KILL. Return whether it ended, and the last table."""
        remaining = select(table)
        for pause, name in _ESCALATION:
            if not remaining:
                break
            await asyncio.sleep(pause)
            # Parents are signalled first, so that none of them starts its next command.
            oldest_first = sorted(remaining, key=lambda pid: table.processes[pid].started_at)
            table = await self.signal(name, oldest_first)
            remaining = select(table) | (remaining & table.processes.keys())
        return bool(table.processes) and not remaining, table

    async def _run_batch(self) -> ProcessTable:
        """Wait for the previous batch, then send every queued signal and list the processes."""
        async with self._batch_lock:
            self._next_batch = None
            before = [signal for signal in self._signals_before_listing if signal[0] != _NO_SIGNAL]
            after = self._signals_after_listing
            self._signals_before_listing, self._signals_after_listing = [], []
            tags, self._wants_tags = f"{LIST_TAGS_COMMAND}; " * self._wants_tags, False
            with suppress(ToolError, TimeoutError):
                async with asyncio.timeout(_BATCH_TIMEOUT):
                    while len(before) > _MAX_SIGNALS_PER_COMMAND:
                        await self._run_in_sh(_kill_commands(before[:_MAX_SIGNALS_PER_COMMAND]))
                        del before[:_MAX_SIGNALS_PER_COMMAND]
                    command = f"{_kill_commands(before)}{tags}{LIST_COMMAND}; {_kill_commands(after)}"
                    return ProcessTable.parse(await self._run_in_sh(command))
            return ProcessTable({}, answered=False)

    async def _run_in_sh(self, command: str) -> bytes:
        if self._transport.target.shell == "powershell":  # on Linux, PowerShell may be the login shell
            # A forced command may start PowerShell instead of sh. Its `kill` is the program, not the
            # built-in, and procps takes a process group such as -1234 for -1, which is every process.
            return await run_urgently(self._transport, "sh", f"{only_for_posix(command)}\nexit\n")
        line = in_sh(command)
        # A start-up file may replace the login shell with one that reads its commands from stdin.
        return await run_urgently(self._transport, line, stdin_if_silent=f"{line}\n")


async def run_urgently(
    transport: Transport, command: str, stdin: str = "", *, stdin_if_silent: str = ""
) -> bytes:
    """Run a short internal command, ahead of any that are waiting for a channel, and return its stdout.

    Raises:
        ToolError: The target cannot be reached, or the connection was lost.
    """
    changes, output = ChangeNotifier(), bytearray()
    channel = Channel(changes, output.extend)
    try:
        await transport.start(channel, command, recording_id=fresh_id("stop"), urgent=True)
        if stdin_if_silent and not await changes.wait_until(
            lambda: output or channel.closed, _SILENCE_SECONDS
        ):
            stdin = stdin_if_silent
        if stdin:
            channel.send(stdin.encode())
            channel.send_eof()  # the login may have started another program, which would wait for more
        await changes.wait_until(lambda: channel.closed)
    finally:
        channel.close()
    if channel.lost:
        raise ToolError(f"The connection to {transport.target.address} was lost.")
    return bytes(output)


def _kill_commands(signals: list[tuple[str, int]]) -> str:
    by_signal: dict[str, list[str]] = {}
    for name, pid in signals:
        by_signal.setdefault(name, []).append(str(pid))
    return "".join(f"kill -{name} {' '.join(pids)} 2>/dev/null; " for name, pids in by_signal.items())


class Leftovers:
    """The processes of one target's finished one-shot commands, by caller.

    Whether a command left anything shows only in the process table, and reading that takes a login. So
    every command is remembered, and the table is read only after every `_PRUNE_AFTER` commands.
    """

    def __init__(self, processes: RemoteProcesses) -> None:
        self._processes = processes
        self._callers: dict[ChannelProcesses, str] = {}
        self._added = 0

    def add(self, command: ChannelProcesses, caller: str) -> None:
        self._callers[command] = caller
        self._added += 1
        if self._added % _PRUNE_AFTER == 0:
            in_background(self._prune())

    def take(self, caller: str | None = None) -> list[ChannelProcesses]:
        """Return and forget the commands of one caller, or of all."""
        taken = [command for command, owner in self._callers.items() if caller in (None, owner)]
        for command in taken:
            del self._callers[command]
        return taken

    def take_one(self, command: ChannelProcesses) -> list[ChannelProcesses]:
        """Return and forget a command, unless it is forgotten already."""
        return [] if self._callers.pop(command, None) is None else [command]

    async def _prune(self) -> None:
        commands = list(self._callers)
        table = await self._processes.table()
        keep = set(table.still_running(commands) if table.answered else commands[-_PRUNE_AFTER:])
        for command in set(commands) - keep:
            self._processes.journal.forget(self.take_one(command))
