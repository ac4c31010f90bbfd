"""Reads and writes files in the transfer folder, the only local folder that transfers may use."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, suppress
from itertools import islice
from pathlib import Path

from ...channels.base import MAX_FILE_BYTES, Sink, Status
from ...errors import ToolError
from ...files.writing import copy_owner_and_mode
from ..output.slices import run_slice
from .own_folders import PARENT_NAME, is_reserved, make_own_folder
from .remote import as_tool_error, require_file_type, require_listable_size, temporary_name

_BLOCK_BYTES = 2**20
_ENTRIES_PER_SLICE = 500


def check_transfer_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError(f"A transferred file may have at most {MAX_FILE_BYTES // 2**30} GiB. Split it first.")


class LocalFile:
    """A file in the transfer folder. Symbolic links are followed only if they stay inside that folder."""

    def __init__(self, folder: Path, name: str) -> None:
        if "\0" in name:
            raise ToolError("A path cannot contain a NUL character. Remove it.")
        with as_tool_error("create", "your transfer folder"):
            if folder.parent.name == PARENT_NAME and not folder.exists():
                make_own_folder(folder)
        folder = Path(os.path.realpath(folder))
        self._path = Path(os.path.realpath(folder / name))
        # realpath stops at a loop of links and leaves any later links unresolved, so it is checked again.
        if not self._path.is_relative_to(folder) or os.path.realpath(self._path) != str(self._path):
            raise ToolError(f"{name} is outside the transfer folder. Give a path within it.")
        with as_tool_error("use the transfer_folder", str(folder)):
            require_file_type("folder", folder.stat().st_mode)
        self.name = self._path.relative_to(folder).as_posix()
        with self._as_tool_error("use"):
            if is_reserved(self._path, folder):
                raise ToolError(f"{PARENT_NAME} is kept for other callers' files. Choose another path.")

    @contextmanager
    def reading(self) -> Iterator[Iterator[bytes]]:
        """Open the file, and yield an iterator over its blocks."""

        def blocks() -> Iterator[bytes]:
            with self._as_tool_error("read"):
                while block := file.read(_BLOCK_BYTES):
                    yield block

        with self._as_tool_error("read"):
            status = self._path.lstat()
            require_file_type("file", status.st_mode)
            check_transfer_size(status.st_size)
            file = self._path.open("rb")
        with file:
            yield blocks()

    @asynccontextmanager
    async def replacing(self) -> AsyncIterator[Sink]:
        """Yield a function that writes the new content.

        The file, and any missing parent folders, are created only if the `with` block succeeds. A file
        that is replaced keeps its mode, and its owner as far as this process may set it.
        """

        def write(block: bytes) -> None:
            with self._as_tool_error("write"):
                file.write(block)
                file.flush()

        def move_into_place() -> None:
            copy_owner_and_mode(self._path, temporary)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            temporary.replace(self._path)

        with self._as_tool_error("write"):
            mode = 0o666
            with suppress(FileNotFoundError):
                require_file_type("file", self._path.lstat().st_mode)
                mode = 0o600  # until it gets the old file's owner and mode
            temporary = next(folder for folder in self._path.parents if folder.exists()) / temporary_name()
            file = open(temporary, "xb", opener=lambda path, flags: os.open(path, flags, mode))  # noqa: ASYNC230, SIM115
        try:
            yield write
            # Syncing, replacing and removing a large file all take long, so they run in threads.
            with self._as_tool_error("write"):
                await asyncio.to_thread(os.fsync, file.fileno())
                file.close()
                await asyncio.to_thread(move_into_place)
        finally:
            with suppress(OSError):  # a full disk has been reported already
                file.close()
            await asyncio.to_thread(temporary.unlink, missing_ok=True)

    async def entries(self, folder: bytes) -> dict[bytes, Status]:
        """List this file, which is a folder. `folder` is only its name."""
        found: dict[bytes, Status] = {}

        def read_slice() -> bool:
            batch = list(islice(listing, _ENTRIES_PER_SLICE))
            for entry in batch:
                with suppress(FileNotFoundError):
                    own = entry.stat(follow_symlinks=False)
                    found[entry.name] = Status(
                        own.st_mode, own.st_size, int(own.st_mtime), own.st_uid, own.st_gid
                    )
            return bool(batch)

        with self._as_tool_error("list"):
            require_file_type("folder", self._path.lstat().st_mode)
            with os.scandir(os.fsencode(self._path)) as listing:
                while await run_slice(read_slice):
                    require_listable_size(len(found))
        return found

    async def link_targets(self, folder: bytes, names: list[bytes]) -> dict[bytes, bytes]:
        """Return no targets, since they could reveal paths outside the transfer folder."""
        return {}

    def _as_tool_error(self, verb: str) -> AbstractContextManager[None]:
        return as_tool_error(verb, f"{self.name} in the transfer folder")
