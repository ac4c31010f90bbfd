"""Runs fifty callers against one `aptl-mcp serve --http`, beside a bare SDK echo server.

Half of the callers use protocol 2026-07-28 and half 2025-11-25. Each has one connection and sends raw HTTP,
so that no client library's cost is counted. The run fails if a reply is lost or goes to the wrong caller, a
call is missing from the record, memory keeps growing, or calls without remote work reach less than half of
the bare server's rate.
"""

import asyncio
import itertools
import json
import os
import socket
import statistics
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
from targets import loopback_sshd

from aptl_mcp_common import Runtime, Tool
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.dispatch.dispatcher import Dispatcher
from aptl_mcp_common.features.demo.siem import certify
from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.record.reading import Filter, RecordReader
from aptl_mcp_common.serving.access.file import add_caller

CALLERS, MIXED_CALLS, LOCAL_CALLS, TURNS = 50, 10_000, 1500, 5
MAX_MEMORY_GROWTH = 1.03
MODERN, HANDSHAKE = "2026-07-28", "2025-11-25"
BARE_SERVER = """
import sys, uvicorn
from mcp import types
from mcp.server import Server

async def echo(context, params):
    return types.CallToolResult(content=[types.TextContent(text=params.arguments["text"])])

server = Server("bare", on_call_tool=echo)
server.middleware.clear()
uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="critical", timeout_keep_alive=600)
"""


class Client:
    """A minimal MCP client that sends raw HTTP over one connection."""

    def __init__(
        self,
        number: int,
        token: str,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        version: str | None = None,
    ) -> None:
        self.name = f"caller-{number}"
        self.calls = 0
        self._version = version or (MODERN, HANDSHAKE)[number % 2]
        self._reader, self.writer = streams
        self._headers = {
            "host": f"127.0.0.1:{self.writer.get_extra_info('peername')[1]}",
            "authorization": f"Bearer {token}",
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
            "mcp-protocol-version": self._version,
        }

    async def initialize(self, client_name: str = "") -> bytes:
        """Open a protocol session if the revision has them, and return the server's answer."""
        answer = b""
        if self._version == HANDSHAKE:
            hello = {
                "protocolVersion": HANDSHAKE,
                "capabilities": {},
                "clientInfo": {"name": client_name, "version": ""},
            }
            answer = await self._post({"id": 0, "method": "initialize", "params": hello})
            if b'"result"' in answer:
                await self._post({"method": "notifications/initialized"})
        return answer

    async def open_event_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Open the protocol session's stream on another connection."""
        writer.write(f"GET /mcp HTTP/1.1\r\n{self._header_lines()}\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        expect(head.startswith(b"HTTP/1.1 200"), head)

    async def call(self, tool: str, /, **arguments: object) -> str:
        self.calls += 1
        params: dict[str, object] = {"name": tool, "arguments": arguments}
        if self._version == MODERN:
            self._headers |= {"mcp-method": "tools/call", "mcp-name": tool}
            envelope = {"protocolVersion": MODERN, "clientCapabilities": {}}
            params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in envelope.items()}
        body = await self._post({"id": self.calls, "method": "tools/call", "params": params})
        answer = json.loads(body[body.index(b"{") :])
        expect(answer["id"] == self.calls and "result" in answer, answer)
        return str(answer["result"]["content"][0]["text"])

    def _header_lines(self) -> str:
        return "".join(f"{name}: {value}\r\n" for name, value in self._headers.items())

    async def _post(self, message: dict[str, object]) -> bytes:
        body = json.dumps({"jsonrpc": "2.0", **message})
        lines = self._header_lines()
        self.writer.write(f"POST /mcp HTTP/1.1\r\n{lines}content-length: {len(body)}\r\n\r\n{body}".encode())
        head = (await self._reader.readuntil(b"\r\n\r\n")).decode().lower().splitlines()
        headers = dict(line.split(": ", 1) for line in head[1:-1])
        if "mcp-session-id" in headers:
            self._headers["mcp-session-id"] = headers["mcp-session-id"]
        if "content-length" in headers:
            return await self._reader.readexactly(int(headers["content-length"]))
        chunks = b""
        while size := int(await self._reader.readline(), 16):
            chunks += (await self._reader.readexactly(size + 2))[:-2]
        await self._reader.readline()
        return chunks


Step = Callable[[Client], Awaitable[None]]


class Served(NamedTuple):
    """A running server and the clients that are connected to it."""

    process: psutil.Process
    clients: list[Client]


class Figures(NamedTuple):
    """The results of one run. `rate` is in calls per second."""

    rate: float
    p99: float
    """The 99th percentile of latency, in milliseconds."""
    cpu: float
    """The server's CPU time, in milliseconds per call."""


def expect(condition: bool, found: object) -> None:
    if not condition:
        raise AssertionError(found)


@asynccontextmanager
async def serving(arguments: Sequence[str], tokens: Sequence[str]) -> AsyncIterator[Served]:
    """Start a Python server on a free port, which replaces PORT in `arguments`, and connect the clients."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [argument.replace("PORT", str(port)) for argument in arguments]
    process = await asyncio.create_subprocess_exec(sys.executable, *command)
    clients: list[Client] = []
    try:
        while len(clients) < len(tokens):
            try:
                streams = await asyncio.open_connection("127.0.0.1", port)
            except ConnectionRefusedError:
                expect(process.returncode is None, "the server did not start")
                await asyncio.sleep(0.05)
                continue
            clients.append(Client(len(clients), tokens[len(clients)], streams))
            await clients[-1].initialize()
        yield Served(psutil.Process(process.pid), clients)
    finally:
        for client in clients:
            client.writer.close()
        process.terminate()
        await process.wait()


@asynccontextmanager
async def echoing_api(ca_file: Path) -> AsyncIterator[dict[str, str]]:
    """Run an HTTPS service that replies with the request's path, and yield its `api` block."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(EOFError, OSError):
            while path := (await reader.readuntil(b"\r\n\r\n")).split()[1]:
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(path), path))

    with closing(
        await asyncio.start_server(answer, "127.0.0.1", 0, ssl=certify("127.0.0.1", ca_file))
    ) as server:
        yield {
            "baseUrl": f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}",
            "ca_cert_path": str(ca_file),
        }


async def measure(served: Served, step: Step, calls: int) -> Figures:
    times: list[float] = []

    async def work(client: Client) -> None:
        for _ in range(calls // CALLERS):
            began = time.perf_counter()
            await step(client)
            times.append(time.perf_counter() - began)

    began, used = time.perf_counter(), sum(served.process.cpu_times()[:2])
    await asyncio.gather(*map(work, served.clients))
    cpu = (sum(served.process.cpu_times()[:2]) - used) / calls
    return Figures(
        calls / (time.perf_counter() - began), statistics.quantiles(times, n=100)[-1] * 1e3, cpu * 1e3
    )


async def echo(client: Client) -> None:
    expect(await client.call("echo", text=client.name) == client.name, client.name)


async def local(client: Client) -> None:
    expect('"ssh_user"' in (reply := await client.call("box_info")), reply)


async def open_shell(client: Client) -> None:
    await client.call("box_interactive_session", session_id="s")  # every caller uses the same id
    await client.call("box_session_command", session_id="s", command=f"me={client.name}")


async def mixed(client: Client) -> None:
    """Make the next call of a mix.

    Of every twenty calls, eight go to a session, one is a one-shot command, five go to an API, one is
    refused, and five do no remote work.
    """
    kind, number = (client.calls + int(client.name.partition("-")[2])) % 20, client.calls
    mark = f"{client.name}-{number}"
    if kind < 8:
        reply = await client.call("box_session_command", session_id="s", command=f"echo $me-{number}")
        expect(json.loads(reply).get("output") == f"{mark}\n", reply)
    elif kind == 8:
        reply = await client.call("box_run_command", command=f"echo {mark}")
        expect(f'"stdout":"{mark}\\n"' in reply, reply)
    elif kind < 14:
        reply = await client.call("siem_alerts", path=mark)
        expect(json.loads(reply).get("data") == f"/alerts/{mark}", reply)
    elif kind == 14:
        expect(f"no tool named {mark}." in (reply := await client.call(mark)), reply)
    else:
        await local(client)


async def recording_overhead(config: dict[str, Any]) -> float:
    """Return the microseconds that recording adds to a call that changes something (two record lines)."""

    async def nothing(*given: object) -> Any:
        return {"exit_code": 0}

    tools = [Tool("idle", "", nothing, arguments={"additionalProperties": True})]
    arguments, caller = {"session_id": "s", "command": "grep -c Failed /var/log/auth.log"}, Caller()
    times: dict[Dispatcher, list[float]] = {
        Runtime(config, tools=tools, record=record).dispatcher: [] for record in (True, False)
    }
    for _ in range(3000):
        for dispatcher, taken in times.items():
            began = time.perf_counter()
            await dispatcher.call("box_idle", arguments, caller, nothing)
            taken.append(time.perf_counter() - began)
    recorded, unrecorded = map(statistics.median, times.values())
    return (recorded - unrecorded) * 1e6


def show(label: str, runs: Sequence[Figures]) -> None:
    medians = Figures(*map(statistics.median, zip(*runs, strict=True)))
    print(
        f"{label:32} {medians.rate:6.0f} calls/s  p99 {medians.p99:6.0f} ms  CPU {medians.cpu:5.2f} ms a call"
    )


async def compare(ours: Served, bare: Served) -> None:
    turns = [
        (await measure(bare, echo, LOCAL_CALLS), await measure(ours, local, LOCAL_CALLS))
        for _ in range(TURNS)
    ]
    show("Bare SDK server, echo", [turn[0] for turn in turns])
    show("aptl-mcp, no remote work", [turn[1] for turn in turns])
    ratio = statistics.median(own.rate / theirs.rate for theirs, own in turns)
    print(f"Ratio of throughput: {ratio:.2f}")

    await asyncio.gather(*map(open_shell, ours.clients))
    sizes, done = [], itertools.count(1)

    async def watched(client: Client) -> None:
        await mixed(client)
        if next(done) % (MIXED_CALLS // 10) == 0:
            sizes.append(ours.process.memory_info().rss / 1e6)

    show(f"aptl-mcp, {MIXED_CALLS:,} mixed calls", [await measure(ours, watched, MIXED_CALLS)])
    print("MB after each tenth:", *(f"{size:.1f}" for size in sizes))

    # Adding the callers left lines too, which name no tool.
    lines = [line for line in RecordReader(record_folder(), Filter()).new_calls() if line["tool"]]
    made = {client.name: client.calls for client in ours.clients}
    expect(
        Counter(line["caller"] for line in lines if line["outcome"] != "started") == made,
        "calls are unrecorded",
    )
    print(f"No reply was lost or misdirected. All {len(lines):,} calls are recorded under their callers.")
    expect(sizes[-1] <= sizes[len(sizes) // 2 - 1] * MAX_MEMORY_GROWTH, "memory keeps growing")
    expect(ratio >= 0.5, "under half of the bare server's throughput")


async def main(folder: Path) -> None:
    os.environ["APTL_STATE_DIR"] = str(folder / "state")
    access = folder / "access.json"
    tokens = [add_caller(access, f"caller-{number}", ["*"], [], False) for number in range(CALLERS)]
    async with AsyncExitStack() as stack:
        sshd = stack.enter_context(loopback_sshd())
        box = {"containers": {"box": sshd.container()}}
        siem = {
            "api": await stack.enter_async_context(echoing_api(folder / "ca.pem")),
            "queries": {
                "alerts": {
                    "url": "/alerts/{path}",
                    "read_only": True,
                    "arguments": {"path": {"type": "string"}},
                }
            },
        }
        configs = {
            name: {"server": {"name": name, "toolPrefix": name}, **blocks}
            for name, blocks in (("box", box), ("siem", siem))
        }
        for name, config in configs.items():
            (folder / name).write_text(json.dumps(config))
        serve = ["-m", "aptl_mcp_common", "serve", *(str(folder / name) for name in configs)]
        serve += ["--http", "127.0.0.1:PORT", "--access-file", str(access)]
        ours = await stack.enter_async_context(serving(serve, tokens))
        bare = await stack.enter_async_context(serving(["-c", BARE_SERVER, "PORT"], tokens))
        await compare(ours, bare)
    print(
        f"The record adds {await recording_overhead(configs['box']):.0f} µs to a call that changes something."
    )


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        asyncio.run(main(Path(name)))
