"""Parses a target's processes from /proc, and works out which of them belong to a job."""

import re
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from enum import IntFlag
from typing import NamedTuple

from ...channels.identity import BOOT_ID, BOOT_ID_FILE, TAG_VARIABLE, boot_name

# echo starts a new line after anything that a start-up file printed. sort buffers the listing, so
# that it arrives in few packets.
LIST_COMMAND = f"echo; printf '%s\\n' {BOOT_ID_FILE} /proc/[0-9]*/stat | xargs cat 2>/dev/null | sort"
LIST_TAGS_COMMAND = (
    "echo; printf '%s\\n' /proc/[0-9]*/environ /proc/[0-9]*/cmdline "
    f"| xargs grep -aosH '{TAG_VARIABLE}=[0-9a-f][0-9a-f]*:[0-9$]*'"
)
TICKS_PER_SECOND = 100

_STAT = re.compile(rb"^(\d+) \((.*)\) [^ZX]((?: -?\d+){31,})", re.MULTILINE)  # skips dead processes
_BOOT_ID = re.compile(rb"^%b" % BOOT_ID, re.MULTILINE)
# In an environment, a tag has its shell's pid. In the shell's own command line, that is not yet expanded.
_TAG = re.compile(rb"^/proc/(\d+)/(?:environ:\w+=(\w+):(\d{1,10})|cmdline:\w+=(\w+):\$\$)\r*$", re.MULTILINE)
_START, _IGNORED, _CAUGHT = 18, 29, 30  # fields of /proc/PID/stat, where the parent's pid is field 0
_CLOCK_TOLERANCE = 0.25
_LISTING_DELAY = 10  # the most that a slow link is taken to add to a process's estimated start time
_RECENT_PIDS = 10_000


class Signals(IntFlag):
    """A set of signals, as the bit mask in /proc."""

    HUP = 1 << 0
    INT = 1 << 1
    QUIT = 1 << 2
    TERM = 1 << 14


class Process(NamedTuple):
    """One process, as /proc/PID/stat describes it."""

    pid: int
    name: bytes
    parent: int
    group: int
    session: int
    foreground_group: int
    ignored: Signals
    caught: Signals
    started_at: float
    """The start time on our own monotonic clock. It is an estimate that may be late, but never early."""
    start_tick: int
    """The start time on the target's own clock."""

    def started_since(self, moment: float) -> bool:
        return self.started_at >= moment - _CLOCK_TOLERANCE

    @property
    def backgrounded_by_script(self) -> bool:
        """Whether a shell without job control started it with `&`.

        The only trace of that is that the process ignores INT and QUIT.
        """
        ignores_keys = Signals.INT in self.ignored and Signals.QUIT in self.ignored | self.caught
        return ignores_keys and Signals.TERM not in self.ignored


class ChannelProcesses(NamedTuple):
    """Identifies a channel's first process and all that it started. Times are on the monotonic clock."""

    root: int
    """The pid of the first process, which is also the id of their session or process group."""
    opened_at: float
    closed_at: float
    """When we stopped using the channel. If all its processes have ended since, the pid may be another's."""


class ShellLife(NamedTuple):
    """When a shell is known to have run, by its machine's own clock."""

    pid: int
    boot: str
    first_tick: int
    last_tick: int


class Tag(NamedTuple):
    """What a process says of its origin."""

    pid: int
    server: str
    shell: int | None
    """The pid of the shell that started it, or `None` if the tag is in its command line."""


@dataclass(frozen=True)
class ProcessTable:
    """A target's processes, by pid. It is empty if the target has no /proc or did not answer."""

    processes: dict[int, Process]
    answered: bool = True
    boot: str = ""
    """Names the present run of the machine."""
    tags: list[Tag] = field(default_factory=list)

    @classmethod
    def parse(cls, listing: bytes) -> "ProcessTable":
        rows = [(int(pid), name, [*map(int, rest.split())]) for pid, name, rest in _STAT.findall(listing)]
        # The youngest process is the listing itself, which started just now. That relates the target's
        # clock to ours.
        boot = time.monotonic() - max((row[_START] for *_, row in rows), default=0) / TICKS_PER_SECOND
        processes = {pid: _process(pid, name, row, boot) for pid, name, row in rows}
        boot_id, first = _BOOT_ID.search(listing), processes.get(1)
        tags = [
            Tag(int(pid), (server or own_server).decode(), int(shell) if shell else None)
            for pid, server, shell, own_server in _TAG.findall(listing)
        ]
        return cls(processes, True, boot_name(boot_id and boot_id[0], first and first.start_tick), tags)

    def find(self, pid: int, opened_at: float) -> Process | None:
        """Return the process with this pid, unless it is older than the channel and so is unrelated."""
        process = self.processes.get(pid)
        return process if process and process.started_since(opened_at) else None

    def with_descendants(self, root: int, matches: Callable[[Process], bool]) -> set[int]:
        """Return the matching processes and their descendants, except those detached by nohup or setsid."""
        attached = [
            one for one in self.processes.values() if one.pid == root or not self._is_detached(one, root)
        ]
        found = {one.pid for one in attached if matches(one)}
        while children := {one.pid for one in attached if one.parent in found} - found:
            found |= children
        return found

    def still_running(self, channels: Iterable[ChannelProcesses]) -> list[ChannelProcesses]:
        """Return the channels that have a process left.

        A pid is not reused while a session or group has it as its id. So a process that dates from the
        channel's time proves that all the others with that id belong to the channel too.
        """
        members = self._members()
        return [
            channel
            for channel in channels
            if any(
                one.started_since(channel.opened_at) and one.started_at <= channel.closed_at + _LISTING_DELAY
                for one in members.get(channel.root, [])
            )
        ]

    def has_outlived(self, life: ShellLife) -> bool:
        """Return whether a shell has left nothing, as the machine has restarted or its pid is another's."""
        holder = self.processes.get(life.pid)
        return life.boot != self.boot or bool(holder and holder.start_tick > life.first_tick)

    def shells_alive(self, lives: Iterable[ShellLife]) -> set[int]:
        """Do what `still_running` does for another server's shells, whose times are the target's own."""
        members = self._members()
        return {
            life.pid
            for life in lives
            if not self.has_outlived(life)
            and any(life.first_tick <= one.start_tick <= life.last_tick for one in members.get(life.pid, []))
        }

    def shells_tagged(self, servers: Collection[str]) -> set[int]:
        """Return the pids of these servers' shells, where a tag proves that the pid has not been reused."""
        shells = set()
        for tag in self.tags:
            if tag.server in servers and (process := self.processes.get(tag.pid)):
                if tag.shell in (process.pid, process.session, process.group):
                    shells.add(tag.shell)
                elif tag.shell is None and process.pid == process.session:
                    shells.add(process.pid)
        return shells - {0, 1}

    def channel_processes(self, channel: ChannelProcesses) -> set[int]:
        """Return a channel's first process and all that it started, even if that process has exited."""
        root = channel.root
        return self.with_descendants(
            root,
            lambda one: root in (one.pid, one.session, one.group) and one.started_since(channel.opened_at),
        )

    def _members(self) -> dict[int, list[Process]]:
        """Return the processes under each id that they keep in use."""
        members: dict[int, list[Process]] = {}
        for process in self.processes.values():
            for one_id in {process.pid, process.session, process.group}:
                members.setdefault(one_id, []).append(process)
        return members

    def _is_detached(self, process: Process, root: int) -> bool:
        """Return whether the user meant the process to outlive its command, using setsid or nohup."""
        parent, shell = self.processes.get(process.parent), self.processes.get(root)
        if process.pid == process.session:
            # setsid makes a session leader, but so do su and sudo, whose child must still be ended.
            return process.backgrounded_by_script or bool(parent and shell and parent.name == shell.name)
        if Signals.HUP not in process.ignored:
            return False
        if process.group not in (process.foreground_group, process.session):
            return True
        # If the group's leader ignores HUP too, the process has only inherited that, without nohup.
        leader = self.processes.get(process.group)
        return process.backgrounded_by_script and not (leader and Signals.HUP in leader.ignored)


class JobProcesses:
    """Distinguishes the processes of a session's running command from those of earlier commands."""

    def __init__(self, shell: int, last_background_pid: int) -> None:
        self._shell = shell
        self._started_at = time.monotonic()
        self._last_background_pid = last_background_pid
        self._groups: set[int] = set()
        self.may_be_orphaned = False
        """Ctrl-C was sent before the first table was read, so the processes' parents may be gone."""

    def select(self, table: ProcessTable) -> set[int]:
        """Return the command's processes in `table`.

        Their process groups are remembered, so that a later table still finds them as orphans.
        """
        shell = table.processes.get(self._shell)
        if shell and shell.foreground_group != shell.group:
            self._groups.add(shell.foreground_group)
        found = table.with_descendants(
            self._shell, lambda one: one.group in self._groups or self._was_started_by_command(one, table)
        )
        shell_group = shell.group if shell else self._shell
        self._groups |= {table.processes[pid].group for pid in found} - {shell_group}
        return found

    def _was_started_by_command(self, process: Process, table: ProcessTable) -> bool:
        parent = table.processes.get(process.parent)
        orphan = process.session == self._shell != process.pid and (
            not parent or parent.session != self._shell
        )
        # The clock is too coarse to exclude a background job that the previous command started a moment
        # ago. Such a job is recognised by its pid, which is at or just below the last background pid.
        from_earlier_command = 0 <= self._last_background_pid - process.pid < _RECENT_PIDS
        from_shell = process.parent == self._shell or (orphan and self.may_be_orphaned)
        return from_shell and process.started_since(self._started_at) and not from_earlier_command


def _process(pid: int, name: bytes, row: list[int], boot: float) -> Process:
    parent, group, session, _, foreground_group = row[:5]
    signals = Signals(row[_IGNORED]), Signals(row[_CAUGHT])
    started_at = boot + row[_START] / TICKS_PER_SECOND
    return Process(pid, name, parent, group, session, foreground_group, *signals, started_at, row[_START])
