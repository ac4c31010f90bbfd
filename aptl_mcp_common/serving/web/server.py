"""The HTTP server, which shares one runtime among many callers."""

import asyncio
import shlex
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from ... import plugins
from ...concurrency.signals import on_stop_signal
from ...config.variables import command_variables
from ...dispatch.callers import Caller
from ...dispatch.limits import Limits
from ...errors import ConfigError, RequestRefusedError, ToolError
from ...runtime import Runtime
from ..access.authenticator import TOKEN_VARIABLE, Authenticator
from .addresses import Addresses
from .connections import Connection, Connections, raise_soft_limit
from .front_end import FrontEnd, with_headers
from .gate import WRONG_TOKEN, Gate

DRAIN_SECONDS = 3
"""How long running calls may take to finish once the server is asked to stop."""
_POLL_SECONDS = 0.25
# This is longer than proxies keep an idle connection. Otherwise one might send a request as we close it.
_KEEP_ALIVE_SECONDS = 95

_OAUTH_PATHS = ("/register", "/authorize", "/token")
"""After a 401, an MCP client that finds no OAuth metadata tries these, and shows their error to its user."""
_CORS_HEADERS = {
    "access-control-expose-headers": "mcp-session-id, www-authenticate, retry-after",
    "vary": "origin",
}


@dataclass(frozen=True, kw_only=True)
class HttpSettings:
    """Where an HTTP server listens and whom it admits. The fields are named after the flags of `serve`."""

    address: str
    token: str | None = field(default=None, repr=False)
    """A token for all tools. By default, the value of `token_variable`, if that is set."""
    token_variable: str = TOKEN_VARIABLE
    access_file: Path | None = None
    allow_hosts: Sequence[str] = ()
    allow_origins: Sequence[str] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    protected_network: bool = False
    read_only: bool = False
    limits: Limits = field(default_factory=Limits)


def print_url(url: str) -> None:
    with suppress(OSError):  # no one reads the log, which is no reason not to serve
        print(f"Serving {url}", file=sys.stderr, flush=True)


class HttpServer:
    """Serves a runtime through one or more front ends, on one address and behind one gate.

    Each item of `front_ends` makes a front end, and is usually its class. The settings are checked
    here, so a mistake raises `ConfigError` before anything listens.
    """

    def __init__(
        self,
        runtime: Runtime,
        settings: HttpSettings,
        front_ends: Sequence[Callable[[Runtime, Gate], FrontEnd]],
    ) -> None:
        if not runtime.keeps_record:
            raise ConfigError("Calls over HTTP are always recorded. Leave out record=False.")
        self._runtime = runtime
        self._addresses = Addresses(settings.address, settings.allow_hosts, settings.allow_origins)
        self._tls = _tls_context(settings.tls_cert, settings.tls_key)
        if not (self._tls or settings.protected_network):
            self._addresses.require_loopback()
        token = _token_from_variables(runtime, settings) if settings.token is None else settings.token
        if token:
            runtime.secrets.add(token.strip())
        if settings.access_file:
            runtime.server_names()  # an access file could not tell two servers of one name apart
        self.authenticator = Authenticator(
            runtime,
            token=token,
            token_variable=settings.token_variable,
            file=settings.access_file,
            read_only=settings.read_only,
            limits=settings.limits,
            on_change=self._rights_changed,
        )
        for role in plugins.hooks("access_role") if settings.access_file else ():
            runtime.catalog.add_role(role(runtime, self.authenticator))
        raise_soft_limit()  # before the gate, whose limits follow from it
        self._gate = Gate(self._addresses, self.authenticator, runtime.recorder, settings.limits)
        self.front_ends = [make(runtime, self._gate) for make in front_ends]
        self.authenticator.start()

    async def serve(self, on_listening: Callable[[str], object] = print_url) -> None:
        """Serve until a signal asks to stop, or until the task is cancelled.

        `on_listening` gets the URL of each front end, once clients can connect.
        """
        stopping = asyncio.Event()
        with self._addresses.listen() as listener, on_stop_signal(stopping.set):
            self._runtime.require_writable_record()
            self._runtime.preload_soon()
            async with self._runtime:
                web = _Uvicorn(Application(self._gate, self.front_ends, self._is_ready))
                serving = asyncio.create_task(web.serve(sockets=[]))
                accepting = asyncio.create_task(
                    Connections(web.new_connection, self._tls).accept_from(listener)
                )
                try:
                    self._announce(listener, on_listening)
                    while not (stopping.is_set() or serving.done() or accepting.done()):
                        # Polling applies a revocation even while no request arrives.
                        self.authenticator.poll()
                        await asyncio.sleep(_POLL_SECONDS)
                finally:
                    accepting.cancel()
                    web.should_exit = self._gate.is_closing = True
                    await self._wait_for_running_calls()
                    self.authenticator.revoke_all()
                    await asyncio.gather(*(front_end.close() for front_end in self.front_ends))
                    await serving
                    if not accepting.cancelled():
                        await accepting

    def _rights_changed(self, caller: Caller, lost_tools: Set[str]) -> None:
        self._runtime.dispatcher.withdraw(caller, lost_tools)
        for front_end in self.front_ends:
            front_end.rights_changed(caller)

    def _is_ready(self) -> bool:
        self.authenticator.refresh()
        try:
            self._runtime.recorder.check()
        except ToolError:
            return False
        return not (self.authenticator.file_error or self._gate.is_closing)

    async def _wait_for_running_calls(self) -> None:
        # In a cancelled task, the `asyncio.timeout` of Python 3.11.2 would skip the rest of the stop.
        deadline = time.monotonic() + DRAIN_SECONDS
        # This polls, because setting an event would add to the cost of every call.
        while time.monotonic() < deadline and any(one.running for one in self.authenticator.callers):  # noqa: ASYNC110
            await asyncio.sleep(0.02)

    def _announce(self, listener: socket.socket, on_listening: Callable[[str], object]) -> None:
        port = listener.getsockname()[1]
        origin = f"{'https' if self._tls else 'http'}://{self._addresses.bound._replace(port=port)}"
        for front_end in self.front_ends:
            on_listening(origin + front_end.path)


class Application:
    """Routes requests to the front ends, and answers `/health` and `/ready` itself."""

    def __init__(self, gate: Gate, front_ends: Sequence[FrontEnd], is_ready: Callable[[], bool]) -> None:
        self._gate = gate
        self._front_ends = front_ends
        self._is_ready = is_ready

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].rstrip("/")
        for front_end in self._front_ends:
            if front_end.serves(path):
                return await self._check_and_handle(front_end, Request(scope, receive), send)
        return await self._own_response(path)(scope, receive, send)

    async def _check_and_handle(self, front_end: FrontEnd, request: Request, send: Send) -> None:
        gate, caller = self._gate, None
        try:
            gate.check_host(request)
            if response := await front_end.answer_without_token(request):
                return await response(request.scope, request.receive, send)
            caller = front_end.logged_in_caller(request)
            if not caller and (origin := gate.check_origin(request)):
                send = with_headers(send, {"access-control-allow-origin": origin, **_CORS_HEADERS})
                if request.method == "OPTIONS":  # a browser sends its preflight request without the token
                    return await _preflight_response(request)(request.scope, request.receive, send)
            caller = caller or gate.authenticate(request)
            await gate.admit_connection(request, caller)
            with gate.count_open_request(request, caller):
                await front_end.handle(request, caller, send)
        except RequestRefusedError as refusal:
            gate.record_refusal(refusal, caller, request)
            await front_end.refusal_response(refusal)(request.scope, request.receive, send)
        except ClientDisconnect:
            pass

    def _own_response(self, path: str) -> Response:
        if path in _OAUTH_PATHS:
            reason = f"{WRONG_TOKEN} This server has no OAuth: send the header Authorization: Bearer TOKEN."
            return JSONResponse({"error": "access_denied", "error_description": reason}, 400)
        if path not in ("/health", "/ready"):
            served = ", ".join(front_end.path for front_end in self._front_ends)
            return PlainTextResponse(f"Not found. This server answers at {served}.\n", 404)
        if path == "/ready" and not self._is_ready():
            return PlainTextResponse("not ready\n", 503)
        return PlainTextResponse("ok\n")


def _preflight_response(request: Request) -> Response:
    headers = {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": request.headers.get("access-control-request-headers", ""),
        "access-control-max-age": "600",
    }
    return Response(status_code=204, headers=headers)


class _Uvicorn(uvicorn.Server):
    """Runs requests on the connections that `Connections` accepts, and ends them when the server stops."""

    def __init__(self, application: Application) -> None:
        config = uvicorn.Config(
            application,
            lifespan="off",
            http=Connection,
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS + 2,
        )
        config.load()
        super().__init__(config)

    def new_connection(self) -> Connection:
        return Connection(self.config, self.server_state, {})

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's own signal handlers would end the process before the runtime is closed


def _token_from_variables(runtime: Runtime, settings: HttpSettings) -> str | None:
    variables, name = command_variables(runtime.env_file), settings.token_variable
    if settings.access_file and variables.get(name) and (file := variables.found_in(name)):
        raise ConfigError(
            f"{file} sets {name}, which would admit a caller that the access file does not list. If the "
            f"file is your own, name it: --env-file {shlex.quote(str(file))}"
        )
    return variables.get(name)


def _tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if not certificate:
        if key:
            raise ConfigError("--tls-key needs --tls-cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # with no password, OpenSSL would prompt
    except OSError as error:
        raise ConfigError(
            f"Cannot use --tls-cert and --tls-key ({error.strerror}). They take a PEM certificate chain and "
            "its key, without a passphrase."
        ) from None
    return context
