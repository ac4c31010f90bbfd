"""Standard input and output on the event loop.

The SDK's own streams hop to a worker thread three times a call, which doubles a round trip, and a
thread that is blocked on stdin outlasts SIGTERM.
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

_CHUNK = 256 * 1024
_EDGE = 1024
# Clients put the id before or after the params, so it stands near one end of a message.
_TEXT = r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_FLAT_PAIR = rf"{_TEXT}\s*:\s*(?:{_TEXT}|[\w.+-]+)"
_ID = rf'"id"\s*:\s*({_TEXT}|0|-?[1-9][0-9]*)'
_ID_AT_START = re.compile(rf"\s*\{{\s*(?:{_FLAT_PAIR}\s*,\s*)*?{_ID}\s*,")
_ID_AT_END = re.compile(rf",\s*{_ID}(?:\s*,\s*{_FLAT_PAIR})*\s*\}}\s*\Z")


@asynccontextmanager
async def standard_pipes(on_client_gone: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    """Stand-ins for the two files that the SDK takes, or None where it must open its own."""
    if sys.platform == "win32":
        yield None, None
        return
    with ExitStack() as stack:
        nothing = stack.enter_context(open(os.devnull, "rb"))  # noqa: ASYNC230, PTH123
        incoming = stack.enter_context(_taken(0, leaving=nothing.fileno()))
        outgoing = stack.enter_context(_taken(1, leaving=2))
        output = _Output(outgoing, on_client_gone)
        yield _lines(await _reader_of(incoming, stack), output.write), output


@contextmanager
def _taken(descriptor: int, *, leaving: int) -> Iterator[int]:
    """Move a standard stream aside, so that a stray print or a child cannot corrupt the protocol."""
    private = os.dup(descriptor)
    os.dup2(leaving, descriptor)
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
        # A file cannot be polled, and never keeps a reader waiting.
        return lambda size: asyncio.to_thread(os.read, descriptor, size)
    reader = asyncio.StreamReader(limit=_CHUNK)
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(os.dup(descriptor), "rb", 0)
    )
    stack.callback(transport.close)
    return reader.read


async def _lines(read: Read, reply: Callable[[str], Awaitable[None]]) -> AsyncIterator[str]:
    line, oversized = bytearray(), False
    while chunk := await read(_CHUNK):
        for piece in io.BytesIO(chunk):
            line += piece
            oversized = oversized or len(line) > MAX_MESSAGE_BYTES
            if oversized:
                del line[_EDGE:-_EDGE]
            if piece.endswith(b"\n"):
                text = line.decode(errors="replace")
                if oversized:
                    await reply(_refusal(text))
                else:
                    yield text
                line, oversized = bytearray(), False
    if line and not oversized:
        yield line.decode(errors="replace")


def _refusal(edges: str) -> str:
    """The answer to a message of which only the start and the end were kept."""
    found = _ID_AT_START.match(edges) or _ID_AT_END.search(edges)
    error = {"code": INVALID_REQUEST, "message": f"A message may have at most {MAX_MESSAGE_BYTES} bytes."}
    request_id = json.loads(found[1], strict=False) if found else None
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "error": error}) + "\n"


class _Output:
    def __init__(self, descriptor: int, on_client_gone: Callable[[], None]) -> None:
        self._descriptor = descriptor
        self._on_client_gone = on_client_gone
        self._turn = asyncio.Lock()  # a refusal must not land inside a reply

    async def write(self, text: str) -> None:
        async with self._turn:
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
        """Nothing is held back."""
