"""Reading, writing and listing files, by the same rules on every `FileSystem`."""

import posixpath
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ...channels.filesystem import MAX_ENTRIES, FileSystem, Status
from ...channels.sinks import Sink
from ...errors import ToolError
from .names import absolute, is_windows, spelt

_MOST_LINKS = 40
_KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "pipe",
    stat.S_IFSOCK: "socket",
}
_IN_PLACE = "To change it in place, use a command"


def kind_of(mode: int) -> str:
    return _KINDS.get(stat.S_IFMT(mode), "device")


def require_kind(wanted: str, mode: int) -> None:
    if kind_of(mode) != wanted:
        raise OSError(f"it is a {kind_of(mode)}, not a {wanted}")


def draft_name() -> str:
    return f".aptl-{secrets.token_hex(8)}.tmp"


@contextmanager
def explaining(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        raise
    except OSError as error:
        usual = {FileNotFoundError: "it does not exist", PermissionError: "permission denied"}
        reason = usual.get(type(error)) or error.strerror or error
        raise ToolError(f"Cannot {verb} {path}: {reason}.") from None


class RemoteFiles:
    def __init__(self, disk: FileSystem, home: bytes) -> None:
        self._disk = disk
        self._home = home

    def locate(self, text: str) -> bytes:
        return absolute(text, self._home)

    async def size(self, path: bytes) -> int:
        """Refuses all but plain files: a pipe or a device might never answer, or never end."""
        with explaining("read", spelt(path)):
            status = await self._disk.status(path, follow=True)
            require_kind("file", status.mode)
            return status.size

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None:
        """Ask for the `size` first."""
        with explaining("read", spelt(path)):
            await self._disk.read(path, offset, count, sink)

    async def entries(self, folder: bytes) -> list[tuple[bytes, Status]]:
        with explaining("list", spelt(folder)):
            require_kind("folder", (await self._disk.status(folder, follow=True)).mode)
            # A folder that may be read but not entered would pass for empty.
            await self._disk.status(posixpath.join(folder, b"."), follow=True)
            entries = await self._disk.entries(folder)
            if len(entries) > MAX_ENTRIES:
                raise OSError(f"it has more than {MAX_ENTRIES} entries. Search it with a command")
        return sorted(entries.items())

    async def link_target(self, path: bytes) -> bytes | None:
        try:
            return await self._disk.link_target(path)
        except (FileNotFoundError, PermissionError):
            return None

    async def write(self, path: bytes, blocks: Iterable[bytes]) -> bool:
        """Fill a draft beside the file, and rename it. Whether the file is new."""
        with explaining("write", spelt(path)):
            path, old = await self._behind_links(path)
            if old:
                require_kind("file", old.mode)
                if not await self._disk.may_write(path):
                    raise PermissionError
            draft = posixpath.join(posixpath.dirname(path), draft_name().encode())
            try:
                await self._disk.write_draft(draft, blocks, private=bool(old))
            except FileNotFoundError:
                raise OSError(f"there is no folder {spelt(posixpath.dirname(path))}") from None
            except PermissionError:
                if old:
                    raise OSError(f"its folder takes no new file to replace it. {_IN_PLACE}") from None
                raise
            if old and not is_windows(self._home):
                await self._take_after(draft, old)
            await self._disk.rename(draft, path)
        return not old

    async def _behind_links(self, path: bytes) -> tuple[bytes, Status | None]:
        for _ in range(_MOST_LINKS):
            try:
                status = await self._disk.status(path, follow=False)
            except FileNotFoundError:
                return path, None
            if not stat.S_ISLNK(status.mode):
                return path, status
            path = posixpath.join(posixpath.dirname(path), await self._disk.link_target(path))
        raise OSError("its links go round in a circle")

    async def _take_after(self, draft: bytes, old: Status) -> None:
        new = await self._disk.status(draft, follow=False)
        if (new.user, new.group) != (old.user, old.group):
            try:
                await self._disk.set_owner(draft, old.user, old.group)
            except PermissionError:
                raise OSError(f"a new file could not keep its owner and group. {_IN_PLACE}") from None
        if new.mode != old.mode:  # after the owner, whose change clears the setuid bit
            await self._disk.set_mode(draft, stat.S_IMODE(old.mode))
