r"""Reading, writing and listing files, by the same rules on every `FileSystem`.

A target's paths are bytes, and agents see and send text. A byte that is not valid UTF-8 is written as
`\xNN`, so that an agent can name every file.
"""

import posixpath
import re
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from ...channels.base import MAX_ENTRIES, FileSystem, Sink, Status, together
from ...errors import ToolError

MAX_PATH_BYTES = 4000
MAX_NAME_BYTES = 255
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f]|5c)")
_DRIVE_PREFIX = re.compile(rb"/[A-Za-z]:(/|\Z)")
_MAX_LINKS = 40
_FILE_TYPES = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "pipe",
    stat.S_IFSOCK: "socket",
}
_TOOL_FOR_TYPE = {
    "file": "Read it with read_file",
    "folder": "List it with list_files, and name a file in it",
}
_COMMON_REASONS = {
    FileNotFoundError: "it does not exist. Check the path with list_files",
    PermissionError: "permission denied. Check its mode, and its folder's, with list_files",
}
_IN_PLACE_ADVICE = "To change it in place, use a command"


def path_to_text(path: bytes) -> str:
    """Decode a path, escaping invalid bytes and any backslash that would look like such an escape."""
    return _ESCAPE.sub(rb"\\x5cx\1", path).decode(errors="backslashreplace")


def is_windows(home: bytes) -> bool:
    """Return whether a home folder is on Windows, where the transport gives paths like /C:/Users."""
    return bool(_DRIVE_PREFIX.match(home))


def absolute_path(text: str, home: bytes) -> bytes:
    """Turn an agent's path into an absolute one. `~` and relative paths start at `home`.

    `..` is not resolved here, because only the target knows where symbolic links lead.
    """
    path = text.encode()
    if is_windows(home):
        path = path.replace(b"\\", b"/")
        path = b"/" + path if _DRIVE_PREFIX.match(b"/" + path) else path
    else:
        path = _ESCAPE.sub(lambda escape: bytes([int(escape[1], 16)]), path)
    first, _, rest = path.partition(b"/")
    if first in (b"~", b"."):
        path = rest.lstrip(b"/")
    path = posixpath.join(home, path) if path else home
    if b"\0" in path:
        raise ToolError("A path cannot contain a NUL character. Remove it.")
    longest_name = 0 if is_windows(home) else max(map(len, path.split(b"/")))
    if len(path) > MAX_PATH_BYTES or longest_name > MAX_NAME_BYTES:
        raise ToolError(
            f"A path may have at most {MAX_PATH_BYTES} bytes, and each name in it at most {MAX_NAME_BYTES}. "
            "Give a shorter one."
        )
    return path


def file_type(mode: int) -> str:
    return _FILE_TYPES.get(stat.S_IFMT(mode), "device")


def require_file_type(wanted: str, mode: int) -> None:
    if (found := file_type(mode)) != wanted:
        raise OSError(f"it is a {found}, not a {wanted}. {_TOOL_FOR_TYPE.get(found, 'Use a command')}")


def require_listable_size(count: int) -> None:
    if count > MAX_ENTRIES:
        raise OSError(f"it has more than {MAX_ENTRIES} entries. Search it with a command")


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
        reason = _COMMON_REASONS.get(type(error)) or error.strerror or error
        raise ToolError(f"Cannot {verb} {path}: {reason}.") from None


class RemoteFiles:
    """The file operations of the tools, on one target.

    All checks and messages are in this class, so that every `FileSystem` gives the same results.
    """

    def __init__(self, filesystem: FileSystem, home: bytes, drafts: set[bytes]) -> None:
        """`drafts` is kept up to date with the temporary files that may exist on the target."""
        self._filesystem = filesystem
        self._home = home
        self._drafts = drafts
        self.has_responded = False
        """Whether the target has answered. Until it has, nothing was read or changed."""

    def locate(self, text: str) -> bytes:
        """Return the absolute path that an agent's path refers to."""
        return absolute_path(text, self._home)

    async def size(self, path: bytes) -> int:
        """Return a regular file's size. Other types are refused, as reading them might never end."""
        with as_tool_error("read", path_to_text(path)):
            status = await self._status(path, follow=True)
            require_file_type("file", status.mode)
            return status.size

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None:
        """Pass up to `count` bytes to `sink`. Call `size` first, since that checks the file's type."""
        with as_tool_error("read", path_to_text(path)):
            await self._filesystem.read(path, offset, count, sink)

    async def entries(self, folder: bytes) -> dict[bytes, Status]:
        async def check_folder() -> None:
            require_file_type("folder", (await self._status(folder, follow=True)).mode)

        with as_tool_error("list", path_to_text(folder)):
            # Without the second check, a folder with read but no execute permission would look empty.
            inside = self._status(posixpath.join(folder, b"."), follow=True)
            *_, entries = await together(check_folder(), inside, self._filesystem.entries(folder))
            require_listable_size(len(entries))
        return dict(entries)

    async def link_targets(self, folder: bytes, names: list[bytes]) -> dict[bytes, bytes]:
        """Return the target of each link that can be read, by name. All requests are sent at once."""
        targets = {}

        async def read(name: bytes) -> None:
            with suppress(FileNotFoundError, PermissionError):
                targets[name] = await self._filesystem.link_target(posixpath.join(folder, name))

        with as_tool_error("list", path_to_text(folder)):
            await together(*map(read, names))
        return targets

    async def write(
        self, path: bytes, blocks: Iterable[bytes], *, mode: int | None = None, make_folders: bool = False
    ) -> bool:
        """Write a temporary file, and rename it to `path`. Return whether the file is new.

        Without `mode`, a file keeps the mode that it had, and a new one gets the account's default.
        """
        with as_tool_error("write", path_to_text(path)):
            path, old = await self._follow_links(path)
            draft = posixpath.join(posixpath.dirname(path), temporary_name().encode())
            if old:
                require_file_type("file", old.mode)
                await together(self._require_writable(path), self._create_replacement(draft))
            else:
                await self._create_new(draft, private=mode is not None, make_folders=make_folders)
            new = await self._filesystem.fill_draft(draft, blocks)
            if old and not is_windows(self._home):
                await self._copy_owner(draft, old, new)
                mode = stat.S_IMODE(old.mode) if mode is None else mode
            # The mode is set last, because changing the owner clears the setuid bit.
            if mode is not None and mode != stat.S_IMODE(new.mode):
                await self._filesystem.set_mode(draft, mode)
            await self._filesystem.rename(draft, path)
            self._drafts.remove(draft)
        return not old

    async def remove_drafts(self) -> None:
        """Remove the temporary files of unfinished writes, or raise `OSError`."""
        for draft in list(self._drafts):
            with suppress(FileNotFoundError):
                await self._filesystem.remove_draft(draft)
            self._drafts.remove(draft)

    async def _status(self, path: bytes, *, follow: bool) -> Status:
        try:
            status = await self._filesystem.status(path, follow=follow)
        except FileNotFoundError:
            self.has_responded = True
            raise
        self.has_responded = True
        return status

    async def _require_writable(self, path: bytes) -> None:
        if not await self._filesystem.may_write(path):
            raise PermissionError

    async def _create_draft(self, draft: bytes, *, private: bool) -> None:
        self._drafts.add(draft)  # if the call is stopped now, the file may exist with no answer yet
        try:
            await self._filesystem.create_draft(draft, private=private)
        except OSError as error:
            if not isinstance(error, ConnectionError):
                self._drafts.remove(draft)
            raise

    async def _create_replacement(self, draft: bytes) -> None:
        try:
            await self._create_draft(draft, private=True)
        except PermissionError:
            reason = "its folder is not writable, so it cannot be replaced"
            raise OSError(f"{reason}. {_IN_PLACE_ADVICE}") from None

    async def _create_new(self, draft: bytes, *, private: bool, make_folders: bool) -> None:
        folder = posixpath.dirname(draft)
        try:
            await self._create_draft(draft, private=private)
        except FileNotFoundError:
            if not make_folders:
                raise OSError(
                    f"there is no folder {path_to_text(folder)}. To make it, pass make_folders"
                ) from None
            await self._make_folders(folder)
            await self._create_draft(draft, private=private)

    async def _make_folders(self, folder: bytes) -> None:
        missing = []
        while not await self._is_folder(folder) and folder != posixpath.dirname(folder):
            missing.append(folder)
            folder = posixpath.dirname(folder)
        for folder in reversed(missing):
            try:
                await self._filesystem.make_folder(folder)
            except OSError:
                if not await self._is_folder(folder):  # another call may have made it meanwhile
                    raise

    async def _is_folder(self, path: bytes) -> bool:
        """Return whether a folder exists, or raise `OSError` if something else has its name."""
        try:
            found = file_type((await self._status(path, follow=True)).mode)
        except FileNotFoundError:
            return False
        if found != "folder":
            raise OSError(f"{path_to_text(path)} is a {found}, not a folder. Choose another path")
        return True

    async def _follow_links(self, path: bytes) -> tuple[bytes, Status | None]:
        """Return the path that symbolic links lead to, and its status if it exists."""
        for _ in range(_MAX_LINKS):
            try:
                status = await self._status(path, follow=False)
            except FileNotFoundError:
                return path, None
            if not stat.S_ISLNK(status.mode):
                return path, status
            path = posixpath.join(posixpath.dirname(path), await self._filesystem.link_target(path))
        raise OSError("its symbolic links form a loop. Choose another path")

    async def _copy_owner(self, draft: bytes, old: Status, new: Status) -> None:
        if (new.user, new.group) != (old.user, old.group):
            try:
                await self._filesystem.set_owner(draft, old.user, old.group)
            except PermissionError:
                reason = "replacing it would change its owner or group"
                raise OSError(f"{reason}. {_IN_PLACE_ADVICE}") from None
