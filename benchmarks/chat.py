"""Measures what the chat service adds to a round, and checks 50 chats at once for crossed answers.

The provider is scripted and answers at once. The baseline sends it the same two requests directly, on a
connection that stays open. The service runs in a process of its own, with the record on.
"""

import asyncio
import json
import os
import statistics
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from aptl_mcp_common.features.intel.knowledge.importer import import_files

Json = dict[str, Any]

KEY = "a-key-for-the-benchmark-0123456789abcdef"
REPEATS, CHATS_AT_ONCE, WAVES = 300, 50, 10


def next_message(messages: list[Json]) -> Json:
    """Look up the CVE whose id is the question, and then answer with the tool's result."""
    if messages[-1]["role"] == "tool":
        return {"content": messages[-1]["content"]}
    arguments = json.dumps({"cve_id": messages[-1]["content"]})
    return {"tool_calls": [{"id": "1", "function": {"name": "knowledge_get_cve", "arguments": arguments}}]}


class Provider:
    """A model that calls one tool and then repeats its result. It keeps the last two requests."""

    def __init__(self) -> None:
        self.requests: list[bytes] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                self.requests = [*self.requests[-1:], body]
                choice = {"delta": next_message(json.loads(body)["messages"]), "finish_reason": "stop"}
                events = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n".encode()
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n%b"
                    % (len(events), events)
                )


def question(number: int) -> Json:
    return {"stream": True, "messages": [{"role": "user", "content": f"CVE-2099-{number:05}"}]}


async def measure(client: httpx.AsyncClient, provider: Provider, provider_url: str) -> None:
    through, direct = [], []
    for number in range(REPEATS):
        started = time.perf_counter()
        (await client.post("chat/completions", json=question(number))).raise_for_status()
        through.append(time.perf_counter() - started)
        started = time.perf_counter()
        for body in provider.requests:
            (await client.post(provider_url, content=body)).raise_for_status()
        direct.append(time.perf_counter() - started)
    ours, baseline = (statistics.median(times) * 1000 for times in (through, direct))
    print(
        f"A chat of two rounds and one tool call: {ours:.1f} ms. Its two requests alone: {baseline:.1f} ms."
    )
    print(f"Added to a round, with half of the tool call: {(ours - baseline) / 2:.1f} ms.")

    crossed, started = 0, time.perf_counter()
    for wave in range(WAVES):
        numbers = range(10_000 + wave * CHATS_AT_ONCE, 10_000 + (wave + 1) * CHATS_AT_ONCE)
        answers = await asyncio.gather(*(client.post("chat/completions", json=question(n)) for n in numbers))
        for number, answer in zip(numbers, answers, strict=True):
            crossed += not answer.text.count("CVE-2099-") == answer.text.count(f"CVE-2099-{number}") == 1
    seconds = (time.perf_counter() - started) / WAVES
    print(f"{CHATS_AT_ONCE} chats at once take {seconds:.2f} s.")
    print(f"Of {WAVES * CHATS_AT_ONCE} such chats, {crossed} were crossed or lost.")


async def main(folder: Path) -> None:
    provider = Provider()
    # The store has one CVE, so each question gets the error that names the id it asked for.
    metadata, cna = {"cveId": "CVE-2098-0001", "state": "PUBLISHED"}, {"descriptions": [{"value": "A flaw."}]}
    (folder / "cve.json").write_text(json.dumps({"cveMetadata": metadata, "containers": {"cna": cna}}))
    import_files(folder / "store.db", [folder / "cve.json"])
    async with await asyncio.start_server(provider.serve, "127.0.0.1", 0) as server:
        provider_url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        variables = {"LLM_BASE_URL": provider_url, "LLM_MODEL": "scripted", "AGENT_API_KEY": KEY}
        variables |= {"APTL_STATE_DIR": str(folder), "KNOWLEDGE_STORE": str(folder / "store.db")}
        command = [
            "-m",
            "aptl_mcp_common",
            "chat",
            "knowledge",
            "--http",
            "127.0.0.1:0",
            "--max-rate",
            "10000",
        ]
        service = await asyncio.create_subprocess_exec(
            sys.executable, *command, env=os.environ | variables, cwd=folder, stderr=asyncio.subprocess.PIPE
        )
        try:
            assert service.stderr
            url = (await service.stderr.readline()).decode().split()[-1]
            async with httpx.AsyncClient(
                base_url=url, headers={"x-api-key": KEY}, trust_env=False, timeout=60
            ) as client:
                await measure(client, provider, provider_url)
        finally:
            service.terminate()
            await service.wait()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch)))
