"""Follows which run the lab is in, which names the folder for our evidence and the trace in the record."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from aptl_mcp_common.channels.recording_ids import is_safe_id
from aptl_mcp_common.config.files import absolute
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.watching import FileWatch
from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.record.trace_context import TraceContextFile

from . import CAPTURE_CONTAINER, RUN_ID, RUN_STORE
from .evidence import Run
from .project import Project

_CONTAINER_NAME = re.compile(r"[A-Za-z0-9][\w.-]+", re.ASCII)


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
