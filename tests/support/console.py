"""A server with the console in this process, and an HTTP client that logs in as a browser does."""

import asyncio
import json
import re
import sys
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import httpx2

from aptl_mcp_common import Runtime
from aptl_mcp_common.dispatch.callers import Caller
from aptl_mcp_common.features.classroom.console.front_end import ConsoleFrontEnd
from aptl_mcp_common.features.classroom.console.state import ConsoleSettings
from aptl_mcp_common.features.classroom.control import Control
from aptl_mcp_common.serving.mcp.http import McpFrontEnd
from aptl_mcp_common.serving.web.server import HttpServer, HttpSettings

from .classroom import access
from .shared_lab import Lab


def add_instructor(name="teacher"):
    return access("add", name, "--instructor").stdout.strip()


@asynccontextmanager
async def served_console(*configs, port=0, tls=None, token=None, alert_files=(), **options):
    """Serve the configs to the callers of access.json. Yield a `Lab` that also has its `origin`."""
    http = HttpSettings(
        address=f"127.0.0.1:{port}", access_file=Path("access.json"), tls_cert=tls, token=token
    )
    settings, urls = ConsoleSettings(options={"alert_files": alert_files}), asyncio.Queue()
    runtime = Runtime(*configs, **options)
    server = HttpServer(runtime, http, [McpFrontEnd, partial(ConsoleFrontEnd, settings=settings)])
    serving = asyncio.create_task(server.serve(urls.put_nowait))
    try:
        lab = Lab(Path.cwd(), None, await asyncio.wait_for(urls.get(), 30))
        lab.origin, lab.control = lab.url.removesuffix("/mcp"), Control(runtime, server.authenticator)
        lab.front_end = server.front_ends[1]
        yield lab
    finally:
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving


async def call_as(lab, name, tool, **arguments):
    """Make a call in a caller's name, with no client and no limit on its rate, and return the reply."""
    answer = await lab.front_end.runtime.dispatcher.call(f"lab_{tool}", arguments, Caller(name))
    assert answer.success, answer.text
    return json.loads(answer.text)


class ConsoleClient(httpx2.AsyncClient):
    """Keeps cookies, and sends forms as the console's own pages do."""

    def __init__(self, origin, **options):
        super().__init__(base_url=f"{origin}/console", trust_env=False, timeout=60, **options)
        self.origin = origin

    async def log_in(self, token, **fields):
        return await self.post("/login", data={"token": token, **fields}, headers={"origin": self.origin})

    async def text(self, path, /, **query):
        response = await self.get(path, params=query)
        assert response.status_code == 200, response.text
        return response.text

    async def csrf_token(self):
        return re.search('name="csrf" value="([^"]+)"', await self.text("/knowledge"))[1]

    async def submit(self, path, /, **fields):
        headers = {"origin": self.origin, "accept": "application/json"}
        return await self.post(path, data={"csrf": await self.csrf_token(), **fields}, headers=headers)

    @asynccontextmanager
    async def events(self, path):
        """Yield an iterator of a page's events, once the first has come."""
        async with self.stream("GET", path, headers={"accept": "text/event-stream"}) as response:
            events = (json.loads(line[5:]) async for line in response.aiter_lines() if line)
            await anext(events)
            yield events
            await events.aclose()


@asynccontextmanager
async def logged_in(lab, token, **options):
    async with ConsoleClient(lab.origin, **options) as client:
        assert (await client.log_in(token)).status_code == 303
        yield client


@asynccontextmanager
async def console(*configs, **options):
    """Serve the configs, and yield the lab and an instructor's client."""
    token = add_instructor()
    async with served_console(*configs, **options) as lab, logged_in(lab, token) as client:
        yield lab, client


@asynccontextmanager
async def command(*arguments):
    """Run a command that prints a link, and yield a client that the link has logged in."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "aptl_mcp_common", *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        await process.stdout.readuntil(b"  http")
        link = "http" + (await process.stdout.readline()).decode().strip()
        async with ConsoleClient(link.partition("/console")[0]) as client:
            assert [(await client.get(link)).status_code for _ in range(2)] == [303, 401]
            yield client
    finally:
        process.terminate()
        await process.communicate()
    assert process.returncode == 0
