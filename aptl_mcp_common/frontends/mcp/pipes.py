"""Reads stdin and writes stdout on the event loop, in place of the SDK's own streams.

The SDK's streams switch to a worker thread three times per call, which doubles the time of a round
trip. A thread that is blocked on stdin would also keep the process alive after SIGTERM.
"""

import asyncio
import io
import json
import os
import re
import stat
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any

import anyio
from mcp.types import INVALID_REQUEST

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


@asynccontextmanager
async def standard_pipes(on_client_gone: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    """Yield a stdin and a stdout for the SDK. On Windows both are `None`, and the SDK opens its own."""
    if sys.platform == "win32":
        yield None, None
        return
    with ExitStack() as stack:
        devnull = stack.enter_context(open(os.devnull, "rb"))  # noqa: ASYNC230, PTH123
        incoming = stack.enter_context(_take_over(0, replacement=devnull.fileno()))
        outgoing = stack.enter_context(_take_over(1, replacement=2))
        output = _Output(outgoing, on_client_gone)
        yield _lines(await _reader_of(incoming, stack), output.write), output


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


class _Output:
    """A non-blocking stdout, with the methods that the SDK calls."""

    def __init__(self, descriptor: int, on_client_gone: Callable[[], None]) -> None:
        self._descriptor = descriptor
        self._on_client_gone = on_client_gone
        self._lock = asyncio.Lock()  # keeps an error from being written in the middle of a reply

    async def write(self, text: str) -> None:
        async with self._lock:
            await self._send(memoryview(text.encode()))

    async def _send(self, unsent: memoryview) -> None:
        while unsent:
            try:
                unsent = unsent[os.write(self._descriptor, unsent) :]
            except BlockingIOError:
                await anyio.wait_writable(self._descriptor)
            except OSError:
                self._on_client_gone()
                return

    async def flush(self) -> None:
        """Do nothing, since `write` does not buffer."""
