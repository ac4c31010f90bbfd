"""Counts the capture items that common work takes behind LilRAE's real broker, of a run's 4,096.

It uses the tests' lab, so it needs what they need (docs/contributing.md). To compare with the lab's own
server, give the path of its `mcp/mcp-red/build/index.js`, as `aptl lab start` builds it.
"""

import asyncio
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from targets import support

from aptl_mcp_common.features.lilrae.installing import install
from aptl_mcp_common.features.lilrae.project import Project

RUNS = 15
MOST_ITEMS_FOR_A_SESSION = 12
Calls = Sequence[tuple[str, dict[str, str]]]

COMMAND = ("session_command", {"session_id": "s", "command": "echo hello"})
OPEN, CLOSE = (("interactive_session", {"session_id": "s"}), ("close_session", {"session_id": "s"}))
WORK: dict[str, Calls] = {
    "a session with one command": [OPEN, COMMAND, CLOSE],
    "a session with ten commands": [OPEN, *[COMMAND] * 10, CLOSE],
    "a one-shot": [("run_command", {"command": "echo hello"})],
}


async def items_of(lab: Any, agent: Any, calls: Calls, name: str) -> int:
    """Make the calls, and return the items that they took once the broker has ended."""
    for tool, arguments in calls:
        reply = await agent.ok(
            tool, **arguments | ({"session_id": name} if "session_id" in arguments else {})
        )
    folder = (
        lab.captures / lab.run_id / "sessions" / (reply.get("session_id") or reply["output"]["sessionId"])
    )
    while not (folder / "metadata.json").exists():  # noqa: ASYNC110 - the broker sends no event
        await asyncio.sleep(0.05)
    total: int = lab.items()
    return total


async def measure(lab: Any, server: str, command: Sequence[str]) -> dict[str, list[int]]:
    counts: dict[str, list[int]] = {work: [] for work in WORK}
    lab.start()
    used = 0
    async with lab.agent(*command) as agent:
        for number in range(RUNS):
            for work, calls in WORK.items():
                before, used = used, await items_of(lab, agent, calls, f"s{number}-{len(calls)}")
                counts[work].append(used - before)
    lab.stop()
    for work, items in counts.items():
        print(f"{server:10}{work:30}{statistics.median(items):5.0f} items, at most {max(items)}")
    return counts


if __name__ == "__main__":
    labs = support("lilrae")
    with tempfile.TemporaryDirectory() as folder:
        project = labs.make_project(Path(folder, "lab"))
        install(Project.at(project))
        with labs.running_lab(project) as running:
            ours = asyncio.run(measure(running, "aptl-mcp", ()))
            for entry_point in sys.argv[1:]:
                asyncio.run(measure(running, "LilRAE", (labs.program("node"), entry_point)))
    if max(ours["a session with one command"]) > MOST_ITEMS_FOR_A_SESSION:
        sys.exit(f"A short session took more than {MOST_ITEMS_FOR_A_SESSION} items.")
