"""Writes the record's files. Each process has its own, so they need no lock and lines never interleave."""

import errno
import os
import re
import shutil
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from ..concurrency.forks import reset_after_fork
from ..errors import ConfigError
from ..files.writing import create_private, make_private_folder, state_folder
from ..logs import logger
from .budget import LOW_DISK_BYTES
from .chain import Chain

MAX_FILE_BYTES = 32 * 2**20
SYNC_SECONDS = 1.0
MAX_DISORDER_SECONDS = 1.0
"""How much earlier a call may have ended than any line above it in its file is dated."""
_MAX_FINAL_SYNC_SECONDS = 0.2
_PROBE_BYTES = 4096
"""A whole block, since a full disk still takes the few bytes that fit in the file's last block."""
CHAINED_FILE_NAME = re.compile(r"calls-\d{8}T\d{6}Z-(?P<chain>[0-9a-f]{16})-(?P<number>\d{6,})\.jsonl")
"""Matches the names that `RecordFiles` gives. A file of format 1 has an id of 8 digits instead."""


def record_folder() -> Path:
    return state_folder() / "record"


def require_record_folder() -> None:
    """Raise `ConfigError` if no file can be created in the record's folder."""
    folder = record_folder()
    try:
        make_private_folder(folder)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise ConfigError(
            f"The record cannot be written in {folder} ({error.strerror}). "
            "Set APTL_STATE_DIR to a folder that this user can write to."
        ) from None


class RecordFiles:
    """The series of files that one process appends to. Together they hold one hash chain.

    `append` hands each line to the operating system at once. It is flushed to disk within `SYNC_SECONDS`.
    """

    def __init__(self) -> None:
        self.folder = record_folder()
        self._descriptor: int | None = None
        self._start_chain()
        reset_after_fork(self._start_chain)

    def _start_chain(self) -> None:
        """Begin a chain in files of its own. A forked process must not continue that of its parent."""
        self._sync: _SyncThread | None = None
        self._close_file()
        self._chain = Chain()
        self._stem = f"calls-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{self._chain.name}"
        self._files_opened = 0
        self._path = Path()
        self._size = 0
        self._latest = 0.0
        self._failed_bytes = 0
        """The size of the last write, if it failed."""

    def append(self, line: bytes, moment: float = 0, *, has_ended: bool = False) -> None:
        """Append a line of JSON to the chain. Raise `OSError` unless the whole line is written.

        `moment` is when its call began, or else when it ended. After a step of the clock a new file begins,
        so that each file is in order, and a search from its end can stop early.
        """
        if has_ended and moment < self._latest - MAX_DISORDER_SECONDS:
            self._close_file()
            self._latest = 0
        self._chain.write(line, self._write)
        if moment > self._latest:
            self._latest = moment
        if not self._sync or self._sync.has_begun:
            self._sync = _SyncThread(self._path)

    def check(self) -> None:
        """Raise `OSError` if a line could not be written now."""
        descriptor = self._open_file()
        if self._failed_bytes or shutil.disk_usage(self.folder).free < LOW_DISK_BYTES:
            self._write(b" " * max(self._failed_bytes, _PROBE_BYTES))
            self._undo_write(descriptor)

    def close(self) -> None:
        """Flush and close the current file, or remove it if it is empty. A later line opens a new one."""
        is_empty = self._descriptor is not None and not os.fstat(self._descriptor).st_size
        if sync := self._close_file():
            sync.join(_MAX_FINAL_SYNC_SECONDS)
        if is_empty:
            with suppress(OSError):
                self._path.unlink()

    def _write(self, data: bytes) -> None:
        descriptor = self._open_file()
        self._failed_bytes = len(data)
        if os.write(descriptor, data) < len(data):
            self._undo_write(descriptor)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._failed_bytes = 0

    def _undo_write(self, descriptor: int) -> None:
        """Remove what the last write added, so that it does not become the start of the next line."""
        try:
            os.ftruncate(descriptor, self._size)
        except OSError:  # the file is append-only, so the next line starts a new one
            self._close_file()

    def _open_file(self) -> int:
        """Return the descriptor to write to. A new file is started if the last is full or was deleted."""
        if self._descriptor is not None:
            status = os.fstat(self._descriptor)
            if status.st_nlink and status.st_size < MAX_FILE_BYTES:
                self._size = status.st_size
                return self._descriptor
            self._close_file()
        self._files_opened += 1
        self._path = self.folder / f"{self._stem}-{self._files_opened:06}.jsonl"
        self._descriptor, self._size = create_private(self._path), 0
        return self._descriptor

    def _close_file(self) -> "_SyncThread | None":
        descriptor, sync, self._descriptor, self._sync = self._descriptor, self._sync, None, None
        if descriptor is not None:
            os.close(descriptor)
        if sync:
            sync.due.set()
        return sync


class _SyncThread(threading.Thread):
    """Flushes a file to disk after `SYNC_SECONDS`, or once `due` is set, so that no call waits for it."""

    def __init__(self, path: Path) -> None:
        super().__init__(name="record-sync", daemon=True)
        self._path = path
        self.due = threading.Event()
        self.has_begun = False
        self.start()

    def run(self) -> None:
        self.due.wait(SYNC_SECONDS)
        self.has_begun = True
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
