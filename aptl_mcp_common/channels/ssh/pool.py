"""Spreads channels over as many connections to one target as they need."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import asyncssh

from ...errors import ToolError
from ...util.waiting import Changes
from .channel import Channel
from .connecting import connect
from .recording_ids import channel_variables
from .target import SSHTarget

MAX_CONNECTIONS = 32
_STOCK_MAX_SESSIONS = 10
_LOGINS_AT_ONCE = 4  # a stock sshd starts to drop them at ten
_SPARE_CONNECTION_LIFE = 60
_TRIES = 8
_TERMINAL_MODES = {asyncssh.PTY_ECHO: 0, asyncssh.PTY_IXON: 0}


class _Link:
    """A connection, made or being made, and the count of its channels."""

    def __init__(self, connecting: asyncio.Task[asyncssh.SSHClientConnection]) -> None:
        self.connecting = connecting
        self.promised = 0
        self.open = 0
        self.refusing = False
        self.retirement: asyncio.TimerHandle | None = None

    @property
    def connection(self) -> asyncssh.SSHClientConnection | None:
        task = self.connecting
        return task.result() if task.done() and not task.cancelled() and not task.exception() else None

    @property
    def dead(self) -> bool:
        return self.connecting.done() and (not self.connection or self.connection.is_closed())

    def close(self) -> None:
        self.connecting.cancel()
        if self.retirement:
            self.retirement.cancel()
        if self.connection:
            self.connection.close()


class ConnectionPool:
    def __init__(self, target: SSHTarget) -> None:
        self.target = target
        self._links: list[_Link] = []
        self._channel_limit = _STOCK_MAX_SESSIONS
        self._most_ever_open = 1
        self._logins = asyncio.Semaphore(_LOGINS_AT_ONCE)
        self._changes = Changes()
        self._closed = False

    async def start(
        self,
        channel: Channel,
        command: str | None,
        *,
        recording_id: str,
        terminal: bool = False,
        urgent: bool = False,
        on_connected: Callable[[], None] = lambda: None,
    ) -> None:
        """Start a command, or else the login shell. Until `on_connected`, nothing has been asked.

        An urgent channel may take the place that each connection keeps free.
        """
        options: dict[str, Any] = {"env": channel_variables(recording_id), "request_pty": terminal}
        if terminal:
            size = (self.target.columns, self.target.rows)
            options |= {"term_type": "dumb", "term_size": size, "term_modes": _TERMINAL_MODES}

        def opened() -> Channel:
            on_connected()
            return channel

        for tries_left in reversed(range(_TRIES)):
            link, connection = await self._reserve(urgent)
            try:
                await connection.create_session(opened, command, encoding=None, **options)
            except (asyncssh.Error, OSError) as error:
                self._release(link)
                if not channel.opened:
                    self._note_refusal(link)
                # Dropbear closes a new channel if another's program ends just then. A server that is
                # still there has then said no; one that is gone may have run the command.
                if not tries_left or (channel.opened and (link.dead or not await channel.reuse())):
                    raise self._not_started(error, link, channel) from None
            except BaseException:
                channel.close()
                link.refusing |= not channel.opened  # it may have stalled, so later calls avoid it
                self._release(link)
                raise
            else:
                self._count_while_open(link, channel)
                return

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[asyncssh.SSHClientConnection]:
        """A connection that has room for one channel of the caller's own."""
        link, connection = await self._reserve(urgent=False)
        try:
            yield connection
        finally:
            self._release(link)

    async def close(self) -> None:
        self._closed = True
        links, self._links = self._links, []
        for link in links:
            link.close()
        await asyncio.gather(*(link.connecting for link in links), return_exceptions=True)
        await asyncio.gather(*(link.connection.wait_closed() for link in links if link.connection))

    async def _reserve(self, urgent: bool) -> tuple[_Link, asyncssh.SSHClientConnection]:
        while not (link := self._link_with_room(urgent)):
            await self._changes.until(lambda: self._link_with_room(urgent))
        link.promised += 1
        if link.retirement:
            link.retirement.cancel()
        try:
            if not link.connecting.done():
                await asyncio.wait([link.connecting])
            if link.connecting.cancelled():
                raise ToolError(f"The connection to {self.target.address} was closed.")
            return link, link.connecting.result()
        except BaseException:
            self._release(link)
            raise

    def _link_with_room(self, urgent: bool) -> _Link | None:
        if self._closed:
            raise ToolError(f"The connection to {self.target.address} was closed.")
        self._links = [link for link in self._links if not link.dead]
        room = self._channel_limit if urgent else max(1, self._channel_limit - 1)
        for link in self._links:
            if link.promised < room and not link.refusing:
                return link
        if len(self._links) >= MAX_CONNECTIONS and not urgent:
            return None
        self._links.append(_Link(asyncio.create_task(self._connect())))
        return self._links[-1]

    async def _connect(self) -> asyncssh.SSHClientConnection:
        async with self._logins:
            return await connect(self.target)

    def _count_while_open(self, link: _Link, channel: Channel) -> None:
        def closed() -> None:
            link.open -= 1
            link.refusing = False
            self._release(link)

        link.open += 1
        self._most_ever_open = max(self._most_ever_open, link.open)
        if channel.closed:
            closed()
        else:
            channel.on_close.append(closed)

    def _note_refusal(self, link: _Link) -> None:
        """The server allows fewer channels than a stock one, or has yet to free a closed one."""
        if not link.dead:
            link.refusing = True
            self._channel_limit = self._most_ever_open
            if not link.promised:
                self._retire(link)

    def _release(self, link: _Link) -> None:
        link.promised -= 1
        if not link.promised and link in self._links:
            if not link.connection or link.refusing:
                self._retire(link)  # nobody waits for it any more, and it may never answer
            elif link is not self._links[0]:
                loop = asyncio.get_running_loop()
                link.retirement = loop.call_later(_SPARE_CONNECTION_LIFE, self._retire, link)
        self._changes.announce()

    def _retire(self, link: _Link) -> None:
        link.close()
        self._links = [other for other in self._links if other is not link]

    def _not_started(self, error: Exception, link: _Link, channel: Channel) -> ToolError:
        if link.dead:
            outcome = "may have started" if channel.opened else "never started"
            return ToolError(f"The connection to {self.target.address} was lost. The command {outcome}.")
        return ToolError(f"{self.target.address} refused to start a shell: {error}.", step="shell")
