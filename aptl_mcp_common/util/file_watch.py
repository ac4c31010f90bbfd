"""Notices that a file has changed."""

import os
from pathlib import Path


class FileWatch:
    """Costs one `stat` a look, so it can be asked at every call."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = str(path)
        self._seen: object = object()

    def changed(self) -> bool:
        """Whether it has appeared, vanished or been written since the last look. True at the first."""
        try:
            now = os.stat(self._name)  # noqa: PTH116 - pathlib's takes twice as long
            signature = (now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)
        except OSError:
            signature = None
        seen, self._seen = self._seen, signature
        return seen != signature
