"""A shared server on loopback, with a shell, an HTTPS service and a registry, under 1,024 descriptors."""

import asyncio
import gzip
import json
import os
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from load import Client, serving
from targets import loopback_sshd

from aptl_mcp_common.features.demo.siem import certify
from aptl_mcp_common.payloads.replies import DEFAULT_REPLY_LIMIT
from aptl_mcp_common.serving.access.file import add_caller

DESCRIPTORS = 1024
WORDS = "([A-Za-z0-9]+ ?)*$"
REGISTRY_ROWS = 50_000
EXERCISE_CALLS = 10_000


@dataclass
class Lab:
    """The running server, and the tokens of its callers. The last caller is read-only."""

    process: psutil.Process
    folder: Path
    port: int
    tokens: list[str]
    instructor_tokens: list[str]


@asynccontextmanager
async def connected(port: int, token: str, count: int = 1) -> AsyncIterator[list[Client]]:
    """Open this many connections for one caller."""
    clients = [Client(0, token, await asyncio.open_connection("127.0.0.1", port)) for _ in range(count)]
    try:
        yield clients
    finally:
        for client in clients:
            client.writer.close()


@asynccontextmanager
async def class_lab(
    folder: Path,
    callers: int,
    reply_limit: int = DEFAULT_REPLY_LIMIT,
    instructors: int = 0,
    more: Mapping[str, dict[str, Any]] | None = None,
) -> AsyncIterator[Lab]:
    """Run the server. `more` has the blocks of further servers, by name.

    With instructors, it also has an exercise whose debrief takes several seconds.
    """
    (folder / "tmp").mkdir()
    access = folder / "access.json"
    tokens = [add_caller(access, f"caller-{n}", ["*"], [], n == callers - 1) for n in range(callers)]
    teachers = [
        add_caller(access, f"teacher-{n}", [], [], False, instructor=True) for n in range(instructors)
    ]
    async with AsyncExitStack() as stack:
        sshd = stack.enter_context(loopback_sshd())
        os.environ.update(APTL_STATE_DIR=str(folder / "state"), TMPDIR=str(folder / "tmp"))
        api = await stack.enter_async_context(_service(folder / "ca.pem"))
        jwt = {"type": "wazuh-jwt", "username": "me", "password": secrets.token_hex(), "auth_url": "/login"}
        configs: dict[str, dict[str, Any]] = {
            "box": {"containers": {"box": sshd.container()}},
            "siem": {
                "api": api | {"auth": {"type": "bearer", "token": secrets.token_hex()}},
                "queries": _QUERIES,
            },
            "manager": {"api": api | {"auth": jwt}},
            "registry": {"registry": _registry(folder)},
            **(more or {}),
        }
        for name, blocks in configs.items():
            server = {"name": name, "toolPrefix": name, "max_reply_chars": reply_limit}
            (folder / f"{name}.json").write_text(json.dumps({"server": server, **blocks}))
        serve = ["-m", "aptl_mcp_common", "serve", *(str(folder / f"{name}.json") for name in configs)]
        serve += ["--http", "127.0.0.1:PORT", "--access-file", str(access)]
        serve += ["--exercise", str(_exercise(folder))] if instructors else []
        served = await stack.enter_async_context(serving(["-c", _WITH_FEW_DESCRIPTORS, *serve], tokens[:1]))
        port = served.clients[0].writer.get_extra_info("peername")[1]
        yield Lab(served.process, folder, port, tokens, teachers)


_WITH_FEW_DESCRIPTORS = f"""
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, ({DESCRIPTORS}, {DESCRIPTORS}))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""
_READ = {"url": "/{path}", "read_only": True, "arguments": {"path": {"type": "string"}}}
_QUERIES = {
    "get": _READ,
    "search": {"url": "/alerts/_search", "method": "POST", "read_only": True},
    "shaped": _READ | {"shape": "[].{id: id, rule: rule.description}", "hide": ["key"]},
    "create": {
        "url": "/small",
        "method": "POST",
        "arguments": {
            "title": {"type": "string", "pattern": f"^{WORDS}"},
            "name": {"type": "string", "pattern": f"^(?!-){WORDS}"},
            "tags": {"type": "array", "uniqueItems": True},
        },
        "body": {"title": "{title}", "name": "{name}", "tags": "{tags}"},
    },
}


def _registry(folder: Path) -> dict[str, str]:
    vendors, vulnerabilities = folder / "vendors.db", folder / "vulnerabilities.db"
    header = "# METADATA\n# FORMAT: {}\n# VERSION: 1.0\n"
    vendors.write_text(
        header.format("type|id|name|category|hq|founded") + "VENDOR|V1|Example|Web|Here|1999\n"
    )
    columns = "type|id|cve_id|title|vendor_id|severity|cvss_score|affected_versions|status|published"
    rows = (
        f"VULN|N{n}|CVE-2099-{10_000 + n}|A flaw in part {n}|V1|low|3.1|1.0|open|2099-01-{n % 28 + 1:02}\n"
        for n in range(REGISTRY_ROWS)
    )
    vulnerabilities.write_text(header.format(columns) + "".join(rows))
    return {"vendors": str(vendors), "vulnerabilities": str(vulnerabilities)}


def _exercise(folder: Path) -> Path:
    """Write an exercise, and the record of a student who was busy in it."""
    (folder / "state/record").mkdir(parents=True, exist_ok=True)
    call = {"version": 1, "time": "2020-01-01T10:00:00Z", "caller": "student", "tool": "box_run_command"}
    call |= {"target": "kali@192.0.2.10:22", "outcome": "ok", "exit_code": 0, "duration_ms": 200}
    calls = (
        {**call, "call_id": f"call-{n}", "arguments": {"command": f"curl http://192.0.2.20/page-{n}"}}
        for n in range(EXERCISE_CALLS)
    )
    (folder / "state/record/earlier.jsonl").write_text("".join(json.dumps(one) + "\n" for one in calls))
    red = {"callers": ["student"], "addresses": ["192.0.2.10"]}
    path = folder / "exercise.json"
    path.write_text(json.dumps({"name": "busy", "red": red, "hosts": {"web": ["192.0.2.20"]}}))
    return path


def _alerts(size: int) -> bytes:
    def alert(number: int) -> dict[str, Any]:
        rule = {"level": 5, "description": "sshd: authentication failed.", "groups": ["syslog", "sshd"]}
        return {"id": number, "key": f"made-up-{number:08}", "rule": rule}

    return json.dumps([alert(number) for number in range(size // len(json.dumps(alert(size))))]).encode()


@asynccontextmanager
async def _service(ca_file: Path) -> AsyncIterator[dict[str, Any]]:
    """Run an HTTPS service, and yield its `api` block. At `/once`, a token works for one request."""
    large = _alerts(14 * 2**20)
    bodies = {
        b"/small": b"{}",
        b"/medium": _alerts(150_000),
        b"/large": large,
        b"/gzip": gzip.compress(b"[" + b"[]," * (14 * 2**20 // 3) + b"0]", 1),
    }
    no_hits = {"_shards": {"total": 1, "successful": 1}, "hits": {"total": {"value": 0}, "hits": []}}
    unused_tokens: set[bytes] = set()

    def respond(head: bytes) -> tuple[bytes, bytes]:
        path = head.split()[1]
        if path == b"/login":
            unused_tokens.add(token := secrets.token_urlsafe(300).encode())
            return b"200 OK", b'{"data":{"token":"%b"}}' % token
        if b"/_search" in path:
            return b"200 OK", json.dumps(no_hits).encode()
        if path == b"/once":
            used = unused_tokens.intersection(head.split())
            unused_tokens.difference_update(used)
            return b"200 OK" if used else b"401 Unauthorized", b"{}"
        return b"200 OK\r\ncontent-encoding: gzip" if path == b"/gzip" else b"200 OK", bodies[path]

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(EOFError, OSError, asyncio.CancelledError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = head.lower().partition(b"content-length:")[2].split()
                await reader.readexactly(int(length[0]) if length else 0)
                status, body = respond(head)
                writer.write(b"HTTP/1.1 %b\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body))
                await writer.drain()

    with closing(
        await asyncio.start_server(answer, "127.0.0.1", 0, ssl=certify("127.0.0.1", ca_file))
    ) as server:
        yield {
            "baseUrl": f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}",
            "ca_cert_path": str(ca_file),
        }
