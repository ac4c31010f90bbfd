"""A pool of SSH connections to one target.

A server limits the channels on each connection, so the pool opens as many connections as are needed.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncssh

from ...errors import ToolError
from ...util.waiting import ChangeNotifier
from .connecting import connect
from .target import SSHTarget

MAX_CONNECTIONS = 32
_DEFAULT_MAX_SESSIONS = 10  # OpenSSH's default limit on the channels of one connection
_MAX_CONCURRENT_LOGINS = 4  # by default, OpenSSH starts to drop logins when ten are in progress
_SPARE_CONNECTION_IDLE_SECONDS = 60


class PooledConnection:
    """A connection, which may still be logging in, and the count of its channels."""

    def __init__(self, connecting: asyncio.Task[asyncssh.SSHClientConnection]) -> None:
        self.connecting = connecting
        self.reserved = 0
        """The number of channels that are open or about to be opened."""
        self.open = 0
        """The number of channels that are open now."""
        self.refusing = False
        """It refused a channel or stalled. It gets no new channel until one of its own closes."""
        self.idle_timer: asyncio.TimerHandle | None = None

    @property
    def connection(self) -> asyncssh.SSHClientConnection | None:
        task = self.connecting
        return task.result() if task.done() and not task.cancelled() and not task.exception() else None

    @property
    def dead(self) -> bool:
        return self.connecting.done() and (not self.connection or self.connection.is_closed())

    def close(self) -> None:
        self.connecting.cancel()
        if self.idle_timer:
            self.idle_timer.cancel()
        if self.connection:
            self.connection.close()


class ConnectionPool:
    """Hands out slots for channels, on connections that it opens and closes as needed.

    Each connection keeps one slot free for urgent channels, so that a job can be stopped however
    busy the target is.
    """

    def __init__(self, target: SSHTarget) -> None:
        self._target = target
        self._connections: list[PooledConnection] = []
        self._channel_limit = _DEFAULT_MAX_SESSIONS
        self._most_channels_seen = 1
        """The most channels that have been open on one connection at once."""
        self._logins = asyncio.Semaphore(_MAX_CONCURRENT_LOGINS)
        self._changes = ChangeNotifier()
        self._closed = False

    async def reserve(self, *, urgent: bool) -> tuple[PooledConnection, asyncssh.SSHClientConnection]:
        """Wait for a slot for one channel. The caller frees it with `release` or `channel_closed`."""
        while not (pooled := self._find_or_add_connection(urgent)):
            await self._changes.wait_until(lambda: self._find_or_add_connection(urgent))
        pooled.reserved += 1
        if pooled.idle_timer:
            pooled.idle_timer.cancel()
        try:
            if not pooled.connecting.done():
                # Awaiting the task itself would cancel the login for everyone if this caller is cancelled.
                await asyncio.wait([pooled.connecting])
            if pooled.connecting.cancelled():
                raise self._closed_error()
            return pooled, pooled.connecting.result()
        except BaseException:
            self.release(pooled)
            raise

    def release(self, pooled: PooledConnection) -> None:
        """Free a slot. A connection that is left idle is closed after a while, unless it is the first."""
        pooled.reserved -= 1
        if not pooled.reserved and pooled in self._connections:
            if not pooled.connection or pooled.refusing:
                self._remove(pooled)  # nobody waits for it any more, and it may never answer
            elif pooled is not self._connections[0]:
                loop = asyncio.get_running_loop()
                pooled.idle_timer = loop.call_later(_SPARE_CONNECTION_IDLE_SECONDS, self._remove, pooled)
        self._changes.notify()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[asyncssh.SSHClientConnection]:
        """Lend a connection that has a slot for one channel, which the caller opens itself."""
        pooled, connection = await self.reserve(urgent=False)
        try:
            yield connection
        finally:
            self.release(pooled)

    def channel_opened(self, pooled: PooledConnection) -> None:
        pooled.open += 1
        self._most_channels_seen = max(self._most_channels_seen, pooled.open)

    def channel_closed(self, pooled: PooledConnection) -> None:
        pooled.open -= 1
        pooled.refusing = False
        self.release(pooled)

    def channel_refused(self, pooled: PooledConnection) -> None:
        """Lower the channel limit to a number that is known to work.

        Either the server allows fewer channels than the default, or it has not yet freed a closed one.
        """
        if not pooled.dead:
            pooled.refusing = True
            self._channel_limit = self._most_channels_seen
            if not pooled.reserved:
                self._remove(pooled)

    async def close(self) -> None:
        self._closed = True
        closing, self._connections = self._connections, []
        for pooled in closing:
            pooled.close()
        await asyncio.gather(*(pooled.connecting for pooled in closing), return_exceptions=True)
        await asyncio.gather(*(pooled.connection.wait_closed() for pooled in closing if pooled.connection))

    def _find_or_add_connection(self, urgent: bool) -> PooledConnection | None:
        """Return a connection with a free slot, or `None` if the pool is full."""
        if self._closed:
            raise self._closed_error()
        self._connections = [pooled for pooled in self._connections if not pooled.dead]
        slots = self._channel_limit if urgent else max(1, self._channel_limit - 1)
        for pooled in self._connections:
            if pooled.reserved < slots and not pooled.refusing:
                return pooled
        if len(self._connections) >= MAX_CONNECTIONS and not urgent:
            return None
        self._connections.append(PooledConnection(asyncio.create_task(self._connect())))
        return self._connections[-1]

    async def _connect(self) -> asyncssh.SSHClientConnection:
        async with self._logins:
            return await connect(self._target)

    def _remove(self, pooled: PooledConnection) -> None:
        pooled.close()
        self._connections = [other for other in self._connections if other is not pooled]

    def _closed_error(self) -> ToolError:
        return ToolError(f"The connection to {self._target.address} was closed.")
