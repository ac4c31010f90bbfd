"""A run of the lab, and the OCSF file that the lab reads back from its folder."""

import json
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from aptl_mcp_common import plugins
from aptl_mcp_common.files.writing import make_private_folder
from aptl_mcp_common.logs import logger
from aptl_mcp_common.shell.harvest import RUN_WITHOUT_TRACE


class Run(NamedTuple):
    """One start of the lab."""

    id: str | None
    """`None` if the lab has named none."""
    store: Path
    capture_container: str | None

    @property
    def folder(self) -> Path:
        return self.store / (self.id or RUN_WITHOUT_TRACE)


class OcsfFile:
    """The run's `mcp-side/ocsf.jsonl`, which gets each of red's commands as its call is answered."""

    def __init__(self, servers: Collection[str], run: Callable[[], Run]) -> None:
        self._servers = servers
        self._run = run
        self._still_running: set[str] = set()
        self._events = plugins.find("ocsf", "events")  # loaded at the first call, as it parses commands
        if not self._events:
            logger.warning("The run gets no mcp-side/ocsf.jsonl, as the feature exercise is not installed.")

    def add(self, line: bytes) -> None:
        """Take a line of the record, and write its events if it has any."""
        call = json.loads(line)
        if not self._events or call["server"] not in self._servers:
            return
        events = self._events.load()([call], is_following=True, still_running=self._still_running)
        if text := "".join(json.dumps(event) + "\n" for event in events):
            path = self._run().folder / "mcp-side/ocsf.jsonl"
            try:
                make_private_folder(path.parent)
                append(path, text, create=True)
            except OSError as error:
                advice = "`aptl-mcp audit --ocsf` prints the events from the record."
                logger.error("Cannot write %s: %s. %s", path, error.strerror, advice)


def append(path: Path, text: str, *, create: bool) -> None:
    """Append in one write, since several servers may share the file."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT * create, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        file.write(text.encode())
