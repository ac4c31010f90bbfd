"""Notes in the state folder which shells a server has on a target, so that the next server can end them.

A journal's first line names the target, and each further line describes a shell. It is not synced to disk,
as it need only outlast the process: if lines are lost with the power, the shells' tags still find them.
"""

import asyncio
import hashlib
import json
import os
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from ...channels.base import Target
from ...channels.identity import Birth, server_id
from ...files.writing import create_private
from ...logs import logger
from .servers import hold_lock, running_folder
from .table import TICKS_PER_SECOND, ChannelProcesses, ProcessTable, ShellLife

JOURNAL_SUFFIX = ".jsonl"
MAX_JOURNAL_BYTES = 16 * 2**20
_SPARE_LINES = 2000
# A shell's life is noted this far ahead, and again when that has passed. So a quick command takes one line.
_RENEWAL_SECONDS = 4
_MARGIN_TICKS = (_RENEWAL_SECONDS + 1) * TICKS_PER_SECOND


class Journal:
    """The shells of one target that may have processes left. A shell is known by its pid and `opened_at`."""

    def __init__(self, target: Target) -> None:
        self._login = login_of(target)
        self._path = (
            running_folder() / f"{key_of(target)}.{server_id()}.{secrets.token_hex(4)}{JOURNAL_SUFFIX}"
        )
        self._shells: dict[tuple[int, float], ShellLife] = {}
        self._open: set[tuple[int, float]] = set()
        self._renewal: asyncio.TimerHandle | None = None
        self._lines = 0
        """How many lines the file has, or 0 if it has to be written anew."""
        self._has_failed = False

    def open(self) -> None:
        """Make sure that the file exists. Call this before a shell starts, which may be the last we do."""
        if not self._lines:
            self._rewrite()

    def add(self, pid: int, opened_at: float, report: bytes) -> None:
        """Note a new shell. `report` is the text in which it has reported its birth."""
        if birth := Birth.find(report):
            self._shells[pid, opened_at] = ShellLife(pid, birth.boot, birth.tick, birth.tick)
            self._extend(pid, opened_at)
            self._open.add((pid, opened_at))
            self._renew_soon()

    def mark_closed(self, channels: Iterable[ChannelProcesses]) -> None:
        """Stop counting these shells as running. What they have left is still known as theirs."""
        self._open -= {(channel.root, channel.opened_at) for channel in channels}

    def forget(self, channels: Iterable[ChannelProcesses]) -> None:
        """Forget shells that have nothing left. Their lines do no harm, and go at the next rewrite."""
        for channel in channels:
            self._shells.pop((channel.root, channel.opened_at), None)
            self._open.discard((channel.root, channel.opened_at))

    def is_outlived(self, channel: ChannelProcesses, table: ProcessTable) -> bool:
        life = self._shells.get((channel.root, channel.opened_at))
        return bool(life and table.has_outlived(life))

    def close(self, *, all_ended: bool) -> None:
        """Stop writing, and remove the file if there is nothing for the next server to end."""
        self._shells.clear()
        self._open.clear()
        if self._renewal:
            self._renewal.cancel()
        if all_ended:
            with suppress(OSError):
                self._path.unlink()

    def _extend(self, pid: int, opened_at: float) -> None:
        """Note that a shell has been running until now, so that all it has started so far is known as its."""
        if life := self._shells.get((pid, opened_at)):
            now = life.first_tick + int((time.monotonic() - opened_at) * TICKS_PER_SECOND)
            if now + _MARGIN_TICKS > life.last_tick + TICKS_PER_SECOND:
                self._shells[pid, opened_at] = life = life._replace(last_tick=now + _MARGIN_TICKS)
                self._append(life)

    def _renew_soon(self) -> None:
        if self._open and not self._renewal:
            self._renewal = asyncio.get_running_loop().call_later(_RENEWAL_SECONDS, self._renew)

    def _renew(self) -> None:
        self._renewal = None
        for pid, opened_at in self._open:
            self._extend(pid, opened_at)
        self._renew_soon()

    def _append(self, life: ShellLife) -> None:
        if 0 < self._lines < 2 * len(self._shells) + _SPARE_LINES:
            # The file is opened each time, as a class may have more targets than descriptors to spare.
            with suppress(OSError), os.fdopen(os.open(self._path, os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(_line(life))
                file.flush()
                self._lines += 1
                return
        self._rewrite()

    def _rewrite(self) -> None:
        draft, self._lines = self._path.with_suffix(".new"), 0
        try:
            hold_lock(self._path.parent)
            draft.unlink(missing_ok=True)
            with os.fdopen(create_private(draft), "wb") as file:
                file.writelines(map(_line, [self._login, *self._shells.values()]))
            draft.replace(self._path)
        except OSError as error:
            if not self._has_failed:
                logger.warning(
                    "Cannot write in %s (%s), so a crash could leave processes on %s.",
                    *(self._path.parent, error.strerror, self._login),
                )
            self._has_failed = True
        else:
            self._lines, self._has_failed = 1 + len(self._shells), False


class OldJournal(NamedTuple):
    """A journal's file, as another server finds it."""

    path: Path
    key: str
    server: str

    @classmethod
    def at(cls, path: Path) -> "OldJournal":
        key, server, *_ = path.name.split(".")
        return cls(path, key, server)

    def login(self) -> str:
        with suppress(OSError, ValueError), self.path.open("rb") as file:
            return TypeAdapter(str).validate_json(file.readline(1000))
        return "a target"

    def shells(self) -> list[ShellLife]:
        """Return its shells. A line that a crash has cut short is skipped."""
        shells, adapter = [], TypeAdapter(ShellLife)
        with suppress(OSError), self.path.open("rb") as file:
            for line in file.readlines(MAX_JOURNAL_BYTES)[1:]:
                with suppress(ValidationError):
                    shells.append(adapter.validate_json(line))
        return shells


def login_of(target: Target) -> str:
    return f"{target.user}@{target.address}"


def key_of(target: Target) -> str:
    """Return the part of a journal's name that is the same for every server with this target."""
    return hashlib.sha256(_line([login_of(target), target.route])).hexdigest()[:16]


def _line(value: object) -> bytes:
    return f"{json.dumps(value)}\n".encode()
