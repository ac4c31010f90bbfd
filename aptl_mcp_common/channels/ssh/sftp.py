"""Access to a target's files over SFTP, on channels of which a few stay open between calls."""

import asyncio
import posixpath
import stat
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, NamedTuple, cast

import asyncssh

from ...concurrency.waiting import in_background
from ...errors import ToolError
from ...redaction.secrets import redact
from ..base import MAX_ENTRIES, NO_REASON_GIVEN, Sink, Status, together
from ..recording_ids import fresh_id, recording_variables
from .pool import ConnectionPool

_BLOCK_BYTES = 2**20
_NEW_FILE = asyncssh.FXF_WRITE | asyncssh.FXF_CREAT | asyncssh.FXF_EXCL
_MAX_LINKS_READ_AHEAD = 100
MAX_IDLE_CHANNELS = 4
IDLE_SECONDS = 300
_CLOSE_SECONDS = 1.5
_INIT_PACKET = bytes([0, 0, 0, 5, 1, 0, 0, 0, 3])  # SSH_FXP_INIT, for protocol version 3
_SSH_FXP_VERSION = 2


class SFTPFileSystem:
    """A `FileSystem` over an SFTP channel, for the length of one call."""

    def __init__(self, client: asyncssh.SFTPClient, home: bytes) -> None:
        self._client = client
        self._home = home
        self._open_drafts: dict[bytes, asyncssh.SFTPClientFile] = {}
        self._stated_sizes: dict[bytes, int] = {}
        self._links_read_ahead: dict[bytes, asyncio.Task[bytes]] = {}

    def close(self) -> None:
        """Release what a failed operation left open, so that the channel can serve another call."""
        for file in self._open_drafts.values():
            _close_soon(file)
        for request in self._links_read_ahead.values():
            if not request.cancel() and not request.cancelled():
                request.exception()  # or asyncio would log a failure that nobody asked about

    async def home(self) -> bytes:
        return self._home

    async def status(self, path: bytes, *, follow: bool) -> Status:
        with _as_os_errors():
            status = _status(await self._client.stat(path, follow_symlinks=follow))
        self._stated_sizes[path] = status.size
        return status

    async def link_target(self, path: bytes) -> bytes:
        with _as_os_errors():
            request = self._links_read_ahead.pop(path, None)
            return await request if request else await self._client.readlink(path)

    async def entries(self, folder: bytes) -> dict[bytes, Status]:
        found = {}
        with _as_os_errors():
            async with aclosing(cast(Any, self._client.scandir(folder))) as listing:
                async for entry in listing:
                    if entry.filename not in (b".", b".."):
                        found[entry.filename] = _status(entry.attrs)
                    if stat.S_ISLNK(entry.attrs.permissions or 0):
                        self._read_link_ahead(posixpath.join(folder, entry.filename))
                    if len(found) > MAX_ENTRIES:
                        break
        return found

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None:
        with _as_os_errors():
            file = await self._client.open(path, "rb")
            try:
                for start in range(offset, offset + count, _BLOCK_BYTES):
                    wanted = min(_BLOCK_BYTES, offset + count - start)
                    block = await _read_block(file, start, wanted, self._stated_sizes.get(path, 0))
                    sink(block)
                    if len(block) < wanted:  # asyncssh returns less only at the end of the file
                        break
            finally:
                _close_soon(file)

    async def may_write(self, path: bytes) -> bool:
        with _as_os_errors():
            try:
                _close_soon(await self._client.open(path, asyncssh.FXF_WRITE))
            except asyncssh.SFTPPermissionDenied:
                return False
            except asyncssh.SFTPFailure:
                pass  # a running program's file cannot be opened for writing, but it can be replaced
        return True

    async def make_folder(self, path: bytes) -> None:
        with _as_os_errors():
            await self._client.mkdir(path)

    async def create_draft(self, draft: bytes, *, private: bool) -> None:
        with _as_os_errors():
            attributes = asyncssh.SFTPAttrs(permissions=0o600 if private else 0o666)
            self._open_drafts[draft] = await self._client.open(draft, _NEW_FILE, attributes, encoding=None)

    async def fill_draft(self, draft: bytes, blocks: Iterable[bytes]) -> Status:
        file = self._open_drafts[draft]

        async def write() -> None:
            for block in blocks:
                await file.write(block)

        with _as_os_errors():
            _, attributes = await together(write(), file.stat())
            await self._open_drafts.pop(draft).close()  # some file systems report a full disk only now
        return _status(attributes)

    async def remove_draft(self, draft: bytes) -> None:
        if file := self._open_drafts.pop(draft, None):
            _close_soon(file)
            await asyncio.sleep(0)  # the request to close goes first, as Windows cannot remove an open file
        with _as_os_errors():
            await self._client.remove(draft)

    async def set_owner(self, path: bytes, user: int, group: int) -> None:
        with _as_os_errors():
            await self._client.chown(path, user, group)

    async def set_mode(self, path: bytes, mode: int) -> None:
        with _as_os_errors():
            await self._client.chmod(path, mode)

    async def rename(self, draft: bytes, path: bytes) -> None:
        with _as_os_errors():
            try:
                await self._client.posix_rename(draft, path)
            except asyncssh.SFTPOpUnsupported:
                await self._client.rename(draft, path)  # SFTP's own rename may refuse to replace a file

    def _read_link_ahead(self, path: bytes) -> None:
        """Ask for a link's target while its folder is still being listed, which saves a round trip."""
        if len(self._links_read_ahead) < _MAX_LINKS_READ_AHEAD and path not in self._links_read_ahead:
            self._links_read_ahead[path] = asyncio.create_task(self._client.readlink(path))


async def _read_block(file: asyncssh.SFTPClientFile, start: int, count: int, stated_size: int) -> bytes:
    """Read `count` bytes, or fewer at the end of the file.

    Bytes past the stated size have a request of their own, so finding the end takes no extra round trip.
    """
    expected = stated_size - start
    if not 0 < expected < count:
        return await file.read(count, start)
    data, more = await together(file.read(expected, start), file.read(count - expected, stated_size))
    return bytes(data + more if len(data) == expected else data)


def _close_soon(file: asyncssh.SFTPClientFile) -> None:
    """Close a file without waiting a round trip for the answer."""

    async def close() -> None:
        with suppress(asyncssh.Error, OSError):
            await file.close()

    in_background(close())


def _status(attrs: asyncssh.SFTPAttrs) -> Status:
    return Status(attrs.permissions or 0, attrs.size or 0, attrs.mtime or 0, attrs.uid or 0, attrs.gid or 0)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Translate SFTP's errors into those of `FileSystem`."""
    try:
        yield
    except (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath):
        raise FileNotFoundError from None
    except asyncssh.SFTPPermissionDenied:
        raise PermissionError from None
    except (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection):
        raise ConnectionResetError from None
    except asyncssh.SFTPFailure as error:
        raise OSError(NO_REASON_GIVEN if error.reason == "Failure" else redact(error.reason)) from None
    except asyncssh.SFTPError as error:
        raise OSError(redact(error.reason)) from None
    except asyncssh.Error:
        raise ConnectionResetError from None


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
