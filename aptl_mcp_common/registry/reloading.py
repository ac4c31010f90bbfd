"""Keeps the tables in step with their files."""

import threading
from pathlib import Path

from ..config.registry import Registry
from ..errors import UnusableFileError
from ..util.logs import logger
from .parsing import Tables, read_tables

SAMPLE = (Path(__file__).with_name("vendors.db"), Path(__file__).with_name("vulnerabilities.db"))

_READINGS = 3


class WatchedTables:
    """Raises `UnusableFileError` at the start. A later fault leaves the old tables in place."""

    def __init__(self, block: Registry) -> None:
        self._files = (block.vendors or SAMPLE[0], block.vulnerabilities or SAMPLE[1])
        self._turn = threading.Lock()
        self._seen = self._stamps()
        self._tables = read_tables(*self._files)
        self._warning = self._usual_warning = "" if block.vendors else "This is a made-up sample."

    def current(self) -> tuple[Tables, str]:
        """The tables, and what a reply must say about them."""
        with self._turn:
            for _ in range(_READINGS):
                if (stamps := self._stamps()) == self._seen:
                    break
                self._reload(stamps)
            return self._tables, self._warning

    def _reload(self, stamps: object) -> None:
        try:
            tables = read_tables(*self._files)
        except UnusableFileError as error:
            self._warning = (
                f"The files changed and cannot be used, so this is the earlier data. {error.problems[0]}"
            )
            logger.warning("%s", self._warning)
        else:
            if self._stamps() != stamps:  # written to meanwhile, so this may be half of each state
                return
            self._tables, self._warning = tables, self._usual_warning
        self._seen = stamps

    def _stamps(self) -> object:
        try:
            stats = [file.stat() for file in self._files]
        except OSError:
            return None
        return [(one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in stats]
