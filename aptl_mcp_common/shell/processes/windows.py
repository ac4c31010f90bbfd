"""Finds and ends a shell's processes on Windows, from a separate channel."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ...channels.base import Transport
from ...errors import ToolError
from ..dialects.cmd import LIST_PROCESSES
from .ending import run_urgently

_LIST_COMMANDS = (
    LIST_PROCESSES,
    # Recent versions of Windows have no wmic.
    'if errorlevel 1 powershell -NoProfile -Command "Get-CimInstance Win32_Process | ForEach-Object '
    "{ '-{0} {1} {2}' -f $_.CommandLine, $_.ParentProcessId, $_.ProcessId }\" <nul",
)
_LISTING_TIMEOUT = 10


class Process(NamedTuple):
    """One process on a Windows target."""

    pid: int
    parent: int
    command_line: str


async def end_tree(transport: Transport, is_root: Callable[[Process], bool]) -> bool:
    """End a process and its descendants. Return whether they are confirmed to have ended."""
    table = await _run_and_list(transport)
    if not (root := next(filter(is_root, table), None)):
        return False
    tree = _with_descendants(root, table)
    pid_options = "".join(f" /pid {one.pid}" for one in tree)  # Wine's taskkill has no /t
    table = await _run_and_list(
        transport, f"taskkill /f /t /pid {root.pid}", f"if defined WINECONFIGDIR taskkill /f{pid_options}"
    )
    return bool(table) and not set(tree) & set(table)


def _with_descendants(root: Process, table: list[Process]) -> list[Process]:
    """Return a process and its descendants. Parents come first, so that none starts its next command."""
    tree = [root]
    for parent in tree:
        tree += [one for one in table if one.parent == parent.pid and one not in tree]
    return tree


async def _run_and_list(transport: Transport, *commands: str) -> list[Process]:
    """Run the commands, then list the processes. The list is empty if the target does not answer."""
    lines = ["@echo off", *(f"{command} <nul >nul" for command in commands), *_LIST_COMMANDS, "exit"]
    with suppress(ToolError, TimeoutError):
        async with asyncio.timeout(_LISTING_TIMEOUT):
            return parse_listing(
                await run_urgently(transport, "cmd /d /q", "".join(f"{line}\r\n" for line in lines))
            )
    return []


def parse_listing(listing: bytes) -> list[Process]:
    """Parse lines that hold a command line, the parent's pid and the pid."""
    # wmic may write UTF-16. Only ASCII matters here, so dropping the NUL bytes is enough.
    lines = listing.replace(b"\0", b"").decode("ascii", "ignore").split("\n")
    rows = (f"- {line}".rsplit(None, 2) for line in lines)
    return [
        Process(int(row[2]), int(row[1]), row[0])
        for row in rows
        if len(row) == 3 and row[1].isdigit() and row[2].isdigit()
    ]
