"""Reads and writes files in the transfer folder, the only local folder that transfers may use."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from ...channels.filesystem import MAX_FILE_BYTES
from ...channels.sinks import Sink
from ...errors import ToolError
from .remote import as_tool_error, require_file_type, temporary_name

_BLOCK_BYTES = 2**20


def check_transfer_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError(f"A transferred file may have at most {MAX_FILE_BYTES // 2**30} GiB.")


class LocalFile:
    """A file in the transfer folder. Symbolic links are followed only if they stay inside that folder."""

    def __init__(self, folder: Path, name: str) -> None:
        if "\0" in name:
            raise ToolError("A path cannot contain a NUL character.")
        folder = Path(os.path.realpath(folder))
        self._path = Path(os.path.realpath(folder / name))
        # realpath stops at a loop of links and leaves any later links unresolved, so it is checked again.
        if not self._path.is_relative_to(folder) or os.path.realpath(self._path) != str(self._path):
            raise ToolError(f"{name} is outside the transfer folder. Give a path within it.")
        with as_tool_error("use the transfer_folder", str(folder)):
            require_file_type("folder", folder.stat().st_mode)
        self.name = self._path.relative_to(folder).as_posix()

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

    @contextmanager
    def replacing(self) -> Iterator[Sink]:
        """Yield a function that writes the new content.

        The file, and any missing parent folders, are created only if the `with` block succeeds.
        """

        def write(block: bytes) -> None:
            with self._as_tool_error("write"):
                file.write(block)
                file.flush()

        with self._as_tool_error("write"):
            with suppress(FileNotFoundError):
                require_file_type("file", self._path.lstat().st_mode)
            temporary = next(folder for folder in self._path.parents if folder.exists()) / temporary_name()
            file = temporary.open("xb")
        try:
            with self._as_tool_error("write"), suppress(FileNotFoundError):
                shutil.copymode(self._path, temporary)
            yield write
            with self._as_tool_error("write"):
                file.close()
                self._path.parent.mkdir(parents=True, exist_ok=True)
                temporary.replace(self._path)
        finally:
            with suppress(OSError):  # a full disk has been reported already
                file.close()
            temporary.unlink(missing_ok=True)

    def _as_tool_error(self, verb: str) -> AbstractContextManager[None]:
        return as_tool_error(verb, f"{self.name} in the transfer folder")
