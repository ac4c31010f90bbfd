"""Lists and signals the processes of a POSIX target, from a channel of its own.

SSH's signal requests are refused for root and behind forced commands, and keys reach only a
terminal's foreground.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from ...channels.base import Channel, Transport
from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ...util.waiting import ChangeNotifier, in_background
from .process_table import LISTING, ProcessTable

_LONGEST_EXCHANGE = 3
_SIGNALS_AN_EXCHANGE = 800  # Dropbear takes 9,000 bytes a command
_ESCALATION = ((0, "TERM"), (0.03, "0"), (0.2, "KILL"), (0.05, "KILL"), (0.2, "0"))  # 0 only looks


class RemoteProcesses:
    """Requests that come together share one channel, so forty shells close as fast as one."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._kills: list[tuple[str, int]] = []
        self._urged: list[tuple[str, int]] = []
        self._next: asyncio.Task[ProcessTable] | None = None
        self._turn = asyncio.Lock()

    async def table(self) -> ProcessTable:
        return await self.signal("0", ())

    async def table_then_urge(self, shell: int) -> ProcessTable:
        """SIGURG makes a session's shell abandon its command. Any other process ignores it."""
        self._urged.append(("URG", shell))
        return await self.table()

    async def signal(self, name: str, pids: Iterable[int]) -> ProcessTable:
        """Send a signal, and return the table as it is afterwards."""
        self._kills += [(name, pid) for pid in pids]
        self._next = self._next or in_background(self._exchange_in_turn())
        return await asyncio.shield(self._next)

    async def end_all(self, pid: int, opened_at: float) -> bool:
        """End a channel's shell and all that it started. Whether that is confirmed."""
        table = await self.table()
        if not table.processes:
            await self.signal("HUP", [-pid, pid])
            return False
        if table.find(pid, opened_at):
            self._kills.append(("KILL", pid))  # or a trap could let it go on with its list
        return await self.end(lambda table: table.everything_of(pid, opened_at), table)

    async def end(self, choose: Callable[[ProcessTable], set[int]], table: ProcessTable) -> bool:
        """End the chosen ones, by force after a moment's grace. Whether none is left."""
        victims = choose(table)
        for pause, name in _ESCALATION:
            if not victims:
                break
            await asyncio.sleep(pause)
            # Parents come first, so that none lives to start its next command.
            table = await self.signal(name, sorted(victims, key=lambda pid: table.processes[pid].started_at))
            victims = choose(table) | (victims & table.processes.keys())
        return bool(table.processes) and not victims

    async def _exchange_in_turn(self) -> ProcessTable:
        async with self._turn:
            self._next = None
            kills, self._kills = [kill for kill in self._kills if kill[0] != "0"], []
            urged, self._urged = self._urged, []
            with suppress(ToolError, TimeoutError):
                async with asyncio.timeout(_LONGEST_EXCHANGE):
                    while len(kills) > _SIGNALS_AN_EXCHANGE:
                        await self._output_of(_kill_commands(kills[:_SIGNALS_AN_EXCHANGE]))
                        del kills[:_SIGNALS_AN_EXCHANGE]
                    command = f"{_kill_commands(kills)}{LISTING}; {_kill_commands(urged)}"
                    return ProcessTable.parse(await self._output_of(command))
            return ProcessTable({})

    async def _output_of(self, command: str) -> bytes:
        if self._transport.target.shell == "powershell":  # on Linux, where it may be the login shell
            return await output_of(self._transport, "sh", f"{command}\nexit\n")
        return await output_of(self._transport, command)


async def output_of(transport: Transport, command: str, feed: str = "") -> bytes:
    """Run a short command of our own, ahead of those that wait for a channel."""
    changes, output = ChangeNotifier(), bytearray()
    channel = Channel(changes, output.extend)
    try:
        await transport.start(channel, command, recording_id=fresh_id("stop"), urgent=True)
        if feed:
            channel.send(feed.encode())
        await changes.wait_until(lambda: channel.closed)
    finally:
        channel.close()
    return bytes(output)


def _kill_commands(kills: list[tuple[str, int]]) -> str:
    by_signal: dict[str, list[str]] = {}
    for name, pid in kills:
        by_signal.setdefault(name, []).append(str(pid))
    return "".join(f"kill -{name} {' '.join(pids)} 2>/dev/null; " for name, pids in by_signal.items())
