"""Reloads the registry's tables when their files change."""

import threading
from pathlib import Path

from aptl_mcp_common.errors import UnusableFileError
from aptl_mcp_common.files.watching import FileWatch
from aptl_mcp_common.logs import logger

from .config import Registry
from .parsing import Tables, read_tables

SAMPLE = (Path(__file__).with_name("vendors.db"), Path(__file__).with_name("vulnerabilities.db"))

_MAX_RELOADS_PER_CALL = 3


class WatchedTables:
    """The registry's tables, reloaded whenever either file changes.

    The constructor raises `UnusableFileError` if the files are invalid. If they become invalid later, the
    previous tables are kept.
    """

    def __init__(self, block: Registry) -> None:
        self._files = (block.vendors or SAMPLE[0], block.vulnerabilities or SAMPLE[1])
        self._watches = [FileWatch(file) for file in self._files]
        self._lock = threading.Lock()
        self._files_changed()  # sets the baseline before the read, so that a write during it is noticed
        self._tables = read_tables(*self._files)
        self._stale = False
        self._warning = self._default_warning = "" if block.vendors else "This is a made-up sample."

    def current(self) -> tuple[Tables, str]:
        """Return the up-to-date tables, and the warning that replies must carry, which may be empty."""
        with self._lock:
            self._stale |= self._files_changed()
            for _ in range(_MAX_RELOADS_PER_CALL):
                if not self._stale:
                    break
                self._reload()
            return self._tables, self._warning

    def _reload(self) -> None:
        try:
            tables = read_tables(*self._files)
        except UnusableFileError as error:
            self._stale = self._files_changed()
            self._warning = (
                f"The files changed and cannot be used, so this is the earlier data. {error.problems[0]}"
            )
            logger.warning("%s", self._warning)
            return
        # If a file was written during the read, the tables may mix old and new rows.
        self._stale = self._files_changed()
        if not self._stale:
            self._tables, self._warning = tables, self._default_warning

    def _files_changed(self) -> bool:
        changes = [watch.changed() for watch in self._watches]  # a list, so that every watch is updated
        return any(changes)
