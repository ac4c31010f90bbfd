"""The census of a run: a file in `mcp-side/sessions` for each channel that the broker has accepted.

The lab seals a run only if these files name exactly the broker's channels, at the moment when it looks.
A file that was made in advance would be one too many if `aptl lab stop` had just closed the broker. So it is
made once the broker has answered, and a second process makes it if this one is killed before that.
"""

import asyncio
import base64
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from aptl_mcp_common.channels.recording_ids import fresh_id
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.files.writing import make_private_folder
from aptl_mcp_common.logs import logger

from .runs import Run, append

MAX_COPY_BYTES = 32 * 2**20  # all that the broker keeps of a whole run

# A path is sent once when its channel is asked for, and again when that is settled.
_WITNESS = """
import json, pathlib, sys
unsettled = set()
for line in sys.stdin:
    unsettled ^= {line}
for line in unsettled:
    pathlib.Path(json.loads(line)).touch(0o600)
"""


class Witness:
    """A process that outlives this one, to make the files of the channels that were still unsettled."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def tell(self, path: Path) -> None:
        """Say that a file is unsettled or, the second time, that it no longer is. May raise `OSError`."""
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _WITNESS],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin
        self._process.stdin.write(f"{json.dumps(str(path))}\n".encode())

    async def close(self) -> None:
        if process := self._process:
            self._process = None
            await asyncio.to_thread(process.communicate)


class CensusEntry:
    """One channel's file, which also gets a copy of its output."""

    def __init__(self, run: Run, wanted_id: str, witness: Witness) -> None:
        """Take `wanted_id` or, if the run has had it, that id with a suffix. Call this just before asking."""
        self.run = run
        self.id = wanted_id
        self._room = MAX_COPY_BYTES
        self._witness: Witness | None = witness
        """Is `None` once the entry is settled."""
        folder = self._path.parent
        with suppress(OSError):
            make_private_folder(folder)
        if not (os.access(folder, os.W_OK | os.X_OK) and folder.is_dir()):
            raise ToolError(
                f"The command never started: this server cannot write in {folder}, and a channel that has "
                "no file there would keep the lab from sealing this run."
            )
        if self._path.exists():
            self.id = fresh_id(wanted_id)
        try:
            witness.tell(self._path)
        except OSError:
            self.confirm()

    def confirm(self) -> None:
        """Make the file, unless the entry is already settled."""
        if self._witness:
            try:
                self._path.touch(0o600)
            except OSError as error:
                logger.error("Create %s, or the lab cannot seal this run: %s.", self._path, error.strerror)
            self._settle()

    def withdraw(self) -> None:
        """Leave no file, as the broker never accepted the channel."""
        self._settle()
        try:
            self._path.unlink(missing_ok=True)
        except OSError as error:
            logger.error("Delete %s, or the lab cannot seal this run: %s.", self._path, error.strerror)

    def add_output(self, direction: str, data: bytes) -> None:
        """Append a chunk of `out` or `err` to the file, if it is there. The broker has its own copy."""
        if self._room > 0:
            self._room -= len(data)
            line = {"ts": time.time_ns() // 10**6, "dir": direction, "b64": base64.b64encode(data).decode()}
            with suppress(OSError):
                append(self._path, json.dumps(line) + "\n", create=False)

    @property
    def _path(self) -> Path:
        return self.run.folder / "mcp-side/sessions" / f"{self.id}.jsonl"

    def _settle(self) -> None:
        witness, self._witness = self._witness, None
        if witness:
            with suppress(OSError):
                witness.tell(self._path)
