"""Finds the state folder, and creates and replaces files safely."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs


def state_folder() -> Path:
    """Return `APTL_STATE_DIR`, or else the user's state folder for this program. It may not exist yet."""
    chosen = os.environ.get("APTL_STATE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_state_path("aptl-mcp")


def make_private_folder(path: Path) -> None:
    """Create the folder and any missing parents, so that only their owner can open them."""
    for folder in (*reversed(path.parents), path):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)


def create_private(path: Path) -> int:
    """Create a new file that only its owner can read, and return a descriptor that appends to it."""
    make_private_folder(path.parent)
    return os.open(
        path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600
    )


def copy_owner_and_mode(old: Path, new: Path) -> None:
    """Give `new` the mode of `old`, if that exists, and as much of its ownership as this process may set.

    The owner matters because a file's reader may run as another user than its writer.
    """
    with suppress(FileNotFoundError):
        before = old.stat()
        for user, group in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(PermissionError, AttributeError):  # Windows has no chown
                os.chown(new, user, group)
        with suppress(PermissionError):
            new.chmod(stat.S_IMODE(before.st_mode))  # last, because a change of owner clears the setuid bit


def replace_file(path: Path, text: str) -> None:
    """Replace a file atomically, so that neither a reader nor a crash can find half of it."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with open(create_private(draft), "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        copy_owner_and_mode(path, draft)
        draft.replace(path)
