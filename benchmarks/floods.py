"""Times one caller's commands while another floods the same target from 31 shells, beside a quiet server.

The run fails if a call waits for 0.25 s. The floods' own processes get the lowest priority, so that the
figures show what the server adds, and not the load on the target. The arguments are kinds of target.
"""

import asyncio
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from load import Client, expect, serving
from targets import BenchTarget, bench_target

from aptl_mcp_common.serving.access.file import add_caller

SHELLS, SECONDS, LIMIT_SECONDS = 31, 4, 0.25
FLOODS = {"None": None, "Short lines": "yes", "Escape sequences": "yes \"$(printf '\\033[m\\033[m')\""}


async def ok(client: Client, tool: str, **arguments: object) -> None:
    expect(json.loads(reply := await client.call(f"box_{tool}", **arguments))["success"], reply[:500])


async def longest_wait(client: Client) -> float:
    longest, end = 0.0, time.monotonic() + SECONDS
    while (began := time.monotonic()) < end:
        await ok(client, "session_command", session_id="s", command="true")
        longest = max(longest, time.monotonic() - began)
        await asyncio.sleep(0.02)
    return longest


async def measure(folder: Path, target: BenchTarget) -> list[float]:
    config, access = folder / "box.json", folder / "access.json"
    server = {"name": "box", "toolPrefix": "box"}
    config.write_text(json.dumps({"server": server, "containers": {"box": target.container}}))
    tokens = [add_caller(access, f"caller-{n}", ["*"], [], False) for n in range(2)]
    flags, waits = ["--http", "127.0.0.1:PORT", "--access-file", str(access)], []
    async with serving(["-m", "aptl_mcp_common", "serve", str(config), *flags], tokens) as served:
        other, flooder = served.clients
        await ok(other, "interactive_session", session_id="s")
        others = set(target.processes())
        for command in FLOODS.values():
            shells = [f"f{number}" for number in range(SHELLS if command else 0)]
            for name in shells:
                await ok(flooder, "background_session", session_id=name)
            for process in set(target.processes()) - others:
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, process.pid, 19)
            for name in shells:
                await ok(flooder, "session_command", session_id=name, command=command)
            waits.append(await longest_wait(other))
            await ok(flooder, "close_all_sessions")
    return waits


if __name__ == "__main__":
    print("| Target |", *(f"{name} |" for name in FLOODS))
    worst = 0.0
    for kind in sys.argv[1:] or ["bash", "ash", "podman"]:
        with TemporaryDirectory() as name, bench_target(kind) as bench:
            os.environ["APTL_STATE_DIR"] = name
            seconds = asyncio.run(measure(Path(name), bench))
        print(f"| {kind} |", *(f"{one * 1000:.0f} ms |" for one in seconds), flush=True)
        worst = max(worst, *seconds)
    expect(worst < LIMIT_SECONDS, "a call waited too long")
