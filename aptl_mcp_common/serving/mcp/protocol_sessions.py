"""Bounds the memory of the SDK's protocol sessions, which clients of MCP revisions before 2026 open.

A session keeps its `initialize` request for life, and its latest message until the next one comes. Many
clients never end their sessions, so the longest idle ones are ended to make room for new ones.
"""

import asyncio
import json
import secrets
from collections import Counter
from dataclasses import dataclass

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from ...errors import RequestRefusedError
from ...payloads.sizes import count_separators
from ..web.gate import MEMORY_PER_VALUE

MAX_INITIALIZE_BYTES = 2**16
MEMORY_PER_CALLER = 16 * 2**20
MEMORY_FOR_ALL = 128 * 2**20
GUARANTEED_MEMORY = 2**20

_ID = "mcp-session-id"
_EMPTY_SESSION_BYTES = 40_000
_MAX_KEPT_MESSAGE_BYTES = 2**13


@dataclass
class _Session:
    size: int
    posts: int = 0
    streams: int = 0


class ProtocolSessions:
    """The sessions of one caller. Its requests reach the SDK's manager through `handle`.

    `memory` is shared by all callers of the server, and has the bytes that each holds.
    """

    def __init__(self, manager: StreamableHTTPSessionManager, memory: "Counter[ProtocolSessions]") -> None:
        self._manager = manager
        self._memory = memory
        self._sessions: dict[str, _Session] = {}
        """By id, with the longest idle first."""

    async def handle(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        version = headers.get("mcp-protocol-version")
        if self._manager.stateless or not (version is None or version in HANDSHAKE_PROTOCOL_VERSIONS):
            await self._manager.handle_request(scope, _with_body(body, receive), send)
        elif session_id := headers.get(_ID):
            await self._handle_in_session(session_id, scope, body, receive, send)
        else:
            await self._open_session(scope, body, receive, send)

    def close(self) -> None:
        self._sessions.clear()
        self._memory.pop(self, None)

    async def _open_session(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        if len(body) > MAX_INITIALIZE_BYTES:
            reason = f"A request that opens a session may have at most {MAX_INITIALIZE_BYTES:,} bytes."
            raise RequestRefusedError(413, reason)
        opened: list[_Session] = []

        async def send_and_note_session(message: Message) -> None:
            if message.get("status") == 200 and (new_id := Headers(raw=list(message["headers"])).get(_ID)):
                opened.append(_Session(_EMPTY_SESSION_BYTES + _memory_of(body), posts=1))
                self._sessions[new_id] = opened[0]
                self._memory[self] += opened[0].size
            await send(message)

        try:
            await self._manager.handle_request(scope, _with_body(body, receive), send_and_note_session)
            if opened:
                await self._make_room()
        finally:
            for session in opened:
                session.posts -= 1

    async def _handle_in_session(
        self, session_id: str, scope: Scope, body: bytes, receive: Receive, send: Send
    ) -> None:
        session = _Session(0)
        if session_id in self._sessions:
            session = self._sessions[session_id] = self._sessions.pop(session_id)
        is_stream = scope["method"] == "GET"

        async def send_and_note_end(message: Message) -> None:
            if scope["method"] == "DELETE" and message.get("status") == 200:
                self._forget(session_id)
            await send(message)

        session.streams += is_stream
        session.posts += not is_stream
        try:
            await self._manager.handle_request(scope, _with_body(body, receive), send_and_note_end)
            if len(body) > _MAX_KEPT_MESSAGE_BYTES:  # a small message takes its place
                ping = {"jsonrpc": "2.0", "id": secrets.token_hex(), "method": "ping"}
                await self._send_own_request("POST", session_id, json.dumps(ping).encode())
        finally:
            session.streams -= is_stream
            session.posts -= not is_stream

    async def _make_room(self) -> None:
        while self._memory[self] > MEMORY_PER_CALLER and await self._end_longest_idle():
            pass
        while self._memory.total() > MEMORY_FOR_ALL:
            ((largest, size),) = self._memory.most_common(1)
            if size <= GUARANTEED_MEMORY or not await largest._end_longest_idle():
                return

    async def _end_longest_idle(self) -> bool:
        """End a session that has no call in flight, and return whether there was one."""
        idle = [session_id for session_id, session in self._sessions.items() if not session.posts]
        if not idle:
            return False
        session_id = min(idle, key=lambda one: self._sessions[one].streams)  # a stream shows a live client
        self._forget(session_id)
        await self._send_own_request("DELETE", session_id, b"")
        return True

    def _forget(self, session_id: str) -> None:
        if session := self._sessions.pop(session_id, None):
            self._memory[self] -= session.size

    async def _send_own_request(self, method: str, session_id: str, body: bytes) -> None:
        if self not in self._memory:  # the caller was revoked, and the manager is closing
            return
        accept = "application/json, text/event-stream"
        headers = Headers({_ID: session_id, "content-type": "application/json", "accept": accept})
        scope = {"type": "http", "method": method, "path": "/", "query_string": b"", "headers": headers.raw}
        await self._manager.handle_request(scope, _with_body(body, _never), _discard)


def _memory_of(body: bytes) -> int:
    """Estimate what a message takes, as bytes and parsed. One emoji makes a text four bytes a character."""
    return 5 * len(body) + 2 * count_separators(body) * MEMORY_PER_VALUE


def _with_body(body: bytes, receive: Receive) -> Receive:
    """Return a `receive` that gives the body, which the gate has read already, and then what follows it."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again


async def _never() -> Message:
    return await asyncio.Future[Message]()


async def _discard(message: Message) -> None:
    pass
