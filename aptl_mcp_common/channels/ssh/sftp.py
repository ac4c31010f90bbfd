"""Access to a target's files over SFTP."""

import asyncio
import posixpath
import stat
from collections.abc import Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, cast

import asyncssh

from ...concurrency.waiting import in_background
from ...redaction.secrets import redact
from ..filesystem import MAX_ENTRIES, NO_REASON_GIVEN, Status, together
from ..sinks import Sink

_BLOCK_BYTES = 2**20
_NEW_FILE = asyncssh.FXF_WRITE | asyncssh.FXF_CREAT | asyncssh.FXF_EXCL
_MAX_LINKS_READ_AHEAD = 100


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
