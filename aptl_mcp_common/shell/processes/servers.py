"""Shows which of the servers that share a state folder are still running, and whose a session was.

Each holds a lock on a file of its own, and the operating system drops that lock however the process ends.
A pid would not do: it may have been reused, or belong to another container.
"""

import hashlib
import os
import sys
import weakref
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ...channels.identity import server_id
from ...files.writing import create_private, state_folder

if sys.platform != "win32":
    import fcntl

LOCK_SUFFIX = ".lock"
_ID_BYTES = 16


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


class SessionNote:
    """A small file that names the server which has a caller's session open.

    With it, a caller can be told that a restart has lost the session. Losing the file does little harm.
    """

    def __init__(self, server_name: str, caller: str, session_id: str) -> None:
        self._folder = running_folder()
        name = hashlib.sha256(ascii((server_name, caller, session_id)).encode()).hexdigest()[:32]
        self._path = _notes_folder() / name

    def write(self) -> None:
        with suppress(OSError):
            hold_lock(self._folder)
            self._path.unlink(missing_ok=True)
            with os.fdopen(create_private(self._path), "w", encoding="ascii") as file:
                file.write(server_id())

    def remove(self) -> None:
        if _server_in(self._path) == server_id():  # another server may have a session of the same name
            with suppress(OSError):
                self._path.unlink()

    @property
    def was_lost(self) -> bool:
        """Whether the session belonged to a server that has stopped since."""
        server = _server_in(self._path)
        return bool(server) and has_stopped(self._folder, server)


def remove_notes_before(too_old: float) -> None:
    """Remove the notes that stopped servers wrote before this time."""
    folder = running_folder()
    for path in _notes_folder().glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < too_old and has_stopped(folder, _server_in(path)):
                path.unlink()


def _notes_folder() -> Path:
    return running_folder() / "sessions"


def _server_in(note: Path) -> str:
    with suppress(OSError), note.open("rb") as file:
        if (server := file.read(_ID_BYTES)).isalnum():
            return server.decode()
    return ""
