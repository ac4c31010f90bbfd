"""A running lab: its variables, its current run, and what they change in a config."""

import os
from dataclasses import dataclass, fields
from ipaddress import ip_address
from os import PathLike
from typing import Any

from aptl_mcp_common.config.containers import Container
from aptl_mcp_common.config.files import is_file
from aptl_mcp_common.config.loading import Draft
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.config.variables import command_variables
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.lab import Lab as PlainLab
from aptl_mcp_common.runtime import Runtime

from . import KALI_HOST, NO_DOTENV, REQUIRE_CLOSE, RUN_ID
from .broker import brokered
from .project import Project
from .runs import OcsfFile, Runs

_KALI = "kali"
_KALI_PORT = 22
_KALI_RELAY_PORT = "APTL_HP_KALI_SSH_PROXY_2023"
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
        # A run that did not come from the project was chosen by someone, and stays.
        follows_project = given.get(RUN_ID) in (None, self._project_variables.get(RUN_ID))
        self.runs = Runs(self._variables, self._project if follows_project else None)
        self.requires_confirmed_close = given.get(REQUIRE_CLOSE) == "1"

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
        runtime.recorder.trace_context = self.runs
        if red := {one.server.name for one in runtime.catalog.configs if _KALI in one.served_containers}:
            runtime.recorder.listeners.append(OcsfFile(red, self.runs.current).add)
        return runtime

    def behind_broker(self, container: Container, *, names_its_address: bool) -> Container:
        """Return Kali's container as it is reached in this lab."""
        if not container.over_ssh:
            return container
        if self._kali_host and not names_its_address:
            container = container.model_copy(update={"container_ip": self._kali_host, "ssh_port": _KALI_PORT})
        elif self._kali_host and not self._leads_to_kali(container):
            return container  # such as a student's own machine
        return brokered(container, self.runs)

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
        if (sidecar := self.runs.current().capture_container or "").endswith("-kali-capture"):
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


def _variables_of(project: Project) -> dict[str, str]:
    dotenv = project.folder / ".env"
    return {**(command_variables(dotenv) if is_file(dotenv) else {}), **project.client_variables()}


def _checked_address(host: str | None) -> str | None:
    try:
        return host and str(ip_address(host))
    except ValueError:
        raise ConfigError(f"{KALI_HOST} is not an IP address.") from None
