"""The one folder of this machine that transfers may touch."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from ...channels.filesystem import MAX_FILE_BYTES
from ...channels.sinks import Sink
from ...errors import ToolError
from .remote import draft_name, explaining, require_kind

_BLOCK_BYTES = 2**20


def check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ToolError(f"A transfer may have at most {MAX_FILE_BYTES // 2**30} GiB.")


class LocalFile:
    """A file in the transfer folder. Links are followed only if they stay inside."""

    def __init__(self, folder: Path, name: str) -> None:
        if "\0" in name:
            raise ToolError("A path cannot hold a NUL character.")
        folder = Path(os.path.realpath(folder))
        self._path = Path(os.path.realpath(folder / name))
        # realpath gives up at a circle of links, and would leave those after it unresolved.
        if not self._path.is_relative_to(folder) or os.path.realpath(self._path) != str(self._path):
            raise ToolError(f"{name} is outside the transfer folder. Give a path within it.")
        with explaining("use the transfer_folder", str(folder)):
            require_kind("folder", folder.stat().st_mode)
        self.name = self._path.relative_to(folder).as_posix()

    @contextmanager
    def reading(self) -> Iterator[Iterator[bytes]]:
        """The file's blocks."""

        def blocks() -> Iterator[bytes]:
            with self._explaining("read"):
                while block := file.read(_BLOCK_BYTES):
                    yield block

        with self._explaining("read"):
            status = self._path.lstat()
            require_kind("file", status.st_mode)
            check_size(status.st_size)
            file = self._path.open("rb")
        with file:
            yield blocks()

    @contextmanager
    def replacing(self) -> Iterator[Sink]:
        """Takes the new content. The file, and any folder on the way to it, appear only at the end."""

        def write(block: bytes) -> None:
            with self._explaining("write"):
                file.write(block)
                file.flush()

        with self._explaining("write"):
            with suppress(FileNotFoundError):
                require_kind("file", self._path.lstat().st_mode)
            draft = next(folder for folder in self._path.parents if folder.exists()) / draft_name()
            file = draft.open("xb")
        try:
            with self._explaining("write"), suppress(FileNotFoundError):
                shutil.copymode(self._path, draft)
            yield write
            with self._explaining("write"):
                file.close()
                self._path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(self._path)
        finally:
            with suppress(OSError):  # a full disk has been reported already
                file.close()
            draft.unlink(missing_ok=True)

    def _explaining(self, verb: str) -> AbstractContextManager[None]:
        return explaining(verb, f"{self.name} in the transfer folder")
