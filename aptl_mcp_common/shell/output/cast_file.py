"""The file of one recording. It outlasts a full disk, and says where it has a gap."""

import asyncio
import errno
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ...concurrency.budgets import RateLimit
from ...files.writing import create_private
from ...logs import logger

RETRY_SECONDS = 1.0
"""How often a gap's mark is tried while no output comes. The session may end before there is room."""
_MAX_EVENT_CHARACTERS = 2**18  # so that no line is too long to be read back


class CastFile:
    """An asciicast v2 file. `clock` gives the seconds since the recording began.

    The file is opened for each write, since a class can have more sessions than the process has descriptors.

    Raises:
        OSError: The file cannot be created.
    """

    def __init__(
        self,
        path: Path,
        header: Mapping[str, object],
        clock: Callable[[], float],
        allowances: Sequence[RateLimit],
    ) -> None:
        self._path = path
        self._header = json.dumps(header).encode() + b"\n"
        self._clock = clock
        self._allowances = allowances
        self.size = 0
        self._gap: str | None = None
        """The start and the cause of a gap that has not been marked yet."""
        self._retry: asyncio.TimerHandle | None = None
        self._create()

    def write(self, text: str) -> None:
        """Append output. What cannot be written becomes a gap."""
        try:
            if not self._is_whole():
                self._gap = "0.0 s on (its file was removed)"
                self._path.unlink(missing_ok=True)
                self._create()
            if self._gap:
                self._append_output(f"\r\n[The recording has a gap from {self._gap}. It resumes here.]\r\n")
                self._gap = None
            for start in range(0, len(text), _MAX_EVENT_CHARACTERS):
                self._append_output(text[start : start + _MAX_EVENT_CHARACTERS])
        except OSError as error:
            if not self._gap:
                self._gap = f"{self._clock():.1f} s on ({error.strerror})"
                logger.error("The recording %s has a gap: %s.", self._path, error.strerror)
            with suppress(RuntimeError):  # without a loop, only the next output tries again
                self._retry = self._retry or asyncio.get_running_loop().call_later(
                    RETRY_SECONDS, self._mark_gap
                )

    def _mark_gap(self) -> None:
        self._retry = None
        self.write("")

    def _is_whole(self) -> bool:
        """Tell whether the file is still there. An operator may remove or empty it to make room."""
        try:
            return self._path.stat().st_size >= self.size
        except FileNotFoundError:
            return False

    def _create(self) -> None:
        os.close(create_private(self._path))
        self.size = 0
        try:
            self._append(self._header)
        except OSError:
            self._path.unlink()
            raise

    def _append_output(self, text: str) -> None:
        self._append(json.dumps([self._clock(), "o", text]).encode() + b"\n")

    def _append(self, line: bytes) -> None:
        with self._path.open("r+b", buffering=0) as file:
            file.seek(self.size)
            if file.write(line) < len(line):
                file.truncate(self.size)  # a player refuses a file whose last line is cut short
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.size += len(line)
        for allowance in self._allowances:
            allowance.spend(len(line))
