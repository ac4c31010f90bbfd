"""Receives the body of a response, within its size limit and the caller's share of memory."""

import asyncio
import io
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import httpx2

from ..concurrency.budgets import Budget, current_caller
from ..errors import ToolError

_MIB = 2**20
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_SLICE_BYTES = 2**18
_SECONDS_BETWEEN_PAUSES = 0.0003

_memory = Budget(per_caller=128 * _MIB, total=512 * _MIB, guaranteed=_MIB)


@contextmanager
def holding_memory() -> Iterator[Callable[[int], bool]]:
    """Yield a function that takes bytes from the current caller's share. Outside a call there is no limit."""
    if (caller := current_caller.get()) is None:
        yield lambda size: True
    else:
        with _memory.holding(caller) as take:
            yield take


async def read_body(
    response: httpx2.Response, limit: int, take_memory: Callable[[int], bool]
) -> bytes | None:
    """Return the decompressed body, or `None` if it has more than `limit` bytes in either form.

    Raises:
        ToolError: The caller's share of memory is used up.
        zlib.error: The body is encoded, and is not valid gzip.
    """
    is_encoded = response.headers.get("content-encoding", "").lower() not in ("", "identity")
    body, gzip, received = io.BytesIO(), _GzipDecoder(), 0
    next_pause = time.monotonic() + _SECONDS_BETWEEN_PAUSES
    async for chunk in response.aiter_raw():
        received += len(chunk)
        for piece in gzip.slices(chunk) if is_encoded else [chunk]:
            if max(received, body.tell() + len(piece)) > limit:
                await response.aclose()
                return None
            if not take_memory(len(piece)):
                await response.aclose()
                raise _out_of_memory()
            body.write(piece)
            if time.monotonic() > next_pause:  # one read from the socket can yield thousands of pieces
                await asyncio.sleep(0)
                next_pause = time.monotonic() + _SECONDS_BETWEEN_PAUSES
    if gzip.member:
        raise zlib.error("The body ends in the middle of its gzip data.")
    return body.getvalue()


class _GzipDecoder:
    """Decompresses in slices. httpx would do a whole chunk, which can grow to a thousand times its size."""

    def __init__(self) -> None:
        self.member: zlib._Decompress | None = None
        """The gzip member that has begun and not yet ended. A body may have several."""

    def slices(self, chunk: bytes) -> Iterator[bytes]:
        while chunk:
            if not self.member and not (chunk := chunk.lstrip(b"\0")):  # zeros may follow a member
                yield b""
                return
            member = self.member = self.member or zlib.decompressobj(_GZIP_FORMAT)
            yield member.decompress(chunk, _SLICE_BYTES)
            chunk = member.unconsumed_tail
            if member.eof:
                chunk, self.member = member.unused_data, None


def _out_of_memory() -> ToolError:
    return ToolError(
        f"Responses in progress may hold {_memory.per_caller // _MIB} MiB for one caller, and "
        f"{_memory.total // _MIB} MiB in all. Wait for other calls to end, or ask for fewer items."
    )
