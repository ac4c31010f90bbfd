"""The lab's runs: which one it is in, and the OCSF file that it reads back from each one's folder."""

import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from aptl_mcp_common import plugins
from aptl_mcp_common.channels.recording_ids import is_safe_id
from aptl_mcp_common.config.files import absolute
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.watching import FileWatch
from aptl_mcp_common.files.writing import make_private_folder, state_folder
from aptl_mcp_common.logs import logger
from aptl_mcp_common.record.trace_context import TraceContextFile
from aptl_mcp_common.shell.harvest import RUN_WITHOUT_TRACE

from . import CAPTURE_CONTAINER, RUN_ID, RUN_STORE
from .project import Project

_CONTAINER_NAME = re.compile(r"[A-Za-z0-9][\w.-]+", re.ASCII)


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


class Runs(TraceContextFile):
    """The lab's runs. The first is in `variables`, and the lab writes each later one into `project`."""

    def __init__(self, variables: Mapping[str, str], project: Project | None) -> None:
        super().__init__()
        self._variables = variables
        self._named = _run_in(variables)
        self._project = project
        self._client_file = FileWatch(project.client_file) if project else None
        if self._client_file:
            self._client_file.changed()
        self.unconfirmed_closes = 0
        """How many channels were cut before the broker was seen to end."""

    def current(self) -> Run:
        """Return the current run. A server that outlives a restart of the lab goes on in the new one."""
        trace = self.read().get("trace_id")
        return self._named._replace(id=trace if is_safe_id(trace) else None)

    def read(self) -> dict[str, Any]:
        """Return the trace context. A run that the lab has named outranks the file's trace."""
        if self._project and self._client_file and self._client_file.changed():
            with suppress(ConfigError):  # the lab is still writing the file, and its end will be a change too
                if RUN_ID in (variables := self._project.client_variables()):
                    self._named = _run_in({**self._variables, **variables})
        run, context = self._named.id, super().read()
        return context if run in (None, context.get("trace_id")) else {"trace_id": run}


def _run_in(variables: Mapping[str, str]) -> Run:
    run_id, sidecar = variables.get(RUN_ID) or None, variables.get(CAPTURE_CONTAINER)
    if run_id and not is_safe_id(run_id):
        raise ConfigError(f"{RUN_ID} is not the id of a run, such as run_20260101T120000Z.")
    if sidecar and not _CONTAINER_NAME.fullmatch(sidecar):
        raise ConfigError(f"{CAPTURE_CONTAINER} is not the name of a container.")
    return Run(run_id, absolute(variables.get(RUN_STORE) or state_folder() / "runs"), sidecar)
