"""Serves 300 callers at once from a soft limit of 1,024 descriptors, beside a class of 30.

Each caller has a connection for its calls, an event stream on a second one, and a shell session. All connect
and call at the same moment. The run fails if a connection is closed, a reply is wrong, a command does not
run exactly once, or the server ever holds 400 MB.
"""

import asyncio
import json
import os
import statistics
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from classroom import megabytes
from load import HANDSHAKE, Client, expect, serving
from targets import loopback_sshd

from aptl_mcp_common.serving.access.file import editing, insert_caller
from aptl_mcp_common.serving.access.grants import new_token
from aptl_mcp_common.serving.web.connections import raise_soft_limit

CLASSES, COMMANDS, MAX_MEGABYTES = (30, 300), 5, 400
_WITH_A_LOW_SOFT_LIMIT = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


async def attend(number: int, token: str, port: int, together: asyncio.Barrier) -> list[float]:
    """Take part as one caller, and return how long each of its commands took."""
    client = Client(number, token, await asyncio.open_connection("127.0.0.1", port), HANDSHAKE)
    events, stream = await asyncio.open_connection("127.0.0.1", port)
    with closing(client.writer), closing(stream):
        await client.initialize()
        await client.open_event_stream(events, stream)
        listening = asyncio.create_task(events.read())
        await together.wait()
        reply = json.loads(await client.call("kali_interactive_session", session_id="s"))
        expect(reply["success"], reply)
        await together.wait()
        times = []
        for count in range(1, COMMANDS + 1):
            began, command = time.perf_counter(), f"echo {client.name} $((runs += 1))"
            reply = json.loads(await client.call("kali_session_command", session_id="s", command=command))
            times.append(time.perf_counter() - began)
            expect(reply.get("output") == f"{client.name} {count}\n", reply)
        await together.wait()
        expect(listening.cancel(), f"the event stream of {client.name} was closed")
        await client.call("kali_close_all_sessions")
    return times


async def measure(access: Path, size: int) -> float:
    """Run a class, print its figures, and return the server's peak memory in MB."""
    tokens = [new_token() for _ in range(size)]
    with editing(access, create=True) as callers:
        for number, token in enumerate(tokens):
            insert_caller(callers, access, f"caller-{number}", token, {"servers": ["*"]})
    serve = ["-m", "aptl_mcp_common", "serve", "red", "wazuh", "--http", "127.0.0.1:PORT"]
    command = ["-c", _WITH_A_LOW_SOFT_LIMIT, *serve, "--access-file", str(access)]
    async with serving(command, tokens[:1]) as served, asyncio.TaskGroup() as group:
        port, together = served.clients[0].writer.get_extra_info("peername")[1], asyncio.Barrier(size)
        began, peak, descriptors = time.perf_counter(), 0.0, 0
        tasks = [group.create_task(attend(*caller, port, together)) for caller in enumerate(tokens)]
        while (await asyncio.wait(tasks, timeout=0.2))[1]:
            peak = max(peak, megabytes(served.process))
            descriptors = max(descriptors, served.process.num_fds())
        taken = time.perf_counter() - began
    median = statistics.median(one for task in tasks for one in task.result())
    print(f"| {size} | {taken:.1f} | {median * 1e3:.0f} | {descriptors} | {peak:.0f} |")
    return peak


async def main(folder: Path) -> None:
    raise_soft_limit()  # this process has the other end of each connection
    with loopback_sshd() as sshd:
        os.environ.update(RED_SSH_HOST="127.0.0.1", RED_SSH_USER=sshd.user)
        os.environ.update(RED_SSH_PORT=str(sshd.port), RED_SSH_KEY=str(sshd.key))
        os.environ.update(APTL_STATE_DIR=str(folder / "state"))
        print("| Callers | All of it, s | Median command, ms | Descriptors | Peak memory, MB |")
        print("|---|---|---|---|---|")
        peaks = [await measure(folder / f"access-{size}.json", size) for size in CLASSES]
    expect(max(peaks) < MAX_MEGABYTES, f"the server held {max(peaks):.0f} MB")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        os.chdir(name)  # so that no .env file of the developer's is read
        asyncio.run(main(Path(name)))
