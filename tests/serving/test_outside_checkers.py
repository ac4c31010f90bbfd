"""The protocol's own conformance suite and the Inspector, against `serve --http`."""

import asyncio
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT
from urllib.parse import urlsplit

import pytest

from support.outside import program
from support.shared_lab import IDLE_API, TOKEN, shared_lab
from support.sshd import free_port

pytestmark = pytest.mark.xdist_group("outside-checkers")

BOTH = ["tools-list", "dns-rebinding-protection", "server-sse-multiple-streams"]
SCENARIOS = [
    *(("2025-11-25", name) for name in [*BOTH, "server-initialize", "server-session-lifecycle", "ping"]),
    *(("2026-07-28", name) for name in [*BOTH, "http-header-validation"]),
]
# It is never dialled. A server with shells keeps protocol sessions, which the scenarios then try.
SHELLS = {
    "server": {"name": "shells", "toolPrefix": "box"},
    "containers": {"box": {"container_ip": "box.invalid", "ssh_user": "me"}},
}


@pytest.fixture(scope="module")
def proxy_port():
    return free_port()


@pytest.fixture(scope="module")
def lab(tmp_path_factory, proxy_port):
    origin = f"http://127.0.0.1:{proxy_port}"  # the suite sends the origin of its URL as a valid one
    with shared_lab(tmp_path_factory.mktemp("lab"), [SHELLS, IDLE_API], "--allow-origin", origin) as lab:
        yield lab


@pytest.fixture
async def url_that_adds_the_token(lab, proxy_port):
    """The suite cannot send a header of ours."""

    async def copy(reader, writer, change=lambda data: data):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(change(data))
        writer.close()

    def with_token(data):
        return data.replace(b" HTTP/1.1\r\n", f" HTTP/1.1\r\nX-API-Key: {TOKEN}\r\n".encode(), 1)

    async def relay(reader, writer):
        relays.append(asyncio.current_task())
        answers, requests = await asyncio.open_connection("127.0.0.1", urlsplit(lab.url).port)
        await asyncio.gather(copy(reader, requests, with_token), copy(answers, writer))

    relays = []
    async with await asyncio.start_server(relay, "127.0.0.1", proxy_port):
        yield f"http://127.0.0.1:{proxy_port}/mcp"
        await asyncio.gather(*relays)


async def run(checker, *arguments, stderr=STDOUT):
    path = f"{Path(program('node')).parent}{os.pathsep}{os.environ['PATH']}"
    process = await asyncio.create_subprocess_exec(
        program(checker),
        *arguments,
        env={**os.environ, "PATH": path, "HOME": os.curdir, "NO_COLOR": "1"},
        stdout=PIPE,
        stderr=stderr,
    )
    printed = (await process.communicate())[0].decode()
    assert process.returncode == 0, printed
    return printed


@pytest.mark.parametrize(("version", "scenario"), SCENARIOS)
async def test_conformance(version, scenario, url_that_adds_the_token):
    flags = ["--url", url_that_adds_the_token, "--scenario", scenario, "--spec-version", version]

    assert re.search(
        r"Passed: ([1-9]\d*)/\1, 0 failed", printed := await run("conformance", "server", *flags)
    ), printed


async def test_the_inspector_lists_and_calls(lab):
    flags = [
        "--cli",
        lab.url,
        "--transport",
        "http",
        "--header",
        f"Authorization: Bearer {TOKEN}",
        "--method",
    ]
    listing = await run("mcp-inspector", *flags, "tools/list", stderr=None)
    result = await run("mcp-inspector", *flags, "tools/call", "--tool-name", "box_info", stderr=None)

    assert "box_run_command" in [tool["name"] for tool in json.loads(listing)["tools"]]
    assert json.loads(json.loads(result)["content"][0]["text"])["ssh_user"] == "me"
