"""Ends what stopped servers have left on a target, and names what is out of reach."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...channels.base import Target
from ...concurrency.waiting import in_background
from ...errors import ToolError
from ...logs import logger
from .ending import RETRY_SECONDS, RemoteProcesses
from .journal import JOURNAL_SUFFIX, OldJournal, key_of, login_of
from .servers import LOCK_SUFFIX, has_stopped, remove_notes_before, running_folder
from .table import ChannelProcesses, ProcessTable

KEPT_DAYS = 7
"""How long a stopped server's files wait for a server that can use them."""

Report = Callable[[Mapping[str, Any]], None]
"""Gets the outcome of a recovery, for the record."""

_taken: set[Path] = set()
"""The journals that this process is working on. Other processes may do the same work, which is harmless."""
_tidying: list[asyncio.Handle] = []


def abandoned_journals(target: Target | None = None) -> list[OldJournal]:
    """Return the journals of stopped servers that we are not working on yet, for one target or for all."""
    folder, key = running_folder(), key_of(target) if target else "*"
    with suppress(OSError):
        found = [
            OldJournal.at(path) for path in folder.glob(f"{key}.*{JOURNAL_SUFFIX}") if path not in _taken
        ]
        stopped = {server for server in {one.server for one in found} if has_stopped(folder, server)}
        return [one for one in found if one.server in stopped]
    return []


def tidy_up_soon() -> None:
    """Name the abandoned targets that are not taken on in this pass of the loop, and remove old files."""
    if not _tidying:
        _tidying.append(asyncio.get_running_loop().call_soon(_tidy_up))


def _tidy_up() -> None:
    _tidying.clear()
    for journal in abandoned_journals():
        logger.warning(
            "An earlier server may have left processes on %s, which this one does not serve. Start a server "
            "for that target, or end them yourself and delete %s.",
            *(ascii(journal.login())[1:-1], journal.path),
        )
    folder, too_old = running_folder(), time.time() - KEPT_DAYS * 24 * 3600
    for path in folder.glob("*.*"):
        with suppress(OSError):
            server = path.stem if path.suffix == LOCK_SUFFIX else OldJournal.at(path).server
            if path not in _taken and path.stat().st_mtime < too_old and has_stopped(folder, server):
                path.unlink()
    remove_notes_before(too_old)


class Recovery:
    """Ends the processes that stopped servers have left on one target, in the background.

    If the target does not answer, it tries again for about ten minutes, and then leaves the work to the next
    server. Detached processes keep running, as they do when a server closes.
    """

    def __init__(self, target: Target, processes: RemoteProcesses, report: Report) -> None:
        self._target = target
        self._processes = processes
        self._report = report
        self._journals = abandoned_journals(target)
        _taken.update(journal.path for journal in self._journals)
        self._is_waiting = False
        self._task = in_background(self._run()) if self._journals else None

    async def close(self, timeout: float) -> None:
        """Give a first attempt `timeout` seconds to finish, and stop."""
        if self._task:
            await asyncio.wait([self._task], timeout=0 if self._is_waiting else timeout)
            self._task.cancel()

    async def _run(self) -> None:
        try:
            for pause in RETRY_SECONDS:
                if await self._attempt():
                    return
                if not self._is_waiting:
                    self._tell(0, "it does not answer. This server tries again for ten minutes")
                self._is_waiting = True
                await asyncio.sleep(pause)
        finally:
            _taken.difference_update(journal.path for journal in self._journals)

    async def _attempt(self) -> bool:
        """Return whether the target has answered, so that there is nothing more to try."""
        table = ProcessTable({}) if self._target.shell == "cmd" else await self._processes.table(tags=True)
        if not table.answered:
            return False
        if not table.processes:
            self._tell(0, "it gives no list of processes from /proc. End them yourself")
        elif channels := self._channels_left(table):
            found = set().union(*map(table.channel_processes, channels))
            _, table = await self._processes.end_listed(channels, table)
            if not table.answered:
                return False
            left = sorted(set().union(*map(table.channel_processes, channels)))
            problem = f"it would not end the pids {' '.join(map(str, left[:20]))}. End them yourself"
            self._tell(len(found.difference(left)), problem if left else None)
        for journal in self._journals:
            with suppress(OSError):
                journal.path.unlink()
        return True

    def _channels_left(self, table: ProcessTable) -> list[ChannelProcesses]:
        """Return the shells that are proved to be a stopped server's, and have a process that should end."""
        roots = table.shells_alive(life for journal in self._journals for life in journal.shells())
        roots |= table.shells_tagged({journal.server for journal in self._journals})
        channels = [ChannelProcesses(root, -math.inf, time.monotonic()) for root in roots]
        return [channel for channel in channels if table.channel_processes(channel)]

    def _tell(self, ended: int, problem: str | None) -> None:
        login = login_of(self._target)
        if ended:
            logger.warning("Ended %d processes that an earlier server left on %s.", ended, login)
        if problem:
            logger.warning("An earlier server may have left processes on %s, but %s.", login, problem)
        with suppress(ToolError):  # the recorder logs its own failure
            self._report({"target": login, "ended": ended, "confirmed": not problem})
