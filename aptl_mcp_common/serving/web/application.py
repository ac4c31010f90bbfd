"""The ASGI application: it takes each request through the gate to its front end."""

from collections.abc import Callable, Sequence

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from ...errors import RequestRefusedError
from .front_end import FrontEnd, with_headers
from .gate import WRONG_TOKEN, Gate

_OAUTH_PATHS = ("/register", "/authorize", "/token")
"""After a 401, an MCP client that finds no OAuth metadata tries these, and shows their error to its user."""
_CORS_HEADERS = {
    "access-control-expose-headers": "mcp-session-id, www-authenticate, retry-after",
    "vary": "origin",
}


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
