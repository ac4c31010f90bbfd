"""A running lab: its variables, its current run, and what they change in a config."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from ipaddress import ip_address
from os import PathLike
from typing import Any

from aptl_mcp_common.channels.recording_ids import is_safe_id
from aptl_mcp_common.config.containers import Container
from aptl_mcp_common.config.files import absolute, is_file
from aptl_mcp_common.config.loading import Draft
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.config.variables import command_variables
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.watching import FileWatch
from aptl_mcp_common.files.writing import state_folder
from aptl_mcp_common.lab import Lab as PlainLab
from aptl_mcp_common.record.trace_context import TraceContextFile, read_trace_context, trace_context_path
from aptl_mcp_common.runtime import Runtime

from . import CAPTURE_CONTAINER, KALI_HOST, NO_DOTENV, REQUIRE_CLOSE, RUN_ID, RUN_STORE
from .broker import BrokeredContainer
from .evidence import OcsfFile, Run
from .project import Project

_KALI = "kali"
_KALI_PORT = 22
_KALI_RELAY_PORT = "APTL_HP_KALI_SSH_PROXY_2023"
_CONTAINER_NAME = re.compile(r"[A-Za-z0-9][\w.-]+", re.ASCII)
_LAB_CA = "config/soc_certs/lab-ca.pem"
# For each variable of the shipped servers: the lab's variable for the host port, and how to write the value.
_FROM_PORTS = {
    "RED_SSH_PORT": (_KALI_RELAY_PORT, "{}"),
    "REVERSE_SSH_PORT": ("APTL_HP_REVERSE_22", "{}"),
    "WAZUH_INDEXER_URL": ("APTL_HP_WAZUH_INDEXER_9200", "https://localhost:{}"),
    "WAZUH_API_URL": ("APTL_HP_WAZUH_MANAGER_55000", "https://localhost:{}"),
    "MISP_URL": ("APTL_HP_MISP_443", "https://localhost:{}"),
    "THEHIVE_URL": ("APTL_HP_THEHIVE_9000", "https://localhost:{}"),
    "SHUFFLE_URL": ("APTL_HP_SHUFFLE_FRONTEND_443", "https://localhost:{}"),
    "CORTEX_URL": ("APTL_HP_CORTEX_9001", "http://localhost:{}"),
}
_CONTAINERS = {"RED_CONTAINER": "kali", "REVERSE_CONTAINER": "reverse", "BLUE_CONTAINER": "wazuh-manager"}


class Lab(PlainLab):
    """The lab that a server runs in, as its environment and its project describe it.

    The environment outranks the project's `.mcp.json`, which outranks its `.env`. A seat or a scripted
    participant is given all that it may know, so for them neither file is read.
    """

    def __init__(self, project: Project | None) -> None:
        self.flags = ["--project", str(project.folder)] if project else []
        self._reads_files = os.environ.get(NO_DOTENV) != "1"
        self._project = project if self._reads_files else None
        given = {name: value for name, value in os.environ.items() if value}
        self._project_variables = _variables_of(self._project) if self._project else {}
        self._variables = self._project_variables | given
        self._kali_host = _checked_address(self._variables.get(KALI_HOST))
        self._run = _run_in(self._variables)
        self._watch: FileWatch | None = None
        # A run that did not come from the project was chosen by someone, and stays.
        if self._project and given.get(RUN_ID) in (None, self._project_variables.get(RUN_ID)):
            self._watch = FileWatch(self._project.client_file)
            self._watch.changed()
        self.requires_confirmed_close = given.get(REQUIRE_CLOSE) == "1"
        self.unconfirmed_closes = 0
        """How many channels were cut before the broker was seen to end."""

    def run(self) -> Run:
        """Return the current run. A server that outlives a restart of the lab goes on in the new one."""
        if self._watch and self._project and self._watch.changed():
            with suppress(ConfigError):  # the lab is still writing the file, and its end will be a change too
                if RUN_ID in (variables := self._project.client_variables()):
                    self._run = _run_in(self._variables | variables)
        if self._run.id:
            return self._run
        trace = read_trace_context(trace_context_path()).get("trace_id")
        return self._run._replace(id=trace if is_safe_id(trace) else None)

    def read_config(self, source: Any, env_file: str | PathLike[str] | None) -> Draft:
        """Read a config as `Draft.read` does, with this lab's values and its way to Kali."""
        if self._project or not self._reads_files:
            env_file = env_file or os.devnull
        draft = Draft.read(source, env_file)
        chosen = command_variables(env_file or os.devnull)
        values = self._project_variables | self._shipped_values()
        draft = draft.with_values({name: value for name, value in values.items() if name not in chosen})
        return _LabDraft(*(getattr(draft, field.name) for field in fields(draft)), lab=self)

    def runtime(self, *sources: Any, **options: Any) -> Runtime:
        """Return a runtime whose calls are filed under the run, and whose Kali commands go in its OCSF."""
        runtime = super().runtime(*sources, **options)
        runtime.recorder.trace_context = _RunTrace(self)
        if red := {one.server.name for one in runtime.catalog.configs if _KALI in one.served_containers}:
            runtime.recorder.listeners.append(OcsfFile(red, self.run).add)
        return runtime

    def behind_broker(self, container: Container, *, names_its_address: bool) -> Container:
        """Return Kali's container as it is reached in this lab."""
        if container.exec:
            return container
        keys = {name: getattr(container, name) for name in Container.model_fields}
        if self._kali_host and not names_its_address:
            keys |= {"container_ip": self._kali_host, "ssh_port": _KALI_PORT}
        elif self._kali_host and not self._leads_to_kali(container):
            return container  # such as a student's own machine
        return BrokeredContainer.of(keys, self)

    def _leads_to_kali(self, container: Container) -> bool:
        if container.container_ip == self._kali_host:
            return True
        is_local = container.container_ip in ("localhost", "127.0.0.1")
        return is_local and str(container.ssh_port) == self._variables.get(_KALI_RELAY_PORT)

    def _shipped_values(self) -> dict[str, str]:
        """Return the lab's facts under the names that the shipped servers have for them."""
        variables = self._variables
        values = {
            name: form.format(variables[port])
            for name, (port, form) in _FROM_PORTS.items()
            if port in variables
        }
        if self._kali_host:
            values |= {"RED_SSH_HOST": self._kali_host, "RED_SSH_PORT": str(_KALI_PORT)}
        if (sidecar := self._run.capture_container or "").endswith("-kali-capture"):
            workspace = sidecar.removesuffix("kali-capture")
            values |= {name: workspace + container for name, container in _CONTAINERS.items()}
        if self._project:
            values["LAB_CA_CERT"] = str(self._project.folder / _LAB_CA)
        return values


@dataclass(frozen=True, kw_only=True)
class _LabDraft(Draft):
    """A config in a lab. It stays so when it is loaded again with a caller's own values."""

    lab: Lab

    def validate(self) -> Config:
        config = super().validate()
        if _KALI not in config.served_containers:
            return config
        names_its_address = bool(self.variables_at(f"containers.{_KALI}.container_ip"))
        kali = self.lab.behind_broker(config.containers[_KALI], names_its_address=names_its_address)
        return config.model_copy(update={"containers": config.containers | {_KALI: kali}})


class _RunTrace(TraceContextFile):
    """Gives the record the lab's run as its trace."""

    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self._lab = lab

    def read(self) -> dict[str, Any]:
        run, context = self._lab.run().id, super().read()
        return context if run in (None, context.get("trace_id")) else {"trace_id": run}


def _variables_of(project: Project) -> dict[str, str]:
    dotenv = project.folder / ".env"
    return {**(command_variables(dotenv) if is_file(dotenv) else {}), **project.client_variables()}


def _run_in(variables: Mapping[str, str]) -> Run:
    run_id, sidecar = variables.get(RUN_ID), variables.get(CAPTURE_CONTAINER)
    if run_id and not is_safe_id(run_id):
        raise ConfigError(f"{RUN_ID} is not the id of a run, such as run_20260101T120000Z.")
    if sidecar and not _CONTAINER_NAME.fullmatch(sidecar):
        raise ConfigError(f"{CAPTURE_CONTAINER} is not the name of a container.")
    return Run(run_id, absolute(variables.get(RUN_STORE) or state_folder() / "runs"), sidecar)


def _checked_address(host: str | None) -> str | None:
    try:
        return host and str(ip_address(host))
    except ValueError:
        raise ConfigError(f"{KALI_HOST} is not an IP address.") from None
