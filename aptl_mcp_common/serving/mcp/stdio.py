"""MCP over stdin and stdout, for one client.

Both are read and written on the event loop. The SDK's own streams switch to a worker thread three times per
call, which doubles the time of a round trip, and a thread that is blocked on stdin outlives SIGTERM. The
SDK also passes each message through two tasks on its way in, which a valid request skips where it can.
"""

import asyncio
import io
import json
import os
import re
import stat
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, Self, cast

import anyio
from anyio.abc import ObjectReceiveStream
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from mcp.server.runner import serve_dual_era_loop, serve_loop
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from mcp.types import INVALID_REQUEST, PROTOCOL_VERSION_META_KEY, JSONRPCRequest
from pydantic import ValidationError

from ...concurrency.signals import on_stop_signal
from ...runtime import Runtime
from ...tool import LOCAL_CALLER
from .server import Presenter, local_server

MAX_MESSAGE_BYTES = 32 * 1024 * 1024

Read = Callable[[int], Awaitable[bytes]]

_CHUNK_BYTES = 256 * 1024
# Of an oversized message, this much of the start and of the end is kept, to find its id.
_KEPT_BYTES = 1024
# Clients put the id before or after the params, so it is near one end of a message.
_JSON_STRING = r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_SCALAR_MEMBER = rf"{_JSON_STRING}\s*:\s*(?:{_JSON_STRING}|[\w.+-]+)"
_ID = rf'"id"\s*:\s*({_JSON_STRING}|0|-?[1-9][0-9]*)'
_ID_AT_START = re.compile(rf"\s*\{{\s*(?:{_SCALAR_MEMBER}\s*,\s*)*?{_ID}\s*,")
_ID_AT_END = re.compile(rf",\s*{_ID}(?:\s*,\s*{_SCALAR_MEMBER})*\s*\}}\s*\Z")


async def serve_stdio(
    runtime: Runtime, *, read_only: bool = False, caller: str = LOCAL_CALLER, present: Presenter | None = None
) -> None:
    """Serve until the client leaves or a signal asks to stop, and then close the runtime.

    The record names the client `caller`.

    Raises:
        ConfigError: The record cannot be written, or the caller is barred from the server.
    """
    runtime.require_writable_record()
    for role in runtime.catalog.roles:
        role.check_only_caller(caller)
    server = local_server(runtime, read_only=read_only, caller=caller, present=present)
    runtime.preload_soon()
    with anyio.CancelScope() as serving, on_stop_signal(serving.cancel):
        async with standard_streams(on_client_gone=serving.cancel) as (incoming, outgoing):
            await _run(server, incoming, outgoing)


async def _run(server: Server[None], incoming: Any, outgoing: Any) -> None:
    """Do what `Server.run` does. After a handshake, it spares the task that relays each message."""
    async with server.lifespan(server) as state:
        serve = serve_dual_era_loop
        if isinstance(incoming, _Input) and await incoming.begins_with_handshake():
            serve = serve_loop
            server.middleware.append(_refuse_another_revision)
        options = server.create_initialization_options()
        await serve(server, incoming, outgoing, lifespan_state=state, init_options=options)


async def _refuse_another_revision(ctx: ServerRequestContext[None], call_next: CallNext) -> HandlerResult:
    """Refuse a request that names its own revision after a handshake, as `serve_dual_era_loop` does."""
    meta = (ctx.params or {}).get("_meta")
    is_later_request = ctx.request_id is not None and ctx.method != "initialize"
    if is_later_request and isinstance(meta, dict) and PROTOCOL_VERSION_META_KEY in meta:
        message = "This connection began with initialize, so a request cannot name its own protocol version."
        raise MCPError(code=INVALID_REQUEST, message=message)
    return await call_next(ctx)


@asynccontextmanager
async def standard_streams(on_client_gone: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    """Yield the streams of incoming and outgoing messages, for a server. Windows gets the SDK's own."""
    if sys.platform == "win32":
        async with stdio_server() as streams:
            yield streams
        return
    with ExitStack() as stack:
        devnull = stack.enter_context(open(os.devnull, "rb"))  # noqa: ASYNC230, PTH123
        incoming = stack.enter_context(_take_over(0, replacement=devnull.fileno()))
        outgoing = stack.enter_context(_take_over(1, replacement=2))
        output = _Output(outgoing, on_client_gone)
        yield _Input(_lines(await _reader_of(incoming, stack), output.write), output), output
        await output.flush()


@contextmanager
def _take_over(descriptor: int, *, replacement: int) -> Iterator[int]:
    """Yield a private copy of a standard stream, and point the stream itself at `replacement`.

    A stray `print` or a child process then cannot corrupt the protocol.
    """
    private = os.dup(descriptor)
    os.dup2(replacement, descriptor)
    os.set_blocking(private, False)
    try:
        yield private
    finally:
        sys.stdout.flush()
        os.set_blocking(private, True)
        os.dup2(private, descriptor)
        os.close(private)


async def _reader_of(descriptor: int, stack: ExitStack) -> Read:
    mode = os.fstat(descriptor).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)):
        # A regular file cannot be polled. A thread is safe here, as reading one never blocks for long.
        return lambda size: asyncio.to_thread(os.read, descriptor, size)
    reader = asyncio.StreamReader(limit=_CHUNK_BYTES)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(os.dup(descriptor), "rb", 0)
    )
    stack.callback(transport.close)
    return reader.read


async def _lines(read: Read, reply: Callable[[str], Awaitable[None]]) -> AsyncIterator[str]:
    """Yield each line of input. An oversized line is answered with an error through `reply` instead."""
    line, oversized = bytearray(), False
    while chunk := await read(_CHUNK_BYTES):
        for piece in io.BytesIO(chunk):
            line += piece
            oversized = oversized or len(line) > MAX_MESSAGE_BYTES
            if oversized:
                del line[_KEPT_BYTES:-_KEPT_BYTES]
            if piece.endswith(b"\n"):
                text = line.decode(errors="replace")
                if oversized:
                    await reply(_too_large_error(text))
                else:
                    yield text
                line, oversized = bytearray(), False
    if line and not oversized:
        yield line.decode(errors="replace")


def _too_large_error(start_and_end: str) -> str:
    """Make the JSON-RPC error for an oversized message, from its start and its end."""
    found = _ID_AT_START.match(start_and_end) or _ID_AT_END.search(start_and_end)
    error = {"code": INVALID_REQUEST, "message": f"A message may have at most {MAX_MESSAGE_BYTES} bytes."}
    request_id = json.loads(found[1], strict=False) if found else None
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": error}) + "\n"


class _Input(ObjectReceiveStream[SessionMessage | Exception]):
    """The messages on lines of input. A line that holds none gives an exception, as with the SDK's stream."""

    def __init__(self, lines: AsyncIterator[str], output: "_Output") -> None:
        self._lines = lines
        self._output = output
        self._unread: list[SessionMessage | Exception] = []

    async def begins_with_handshake(self) -> bool:
        """Wait for the first message, and leave it to be received."""
        with suppress(anyio.EndOfStream):
            self._unread.append(await self.receive())
        match self._unread:
            case [SessionMessage(message=JSONRPCRequest(method="initialize"))]:
                return True
        return False

    async def receive(self) -> SessionMessage | Exception:
        if self._unread:
            return self._unread.pop()
        await asyncio.sleep(0)  # the last request begins before the next line, or the end, can cancel it
        if (line := await anext(self._lines, None)) is None:
            raise anyio.EndOfStream
        try:
            return SessionMessage(JSONRPCRequest.model_validate_json(line, by_name=False))
        except ValidationError:
            return await self._parsed_by_sdk(line)

    async def aclose(self) -> None:
        """Do nothing, since `standard_streams` closes the descriptor."""

    async def _parsed_by_sdk(self, line: str) -> SessionMessage | Exception:
        """Leave all but a valid request to the SDK, which also answers what is malformed."""

        async def stdin() -> AsyncIterator[str]:
            yield line

        streams = stdio_server(cast(Any, stdin()), cast(Any, self._output))
        async with streams as (messages, replies), messages, replies:
            message: SessionMessage | Exception = await messages.receive()
        return message


class _Output:
    """A non-blocking stdout. It serves the SDK both as a file and as a stream of messages.

    Text is queued whole, so a writer that is cancelled cannot leave half a message before the next one.
    """

    def __init__(self, descriptor: int, on_client_gone: Callable[[], None]) -> None:
        self._descriptor = descriptor
        self._on_client_gone = on_client_gone
        self._unsent = bytearray()
        self._waiting = asyncio.Lock()  # only one task may wait on a descriptor

    async def send(self, item: SessionMessage) -> None:
        await self.write(item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n")

    async def write(self, text: str) -> None:
        self._unsent += text.encode()
        await self.flush()

    async def flush(self) -> None:
        while self._unsent:
            try:
                del self._unsent[: os.write(self._descriptor, self._unsent)]
            except BlockingIOError:
                async with self._waiting:
                    if self._unsent:
                        await anyio.wait_writable(self._descriptor)
            except OSError:
                self._unsent.clear()
                self._on_client_gone()

    async def aclose(self) -> None:
        """Do nothing, since `standard_streams` closes the descriptor."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
