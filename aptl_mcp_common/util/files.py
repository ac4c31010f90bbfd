"""Where and how the program keeps what outlives it."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs


def state_folder() -> Path:
    chosen = os.environ.get("APTL_STATE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_state_path("aptl-mcp")


def make_private_folder(path: Path) -> None:
    for folder in (*reversed(path.parents), path):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)


def create_private(path: Path) -> int:
    """A descriptor that appends to a new file. The file, and folders made for it, are their owner's alone."""
    make_private_folder(path.parent)
    return os.open(
        path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), 0o600
    )


def replace_file(path: Path, text: str) -> None:
    """In one step, so that no reader sees half a file and a crash leaves a whole one."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with open(create_private(draft), "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        # The server may run as another user, who must still be able to use it.
        with suppress(FileNotFoundError, PermissionError, AttributeError):
            before = path.stat()
            draft.chmod(stat.S_IMODE(before.st_mode))
            os.chown(draft, before.st_uid, before.st_gid)
        draft.replace(path)
