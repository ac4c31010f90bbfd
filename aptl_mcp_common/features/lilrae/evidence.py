"""The files of a run that the lab reads back from the MCP servers' side."""

import base64
import json
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ...shell.harvest import RUN_WITHOUT_TRACE
from ...util.files import create_private, make_private_folder
from ...util.logs import logger

MAX_COPY_BYTES = 32 * 2**20  # all that the broker keeps of a whole run


class Run(NamedTuple):
    """One start of the lab."""

    id: str | None
    """`None` if the lab has named none."""
    store: Path
    capture_container: str | None

    @property
    def folder(self) -> Path:
        return self.store / (self.id or RUN_WITHOUT_TRACE)


class CensusEntry:
    """A channel's file in `mcp-side/sessions`, which also gets a copy of its output.

    The lab seals a run only if these files name exactly the channels that the broker accepted. So the file
    is made just before the channel is asked for, and withdrawn if the broker turns the channel away.
    """

    def __init__(self, run: Run, wanted_id: str) -> None:
        """Take `wanted_id` or, if the run has had it, that id with a suffix."""
        self.run = run
        self.id = wanted_id
        self._room = MAX_COPY_BYTES
        try:
            while not self._create():
                self.id = fresh_id(wanted_id)
        except OSError as error:
            raise ToolError(
                f"The command never started: cannot write in {self._path.parent} ({error.strerror}), and a "
                "channel that has no file there would keep the lab from sealing this run."
            ) from None

    def add_output(self, direction: str, data: bytes) -> None:
        """Append a chunk of `out` or `err`. The broker has its own copy, so a failure is no loss."""
        if self._room > 0:
            self._room -= len(data)
            line = {"ts": time.time_ns() // 10**6, "dir": direction, "b64": base64.b64encode(data).decode()}
            with suppress(OSError):
                _append(self._path, json.dumps(line) + "\n", create=False)

    def withdraw(self) -> None:
        try:
            self._path.unlink(missing_ok=True)
        except OSError as error:
            logger.error("Delete %s, or the lab cannot seal this run: %s.", self._path, error.strerror)

    @property
    def _path(self) -> Path:
        return self.run.folder / "mcp-side/sessions" / f"{self.id}.jsonl"

    def _create(self) -> bool:
        make_private_folder(self._path.parent)
        try:
            os.close(create_private(self._path))
        except FileExistsError:
            return False
        return True


class OcsfFile:
    """The run's `mcp-side/ocsf.jsonl`, which gets each of red's commands as its call is answered."""

    def __init__(self, servers: Collection[str], run: Callable[[], Run]) -> None:
        self._servers = servers
        self._run = run
        self._still_running: set[str] = set()

    def add(self, line: bytes) -> None:
        """Take a line of the record, and write its events if it has any."""
        from ...exercise.ocsf import ocsf_events  # listing tools does not need the parser of commands

        call = json.loads(line)
        if call["server"] not in self._servers:
            return
        events = ocsf_events([call], is_following=True, still_running=self._still_running)
        if text := "".join(json.dumps(event) + "\n" for event in events):
            path = self._run().folder / "mcp-side/ocsf.jsonl"
            try:
                make_private_folder(path.parent)
                _append(path, text, create=True)
            except OSError as error:
                advice = "`aptl-mcp audit --ocsf` prints the events from the record."
                logger.error("Cannot write %s: %s. %s", path, error.strerror, advice)


def _append(path: Path, text: str, *, create: bool) -> None:
    """Append in one write, since several servers may share the file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT * create, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        file.write(text.encode())
