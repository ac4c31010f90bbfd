"""Accepts clients' connections, and keeps them from using up the process's descriptors.

A connection is a stranger's until a request on it shows a token. It then takes one of the callers' places,
or that request gets 429. Strangers have room of their own, so the refusal can always be sent. While that
room is full too, new connections wait in the system's queue. Only a connection with no request is closed.
"""

import asyncio
import re
import socket
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from ...concurrency.budgets import RateLimit
from ...concurrency.waiting import in_background
from ...logs import logger

CONNECTION = "aptl_mcp.connection"
"""The key in a request's `state` for its `Connection`."""

STRANGER_SECONDS = 2
"""How long a new connection has to send its request, while others are waiting to connect."""
KEPT_IDLE = 2
KEPT_IDLE_SECONDS = 30
"""A caller keeps `KEPT_IDLE` idle connections for this long, since it is probably about to use them."""

_MAX_CONNECTIONS = 10_000
_WANTED_DESCRIPTORS = _MAX_CONNECTIONS * 5 // 2
_MOST_ON_MACOS = 10_240  # its hard limit says "unlimited", but a higher soft limit may be refused
_RETRY_SECONDS = 0.02
_ACCEPTED_AT_ONCE = 64
_MAX_CHUNKS_PER_READ = 1000
_CHUNK_SIZE_LINE = re.compile(rb"\n[0-9a-fA-F]+[ \t]*[;\r\n]")
_TOO_SLOW = (
    b"HTTP/1.1 429 Too Many Requests\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
)


def raise_soft_limit() -> None:
    """Raise the soft limit on descriptors as far as is of use. A large class needs more than 1,024."""
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED_DESCRIPTORS, _MOST_ON_MACOS:
        possible = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and soft < possible:
                resource.setrlimit(resource.RLIMIT_NOFILE, (possible, hard))
            return


def max_connections() -> int:
    """Return how many connections callers may have. The other descriptors are for targets and services."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MAX_CONNECTIONS if descriptors < 0 else min(_MAX_CONNECTIONS, descriptors * 2 // 5)


class Connection(H11Protocol):
    """One client's connection."""

    def adopt(self, client: socket.socket, owner: "Connections", tls: ssl.SSLContext | None) -> None:
        """Begin to serve a socket that was just accepted."""
        self.caller: str | None = None
        self.used_at = time.monotonic()
        """When it was accepted, or last finished a response."""
        self._socket, self._owner = client, owner
        self.app_state = {CONNECTION: self}
        self._opening = in_background(self._open(tls))

    def admit(self, caller: str) -> bool:
        """Count it as this caller's, or return `False` if callers have no place left."""
        return self.caller == caller or self._owner.admit(self, caller)

    @property
    def is_idle(self) -> bool:
        """Whether it has been answered in full, and no byte of another request has arrived."""
        if not (self.cycle and self.conn.their_state is h11.IDLE) or self.conn.trailing_data[0]:
            return False
        return not (self.transport.get_write_buffer_size() or self.has_unread_bytes)

    @property
    def has_unread_bytes(self) -> bool:
        with suppress(OSError):
            return bool(self._socket.recv(1, socket.MSG_PEEK))
        return False

    def drop(self) -> None:
        """Close it now, with any unsent data."""
        self._owner.forget(self)
        if self.transport:
            self.transport.abort()
        else:
            self._opening.cancel()

    def drop_as_too_slow(self) -> None:
        if self.transport and self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            self.transport.write(_TOO_SLOW)
        self.drop()

    def data_received(self, data: bytes) -> None:
        # All the chunks of one read are parsed at once, and a read can hold 40,000 tiny ones.
        if any(islice(_CHUNK_SIZE_LINE.finditer(data), _MAX_CHUNKS_PER_READ, None)):
            self.drop()
        else:
            super().data_received(data)

    def on_response_complete(self) -> None:
        self.used_at = time.monotonic()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner.forget(self)
        super().connection_lost(exc)

    async def _open(self, tls: ssl.SSLContext | None) -> None:
        try:
            await self.loop.connect_accepted_socket(lambda: self, self._socket, ssl=tls)
        except OSError:  # the client left, or its TLS handshake failed
            self._owner.forget(self)


class Connections:
    """All the connections of one server. uvicorn's own limit would let one client lock out the others."""

    def __init__(self, new_connection: Callable[[], Connection], tls: ssl.SSLContext | None) -> None:
        self._new_connection = new_connection
        self._tls = tls
        self._strangers: dict[Connection, None] = {}
        """Oldest first."""
        self._by_caller: dict[str, set[Connection]] = {}
        self._places_taken = 0
        self._warnings = RateLimit(per_second=1 / 60, burst=1)

    async def accept_from(self, listener: socket.socket) -> None:
        """Accept connections until the task is cancelled, and then close the listener."""
        listener.setblocking(False)
        with listener:
            while True:
                for _ in range(_ACCEPTED_AT_ONCE):
                    await self._accept_one(listener)
                await asyncio.sleep(0)

    def admit(self, connection: Connection, caller: str) -> bool:
        if connection not in self._strangers and connection.caller is None:
            return False  # it was dropped, perhaps with a 429, so its request must not run
        if connection.caller is None and self._places_taken >= max_connections():
            if not (spare := self._spare_connection()):
                self._warn(f"Callers get 429, as they have all {max_connections():,} connections.")
                return False
            spare.drop()
        self.forget(connection)  # a proxy uses one connection for several callers in turn
        connection.caller = caller
        self._by_caller.setdefault(caller, set()).add(connection)
        self._places_taken += 1
        return True

    def forget(self, connection: Connection) -> None:
        self._strangers.pop(connection, None)
        if (caller := connection.caller) is not None:
            connection.caller = None
            self._places_taken -= 1
            self._by_caller[caller].remove(connection)
            if not self._by_caller[caller]:
                del self._by_caller[caller]

    async def _accept_one(self, listener: socket.socket) -> None:
        try:
            client, _ = await asyncio.get_running_loop().sock_accept(listener)
        except OSError as error:
            if not isinstance(error, ConnectionError):
                self._warn(f"Clients must wait to connect: {error.strerror}.")
                await asyncio.sleep(_RETRY_SECONDS)
            return
        self._strangers[connection := self._new_connection()] = None
        connection.adopt(client, self, self._tls)
        while self._is_full():  # noqa: ASYNC110 - strangers become too old with time, not on an event
            # A socket is closed in the loop's next pass.
            await asyncio.sleep(0 if self._drop_a_stranger() else _RETRY_SECONDS)

    def _is_full(self) -> bool:
        return len(self._strangers) + self._places_taken > max_connections() * 5 // 4

    def _drop_a_stranger(self) -> bool:
        too_old = time.monotonic() - STRANGER_SECONDS
        for one in self._strangers:
            if one.is_idle:
                one.drop()
                return True
            # Unread bytes are a request that the server has been too busy for, unless it has stopped reading.
            if one.used_at < too_old and (one.cycle or not one.has_unread_bytes):
                one.drop_as_too_slow()
                return True
        return False

    def _spare_connection(self) -> Connection | None:
        """Return the longest idle connection of whoever has the most, if it is unlikely to be missed."""
        too_old = time.monotonic() - KEPT_IDLE_SECONDS
        for own in sorted(self._by_caller.values(), key=len, reverse=True):
            answered = sorted(
                (one for one in own if one.cycle.response_complete), key=lambda one: one.used_at
            )
            for number, one in enumerate(answered):
                if (len(answered) - number > KEPT_IDLE or one.used_at < too_old) and one.is_idle:
                    return one
        return None

    def _warn(self, fault: str) -> None:
        if self._warnings.allow():
            logger.warning("%s Raise the hard limit on descriptors (ulimit -Hn, or LimitNOFILE).", fault)
