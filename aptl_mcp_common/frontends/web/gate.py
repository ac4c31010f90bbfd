"""The checks that every HTTP request passes before the SDK sees it."""

import asyncio
import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from mcp.types import INVALID_REQUEST
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from ...access.authenticator import Roster
from ...access.callers import Caller
from ...access.limits import Limits, RateLimit
from ...errors import ToolError
from ...record.recorder import Recorder
from ..mcp.endpoints import Endpoints
from ..mcp.server import CALL_SEEN
from .addresses import Addresses

BODY_SECONDS = 60
SPARE_REQUESTS = 64
"""How many requests a caller may have open beyond its calls, so that it can still list and cancel."""
STRANGERS_RECORDED = (1, 100)
"""A second, and at once. If all were, anyone could fill the disk, and so stop the lab."""

_PREFLIGHT = {"access-control-allow-methods": "GET, POST, DELETE", "access-control-max-age": "600"}


class _RefusedError(Exception):
    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        self.status = status
        self.reason = reason
        self.headers = headers


class Gate:
    """The ASGI application."""

    def __init__(
        self, addresses: Addresses, roster: Roster, endpoints: Endpoints, recorder: Recorder, limits: Limits
    ) -> None:
        self._addresses = addresses
        self._roster = roster
        self._endpoints = endpoints
        self._recorder = recorder
        self._limits = limits
        self._posting: Counter[Caller] = Counter()
        self._strangers = RateLimit(per_second=STRANGERS_RECORDED[0], burst=STRANGERS_RECORDED[1])
        self._unrecorded = 0
        self.is_closing = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = Request(scope, receive), scope["path"].rstrip("/")
        if path != "/mcp":
            return await self._probe(path)(scope, receive, send)
        caller = None
        try:
            self._check_host(request)
            if origin := self._origin(request):
                send = _readable_from(origin, send)
                if request.method == "OPTIONS":  # a browser asks first, and without the token
                    return await _preflight(request)(scope, receive, send)
            caller = self._identify(request)
            await self._pass_on(request, caller, send)
        except _RefusedError as refusal:
            self._record(refusal, caller, request)
            await _response(refusal)(scope, receive, send)
        except ClientDisconnect:
            pass

    def _probe(self, path: str) -> Response:
        if path not in ("/health", "/ready"):
            return PlainTextResponse("Not found. MCP is served at /mcp.\n", 404)
        if path == "/ready" and not self._is_ready():
            return PlainTextResponse("not ready\n", 503)
        return PlainTextResponse("ok\n")

    def _is_ready(self) -> bool:
        self._roster.refresh()
        try:
            self._recorder.check()
        except ToolError:
            return False
        return not (self._roster.fault or self.is_closing)

    def _check_host(self, request: Request) -> None:
        hosts = request.headers.getlist("host")
        if len(hosts) != 1 or not self._addresses.accepts_host(hosts[0], request.scope["server"][0]):
            raise _RefusedError(421, "This Host is not allowed. The operator adds it with --allow-host.")

    def _origin(self, request: Request) -> str | None:
        origins = request.headers.getlist("origin")
        if origins and (len(origins) > 1 or origins[0].lower() not in self._addresses.origins):
            raise _RefusedError(403, "This Origin is not allowed. The operator adds it with --allow-origin.")
        return origins[0] if origins else None

    def _identify(self, request: Request) -> Caller:
        tokens = set()
        for name, value in request.scope["headers"]:
            if name == b"x-api-key":
                tokens.add(value)
            elif name == b"authorization" and value[:7].lower() == b"bearer ":
                tokens.add(value[7:].strip())
        if len(tokens) == 1:
            if caller := self._roster.identify(tokens.pop()):
                return caller
            if self._roster.fault:
                raise _RefusedError(503, "The server cannot check tokens now. Its log says why.")
        raise _unauthorised()

    async def _pass_on(self, request: Request, caller: Caller, send: Send) -> None:
        if request.method != "POST":  # a GET stream stays open, and the SDK allows one a session
            return await self._hand_over(request, caller, send)
        most = self._limits.calls + SPARE_REQUESTS
        if self._posting[caller] >= most:
            raise _RefusedError(
                429, f"You have reached the limit of {most} open requests.", {"retry-after": "1"}
            )
        self._posting[caller] += 1
        try:
            await self._hand_over(request, caller, send)
        finally:
            self._posting[caller] -= 1
            if not self._posting[caller]:
                del self._posting[caller]

    async def _hand_over(self, request: Request, caller: Caller, send: Send) -> None:
        body = await self._body(request)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        async def answer(message: Message) -> None:
            if message.get("status", 0) >= 400 and CALL_SEEN not in request.scope:
                self._record_protocol_refusal(caller, body, message["status"])
            await send(message)

        if self.is_closing:
            raise _RefusedError(503, "The server is stopping.", {"retry-after": "1"})
        if caller.is_revoked:  # while its body was on the way
            raise _unauthorised()
        await (await self._endpoints.of(caller)).handle_request(request.scope, receive, answer)

    async def _body(self, request: Request) -> bytes:
        body, limit = bytearray(), self._limits.body
        too_large = _RefusedError(413, f"A request may have at most {limit:,} bytes.")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        raise too_large
        except TimeoutError:
            raise _RefusedError(408, f"A request must arrive within {BODY_SECONDS} s.") from None
        return bytes(body)

    def _record(self, refusal: _RefusedError, caller: Caller | None, request: Request) -> None:
        reason = f"From {request.client.host if request.client else 'an unknown address'}: {refusal.reason}"
        if not caller:
            if not self._strangers.allow():
                self._unrecorded += 1
                return
            if self._unrecorded:
                reason += f" {self._unrecorded} earlier refusals of unknown callers were not recorded."
            self._unrecorded = 0
        self._recorder.refusal(caller.name if caller else None, reason, status=refusal.status)

    def _record_protocol_refusal(self, caller: Caller, body: bytes, status: int) -> None:
        """Of a call alone, as clients probe for other methods."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if (message := json.loads(body))["method"] == "tools/call":
                reason = "The protocol refused the request, for its session, headers or form."
                self._recorder.refusal(caller.name, reason, tool=message["params"]["name"], status=status)


def _unauthorised() -> _RefusedError:
    reason = "Send one valid token, after Bearer in the Authorization header or in X-API-Key."
    return _RefusedError(401, reason, {"www-authenticate": "Bearer"})


def _response(refusal: _RefusedError) -> Response:
    """As a JSON-RPC error, whose message a client shows."""
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": INVALID_REQUEST, "message": refusal.reason}}
    return Response(json.dumps(body), refusal.status, refusal.headers, "application/json")


def _preflight(request: Request) -> Response:
    asked = request.headers.get("access-control-request-headers", "")
    return Response(status_code=204, headers={**_PREFLIGHT, "access-control-allow-headers": asked})


def _readable_from(origin: str, send: Send) -> Send:
    added = [
        (b"access-control-allow-origin", origin.encode()),
        (b"access-control-expose-headers", b"mcp-session-id, www-authenticate, retry-after"),
        (b"vary", b"origin"),
    ]

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *added]}
        await send(message)

    return send_with_headers
