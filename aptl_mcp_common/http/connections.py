"""Sends requests over reused connections. Every httpx error becomes a `ToolError` here.

A response's body is received within its size limit, and within the caller's share of memory.
"""

import asyncio
import io
import ssl
import time
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

import anyio
import httpx2
from anyio.lowlevel import RunVar

from ..concurrency.budgets import Budget, Slots, current_caller
from ..errors import ResponseTooLargeError, ToolError
from ..redaction.secrets import redact
from .headers import encode_headers
from .responses import RawResponse
from .tls import TLSPolicy
from .urls import split_origin

T = TypeVar("T")

MAX_CONNECTIONS = 16
"""How many connections to one service a caller may use. All callers together may use twice as many."""
MAX_BUSY_CONNECTIONS = 128
MAX_IDLE_CONNECTIONS = 64
"""These two limits cover all services together."""

# A service may close an idle connection just as a request leaves. A read can then be sent
# again, but a write cannot. So a write reuses only a connection that has been idle very briefly.
_IDLE_SECONDS_FOR_READS = 30
_IDLE_SECONDS_FOR_WRITES = 1.5

_MIB = 2**20
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
_SLICE_BYTES = 2**18
_SECONDS_BETWEEN_PAUSES = 0.0003

_memory = Budget(per_caller=128 * _MIB, total=512 * _MIB, guaranteed=_MIB)


@dataclass
class Request:
    """One request, and whether it has been sent."""

    method: str
    url: str
    headers: Mapping[str, str]
    content: bytes = b""
    read_only: bool = False
    take_memory: Callable[[int], bool] = lambda size: True
    """Takes bytes for the response from the caller's budget, or returns `False` if there are too few."""
    sent: bool = False
    """Whether any of it has been sent, so that the service may have acted on it."""

    def __str__(self) -> str:
        """Return the method and URL for an error message. The path may hold a secret, so it is redacted."""
        parts = self.url.partition("?")[0].split("/", 3)
        return f"{self.method} {'/'.join([*parts[:3], *map(redact, parts[3:])])}"

    def failure(self, message: str, **details: object) -> ToolError:
        """Return an error with this message, and with `repeat_warning` if that applies."""
        return ToolError(message + self.repeat_warning, **details)

    @property
    def repeat_warning(self) -> str:
        """A sentence to add to an error's message if it is not safe to send the request again."""
        if self.sent and not self.read_only:
            return " The request was sent and may have had its effect: check before repeating it."
        return ""


class StreamedResponse(NamedTuple):
    """A response whose body is read as it arrives."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]


class _Connection:
    """One connection, opened on demand, and opened again if it was closed.

    Each has a transport of its own, since a shared pool cannot keep a write off a connection that has long
    been idle, or limit the idle ones of all services. A transport has no cookies, redirects or proxies.
    """

    def __init__(self, tls: TLSPolicy, context: ssl.SSLContext) -> None:
        self._tls = tls
        limits = httpx2.Limits(max_connections=1, keepalive_expiry=None)
        self._transport = httpx2.AsyncHTTPTransport(verify=context, trust_env=False, limits=limits)
        self._last_head: tuple[object, httpx2.Request] | None = None
        self._is_reused = False
        self.idle_since = 0.0

    async def exchange(self, request: Request, read: Callable[[httpx2.Response], Awaitable[T]]) -> T:
        """Send a request and read its response. A read is sent again if a reused connection breaks."""
        try:
            return await read(await self._send(request))
        except (httpx2.NetworkError, httpx2.RemoteProtocolError):
            if not (request.read_only and self._is_reused):
                raise
        await self.close()
        return await read(await self._send(request))

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._transport.aclose()

    async def _send(self, request: Request) -> httpx2.Response:
        async def trace(event: str, info: Mapping[str, Any]) -> None:
            if event == "connection.connect_tcp.started":
                self._is_reused = False
            elif event == "connection.start_tls.complete" and self._tls.pins:
                await self._check_pin(request.url, info["return_value"])
            elif event == "http11.send_request_headers.started":
                request.sent = True

        self._is_reused = True
        given = request.method, request.url, dict(request.headers)
        if not self._last_head or self._last_head[0] != given:  # parsing them takes a tenth of a request
            headers = encode_headers(request.headers)
            self._last_head = given, httpx2.Request(request.method, request.url, headers=headers)
        head = self._last_head[1]
        outgoing = httpx2.Request(
            request.method,
            head.url,
            headers=head.headers,
            stream=httpx2.ByteStream(request.content),
            extensions={"trace": trace, "sni_hostname": self._tls.server_name},
        )
        if request.content:
            outgoing.headers["Content-Length"] = str(len(request.content))
        return await self._transport.handle_async_request(outgoing)

    async def _check_pin(self, url: str, stream: Any) -> None:
        try:
            await self._tls.check_pin(url, stream.get_extra_info("ssl_object").getpeercert(True))
        except BaseException:
            with anyio.CancelScope(shield=True):
                await stream.aclose()  # the transport does not hold it yet
            raise


class _AllServices:
    """Limits the connections of all services on one event loop, since each holds a descriptor."""

    _of_loop: RunVar["_AllServices"] = RunVar("all_services")

    def __init__(self) -> None:
        self.slots = Slots(per_caller=MAX_BUSY_CONNECTIONS // 4, total=MAX_BUSY_CONNECTIONS)
        self.services: WeakSet[Connections] = WeakSet()

    @classmethod
    def current(cls) -> "_AllServices":
        if not (found := cls._of_loop.get(None)):
            cls._of_loop.set(found := cls())
        return found

    async def close_surplus(self) -> None:
        """Close the connection that has been idle longest, if too many are idle."""
        lists = [service._idle for service in self.services if service._idle]
        if sum(map(len, lists)) >= MAX_IDLE_CONNECTIONS:
            await min(lists, key=lambda idle: idle[0].idle_since).pop(0).close()


class Connections:
    """The connections to one service, under one TLS policy."""

    def __init__(self, tls: TLSPolicy, max_response_bytes: int) -> None:
        self._tls = tls
        self._max_bytes = max_response_bytes
        self._context: ssl.SSLContext | None = None
        self._loading = anyio.Lock(fast_acquire=True)
        self._slots = _new_slots()
        self._idle: list[_Connection] = []

    async def send(self, request: Request) -> RawResponse:
        """Send the request and return the response, whatever its status."""
        shared_slot = _AllServices.current().slots.one() if current_caller.get() else nullcontext()
        with self._translating_errors(request):
            async with self._slots.one(), shared_slot, self._connection_for(request) as connection:
                return await connection.exchange(request, partial(self._read, request))

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[StreamedResponse]:
        """Send the request, and yield the response before its body has arrived. The body is not decoded.

        A stream may stay open for long, so it takes none of the slots of `send`: the caller limits their
        number. Leaving the block before the body has ended closes the connection, which cancels the request.
        """

        async def head_only(response: httpx2.Response) -> httpx2.Response:
            return response

        async with self._connection_for(request) as connection:
            with self._translating_errors(request):
                response = await connection.exchange(request, head_only)
            async with aclosing(response), aclosing(self._chunks(response, request)) as chunks:
                yield StreamedResponse(response.status_code, response.headers, chunks)

    async def close(self) -> None:
        """Close the idle connections now, and the busy ones when their requests end."""
        idle, self._idle = self._idle, []
        self._slots = _new_slots()  # the next use may be in another event loop
        for connection in idle:
            await connection.close()

    @asynccontextmanager
    async def _connection_for(self, request: Request) -> AsyncIterator[_Connection]:
        """Yield a connection, and keep it for the next request unless the block fails."""
        idle = self._idle  # `close` replaces this list, which is how a busy connection learns of it
        connection = await self._acquire(request)
        try:
            yield connection
        except BaseException:
            await connection.close()
            raise
        if idle is self._idle:
            connection.idle_since = time.monotonic()
            idle.append(connection)
        else:
            await connection.close()

    async def _acquire(self, request: Request) -> _Connection:
        max_idle = _IDLE_SECONDS_FOR_READS if request.read_only else _IDLE_SECONDS_FOR_WRITES
        if self._idle:
            connection = self._idle.pop()
            if time.monotonic() - connection.idle_since < max_idle:
                return connection
            await connection.close()
        everything = _AllServices.current()
        everything.services.add(self)
        await everything.close_surplus()
        async with self._loading:  # the system's CAs take long to read, so that is done once, off the loop
            context = self._context or await asyncio.to_thread(self._tls.context)
            self._context = context
        return _Connection(self._tls, context)

    async def _chunks(self, response: httpx2.Response, request: Request) -> AsyncGenerator[bytes, None]:
        with self._translating_errors(request):
            async for chunk in response.aiter_raw():
                if response.num_bytes_downloaded > self._max_bytes:
                    raise request.failure(f"The reply to {request} is larger than {self._max_bytes:,} bytes.")
                yield chunk

    @contextmanager
    def _translating_errors(self, request: Request) -> Iterator[None]:
        try:
            yield
        except (httpx2.InvalidURL, UnicodeEncodeError) as error:
            raise ToolError(f"The URL cannot be used: {redact(str(error))}") from None
        except (httpx2.TransportError, OSError) as error:
            raise self._translate_error(error, request) from None

    async def _read(self, request: Request, response: httpx2.Response) -> RawResponse:
        """Receive and decompress the body, which must be within the limit in both forms."""
        status, coding = response.status_code, response.headers.get("content-encoding", "")
        body, gzip = io.BytesIO(), None if coding.lower() in ("", "identity") else _GzipDecoder()
        next_pause = time.monotonic() + _SECONDS_BETWEEN_PAUSES
        try:
            async with aclosing(response.aiter_raw()) as chunks:
                async for chunk in chunks:
                    for piece in gzip.slices(chunk) if gzip else [chunk]:
                        if max(response.num_bytes_downloaded, body.tell() + len(piece)) > self._max_bytes:
                            raise _too_large(request, status, self._max_bytes)
                        if not request.take_memory(len(piece)):
                            raise _out_of_memory(request, status)
                        body.write(piece)
                        if time.monotonic() > next_pause:  # one chunk can yield thousands of pieces
                            await asyncio.sleep(0)
                            next_pause = time.monotonic() + _SECONDS_BETWEEN_PAUSES
            if gzip and gzip.member:
                raise zlib.error("The body ends in the middle of its gzip data.")
        except zlib.error:
            message = f"The reply to {request} is encoded as {redact(coding)[:40]}, and is not valid gzip."
            raise request.failure(message, status=status) from None
        return RawResponse(status, response.headers, body.getvalue(), response.charset_encoding)

    def _translate_error(self, error: Exception, request: Request) -> ToolError:
        origin, _ = split_origin(request.url)
        causes = list(_causes(error))
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError):
                self._context = None  # a rebuilt lab has a new CA in the same file
                problem = cause.verify_message.rstrip(".")
                return ToolError(
                    f"The certificate of {origin} was refused: {problem}. {self._tls.remedy(cause)}"
                )
        reason = next(filter(None, map(_describe, reversed(causes))), "it was closed").rstrip(".")
        if request.sent:
            return request.failure(f"The connection broke during {request}: {reason}.")
        if any(isinstance(cause, ssl.SSLError) for cause in causes):
            return ToolError(f"TLS with {origin} failed: {reason}. If it speaks plain HTTP, use http://.")
        return ToolError(
            f"Cannot connect to {origin}: {reason}. Check that the service is up, and its URL in the config."
        )


def _new_slots() -> Slots:
    return Slots(per_caller=MAX_CONNECTIONS, total=2 * MAX_CONNECTIONS)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and its causes, ending with the first that came from the system or from TLS."""
    while error is not None:
        yield error
        if isinstance(error, OSError) and error.errno:
            return
        grouped = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = grouped or error.__cause__ or error.__context__


def _describe(error: BaseException) -> str:
    return "connection refused" if isinstance(error, ConnectionRefusedError) else redact(str(error))


def holding_memory() -> AbstractContextManager[Callable[[int], bool]]:
    """Lend a function that takes bytes from the current caller's share. Outside a call there is no limit."""
    caller = current_caller.get()
    return nullcontext(lambda size: True) if caller is None else _memory.holding(caller)


class _GzipDecoder:
    """Decompresses in slices. httpx's decoder would read any amount of padding without a pause."""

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


def _too_large(request: Request, status: int, limit: int) -> ToolError:
    return ResponseTooLargeError(
        f"The reply to {request} is larger than {limit} bytes (max_response_bytes). "
        f"Ask for fewer items or fields.{request.repeat_warning}",
        request=str(request),
        limit=limit,
        status=status,
    )


def _out_of_memory(request: Request, status: int) -> ToolError:
    return request.failure(
        f"Responses in progress may hold {_memory.per_caller // _MIB} MiB for one caller, and "
        f"{_memory.total // _MIB} MiB in all. Wait for other calls to end, or ask for fewer items.",
        status=status,
    )
