"""A program serves its own runtime over HTTP, and further front ends share the server's checks."""

import asyncio
import signal
from contextlib import asynccontextmanager, suppress
from functools import partial

import httpx2
import pytest
from starlette.responses import PlainTextResponse

from aptl_mcp_common import ConfigError, Limits, Runtime, Tool, serve_http
from aptl_mcp_common.serving.access.file import add_caller, revoke_caller
from aptl_mcp_common.serving.mcp.http import McpFrontEnd
from aptl_mcp_common.serving.web.front_end import FrontEnd
from aptl_mcp_common.serving.web.server import HttpServer, HttpSettings
from support.shared_lab import IDLE_API, TOKEN, Lab, bearer, recorded

pytestmark = pytest.mark.anyio

ANY_PORT = "127.0.0.1:0"


async def whoami(arguments, context):
    return {"caller": context.caller}


WHOAMI = Tool("whoami", "Say who is calling.", whoami, read_only=True)


class ByName(FrontEnd):
    """Calls the tool that a request's body names."""

    path = "/by-name"

    async def answer_without_token(self, request):
        return PlainTextResponse("about") if request.url.path == "/by-name/about" else None

    async def handle(self, request, caller, send):
        name = (await self.gate.read_body(request, caller)).decode()
        answer = await self.runtime.dispatcher.call(name, {}, caller)
        await PlainTextResponse(answer.text)(request.scope, request.receive, send)


@asynccontextmanager
async def running(serve):
    """Run a server in a task, give the URL of its first front end, and cancel it afterwards."""
    urls = asyncio.Queue()
    task = asyncio.create_task(serve(on_listening=urls.put_nowait))
    try:
        yield await asyncio.wait_for(urls.get(), 30)
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def test_a_programs_tools_and_hook_are_served_to_each_caller(tmp_path):
    access_file = tmp_path / "access.json"
    token = add_caller(access_file, "blue-1", ["idle"], ["whoami"], read_only=False)
    finished = []
    runtime = Runtime(IDLE_API, tools=[WHOAMI], after_call=finished.append)

    async with (
        running(partial(serve_http, runtime, ANY_PORT, access_file=str(access_file))) as url,
        Lab(tmp_path, None, url).agent(token) as agent,
    ):
        assert list(await agent.tools()) == ["whoami"]
        assert (await agent.ok("whoami"))["caller"] == "blue-1"

    assert [(call.tool, call.caller) for call in finished] == [("lab_whoami", "blue-1")]
    assert [(call["tool"], call["caller"]) for call in recorded() if call["tool"]] == [
        ("lab_whoami", "blue-1")
    ]


async def test_a_cancelled_server_stops_listening_and_gives_the_signals_back():
    handler = signal.getsignal(signal.SIGTERM)

    async with running(partial(serve_http, Runtime(IDLE_API), ANY_PORT, token=TOKEN)) as url:
        assert signal.getsignal(signal.SIGTERM) is not handler

    assert signal.getsignal(signal.SIGTERM) is handler
    async with httpx2.AsyncClient(trust_env=False) as http:
        with pytest.raises(httpx2.ConnectError):
            await http.get(url)


async def test_one_allowed_host_may_be_given_as_text():
    serve = partial(serve_http, Runtime(IDLE_API), ANY_PORT, token=TOKEN, allow_hosts="lab.example")

    async with running(serve) as url, httpx2.AsyncClient(trust_env=False) as http:
        assert (await http.post(url, headers={"host": "lab.example"})).status_code == 401
        assert (await http.post(url, headers={"host": "l"})).status_code == 421


async def test_http_is_never_served_without_a_token_or_a_record(monkeypatch):
    monkeypatch.delenv("APTL_MCP_TOKEN", raising=False)

    with pytest.raises(ConfigError, match="needs a token"):
        await serve_http(Runtime(IDLE_API), ANY_PORT)
    with pytest.raises(ConfigError, match="always recorded"):
        await serve_http(Runtime(IDLE_API, record=False), ANY_PORT, token=TOKEN)


async def test_a_second_front_end_shares_the_checks_the_rights_and_the_record(tmp_path):
    access_file = tmp_path / "access.json"
    token = bearer(add_caller(access_file, "blue-1", ["idle"], ["whoami"], read_only=False))
    settings = HttpSettings(address=ANY_PORT, token=TOKEN, access_file=access_file, limits=Limits(body=2000))
    server = HttpServer(Runtime(IDLE_API, tools=[WHOAMI]), settings, [ByName, McpFrontEnd])

    async with running(server.serve) as url, httpx2.AsyncClient(trust_env=False) as http:

        async def post(headers, content="lab_whoami"):
            return await http.post(url, headers=headers, content=content)

        assert (await post(token)).json() == {"success": True, "caller": "blue-1"}
        assert "no tool named" in (await post(token, "lab_api_info")).json()["error"]
        assert (await post({})).status_code == 401
        assert (await post({**token, "host": "other.example"})).status_code == 421
        assert (await post({**token, "origin": "https://other.example"})).status_code == 403
        assert (await post(token, "x" * 2001)).status_code == 413
        assert (await http.get(f"{url}/about")).text == "about"
        assert (await http.get(f"{url}/about", headers={"host": "other.example"})).status_code == 421
        assert (await http.get(f"{url}-not")).status_code == 404
        async with Lab(tmp_path, None, url.replace("/by-name", "/mcp")).agent() as agent:
            assert (await agent.ok("whoami"))["caller"] == "token"
        revoke_caller(access_file, "blue-1")
        assert (await post(token)).status_code == 401

    assert [call["status"] for call in recorded() if call["status"]] == [401, 421, 403, 413, 421, 401]
