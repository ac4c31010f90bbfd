"""Remembers open sessions in the state folder, so that a caller can be told when a restart has lost one."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ..channels.identity import server_id
from ..files.writing import create_private
from .server_lock import has_stopped, hold_lock, running_folder

_ID_BYTES = 16


class SessionNote:
    """A small file that names the server which has a caller's session open. Losing it does little harm."""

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
