"""The folders, within a transfer folder, of the callers that have values of their own.

A marker file tells their parent from a user's folder of the same name. It outlasts the callers, as their
files do, and every server that shares the transfer folder sees it.
"""

from pathlib import Path

PARENT_NAME = "per-caller"
_MARKER_NAME = ".aptl-callers"


def own_folder(transfer_folder: Path, caller: str) -> Path:
    return transfer_folder / PARENT_NAME / caller


def make_own_folder(folder: Path) -> None:
    """Create a folder that `own_folder` named, and reserve its parent. The transfer folder must exist."""
    folder.parent.mkdir(exist_ok=True)
    (folder.parent / _MARKER_NAME).touch()
    folder.mkdir(exist_ok=True)


def is_reserved(path: Path, transfer_folder: Path) -> bool:
    """Tell whether a path within a transfer folder leads into the folders of callers."""
    folder = transfer_folder
    for name in path.relative_to(transfer_folder).parts:
        folder /= name
        if name.casefold() == PARENT_NAME and (folder / _MARKER_NAME).exists():
            return True
    return False
