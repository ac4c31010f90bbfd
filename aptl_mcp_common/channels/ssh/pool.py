"""A pool of SSH connections to one target.

A server limits the channels on each connection, so the pool opens as many connections as are needed.
Each connection keeps one channel open and ready, which saves the next program a round trip.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal, NamedTuple

import asyncssh

from ...concurrency.budgets import current_caller
from ...concurrency.waiting import ChangeNotifier, in_background
from ...errors import ToolError
from ..base import waiting_at_limit
from .connecting import connect
from .internals import check_if_in_doubt
from .login import SSHLogin
from .session import ChannelSession

MAX_CONNECTIONS = 32
MAX_DROPBEAR_CONNECTIONS = 128  # each has only one channel
GUARANTEED_CHANNELS = 4
"""Each caller can have this many programs, and as many SFTP channels, even if the pool is full."""
_DEFAULT_MAX_SESSIONS = 10  # OpenSSH's default limit on the channels of one connection
_MAX_CONCURRENT_LOGINS = 4  # by default, OpenSSH starts to drop logins when ten are in progress
_SPARE_CONNECTION_IDLE_SECONDS = 60


class _Holder(NamedTuple):
    """Whom a slot is counted for. SFTP counts apart, since its channels stay open between calls."""

    caller: str | None
    kind: Literal["program", "sftp", "urgent"]


class ChannelNotOpenedError(Exception):
    """The server opened no channel, so it was sent no command. The message is the reason."""

    def __init__(self, reason: str, *, lost: bool) -> None:
        super().__init__(reason)
        self.lost = lost
        """The connection broke. Otherwise the server refused."""


class PooledConnection:
    """A connection, which may still be logging in, and the count of its channels."""

    def __init__(self, connecting: asyncio.Task[asyncssh.SSHClientConnection]) -> None:
        self.connecting = connecting
        self.reserved = 0
        """The number of channels that are open or about to be opened."""
        self.open = 0
        """The number of channels that are open now, with the ready one."""
        self.ready: asyncio.Task[ChannelSession | None] | None = None
        """Opens the channel for the next program. It is not in `reserved`: it takes that program's slot."""
        self.refusing = False
        """It refused a channel, stalled or is unsafe. It gets no new channel until one of its own closes."""
        self.idle_timer: asyncio.TimerHandle | None = None

    @property
    def connection(self) -> asyncssh.SSHClientConnection | None:
        task = self.connecting
        return task.result() if task.done() and not task.cancelled() and not task.exception() else None

    @property
    def dead(self) -> bool:
        return self.connecting.done() and (not self.connection or self.connection.is_closed())

    async def take_ready(self) -> ChannelSession | None:
        """Return the ready channel, unless there is none or it has closed."""
        opening, self.ready = self.ready, None
        if not (opening and self.connection):
            return None
        try:
            if opening.done():  # otherwise the server's reply will show that the connection works
                await check_if_in_doubt(self.connection)
            session = await opening
        except asyncio.CancelledError:
            if opening.done() and not opening.cancelled() and (unused := opening.result()):
                unused.abort()
            raise
        if session and not session.is_open:
            session.abort()
            return None
        return session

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

    Dropbear gets one channel on each connection, and no ready one. Whenever a program ends, Dropbear closes
    the connection's channels that have no program yet. If our request crosses that on its way, Dropbear
    runs it without an answer, and crashes at its first output.
    """

    def __init__(self, login: SSHLogin) -> None:
        self._login = login
        self._connections: list[PooledConnection] = []
        self._held: Counter[_Holder] = Counter()
        self._channel_limit = _DEFAULT_MAX_SESSIONS
        self._is_dropbear = False
        self._most_channels_seen = 1
        """The most channels that have been open on one connection at once."""
        self._logins = asyncio.Semaphore(_MAX_CONCURRENT_LOGINS)
        self._changes = ChangeNotifier()
        self._closed = False

    async def open_session(self, *, urgent: bool) -> tuple[PooledConnection, ChannelSession]:
        """Return an open session that has no program yet. It holds a slot until it closes.

        Raises:
            ChannelNotOpenedError: The connection gave no channel. Another attempt may succeed.
        """
        holder = _Holder(current_caller.get(), "urgent" if urgent else "program")
        pooled, connection = await self._reserve(holder)
        try:
            session = await pooled.take_ready() or await self._open(pooled, connection)
        except (asyncssh.Error, OSError) as error:
            lost = pooled.dead
            if isinstance(error, asyncssh.ChannelOpenError) and not lost:
                pooled.refusing = True
                self._lower_channel_limit()
            self._release(pooled, holder)
            raise ChannelNotOpenedError(str(error), lost=lost) from None
        except BaseException:
            pooled.refusing = True  # it may have stalled, so later calls avoid it
            self._release(pooled, holder)
            raise
        if not urgent:  # an urgent program is never held back
            session.pace()
        session.on_close.append(lambda: self._session_closed(pooled, holder))
        return pooled, session

    def keep_channel_ready(self, pooled: PooledConnection) -> None:
        """Start to open the connection's ready channel, if it has none and has room for one."""
        if pooled.ready or pooled.refusing or pooled.dead or self._is_dropbear:
            return
        if pooled.connection and pooled.reserved < self._channel_limit and pooled in self._connections:
            pooled.ready = in_background(self._open_ready(pooled, pooled.connection))

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[asyncssh.SSHClientConnection]:
        """Lend a connection that has a slot for one channel, which the caller opens itself."""
        holder = _Holder(current_caller.get(), "sftp")
        pooled, connection = await self._reserve(holder)
        try:
            # The ready channel might be the last that the server allows.
            if ready := await pooled.take_ready():
                ready.abort()
                await ready.wait_closed()
            yield connection
        finally:
            if self._is_dropbear:
                pooled.refusing = True  # the channel's program may still end, and take the next channel along
            self._release(pooled, holder)

    async def close(self) -> None:
        self._closed = True
        closing, self._connections = self._connections, []
        for pooled in closing:
            pooled.close()
        await asyncio.gather(*(pooled.connecting for pooled in closing), return_exceptions=True)
        await asyncio.gather(*(pooled.connection.wait_closed() for pooled in closing if pooled.connection))

    async def _reserve(self, holder: _Holder) -> tuple[PooledConnection, asyncssh.SSHClientConnection]:
        """Wait for a slot for one channel. The caller frees it with `_release`."""
        while not (pooled := self._find_or_add_connection(holder)):
            await self._wait_for_room(holder)
        self._held[holder] += 1
        pooled.reserved += 1
        if pooled.idle_timer:
            pooled.idle_timer.cancel()
        try:
            if not pooled.connecting.done():
                # Awaiting the task itself would cancel the login for everyone if this caller is cancelled.
                await asyncio.wait([pooled.connecting])
            if pooled.connecting.cancelled():
                raise self._closed_error()
            connection = pooled.connecting.result()
        except BaseException:
            self._release(pooled, holder)
            raise
        if self._is_dropbear and pooled.reserved > 1:  # it was shared out before the login showed the server
            self._release(pooled, holder)
            return await self._reserve(holder)
        return pooled, connection

    async def _wait_for_room(self, holder: _Holder) -> None:
        slots, connections = self._limits(urgent=False)
        reason = (
            f"{self._login.address} has reached its limit of {slots * connections} SSH channels, past which "
            f"each caller can have {GUARANTEED_CHANNELS}. Close a session, or end a command or a background "
            "process that holds its output open"
        )
        with waiting_at_limit(reason) as patience:
            if not await self._changes.wait_until(lambda: self._find_or_add_connection(holder), patience):
                raise ToolError(f"{reason}.")

    def _release(self, pooled: PooledConnection, holder: _Holder) -> None:
        """Free a slot. A connection that is left idle is closed after a while, unless it is the first."""
        self._held[holder] -= 1
        pooled.reserved -= 1
        if not pooled.reserved and pooled in self._connections:
            if not pooled.connection or pooled.refusing:
                self._remove(pooled)  # nobody waits for it any more, and it may never answer
            elif pooled is not self._connections[0]:
                loop = asyncio.get_running_loop()
                pooled.idle_timer = loop.call_later(_SPARE_CONNECTION_IDLE_SECONDS, self._remove, pooled)
        self._changes.notify()

    async def _open(
        self, pooled: PooledConnection, connection: asyncssh.SSHClientConnection, *, ready: bool = False
    ) -> ChannelSession:
        def count_as_closed() -> None:
            pooled.open -= 1

        session = ChannelSession(connection, is_ready_channel=ready)
        await session.open()
        if not session.is_open:
            session.abort()
            raise ConnectionResetError("it closed the channel at once")
        session.on_close.append(count_as_closed)
        pooled.open += 1
        self._most_channels_seen = max(self._most_channels_seen, pooled.open)
        return session

    async def _open_ready(
        self, pooled: PooledConnection, connection: asyncssh.SSHClientConnection
    ) -> ChannelSession | None:
        this_task = asyncio.current_task()

        def forget() -> None:
            if pooled.ready is this_task:
                pooled.ready = None

        try:
            session = await self._open(pooled, connection, ready=True)
        except (asyncssh.Error, OSError) as error:
            if isinstance(error, asyncssh.ChannelOpenError) and not pooled.dead:
                self._lower_channel_limit()
            forget()
            return None
        session.on_close.append(forget)
        return session

    def _session_closed(self, pooled: PooledConnection, holder: _Holder) -> None:
        pooled.refusing = False
        self._release(pooled, holder)
        self.keep_channel_ready(pooled)

    def _lower_channel_limit(self) -> None:
        """After a refusal, lower the channel limit to a number that is known to work.

        Either the server allows fewer channels than the default, or it has not yet freed a closed one.
        """
        self._channel_limit = self._most_channels_seen

    def _limits(self, *, urgent: bool) -> tuple[int, int]:
        """Return the number of slots on a connection, and that of connections in a full pool."""
        if self._is_dropbear:
            return 1, MAX_DROPBEAR_CONNECTIONS
        return self._channel_limit if urgent else max(1, self._channel_limit - 1), MAX_CONNECTIONS

    def _find_or_add_connection(self, holder: _Holder) -> PooledConnection | None:
        """Return a connection with a free slot, or `None` if the pool is full for this holder."""
        if self._closed:
            raise self._closed_error()
        self._connections = [pooled for pooled in self._connections if not pooled.dead]
        slots, most_connections = self._limits(urgent=holder.kind == "urgent")
        may_exceed = holder.kind == "urgent" or self._held[holder] < GUARANTEED_CHANNELS
        for pooled in self._connections if may_exceed else self._connections[:most_connections]:
            if pooled.reserved < slots and not pooled.refusing:
                return pooled
        if len(self._connections) >= most_connections and not may_exceed:
            return None
        self._connections.append(PooledConnection(asyncio.create_task(self._connect())))
        return self._connections[-1]

    async def _connect(self) -> asyncssh.SSHClientConnection:
        async with self._logins:
            connection = await connect(self._login)
        self._is_dropbear = "dropbear" in connection.get_extra_info("server_version").lower()
        return connection

    def _remove(self, pooled: PooledConnection) -> None:
        pooled.close()
        self._connections = [other for other in self._connections if other is not pooled]

    def _closed_error(self) -> ToolError:
        return ToolError(f"The connection to {self._login.address} was closed.")
