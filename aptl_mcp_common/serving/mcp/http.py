"""MCP over Streamable HTTP."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import INVALID_REQUEST
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Send

from ...dispatch.callers import Caller
from ...dispatch.limits import Limits
from ...errors import RequestRefusedError
from ...runtime import Runtime
from ..web.front_end import FrontEnd
from ..web.gate import Gate
from ..web.server import HttpServer, HttpSettings, print_url
from .protocol_sessions import ProtocolSessions
from .server import CALL_IS_RECORDED, CallerView

# Calls that were interrupted get this long to send their answer, before their streams are closed.
_CLOSE_DELAY_SECONDS = 0.2


async def serve_http(
    runtime: Runtime,
    address: str,
    *,
    token: str | None = None,
    access_file: str | PathLike[str] | None = None,
    allow_hosts: Sequence[str] = (),
    allow_origins: Sequence[str] = (),
    tls_cert: str | PathLike[str] | None = None,
    tls_key: str | PathLike[str] | None = None,
    protected_network: bool = False,
    read_only: bool = False,
    limits: Limits | None = None,
    on_listening: Callable[[str], object] = print_url,
) -> None:
    """Serve a runtime's tools at `/mcp`, until a signal asks to stop or the task is cancelled.

    This is what `aptl-mcp serve --http` does, and most arguments are named after its flags.

    Args:
        runtime: The tools to serve, with their hook.
        address: Where to listen, as `HOST:PORT`. Port 0 picks a free one.
        token: A token for all tools, of at least 32 characters. By default, `APTL_MCP_TOKEN`.
        access_file: A file of callers, as `aptl-mcp access` writes it. This or a token is required.
        allow_hosts: Further names by which clients may reach the server.
        allow_origins: Origins of web pages that may call it.
        tls_cert: A PEM certificate chain, to serve HTTPS.
        tls_key: The certificate's key, unless `tls_cert` holds it.
        protected_network: State that a proxy or the network protects plain HTTP. Without this or
            `tls_cert`, only a loopback address is served.
        read_only: Offer only the tools that read, and refuse a call to any other.
        limits: The limits for each caller.
        on_listening: Gets the server's URL once clients can connect. By default it is printed to stderr.

    Raises:
        ConfigError: A setting, the address or the state folder cannot be used.
    """
    settings = HttpSettings(
        address=address,
        token=token,
        access_file=Path(access_file) if access_file else None,
        allow_hosts=allow_hosts,
        allow_origins=allow_origins,
        tls_cert=Path(tls_cert) if tls_cert else None,
        tls_key=Path(tls_key) if tls_key else None,
        protected_network=protected_network,
        read_only=read_only,
        limits=limits or Limits(),
    )
    await HttpServer(runtime, settings, [McpFrontEnd]).serve(on_listening)


class McpFrontEnd(FrontEnd):
    """Serves `/mcp`. Each caller has its own endpoint, so no two share a session, a listing or a limit."""

    path = "/mcp"

    def __init__(self, runtime: Runtime, gate: Gate) -> None:
        super().__init__(runtime, gate)
        self._endpoints: dict[Caller, _Endpoint] = {}
        self._session_memory: Counter[ProtocolSessions] = Counter()
        self._tasks: set[asyncio.Task[None]] = set()

    def serves(self, path: str) -> bool:
        return path == self.path

    async def handle(self, request: Request, caller: Caller, send: Send) -> None:
        body = await self.gate.read_body(request, caller)

        async def send_and_record_refusal(message: Message) -> None:
            if message.get("status", 0) >= 400 and CALL_IS_RECORDED not in request.scope:
                self._record_protocol_refusal(caller, body, message["status"])
            await send(message)

        endpoint = self._endpoints.get(caller) or self._start_endpoint(caller)
        await endpoint.started.wait()
        await endpoint.sessions.handle(request.scope, body, request.receive, send_and_record_refusal)

    def refusal_response(self, refusal: RequestRefusedError) -> Response:
        """Return the refusal as a JSON-RPC error, because MCP clients show such an error's message."""
        error: dict[str, object] = {"code": INVALID_REQUEST, "message": refusal.reason}
        if seconds := (refusal.headers or {}).get("retry-after"):
            error["data"] = {"retry_after_ms": int(seconds) * 1000}
        body = {"jsonrpc": "2.0", "id": None, "error": error}
        return Response(json.dumps(body), refusal.status, refusal.headers, "application/json")

    def rights_changed(self, caller: Caller) -> None:
        if endpoint := self._endpoints.get(caller):
            endpoint.view.refresh()
            if caller.is_revoked:
                self._endpoints.pop(caller).closing.set()

    async def close(self) -> None:
        await asyncio.gather(*self._tasks)

    def _start_endpoint(self, caller: Caller) -> "_Endpoint":
        endpoint = self._endpoints[caller] = _Endpoint(
            self.runtime, caller, self.gate.limits, self._session_memory
        )
        task = asyncio.create_task(endpoint.run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return endpoint

    def _record_protocol_refusal(self, caller: Caller, body: bytes, status: int) -> None:
        """Record a tool call that the SDK refused. Other methods are left out, as clients probe for them."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if (message := json.loads(body))["method"] == "tools/call":
                reason = "The MCP layer refused the request because of its session, headers or format."
                self.runtime.recorder.refusal(
                    caller.name, reason, tool=message["params"]["name"], status=status
                )


class _Endpoint:
    """The SDK's server and session manager for one caller."""

    def __init__(
        self, runtime: Runtime, caller: Caller, limits: Limits, session_memory: Counter[ProtocolSessions]
    ) -> None:
        self.view = CallerView(runtime, caller)
        self._manager = StreamableHTTPSessionManager(
            self.view.server,
            # In older MCP revisions, a client needs a protocol session to cancel a call. If the tools
            # keep no state, we give that up and use no sessions, so that any replica can answer.
            stateless=not runtime.catalog.keeps_state,
            max_request_body_size=limits.body,
        )
        self.sessions = ProtocolSessions(self._manager, session_memory)
        self.started = asyncio.Event()
        self.closing = asyncio.Event()

    async def run(self) -> None:
        async with self._manager.run():
            self.started.set()
            await self.closing.wait()
            await asyncio.sleep(_CLOSE_DELAY_SECONDS)
            self.sessions.close()
