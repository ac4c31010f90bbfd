"""A target's processes, as /proc lists them, and which of them belong to a job."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple

# sort sends it in few packets, and echo parts it from what a start-up file printed.
LISTING = "echo; printf '%s\\n' /proc/[0-9]*/stat | xargs cat 2>/dev/null | sort"

_STAT = re.compile(rb"^(\d+) \((.*)\) [^ZX]((?: -?\d+){31,})", re.MULTILINE)
_START, _IGNORED, _CAUGHT = 18, 29, 30  # places in /proc/PID/stat, counted from the parent's id
_TICKS_A_SECOND = 100
_CLOCK_SLACK = 0.25
_RECENT_PIDS = 10_000


class Signals(IntFlag):
    HUP = 1 << 0
    INT = 1 << 1
    QUIT = 1 << 2
    TERM = 1 << 14


class Process(NamedTuple):
    pid: int
    name: bytes
    parent: int
    group: int
    session: int
    foreground_group: int
    ignored: Signals
    caught: Signals
    started_at: float
    """On this machine's monotonic clock. Never earlier than the truth."""

    def started_since(self, moment: float) -> bool:
        return self.started_at >= moment - _CLOCK_SLACK

    @property
    def in_a_scripts_background(self) -> bool:
        """Without job control, all that `&` does to a process is to deafen it to INT and QUIT."""
        deaf = Signals.INT in self.ignored and Signals.QUIT in self.ignored | self.caught
        return deaf and Signals.TERM not in self.ignored


@dataclass(frozen=True)
class ProcessTable:
    """Empty if the target has no /proc, or did not answer."""

    processes: dict[int, Process]

    @classmethod
    def parse(cls, listing: bytes) -> "ProcessTable":
        rows = [(int(pid), name, [*map(int, rest.split())]) for pid, name, rest in _STAT.findall(listing)]
        # The youngest is the listing's own, which ties the target's clock to ours.
        boot = time.monotonic() - max((row[_START] for *_, row in rows), default=0) / _TICKS_A_SECOND
        return cls({pid: _process(pid, name, row, boot) for pid, name, row in rows})

    def find(self, pid: int, opened_at: float) -> Process | None:
        """The process of a channel, unless its number is by now that of an older stranger."""
        process = self.processes.get(pid)
        return process if process and process.started_since(opened_at) else None

    def family(self, root: int, belongs: Callable[[Process], bool]) -> set[int]:
        """Those that belong, with their offspring, less what was detached with nohup or setsid."""
        tied = [one for one in self.processes.values() if one.pid == root or not self._detached(one, root)]
        found = {one.pid for one in tied if belongs(one)}
        while offspring := {one.pid for one in tied if one.parent in found} - found:
            found |= offspring
        return found

    def everything_of(self, root: int, opened_at: float) -> set[int]:
        """A channel's first process and all that it started, even if it has ended itself."""
        return self.family(
            root, lambda one: root in (one.pid, one.session, one.group) and one.started_since(opened_at)
        )

    def _detached(self, process: Process, root: int) -> bool:
        parent, shell = self.processes.get(process.parent), self.processes.get(root)
        if process.pid == process.session:  # by setsid; but su and sudo also give their child a session
            return process.in_a_scripts_background or bool(parent and shell and parent.name == shell.name)
        if Signals.HUP not in process.ignored:
            return False
        if process.group not in (process.foreground_group, process.session):
            return True
        leader = self.processes.get(process.group)  # if it ignores HUP too, this is no more than heredity
        return process.in_a_scripts_background and not (leader and Signals.HUP in leader.ignored)


class JobProcesses:
    """Tells the processes of a session's running command from those of its earlier commands."""

    def __init__(self, shell: int, last_background_pid: int) -> None:
        self._shell = shell
        self._began = time.monotonic()
        self._last_background_pid = last_background_pid
        self._groups: set[int] = set()
        self.may_be_orphaned = False
        """Ctrl-C came before the first table, so the shell's own children may be gone."""

    def among(self, table: ProcessTable) -> set[int]:
        """Their groups are remembered, so that orphans are still found in a later table."""
        shell = table.processes.get(self._shell)
        if shell and shell.foreground_group != shell.group:
            self._groups.add(shell.foreground_group)
        found = table.family(self._shell, lambda one: one.group in self._groups or self._is_new(one, table))
        self._groups |= {table.processes[pid].group for pid in found} - {
            shell.group if shell else self._shell
        }
        return found

    def _is_new(self, process: Process, table: ProcessTable) -> bool:
        parent = table.processes.get(process.parent)
        orphan = process.session == self._shell != process.pid and (
            not parent or parent.session != self._shell
        )
        # The clock is too coarse for a job that was started a moment before, so its id decides.
        just_before = 0 <= self._last_background_pid - process.pid < _RECENT_PIDS
        ours = process.parent == self._shell or (orphan and self.may_be_orphaned)
        return ours and process.started_since(self._began) and not just_before


def _process(pid: int, name: bytes, row: list[int], boot: float) -> Process:
    parent, group, session, _, foreground_group = row[:5]
    signals = Signals(row[_IGNORED]), Signals(row[_CAUGHT])
    started_at = boot + row[_START] / _TICKS_A_SECOND
    return Process(pid, name, parent, group, session, foreground_group, *signals, started_at)
