"""Finds and ends a shell's processes on Windows, from a channel of its own."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ...channels.base import Transport
from ...errors import ToolError
from ..dialects.cmd import LIST_PROCESSES
from .processes import output_of

_LIST = (
    LIST_PROCESSES,
    # The latest Windows has no wmic.
    'if errorlevel 1 powershell -NoProfile -Command "Get-CimInstance Win32_Process | ForEach-Object '
    "{ '-{0} {1} {2}' -f $_.CommandLine, $_.ParentProcessId, $_.ProcessId }\" <nul",
)
_LONGEST_EXCHANGE = 10


class Process(NamedTuple):
    pid: int
    parent: int
    command_line: str


async def end_tree(transport: Transport, is_root: Callable[[Process], bool]) -> bool:
    """End a process and its offspring. Whether that is confirmed."""
    table = await _table_after(transport)
    if not (root := next(filter(is_root, table), None)):
        return False
    family = _family(root, table)
    each = "".join(f" /pid {one.pid}" for one in family)  # Wine's taskkill has no /t
    table = await _table_after(
        transport, f"taskkill /f /t /pid {root.pid}", f"if defined WINECONFIGDIR taskkill /f{each}"
    )
    return bool(table) and not set(family) & set(table)


def _family(root: Process, table: list[Process]) -> list[Process]:
    """Parents come first, so that none lives to start its next command."""
    family = [root]
    for parent in family:
        family += [one for one in table if one.parent == parent.pid and one not in family]
    return family


async def _table_after(transport: Transport, *commands: str) -> list[Process]:
    """Empty if the target did not answer."""
    lines = ["@echo off", *(f"{command} <nul >nul" for command in commands), *_LIST, "exit"]
    with suppress(ToolError, TimeoutError):
        async with asyncio.timeout(_LONGEST_EXCHANGE):
            return parse_listing(
                await output_of(transport, "cmd /d /q", "".join(f"{line}\r\n" for line in lines))
            )
    return []


def parse_listing(listing: bytes) -> list[Process]:
    # wmic may write UTF-16, and all that matters here is ASCII.
    lines = listing.replace(b"\0", b"").decode("ascii", "ignore").split("\n")
    rows = (f"- {line}".rsplit(None, 2) for line in lines)
    return [
        Process(int(row[2]), int(row[1]), row[0])
        for row in rows
        if len(row) == 3 and row[1].isdigit() and row[2].isdigit()
    ]
