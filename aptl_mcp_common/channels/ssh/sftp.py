"""Access to a target's files over SFTP."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any, cast

import asyncssh

from ...errors import ToolError
from ...redaction.secrets import redact
from ..filesystem import CLEANUP_SECONDS, MAX_ENTRIES, NO_REASON_GIVEN, Status
from ..recording_ids import fresh_id, recording_variables
from ..sinks import Sink
from .pool import ConnectionPool

_INIT_PACKET = bytes([0, 0, 0, 5, 1, 0, 0, 0, 3])  # SSH_FXP_INIT, for protocol version 3
_SSH_FXP_VERSION = 2
_BLOCK_BYTES = 2**20
_NEW_FILE = asyncssh.FXF_WRITE | asyncssh.FXF_CREAT | asyncssh.FXF_EXCL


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


@asynccontextmanager
async def open_sftp(pool: ConnectionPool) -> AsyncIterator["SFTPFileSystem"]:
    """Open an SFTP channel. On exit, remove the drafts that were not renamed."""
    drafts: set[bytes] = set()
    try:
        async with _open_client(pool) as client:
            try:
                yield SFTPFileSystem(client, drafts)
            finally:
                if drafts:
                    async with _best_effort():
                        await _remove_drafts(client, drafts)
    finally:
        if drafts:  # the connection or the channel broke, so remove them over a new one
            async with _best_effort(), _open_client(pool) as client:
                await _remove_drafts(client, drafts)


@asynccontextmanager
async def _open_client(pool: ConnectionPool) -> AsyncIterator[asyncssh.SFTPClient]:
    async with pool.connection() as connection:
        client = await connection.start_sftp_client(
            list(recording_variables(fresh_id("files")).items()), path_encoding=None
        )
        try:
            yield client
        finally:
            async with _best_effort():
                client.exit()
                await client.wait_closed()  # the channel counts against the server's limit until then


@asynccontextmanager
async def _best_effort() -> AsyncIterator[None]:
    """Give a clean-up step a short time, and ignore its failure."""
    with suppress(OSError, asyncssh.Error, ToolError):
        async with asyncio.timeout(CLEANUP_SECONDS):
            yield


async def _remove_drafts(client: asyncssh.SFTPClient, drafts: set[bytes]) -> None:
    for draft in list(drafts):
        with suppress(FileNotFoundError, PermissionError), _as_os_errors():
            await client.remove(draft)
        drafts.remove(draft)


class SFTPFileSystem:
    """A `FileSystem` over SFTP.

    A file that is left open by a failure needs no clean-up, as the server closes it with the channel.
    """

    def __init__(self, client: asyncssh.SFTPClient, drafts: set[bytes]) -> None:
        self._client = client
        self._drafts = drafts

    async def home(self) -> bytes:
        with _as_os_errors():
            return await self._client.realpath(b".")

    async def status(self, path: bytes, *, follow: bool) -> Status:
        with _as_os_errors():
            return _status(await self._client.stat(path, follow_symlinks=follow))

    async def link_target(self, path: bytes) -> bytes:
        with _as_os_errors():
            return await self._client.readlink(path)

    async def entries(self, folder: bytes) -> dict[bytes, Status]:
        found = {}
        with _as_os_errors():
            async with aclosing(cast(Any, self._client.scandir(folder))) as listing:
                async for entry in listing:
                    if entry.filename not in (b".", b".."):
                        found[entry.filename] = _status(entry.attrs)
                    if len(found) > MAX_ENTRIES:
                        break
        return found

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None:
        with _as_os_errors():
            file = await self._client.open(path, "rb")
            end = offset + count
            while offset < end:
                block: bytes = await file.read(min(_BLOCK_BYTES, end - offset), offset)
                if not block:
                    break
                sink(block)
                offset += len(block)
            await file.close()

    async def may_write(self, path: bytes) -> bool:
        try:
            await (await self._client.open(path, asyncssh.FXF_WRITE)).close()
        except asyncssh.SFTPPermissionDenied:
            return False
        except asyncssh.SFTPFailure:
            pass  # a running program's file cannot be opened for writing, but it can be replaced
        return True

    async def write_draft(self, draft: bytes, blocks: Iterable[bytes], *, private: bool) -> None:
        self._drafts.add(draft)
        with _as_os_errors():
            attributes = asyncssh.SFTPAttrs(permissions=0o600 if private else 0o666)
            file = await self._client.open(draft, _NEW_FILE, attributes, encoding=None)
            for block in blocks:
                await file.write(block)
            await file.close()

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
        self._drafts.remove(draft)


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
