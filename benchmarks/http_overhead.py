"""Measures the time of a query beside bare httpx, against an HTTPS service in another process on loopback.

The variants take turns, so that a change in machine load affects them all equally. Figures are medians.
"""

import asyncio
import json
import multiprocessing
import os
import socket
import ssl
import statistics
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from multiprocessing.synchronize import Event
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import httpx2
from mcp import Client, types
from mcp.server import Server

from aptl_mcp_common import HTTPClient, Runtime, create_mcp_server, load_config
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.features.demo.siem import certify
from aptl_mcp_common.http.connections import MAX_CONNECTIONS

ROUNDS = {1: 1000, 50: 200, 500: 50}  # number of alerts in the reply: rounds to run
TARGETS = {1: 1.25, 500: 1.5}  # the most that a query may take through MCP, in times the bare server's
AT_ONCE = 100
BARE_SERVER, OUR_SERVER = "bare httpx in a bare MCP server", "query_alerts through MCP"
PATH = "/wazuh-alerts-4.x-*/_search"

Variants = dict[str, Callable[[int], Awaitable[object]]]


def search_reply(count: int) -> bytes:
    """Return an HTTP response with `count` alerts, shaped like one from the Wazuh indexer."""
    rule = {"id": "5710", "level": 5, "description": "sshd: Attempt to login using a non-existent user"}
    tags = {name: ["10.2.4", "10.2.5"] for name in ("groups", "pci_dss", "hipaa", "tsc", "gdpr", "gpg13")}
    source = {
        "@timestamp": "2025-01-31T09:30:00.000Z",
        "agent": {"id": "001", "name": "web-01", "ip": "192.0.2.10"},
        "rule": {**rule, **tags, "mitre": {"id": ["T1110.001"], "tactic": ["Credential Access"]}},
        "data": {"srcip": "203.0.113.7", "srcuser": "guest"},
        "full_log": "Jan 31 09:30:00 web-01 sshd[4242]: Invalid user guest from 203.0.113.7 port 50000 " * 4,
    }
    hits = [{"_id": f"{n:020}", "_source": source, "sort": [n, f"{n:020}"]} for n in range(count)]
    body = json.dumps({"hits": {"total": {"value": 10_000}, "hits": hits}}).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def serve(listener: socket.socket, ca_file: Path, ready: Event) -> None:
    replies = {count: search_reply(count) for count in ROUNDS}

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                length = int(head.split(b"content-length:")[1].split()[0])
                writer.write(replies[json.loads(await reader.readexactly(length))["size"]])

    async def run() -> None:
        server = await asyncio.start_server(answer, sock=listener, ssl=certify("127.0.0.1", ca_file))
        ready.set()
        await server.serve_forever()

    asyncio.run(run())


async def measure(url: str, ca_file: Path) -> None:
    os.environ.update(WAZUH_INDEXER_URL=url, WAZUH_INDEXER_CA_CERT=str(ca_file))
    os.environ.update(APTL_STATE_DIR=str(ca_file.parent))
    os.environ.update(INDEXER_USERNAME="analyst", INDEXER_PASSWORD="not-a-real-one")
    config = load_config("wazuh")
    # A high reply limit, so that every alert is shaped and sent.
    config = config.model_copy(update={"server": config.server.model_copy(update={"max_reply_chars": 10**6})})
    dispatcher = Runtime(config).dispatcher
    bare, bare2 = (
        module.AsyncClient(
            base_url=url,
            verify=ssl.create_default_context(cafile=ca_file),
            trust_env=False,
            limits=module.Limits(max_connections=MAX_CONNECTIONS),
            timeout=60,
        )
        for module in (httpx, httpx2)
    )

    async def bare_search(count: int, client: Any = bare) -> Any:
        return (await client.post(PATH, json={"size": count})).json()

    async def bare_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        text = json.dumps(await bare_search((params.arguments or {})["limit"]))
        return types.CallToolResult(content=[types.TextContent(text=text)])

    async def bare_listing(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[types.Tool(name="search", input_schema={"type": "object"})])

    async def ignore(message: str) -> None:
        pass

    async with (
        bare,
        bare2,
        HTTPClient(url, ca_cert_path=ca_file) as library,
        Client(Server("bare", on_list_tools=bare_listing, on_call_tool=bare_tool)) as bare_agent,
        Client(create_mcp_server(config)) as agent,
    ):

        async def library_search(count: int) -> Any:
            return (await library.request("POST", PATH, body={"size": count}, read_only=True)).data

        async def query(count: int) -> None:
            answer = await dispatcher.call("wazuh_query_alerts", arguments(count), Caller(), ignore)
            assert answer.success, answer.text

        async def through_mcp(client: Client, tool: str, count: int) -> None:
            assert not (await client.call_tool(tool, arguments(count))).is_error

        clients: Variants = {
            "bare httpx": bare_search,
            "bare httpx2, which we build on": lambda count: bare_search(count, bare2),
            "HTTPClient": library_search,
        }
        servers: Variants = {
            "query_alerts": query,
            BARE_SERVER: lambda count: through_mcp(bare_agent, "search", count),
            OUR_SERVER: lambda count: through_mcp(agent, "wazuh_query_alerts", count),
        }
        await compare(clients | servers)
        await compare_pools(clients)
    await dispatcher.close()


def arguments(count: int) -> dict[str, Any]:
    return {"limit": count, "since": "15m", "min_level": 5}


async def compare(variants: Variants) -> None:
    times: dict[tuple[str, int], list[float]] = {}
    for count, rounds in ROUNDS.items():
        for _ in range(rounds):
            for name, call in variants.items():
                started = time.perf_counter()
                await call(count)
                times.setdefault((name, count), []).append(time.perf_counter() - started)
    sizes = [f"{count} ({len(search_reply(count)) / 1000:.0f} kB)" for count in ROUNDS]
    print(f"{'alerts in the reply':32}", *(f"{size:>14}" for size in sizes))
    for name in variants:
        print(f"{name:32}", *(f"{statistics.median(times[name, count]) * 1000:11.2f} ms" for count in ROUNDS))
    for count, target in TARGETS.items():
        ratio = statistics.median(times[OUR_SERVER, count]) / statistics.median(times[BARE_SERVER, count])
        print(f"With {count} in the reply: {ratio:.2f} times the bare server's time (target {target})")


async def compare_pools(clients: Variants) -> None:
    """Time small requests that all wait for the same few connections."""
    times: dict[str, list[float]] = {name: [] for name in clients}
    for _ in range(7):
        for name, call in clients.items():
            started = time.perf_counter()
            await asyncio.gather(*(call(1) for _ in range(AT_ONCE)))
            times[name].append(time.perf_counter() - started)
    print(f"\n{AT_ONCE} small requests at once, on {MAX_CONNECTIONS} connections")
    for name, taken in times.items():
        print(f"{name:32} {statistics.median(taken) * 1000:11.0f} ms")


def main() -> None:
    with TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ca_file, ready = Path(folder, "ca.pem"), multiprocessing.Event()
        service = multiprocessing.Process(target=serve, args=(listener, ca_file, ready))
        service.start()
        try:
            ready.wait(30)
            asyncio.run(measure(f"https://127.0.0.1:{listener.getsockname()[1]}", ca_file))
        finally:
            service.terminate()
            service.join()


if __name__ == "__main__":
    main()
