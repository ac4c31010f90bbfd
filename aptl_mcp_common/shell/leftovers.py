"""Remembers what finished one-shot commands may have left running, so that it can be ended later."""

from ..concurrency.waiting import in_background
from .drivers.process_table import ChannelProcesses
from .drivers.processes import RemoteProcesses

_PRUNE_AFTER = 1000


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
