"""Times commands through `"exec": "podman"`, beside a plain `podman exec` of the same command.

It uses the tests' rootless podman and container, so it needs what they need (docs/contributing.md).
"""

import asyncio
import os
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

import psutil
from targets import support

from aptl_mcp_common.channels.exec.target import ExecTarget
from aptl_mcp_common.shell.manager import SSHConnectionManager

RUNS = 15
TARGET = ExecTarget("podman", "lab")


async def report(name: str, action: Callable[[], Awaitable[object]]) -> None:
    seconds = []
    for _ in range(RUNS):
        start = time.perf_counter()
        await action()
        seconds.append(time.perf_counter() - start)
    print(f"{name:32}{statistics.median(seconds) * 1000:8.1f} ms")


async def plain_exec() -> None:
    process = await asyncio.create_subprocess_exec("podman", "exec", TARGET.host, "bash", "-c", "true")
    if await process.wait():
        sys.exit("podman exec failed")


async def measure() -> None:
    await report("podman exec", plain_exec)
    async with SSHConnectionManager() as manager:
        session = await manager.open_session(TARGET)
        await report("a one-shot", lambda: manager.run(TARGET, "true"))
        await report("a command in a session", lambda: session.run("true"))
        await report("a 100 ms timeout in a session", lambda: session.run("sleep 60", timeout=0.1))
        await report("opening a session", lambda: manager.open_session(TARGET))
        resident = statistics.median(one.memory_info().rss for one in psutil.Process().children())
        print(f"{'resident memory of a client':32}{resident / 1e6:8.1f} MB")


if __name__ == "__main__":
    with support("podman").rootless_podman() as podman:
        os.environ["PATH"] = str(podman.bin)
        asyncio.run(measure())
