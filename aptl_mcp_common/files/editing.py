"""Changes a JSON file that other processes read and change too."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ..errors import ConfigError
from .writing import replace_file

_LOCK_TIMEOUT_SECONDS = 10


class UnwritableFileError(ConfigError):
    """A file is unchanged, because it could not be written."""


@dataclass(frozen=True)
class LockedFile:
    """A JSON file that no one else is changing."""

    path: Path
    max_bytes: int

    def save(self, document: object, recording: AbstractContextManager[object] | None = None) -> None:
        """Replace the file atomically, if the document fits. `recording` is entered only for the writing."""
        content = (json.dumps(document, indent=2, ensure_ascii=False) + "\n").encode(
            errors="backslashreplace"
        )
        if len(content) > self.max_bytes:
            raise ConfigError(f"{self.path} would be over the limit of {self.max_bytes:,} bytes.")
        with recording or nullcontext():
            replace_file(self.path, content.decode())


@contextmanager
def locked(path: Path, max_bytes: int) -> Iterator[LockedFile]:
    """Lock a file, to read it and then save it. Without the lock, one edit could undo another."""
    path = path.resolve()  # replacing a symbolic link would leave the real file unchanged
    try:
        with FileLock(f"{path}.lock", timeout=_LOCK_TIMEOUT_SECONDS):
            yield LockedFile(path, max_bytes)
    except OSError as error:
        raise UnwritableFileError(f"Cannot write {path}: {error.strerror or error}.") from None
