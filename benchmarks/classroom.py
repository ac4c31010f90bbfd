"""Measures the memory of one server for thirty callers, each on an sshd of its own, beside all on one sshd.

Each caller has the shipped servers red and wazuh, keeps two sessions open, runs commands and calls an HTTPS
service. The run fails if a reply comes from another caller's target or session, or if the server ever
holds 200 MB.
"""

import asyncio
import json
import os
import statistics
import time
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from load import Client, echoing_api, expect, serving
from targets import Sshd, loopback_sshd

from aptl_mcp_common.serving.access.file import add_caller

CALLERS, COMMANDS, MAX_MEGABYTES = 30, 20, 200
SESSIONS = ("first", "second")


def values_of(sshd: Sshd) -> dict[str, str]:
    return {"RED_SSH_PORT": str(sshd.port), "RED_SSH_KEY": str(sshd.key)}


async def work(client: Client, sshd: Sshd) -> list[float]:
    """Run a caller's commands, check where each ran, and return how long each took."""
    for session in SESSIONS:
        await client.call("kali_interactive_session", session_id=session)
        await client.call("kali_session_command", session_id=session, command=f"me={client.name}-{session}")
    times = []
    for number in range(COMMANDS):
        session, began = SESSIONS[number % 2], time.perf_counter()
        text = await client.call(
            "kali_session_command", session_id=session, command=f"echo $me $HOME {number}"
        )
        times.append(time.perf_counter() - began)
        expect(json.loads(text).get("output") == f"{client.name}-{session} {sshd.home} {number}\n", text)
    reply = json.loads(await client.call("kali_run_command", command="echo $HOME"))
    expect(reply["output"]["stdout"] == f"{sshd.home}\n", reply)
    text = await client.call("web_api_call", endpoint=f"/{client.name}", response_type="text")
    expect(json.loads(text)["data"] == f"/{client.name}", text)
    return times


def megabytes(server: psutil.Process) -> float:
    """Return the resident memory of the server and of any worker processes that it has."""
    return float(sum(one.memory_info().rss for one in (server, *server.children(recursive=True))) / 1e6)


async def measure(label: str, access: Path, targets: list[Sshd], *, own_values: bool) -> float:
    """Run the class, print its figures, and return the server's peak memory in MB."""
    tokens = [
        add_caller(access, f"caller-{number}", ["*"], [], False, values=values_of(sshd) if own_values else {})
        for number, sshd in enumerate(targets)
    ]
    serve = ["-m", "aptl_mcp_common", "serve", "red", "wazuh", "web.json", "--http", "127.0.0.1:PORT"]
    async with serving([*serve, "--access-file", str(access)], tokens) as served:
        peak, working = 0.0, asyncio.gather(*map(work, served.clients, targets))
        while not working.done():
            await asyncio.wait([working], timeout=0.1)
            peak = max(peak, megabytes(served.process))
        await asyncio.gather(*(client.call("kali_close_all_sessions") for client in served.clients))
        median = statistics.median(one for times in working.result() for one in times)
    print(f"{label:28} peak {peak:4.0f} MB, median command {median * 1e3:4.0f} ms")
    return peak


async def main(folder: Path) -> None:
    async with AsyncExitStack() as stack:
        api = await stack.enter_async_context(echoing_api(folder / "ca.pem"))
        (folder / "web.json").write_text(
            json.dumps({"server": {"name": "web", "toolPrefix": "web"}, "api": api})
        )
        targets = [stack.enter_context(loopback_sshd()) for _ in range(CALLERS)]
        shared = {"RED_SSH_HOST": "127.0.0.1", "RED_SSH_USER": targets[0].user, **values_of(targets[0])}
        os.environ.update(shared, APTL_STATE_DIR=str(folder / "state"))
        await measure("All on one target", folder / "shared.json", targets[:1] * CALLERS, own_values=False)
        peak = await measure("Each on a target of its own", folder / "own.json", targets, own_values=True)
    print(f"All {CALLERS * COMMANDS:,} replies of each run came from the right target and session.")
    expect(peak < MAX_MEGABYTES, f"the server held {peak:.0f} MB")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        os.chdir(name)  # so that no .env file of the developer's is read
        asyncio.run(main(Path(name)))
