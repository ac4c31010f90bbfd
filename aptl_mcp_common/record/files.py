"""The record's files. Each process appends to its own, so that none needs a lock or tears another's line."""

import errno
import os
import secrets
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from ..errors import ConfigError
from ..util.files import create_private, make_private_folder, state_folder
from ..util.logs import logger

MAX_FILE_BYTES = 32 * 2**20
SYNC_SECONDS = 1.0
_LONGEST_LAST_SYNC = 0.2


def record_folder() -> Path:
    return state_folder() / "record"


def require_record_folder() -> None:
    """Raises `ConfigError` if no file can be made there. A server would then refuse every call."""
    folder = record_folder()
    try:
        make_private_folder(folder)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(
            f"The record cannot be written in {folder} ({error.strerror}). "
            "Set APTL_STATE_DIR to a folder that this user can write."
        ) from None


class RecordFiles:
    """A line is with the system when `append` returns, and is sent to the disk within `SYNC_SECONDS`."""

    def __init__(self) -> None:
        self.folder = record_folder()
        self._stem = f"calls-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(4)}"
        self._count = 0
        self._descriptor: int | None = None
        self._path = Path()
        self._failed = False
        self._sync: _Sync | None = None

    def append(self, line: bytes) -> None:
        """Raises `OSError` unless the whole line is written."""
        descriptor = self._current()
        # A write that failed may have left half a line, which must not spoil this one.
        data = b"\n" + line if self._failed else line
        self._failed = True
        if os.write(descriptor, data) < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._failed = False
        if not self._sync or self._sync.begun:
            self._sync = _Sync(self._path)

    def check(self) -> None:
        """Raises `OSError` if no file can be opened, or if a write has failed and still does."""
        self._current()
        if self._failed:
            self.append(b"")

    def close(self) -> None:
        """A later line opens a new file."""
        if sync := self._leave_file():
            sync.join(_LONGEST_LAST_SYNC)

    def _current(self) -> int:
        if self._descriptor is not None:
            status = os.fstat(self._descriptor)
            if status.st_nlink and status.st_size < MAX_FILE_BYTES:  # a deleted file takes lines, too
                return self._descriptor
            self._leave_file()
        self._count += 1
        self._path = self.folder / f"{self._stem}-{self._count:06}.jsonl"
        self._descriptor = create_private(self._path)
        return self._descriptor

    def _leave_file(self) -> "_Sync | None":
        descriptor, sync, self._descriptor, self._sync = self._descriptor, self._sync, None, None
        if descriptor is not None:
            os.close(descriptor)
        if sync:
            sync.due.set()
        return sync


class _Sync(threading.Thread):
    """Waits for the disk on a thread, where no call waits with it."""

    def __init__(self, path: Path) -> None:
        super().__init__(name="record-sync", daemon=True)
        self._path = path
        self.due = threading.Event()
        self.begun = False
        self.start()

    def run(self) -> None:
        self.due.wait(SYNC_SECONDS)
        self.begun = True
        try:
            _fsync(self._path, os.O_WRONLY)
        except FileNotFoundError:
            return
        except OSError as error:
            logger.error("The record %s may not have reached the disk: %s.", self._path, error.strerror)
        with suppress(OSError):  # Windows cannot open a folder
            _fsync(self._path.parent, os.O_RDONLY)


def _fsync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
