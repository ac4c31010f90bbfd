"""Measures what the instructor's console costs, against the same server with no page open.

Thirty callers each run commands in a session, and each command prints 20 coloured lines. First each runs one
a second, and the time until a page has the output is set beside the time until the caller has it. Then they
run them as fast as they are answered, while rounds with no page, with the Sessions page and with browsers
that never read take turns.
A page is a plain HTTP client here, so the time that a browser takes to paint is not counted.
"""

import asyncio
import json
import os
import random
import re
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

CALLERS, ROUNDS, ROUND_SECONDS, CLASS_SECONDS, DEAD_BROWSERS = 30, 9, 2, 30, 5
RECORDED_CALLS = 1_000_000
MAX_DELAY, MAX_SLOWDOWN, MAX_OPENING_SECONDS = 0.3, 0.1, 1
BUSY = r"printf '\033[32m%s\033[0m a line of a scan, with a port and a service\n' $RANDOM-{1..20}"
MARK = re.compile(rb"mark-\d+-\d+\.")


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
    async def watching(self) -> AsyncIterator[dict[str, float]]:
        """Keep the Sessions page open, and yield the time at which each mark has first arrived."""
        arrived: dict[str, float] = {}
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port, limit=2**24)

        async def read() -> None:
            while line := await reader.readline():
                for mark in MARK.findall(line):
                    arrived.setdefault(mark.decode(), time.perf_counter())

        with closing(writer):
            writer.write(self.request("/sessions", "text/event-stream"))
            await reader.readuntil(b'"screens"')
            reading = asyncio.create_task(read())
            yield arrived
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


async def measure_delay(browser: Browser, clients: list[Client]) -> bool:
    """Have each student run a command a second, and time the last line of each command's output."""
    sent: dict[str, float] = {}
    replies: list[float] = []

    async def work(student: int, client: Client) -> None:
        first = time.perf_counter() + random.Random(student).random()
        for number in range(CLASS_SECONDS):
            await asyncio.sleep(first + number - time.perf_counter())
            began = sent[f"mark-{student}-{number}."] = time.perf_counter()
            command = f"{BUSY}; echo mark-{student}-$(({number}))."  # only its output has the mark
            await client.call("box_session_command", session_id="s", command=command)
            replies.append(time.perf_counter() - began)

    async with browser.watching() as arrived:
        await asyncio.gather(*(work(student, client) for student, client in enumerate(clients)))
        await asyncio.sleep(10 * MAX_DELAY)
    expect(arrived.keys() == sent.keys(), "some output never reached the page")
    delays = [arrived[mark] - began for mark, began in sent.items()]
    for label, times in (
        ("Until the caller has its reply", replies),
        ("Until a page has the output", delays),
    ):
        figures = f"median {statistics.median(times):.3f} s, 95th percentile {percentile_95(times):.3f} s"
        print(f"{label:32} {figures}, longest {max(times):.3f} s")
    return percentile_95(delays) < MAX_DELAY


def percentile_95(times: list[float]) -> float:
    return statistics.quantiles(times, n=20)[-1]


async def run_round(served: Served) -> Round:
    used, calls = sum(served.process.cpu_times()[:2]), sum(client.calls for client in served.clients)
    rate = await calls_per_second(served.clients)
    calls = sum(client.calls for client in served.clients) - calls
    cpu = (sum(served.process.cpu_times()[:2]) - used) / calls * 1e3
    return Round(rate, cpu, served.process.memory_info().rss / 1e6)


async def measure_slowdown(browser: Browser, served: Served) -> bool:
    alone, watched, with_dead = [], [], []
    await calls_per_second(served.clients)  # the first round would be slower than the rest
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
        ("Search for the oldest call", "/timeline?q=call-0", "Search older calls"),
    ]:
        print(f"{label:32} {await browser.seconds_to_open(path, expected):.2f} s")
    export = asyncio.create_task(browser.seconds_to_open("/timeline/export?q=call-0", "echo call-0"))
    search = asyncio.create_task(browser.seconds_to_open("/timeline?q=nothing", "Search older calls"))
    await asyncio.sleep(0.1)  # so that they are under way
    meanwhile = await browser.seconds_to_open("/timeline", newest)
    await search
    print(f"{'Timeline, beside two searches':32} {meanwhile:.2f} s")
    print(f"{'Export that reads all the record':32} {await export:.2f} s")
    return max(first, meanwhile) < MAX_OPENING_SECONDS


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
            met = [await measure_delay(browser, served.clients), await measure_slowdown(browser, served)]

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
