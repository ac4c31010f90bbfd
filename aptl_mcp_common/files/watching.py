"""Detects changes to a file by polling."""

import os
from pathlib import Path


class FileWatch:
    """Tells whether a file has changed. Each check is one `stat`, so it is cheap enough for every call."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._name = str(path)
        self._signature: object = object()

    def changed(self) -> bool:
        """Return whether the file was created, deleted or written since the last check.

        The first check always returns True.
        """
        try:
            stat = os.stat(self._name)  # noqa: PTH116 - Path.stat takes twice as long
            signature = (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        except OSError:
            signature = None
        previous, self._signature = self._signature, signature
        return previous != signature
