"""Measures what the instructor's console costs, against the same server with no page open.

Thirty callers each run commands in a session, as fast as they are answered, and each command prints 20
coloured lines. Rounds with no page, with the Sessions page and with browsers that never read take turns.
A page is a plain HTTP client here, so the time that a browser takes to paint is not counted.
"""

import asyncio
import json
import os
import socket
import statistics
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from load import Client, Served, expect, serving
from targets import loopback_sshd

from aptl_mcp_common.record.calls import RecordedCall
from aptl_mcp_common.record.chain import Chain
from aptl_mcp_common.record.files import MAX_FILE_BYTES, record_folder
from aptl_mcp_common.serving.access.file import add_caller, editing
from aptl_mcp_common.tool import CallFacts

CALLERS, ROUNDS, ROUND_SECONDS, SAMPLES, DEAD_BROWSERS = 30, 9, 2, 20, 5
RECORDED_CALLS = 1_000_000
MAX_DELAY, MAX_SLOWDOWN, MAX_OPENING_SECONDS = 0.3, 0.1, 1
BUSY = r"printf '\033[32m%s\033[0m a line of a scan, with a port and a service\n' $RANDOM-{1..20}"


class Round(NamedTuple):
    """The calls per second of one round, the server's CPU milliseconds per call, and its memory in MB."""

    rate: float
    cpu: float
    megabytes: float


@dataclass
class Browser:
    """Requests the console's pages with an instructor's token."""

    port: int
    token: str

    def request(self, path: str, accept: str) -> bytes:
        headers = (
            f"host: 127.0.0.1\r\nauthorization: Bearer {self.token}\r\naccept: {accept}\r\nconnection: close"
        )
        return f"GET /console{path} HTTP/1.1\r\n{headers}\r\n\r\n".encode()

    async def seconds_to_open(self, path: str, expected: str) -> float:
        began = time.perf_counter()
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        with closing(writer):
            writer.write(self.request(path, "text/html"))
            page = await reader.read()
        expect(expected.encode() in page, page[-2000:])
        return time.perf_counter() - began

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[dict[bytes, asyncio.Event]]:
        """Keep the Sessions page open. An event in the yielded dict is set when its text has arrived."""
        awaited: dict[bytes, asyncio.Event] = {}
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=2**24)

        async def read() -> None:
            while line := await reader.readline():
                for text, arrived in awaited.items():
                    if text in line:
                        arrived.set()

        with closing(writer):
            writer.write(self.request("/sessions", "text/event-stream"))
            await reader.readuntil(b'"screens"')
            reading = asyncio.create_task(read())
            yield awaited
            expect(not reading.done(), "the stream ended")
            reading.cancel()

    def dead(self) -> socket.socket:
        """Open the Sessions page, and never read from it."""
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", self.port))
        connection.sendall(self.request("/sessions", "text/event-stream"))
        return connection


async def calls_per_second(clients: list[Client], seconds: float = ROUND_SECONDS) -> float:
    began, calls = time.perf_counter(), 0

    async def work(client: Client) -> None:
        nonlocal calls
        while time.perf_counter() - began < seconds:
            text = await client.call("box_session_command", session_id="s", command=BUSY)
            expect(json.loads(text).get("exit_code") == 0, text)
            calls += 1

    await asyncio.gather(*map(work, clients))
    return calls / (time.perf_counter() - began)


async def delays(browser: Browser, client: Client) -> list[float]:
    """Return the times from sending a command until a page has its output."""
    times = []
    async with browser.watching() as awaited:
        for number in range(SAMPLES):
            arrived = awaited[f"mark-{client.calls}-{number}.".encode()] = asyncio.Event()
            began, command = time.perf_counter(), f"echo mark-{client.calls}-$(({number}))."
            await client.call("box_session_command", session_id="s", command=command)
            await asyncio.wait_for(arrived.wait(), 30)
            times.append(time.perf_counter() - began)
            awaited.clear()
            await asyncio.sleep(number / SAMPLES / 10)  # so that the samples fall anywhere in a frame
    return times


async def measure_delay(browser: Browser, clients: list[Client]) -> bool:
    quiet = await delays(browser, clients[0])
    others = asyncio.create_task(calls_per_second(clients[1:], SAMPLES * 3 * MAX_DELAY))
    busy = await delays(browser, clients[0])
    expect(not others.done(), "the other callers stopped before the last sample")
    await others
    for label, times in (("Output, the others idle", quiet), ("Output, the others busy", busy)):
        print(f"{label:32} median {statistics.median(times):.2f} s, longest {max(times):.2f} s")
    return max(statistics.median(quiet), statistics.median(busy)) < MAX_DELAY


async def run_round(served: Served) -> Round:
    used, calls = sum(served.process.cpu_times()[:2]), sum(client.calls for client in served.clients)
    rate = await calls_per_second(served.clients)
    calls = sum(client.calls for client in served.clients) - calls
    cpu = (sum(served.process.cpu_times()[:2]) - used) / calls * 1e3
    return Round(rate, cpu, served.process.memory_info().rss / 1e6)


async def measure_slowdown(browser: Browser, served: Served) -> bool:
    alone, watched, with_dead = [], [], []
    for _ in range(ROUNDS):
        await asyncio.sleep(0.5)  # drawing goes on briefly after a page is closed
        alone.append(await run_round(served))
        async with browser.watching():
            watched.append(await run_round(served))
        with ExitStack() as stack:
            for _ in range(DEAD_BROWSERS):
                stack.enter_context(browser.dead())
            with_dead.append(await run_round(served))
    slowdowns = []
    for label, rounds in [
        ("No page open", alone),
        (f"{CALLERS} sessions watched", watched),
        (f"{DEAD_BROWSERS} dead browsers", with_dead),
    ]:
        rate, cpu, megabytes = map(statistics.median, zip(*rounds, strict=True))
        slowdowns.append(
            statistics.median(base.rate / one.rate - 1 for base, one in zip(alone, rounds, strict=True))
        )
        cost = f"{cpu:.2f} ms of CPU a call, {megabytes:.0f} MB"
        print(f"{label:32} {rate:.0f} calls/s ({slowdowns[-1]:+.1%} time), {cost}")
    return max(slowdowns) < MAX_SLOWDOWN


def write_record() -> None:
    """Write calls of two lines each, ten a second. They are copies of a real call, so the chain is broken."""
    command = {"command": "echo call-NUMBER"}
    call = RecordedCall(caller="red-TEAM", trace_id="0" * 32, tool="kali_run_command", arguments=command)
    call.call_id, call.began_ns = "CALL_ID", 0
    chain, written = Chain(), bytearray()
    chain.write(call.line(), written.extend)
    call.conclude("ok", CallFacts(exit_code=0), 0.05)
    chain.write(call.line(), written.extend)
    lines = written.decode()
    record_folder().mkdir(parents=True)
    first_second, calls_per_file = int(time.time()) - RECORDED_CALLS // 10 - 60, MAX_FILE_BYTES // len(lines)
    for first in range(0, RECORDED_CALLS, calls_per_file):
        with (record_folder() / f"calls-{first:07}.jsonl").open("w") as file:
            for number in range(first, min(first + calls_per_file, RECORDED_CALLS)):
                second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(first_second + number // 10))
                copy = lines.replace("1970-01-01T00:00:00.0", f"{second}.{number % 10}")
                copy = copy.replace("CALL_ID", f"{number:016x}").replace("NUMBER", str(number))
                file.write(copy.replace("TEAM", str(number % CALLERS)))


async def measure_timeline(browser: Browser) -> bool:
    newest = f"echo call-{RECORDED_CALLS - 1}"
    first = await browser.seconds_to_open("/timeline", newest)
    print(f"{'Timeline, first opening':32} {first:.2f} s, on {RECORDED_CALLS:,} calls")
    for label, path, expected in [
        ("Timeline, again", "/timeline", newest),
        ("Timeline of one caller", f"/timeline?caller=red-{(RECORDED_CALLS - 1) % CALLERS}", newest),
        ("Search of the whole record", "/timeline?q=call-0", "echo call-0"),
    ]:
        print(f"{label:32} {await browser.seconds_to_open(path, expected):.2f} s")
    return first < MAX_OPENING_SECONDS


async def main(folder: Path) -> None:
    access = folder / "access.json"
    teacher, *tokens = (add_caller(access, f"caller-{n}", ["*"], [], False) for n in range(CALLERS + 1))
    with editing(access) as callers:
        callers["caller-0"]["instructor"] = True
    with loopback_sshd() as sshd:
        containers = {"box": sshd.container()}
        config = {"server": {"name": "box", "toolPrefix": "box"}, "containers": containers}
        (folder / "box.json").write_text(json.dumps(config))
        serve = ["-m", "aptl_mcp_common", "serve", "box.json", "--http", "127.0.0.1:PORT", "--console"]
        serve += ["--access-file", str(access)]

        os.environ["APTL_STATE_DIR"] = str(folder / "live")
        async with serving(serve, tokens) as served:
            for client in served.clients:
                await client.call("box_interactive_session", session_id="s")
            browser = Browser(served.clients[0].writer.get_extra_info("peername")[1], teacher)
            await calls_per_second(served.clients)
            met = [await measure_slowdown(browser, served), await measure_delay(browser, served.clients)]

        os.environ["APTL_STATE_DIR"] = str(folder / "large")
        write_record()
        async with serving(serve, tokens[:1]) as served:
            browser = Browser(served.clients[0].writer.get_extra_info("peername")[1], teacher)
            met.append(await measure_timeline(browser))
    expect(all(met), "a figure is over its limit")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        os.chdir(name)  # so that no .env file of the developer's is read
        os.environ["APTL_STATE_DIR"] = name
        asyncio.run(main(Path(name)))
