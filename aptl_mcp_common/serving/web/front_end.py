"""The interface between the HTTP server and the front ends that are mounted on it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Send

from ...dispatch.callers import Caller
from ...errors import RequestRefusedError
from ...runtime import Runtime
from .gate import Gate


class FrontEnd(ABC):
    """One way to use a runtime over HTTP, served under its own path.

    The server checks a request's Host, Origin and token before it calls `handle`. A front end
    refuses a request by raising `RequestRefusedError` before it has sent anything. The server then
    records the refusal and sends it.
    """

    path: ClassVar[str]
    """Where the front end is mounted, such as `/mcp`."""

    def __init__(self, runtime: Runtime, gate: Gate) -> None:
        self.runtime = runtime
        self.gate = gate

    def serves(self, path: str) -> bool:
        """Whether a request for `path`, given without a trailing slash, is for this front end."""
        return path == self.path or path.startswith(f"{self.path}/")

    async def answer_without_token(self, request: Request) -> Response | None:
        """Answer a request that needs no token, or return `None`. Only its Host has been checked."""
        return None

    def logged_in_caller(self, request: Request) -> Caller | None:
        """Return the caller, if this front end has logins of its own. It must then check Origin itself."""
        return None

    @abstractmethod
    async def handle(self, request: Request, caller: Caller, send: Send) -> None:
        """Answer a request from an authenticated caller. Read its body with `gate.read_body`."""

    def refusal_response(self, refusal: RequestRefusedError) -> Response:
        """Put a refusal into the form that this front end's clients expect."""
        return PlainTextResponse(f"{refusal.reason}\n", refusal.status, refusal.headers)

    def rights_changed(self, caller: Caller) -> None:  # noqa: B027 - overriding it is optional
        """React to a change in a caller's rights. Its calls to tools that it lost are already cancelled."""

    async def close(self) -> None:  # noqa: B027 - overriding it is optional
        """End all open streams. The server is stopping, and has already revoked every caller."""


def with_headers(send: Send, headers: Mapping[str, str]) -> Send:
    """Wrap `send`, so that the response also gets these headers."""
    added = [(name.encode(), value.encode()) for name, value in headers.items()]

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": [*message.get("headers", ()), *added]}
        await send(message)

    return send_with_headers
