"""Sends requests over reused connections. Every error of httpx is translated here."""

import asyncio
import gzip
import io
import ssl
import time
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import anyio
import httpx

from ..errors import ResponseTooLargeError, ToolError
from .headers import encoded
from .responses import Response
from .tls import TLSPolicy
from .urls import split_origin

MAX_CONNECTIONS = 16

# A service may close an idle connection just as a request leaves. A read is then sent again. Any
# other request cannot be, so it takes only a connection that is too young for an idle timeout.
_IDLE_SECONDS_FOR_READS = 30
_IDLE_SECONDS_FOR_WRITES = 1.5


@dataclass
class Request:
    method: str
    url: str
    headers: Mapping[str, str]
    content: bytes = b""
    read_only: bool = False
    binary: bool = False
    """The answer is a file, and stays bytes."""
    sent: bool = False
    """Some of it has left, and the service may have acted on it."""

    def __str__(self) -> str:
        return f"{self.method} {self.url.partition('?')[0]}"

    def failure(self, message: str, **details: object) -> ToolError:
        return ToolError(message + self.repeat_warning, **details)

    @property
    def repeat_warning(self) -> str:
        """A sentence to add to an error's message if it is not safe to send the request again."""
        if self.sent and not self.read_only:
            return " The request was sent and may have had its effect: check before repeating it."
        return ""


class _Connection:
    """One connection, opened on demand.

    httpx's own pool looks at every connection for every waiting request at every step, so each
    of these has a pool of one. A bare transport also has no cookies, redirects or proxies.
    """

    def __init__(self, context: ssl.SSLContext) -> None:
        limits = httpx.Limits(max_connections=1, keepalive_expiry=None)
        self._transport = httpx.AsyncHTTPTransport(verify=context, trust_env=False, limits=limits)
        self._socket: Any = None
        self.idle_since = 0.0
        self.reused = False

    async def send(self, request: Request, server_name: str | None) -> httpx.Response:
        async def trace(event: str, info: Mapping[str, Any]) -> None:
            if event == "connection.connect_tcp.started":
                self.reused = False
            elif event == "connection.connect_tcp.complete":
                self._socket = info["return_value"]
            elif event == "http11.send_request_headers.started":
                request.sent = True

        self.reused = True
        outgoing = httpx.Request(
            request.method,
            request.url,
            headers=encoded(request.headers),
            content=request.content,
            extensions={"trace": trace, "sni_hostname": server_name},
        )
        return await self._transport.handle_async_request(outgoing)

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._transport.aclose()
            if self._socket:  # httpx leaves it open when a TLS handshake is cancelled
                await self._socket.aclose()


class Connections:
    """The connections to one service, under one TLS policy."""

    def __init__(self, tls: TLSPolicy, max_response_bytes: int) -> None:
        self._tls = tls
        self._limit = max_response_bytes
        self._context: ssl.SSLContext | None = None
        self._turns = asyncio.Semaphore(MAX_CONNECTIONS)
        self._idle: list[_Connection] = []

    async def send(self, request: Request) -> Response:
        """The service's answer, whatever its status."""
        try:
            async with self._turns:
                connection = await self._take(request)
                try:
                    return await self._exchange(connection, request)
                except (httpx.NetworkError, httpx.RemoteProtocolError):
                    if not (request.read_only and connection.reused):
                        raise
                return await self._exchange(self._new(), request)
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise ToolError(f"The URL cannot be used: {error}") from None
        except (httpx.TransportError, OSError) as error:
            raise self._translated(error, request) from None

    async def close(self) -> None:
        """Close the idle connections now, and the busy ones when their requests end."""
        idle, self._idle = self._idle, []
        self._turns = asyncio.Semaphore(MAX_CONNECTIONS)  # the next use may be in another event loop
        for connection in idle:
            await connection.close()

    async def _take(self, request: Request) -> _Connection:
        longest = _IDLE_SECONDS_FOR_READS if request.read_only else _IDLE_SECONDS_FOR_WRITES
        if self._idle:
            connection = self._idle.pop()
            if time.monotonic() - connection.idle_since < longest:
                return connection
            await connection.close()
        return self._new()

    def _new(self) -> _Connection:
        self._context = self._context or self._tls.context()
        return _Connection(self._context)

    async def _exchange(self, connection: _Connection, request: Request) -> Response:
        home = self._idle
        try:
            answer = await connection.send(request, self._tls.server_name)
            content = await self._read(answer, request)
        except BaseException:
            await connection.close()
            raise
        if home is self._idle:
            connection.idle_since = time.monotonic()
            home.append(connection)
        else:
            await connection.close()
        if request.binary and answer.is_success:
            return Response(answer.status_code, answer.headers, "", content)
        return Response(answer.status_code, answer.headers, _text(content, answer.charset_encoding))

    async def _read(self, answer: httpx.Response, request: Request) -> bytes:
        # Raw, because httpx inflates each chunk whole, to a thousand times its size if need be.
        received = io.BytesIO()
        async for chunk in answer.aiter_raw():
            received.write(chunk)
            if received.tell() > self._limit:
                await answer.aclose()
                break
        content = received.getvalue()
        coding = answer.headers.get("content-encoding", "").lower()
        if coding not in ("", "identity") and len(content) <= self._limit:
            try:
                content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(self._limit + 1)
            except (OSError, EOFError, zlib.error):
                message = f"The reply to {request} is encoded as {coding[:40]}, and is not valid gzip."
                raise request.failure(message, status=answer.status_code) from None
        if len(content) > self._limit:
            raise ResponseTooLargeError(
                f"The reply to {request} is larger than {self._limit} bytes (max_response_bytes). "
                f"Ask for fewer items or fields.{request.repeat_warning}",
                request=str(request),
                limit=self._limit,
                status=answer.status_code,
            )
        return content

    def _translated(self, error: Exception, request: Request) -> ToolError:
        origin, _ = split_origin(request.url)
        causes = list(_causes(error))
        for cause in causes:
            if isinstance(cause, ssl.SSLCertVerificationError):
                self._context = None  # a rebuilt lab has a new CA in the same file
                problem = cause.verify_message.rstrip(".")
                return ToolError(
                    f"The certificate of {origin} was refused: {problem}. {self._tls.remedy(cause)}"
                )
        reason = next(filter(None, map(_plain, reversed(causes))), "it was closed").rstrip(".")
        if request.sent:
            return request.failure(f"The connection broke during {request}: {reason}.")
        if any(isinstance(cause, ssl.SSLError) for cause in causes):
            return ToolError(f"TLS with {origin} failed: {reason}. If it speaks plain HTTP, use http://.")
        return ToolError(
            f"Cannot connect to {origin}: {reason}. Check that the service is up, and its URL in the config."
        )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and what led to it, down to the first that the system or TLS raised."""
    while error is not None:
        yield error
        if isinstance(error, OSError) and error.errno:
            return
        grouped = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = grouped or error.__cause__ or error.__context__


def _plain(error: BaseException) -> str:
    return "connection refused" if isinstance(error, ConnectionRefusedError) else str(error)


def _text(content: bytes, charset: str | None) -> str:
    try:
        return content.decode(charset or "utf-8", "replace").removeprefix("\ufeff")
    except (LookupError, ValueError):
        return content.decode("utf-8-sig", "replace")
