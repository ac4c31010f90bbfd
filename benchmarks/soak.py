"""Runs 50 callers against one server that may have 1,024 descriptors, and checks that its use stays level.

In each round, every caller opens a shell, runs commands with much output, queries a service, makes a call
that is refused, and closes the shell. The run fails if a call fails, or if memory, descriptors or temporary
disk still grow in the second half. The first argument is the number of rounds.
"""

import asyncio
import json
import stat
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from class_lab import DESCRIPTORS, Lab, class_lab, connected
from load import Client, expect

CALLERS = 50
DEFAULT_ROUNDS = 8
MAX_GROWTH = 1.1
LONG_COMMANDS = 34
"""In one round. The server keeps each caller's last 100 long outputs, so its use grows for three rounds."""
REPLY_LIMIT = 2000


class Usage(NamedTuple):
    """What the server holds. Memory includes its workers."""

    memory_mb: float
    descriptors: int
    temporary_mb: float
    record_mb: float


def usage(lab: Lab) -> Usage:
    processes = [lab.process, *lab.process.children()]
    unnamed = 0
    for link in Path(f"/proc/{lab.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            status = link.stat()
            unnamed += status.st_blocks * 512 if stat.S_ISREG(status.st_mode) and not status.st_nlink else 0
    return Usage(
        sum(process.memory_info().rss for process in processes) / 1e6,
        lab.process.num_fds(),
        (unnamed + size_of(lab.folder / "tmp")) / 1e6,
        size_of(lab.folder / "state") / 1e6,
    )


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


async def one_round(client: Client) -> None:
    async def ok(tool: str, **arguments: object) -> None:
        expect(json.loads(reply := await client.call(tool, **arguments))["success"], reply[:500])

    await ok("box_interactive_session", session_id="s")
    await ok("box_run_command", command="seq 15000; seq 15000 >&2")
    for _ in range(LONG_COMMANDS - 1):
        await ok("box_session_command", session_id="s", command="seq 1000")
    await ok("siem_get", path="small")
    expect("no tool named" in await client.call("box_misspelt"), "a call was not refused")
    await ok("box_close_session", session_id="s")


async def main(folder: Path, rounds: int) -> None:
    async with class_lab(folder, CALLERS + 1, REPLY_LIMIT) as lab, AsyncExitStack() as stack:
        clients = [
            (await stack.enter_async_context(connected(lab.port, token)))[0] for token in lab.tokens[:-1]
        ]
        after, most_descriptors = [], 0
        print("| Round | Memory, MB | Descriptors | Temporary disk, MB | Record, MB |\n|---|---|---|---|---|")
        for number in range(1, rounds + 1):
            running = asyncio.gather(*map(one_round, clients))
            while not (await asyncio.wait([running], timeout=0.1))[0]:
                most_descriptors = max(most_descriptors, lab.process.num_fds())
            await running
            after.append(usage(lab))
            print(f"| {number} |", *(f"{value:.0f} |" for value in after[-1]), flush=True)
    calls = sum(client.calls for client in clients)
    print(f"{calls:,} calls, with at most {most_descriptors} of {DESCRIPTORS} descriptors in use.")
    for field in ("memory_mb", "descriptors", "temporary_mb"):
        first_half = max(getattr(one, field) for one in after[: rounds // 2])
        expect(getattr(after[-1], field) <= first_half * MAX_GROWTH, f"{field} keeps growing")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        asyncio.run(main(Path(name), int(sys.argv[1]) if sys.argv[1:] else DEFAULT_ROUNDS))
