"""Reading, writing and listing files, by the same rules on every `FileSystem`."""

import posixpath
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from ...channels.filesystem import MAX_ENTRIES, FileSystem, Status
from ...channels.sinks import Sink
from ...errors import ToolError
from .names import absolute_path, is_windows, path_to_text

_MAX_LINKS = 40
_FILE_TYPES = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "pipe",
    stat.S_IFSOCK: "socket",
}
_IN_PLACE_ADVICE = "To change it in place, use a command"


def file_type(mode: int) -> str:
    return _FILE_TYPES.get(stat.S_IFMT(mode), "device")


def require_file_type(wanted: str, mode: int) -> None:
    if file_type(mode) != wanted:
        raise OSError(f"it is a {file_type(mode)}, not a {wanted}")


def temporary_name() -> str:
    return f".aptl-{secrets.token_hex(8)}.tmp"


@contextmanager
def as_tool_error(verb: str, path: str) -> Iterator[None]:
    """Turn an `OSError` into the `ToolError` "Cannot VERB PATH: REASON." A lost connection is left as is."""
    try:
        yield
    except ConnectionError:
        raise
    except OSError as error:
        common_reasons = {FileNotFoundError: "it does not exist", PermissionError: "permission denied"}
        reason = common_reasons.get(type(error)) or error.strerror or error
        raise ToolError(f"Cannot {verb} {path}: {reason}.") from None


class RemoteFiles:
    """The file operations of the tools, on one target.

    All checks and messages are in this class, so that every `FileSystem` gives the same results.
    """

    def __init__(self, filesystem: FileSystem, home: bytes) -> None:
        self._filesystem = filesystem
        self._home = home

    def locate(self, text: str) -> bytes:
        """Return the absolute path that an agent's path refers to."""
        return absolute_path(text, self._home)

    async def size(self, path: bytes) -> int:
        """Return a regular file's size. Other types are refused, as reading them might never end."""
        with as_tool_error("read", path_to_text(path)):
            status = await self._filesystem.status(path, follow=True)
            require_file_type("file", status.mode)
            return status.size

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None:
        """Pass up to `count` bytes to `sink`. Call `size` first, since that checks the file's type."""
        with as_tool_error("read", path_to_text(path)):
            await self._filesystem.read(path, offset, count, sink)

    async def entries(self, folder: bytes) -> list[tuple[bytes, Status]]:
        with as_tool_error("list", path_to_text(folder)):
            require_file_type("folder", (await self._filesystem.status(folder, follow=True)).mode)
            # Without this check, a folder with read but no execute permission would look empty.
            await self._filesystem.status(posixpath.join(folder, b"."), follow=True)
            entries = await self._filesystem.entries(folder)
            if len(entries) > MAX_ENTRIES:
                raise OSError(f"it has more than {MAX_ENTRIES} entries. Search it with a command")
        return sorted(entries.items())

    async def link_target(self, path: bytes) -> bytes | None:
        try:
            return await self._filesystem.link_target(path)
        except (FileNotFoundError, PermissionError):
            return None

    async def write(self, path: bytes, blocks: Iterable[bytes]) -> bool:
        """Write a temporary file, and rename it to `path`. Return whether the file is new."""
        with as_tool_error("write", path_to_text(path)):
            path, old = await self._follow_links(path)
            if old:
                require_file_type("file", old.mode)
                if not await self._filesystem.may_write(path):
                    raise PermissionError
            temporary = posixpath.join(posixpath.dirname(path), temporary_name().encode())
            try:
                await self._filesystem.write_draft(temporary, blocks, private=bool(old))
            except FileNotFoundError:
                raise OSError(f"there is no folder {path_to_text(posixpath.dirname(path))}") from None
            except PermissionError:
                if old:
                    reason = "its folder is not writable, so it cannot be replaced"
                    raise OSError(f"{reason}. {_IN_PLACE_ADVICE}") from None
                raise
            if old and not is_windows(self._home):
                await self._copy_owner_and_mode(temporary, old)
            await self._filesystem.rename(temporary, path)
        return not old

    async def _follow_links(self, path: bytes) -> tuple[bytes, Status | None]:
        """Return the path that symbolic links lead to, and its status if it exists."""
        for _ in range(_MAX_LINKS):
            try:
                status = await self._filesystem.status(path, follow=False)
            except FileNotFoundError:
                return path, None
            if not stat.S_ISLNK(status.mode):
                return path, status
            path = posixpath.join(posixpath.dirname(path), await self._filesystem.link_target(path))
        raise OSError("its symbolic links form a loop")

    async def _copy_owner_and_mode(self, temporary: bytes, old: Status) -> None:
        new = await self._filesystem.status(temporary, follow=False)
        if (new.user, new.group) != (old.user, old.group):
            try:
                await self._filesystem.set_owner(temporary, old.user, old.group)
            except PermissionError:
                reason = "replacing it would change its owner or group"
                raise OSError(f"{reason}. {_IN_PLACE_ADVICE}") from None
        if new.mode != old.mode:  # the mode is set last, because changing the owner clears the setuid bit
            await self._filesystem.set_mode(temporary, stat.S_IMODE(old.mode))
