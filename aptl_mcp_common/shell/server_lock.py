"""Shows which of the servers that share a state folder are still running.

Each holds a lock on a file of its own, and the operating system drops that lock however the process ends.
A pid would not do: it may have been reused, or belong to another container.
"""

import os
import sys
import weakref
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ..channels.identity import server_id
from ..files.writing import create_private, state_folder

if sys.platform != "win32":
    import fcntl

LOCK_SUFFIX = ".lock"


def running_folder() -> Path:
    """Return the folder in which servers note what they have running on their targets."""
    return state_folder() / "running"


def hold_lock(folder: Path) -> None:
    """Show that this server is running. Call this before writing anything that names it. Raises `OSError`."""
    lock = _lock_at(folder / f"{server_id()}{LOCK_SUFFIX}")
    if not lock.path.exists():  # somebody has emptied the folder
        lock.take()


def has_stopped(folder: Path, server: str) -> bool:
    """Return whether a server is known to have stopped. If so, its lock file is removed."""
    if server == server_id():
        return False
    path = folder / f"{server}{LOCK_SUFFIX}"
    try:
        if sys.platform != "win32":
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # shared, as several may ask at once
        path.unlink()  # Windows refuses this while the file is open, which serves as the lock there
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return True


class _Lock:
    def __init__(self, path: Path) -> None:
        self.path = path

    def take(self) -> None:
        descriptor = create_private(self.path)
        release = weakref.finalize(self, _release, self.path, descriptor, os.getpid())
        try:
            if sys.platform != "win32":
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError:
            release()
            raise


# A program has one state folder, unless it changes APTL_STATE_DIR as it runs.
_lock_at = lru_cache(maxsize=16)(_Lock)


def _release(path: Path, descriptor: int, owner: int) -> None:
    os.close(descriptor)
    if owner == os.getpid():  # a forked process must not declare its parent stopped
        with suppress(OSError):
            path.unlink()
