"""Opens SFTP channels, and keeps a few open between calls."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

import asyncssh

from ...concurrency.waiting import in_background
from ...errors import ToolError
from ..recording_ids import fresh_id, recording_variables
from .pool import ConnectionPool
from .sftp import SFTPFileSystem

MAX_IDLE_CHANNELS = 4
IDLE_SECONDS = 300
_CLOSE_SECONDS = 1.5
_INIT_PACKET = bytes([0, 0, 0, 5, 1, 0, 0, 0, 3])  # SSH_FXP_INIT, for protocol version 3
_SSH_FXP_VERSION = 2


async def speaks_sftp(pool: ConnectionPool, timeout: float | None) -> bool:
    """Return whether the server answers SFTP's opening message within `timeout` seconds.

    It is not enough that the server accepts the request for SFTP. A server with a forced command accepts
    it too, and then prints an error, an echo or nothing.
    """
    async with pool.connection() as connection:
        try:
            writer, reader, _ = await connection.open_session(
                subsystem="sftp", env=recording_variables(fresh_id("files")), encoding=None, request_pty=False
            )
        except asyncssh.ChannelOpenError as refusal:
            if refusal.code == asyncssh.OPEN_REQUEST_SESSION_FAILED and not connection.is_closed():
                return False
            raise
        try:
            async with asyncio.timeout(timeout):
                writer.write(_INIT_PACKET)
                header = await reader.readexactly(5)
            return bool(header[0] == 0 and header[4] == _SSH_FXP_VERSION)
        except (EOFError, BrokenPipeError, TimeoutError):
            return False
        finally:
            writer.channel.abort()


class _Channel(NamedTuple):
    connection: asyncssh.SSHClientConnection
    client: asyncssh.SFTPClient
    home: bytes
    closer: AsyncExitStack
    """Closes the channel, and frees its slot in the pool."""


class SFTPChannels:
    """Lends SFTP channels to one call at a time, so that no call waits behind another's transfer.

    Opening a channel takes five round trips. So one that a call has finished with stays open for a while.
    """

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._idle: dict[_Channel, asyncio.Task[None]] = {}
        """Each idle channel, with the task that will close it."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[SFTPFileSystem]:
        channel = self._take_idle() or await self._open_channel()
        files, reusable = SFTPFileSystem(channel.client, channel.home), False
        try:
            yield files
            reusable = True
        except ToolError:  # such as a missing file. After a stop, the server may be stuck in a request
            reusable = True
            raise
        finally:
            files.close()
            if reusable and len(self._idle) < MAX_IDLE_CHANNELS:
                self._idle[channel] = in_background(self._close_when_unused(channel))
            else:
                await channel.closer.aclose()

    def _take_idle(self) -> _Channel | None:
        channel = next((one for one in reversed(self._idle) if not one.connection.is_closed()), None)
        if channel:
            self._idle.pop(channel).cancel()
        return channel

    async def _open_channel(self) -> _Channel:
        async with AsyncExitStack() as stack:
            connection = await stack.enter_async_context(self._pool.connection())
            variables = list(recording_variables(fresh_id("files")).items())
            client = await connection.start_sftp_client(variables, path_encoding=None)
            stack.push_async_callback(_close, client)
            return _Channel(connection, client, await client.realpath(b"."), stack.pop_all())

    async def _close_when_unused(self, channel: _Channel) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_SECONDS):
                await channel.client.wait_closed()
        del self._idle[channel]
        await channel.closer.aclose()


async def _close(client: asyncssh.SFTPClient) -> None:
    with suppress(OSError, asyncssh.Error):
        async with asyncio.timeout(_CLOSE_SECONDS):
            client.exit()
            await client.wait_closed()  # the channel counts against the server's limit until then
