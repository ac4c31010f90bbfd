"""Limits the connections of clients, so that they cannot use up the process's descriptors."""

import asyncio
import re
import sys
from collections import defaultdict
from itertools import islice

from uvicorn.protocols.http.h11_impl import H11Protocol

CALLER = "aptl_mcp.caller"
"""The key in a request's scope for the name of its authenticated caller."""
ABORT = "aptl_mcp.abort"
"""The key in a request's `state` for a function that drops its connection, with any unsent data."""

_MAX_CONNECTIONS = 10_000
_MAX_CHUNKS_PER_READ = 1000
_CHUNK_SIZE_LINE = re.compile(rb"\n[0-9a-fA-F]+[ \t]*[;\r\n]")


def max_connections() -> int:
    """Return how many connections clients may have. The other descriptors are for targets and services."""
    if sys.platform == "win32":
        return _MAX_CONNECTIONS
    import resource

    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MAX_CONNECTIONS if descriptors < 0 else min(_MAX_CONNECTIONS, descriptors * 2 // 5)


class LimitedProtocol(H11Protocol):
    """One client connection. If there are too many, an idle one of whoever has the most is closed.

    uvicorn's own limit would refuse the newcomer, so one client could lock out all others.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {ABORT: transport.abort}
        self._last_active = self.loop.time()
        if len(self.connections) > max_connections():
            closed = self._least_needed_connection()
            self.connections.discard(closed)
            closed.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._last_active = self.loop.time()
        # All the chunks of one read are parsed at once, and a read can hold 40,000 tiny ones.
        if any(islice(_CHUNK_SIZE_LINE.finditer(data), _MAX_CHUNKS_PER_READ, None)):
            self.transport.abort()
        else:
            super().data_received(data)

    def _least_needed_connection(self) -> "LimitedProtocol":
        """Connections that have shown no token count as one caller's, even in the middle of a request."""
        by_caller: defaultdict[object, list[LimitedProtocol]] = defaultdict(list)
        for one in self.connections:
            assert isinstance(one, LimitedProtocol)
            caller = one.scope.get(CALLER) if one.scope else None
            if one is not self and (caller is None or one.cycle.response_complete):
                by_caller[caller].append(one)
        most = max(by_caller.values(), key=len) if by_caller else [self]
        return min(most, key=lambda one: one._last_active)
