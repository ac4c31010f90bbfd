"""A LilRAE project, which is the folder that `aptl lab init` makes."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from aptl_mcp_common.config.files import absolute, is_file, read_json, read_text
from aptl_mcp_common.errors import ConfigError

CONFIG_NAME = "docker-lab-config.json"
ENTRY_POINT = "build/index.js"
MAX_FILE_BYTES = 4 * 2**20

_SIGNS = ("aptl.json", "mcp/build-all-mcps.sh")


def is_project(folder: Path) -> bool:
    return all(is_file(folder / sign) for sign in _SIGNS)


@dataclass(frozen=True)
class Project:
    """The files of one lab."""

    folder: Path

    @classmethod
    def at(cls, path: str | Path) -> Self:
        """Return the project in this folder, or raise `ConfigError` if it holds none."""
        project = cls(absolute(path).resolve())
        missing = [sign for sign in _SIGNS if not is_file(project.folder / sign)]
        missing += [] if project.servers else [f"mcp/mcp-NAME/{CONFIG_NAME}"]
        if missing:
            raise ConfigError(
                f"{project.folder} is not a LilRAE project: it has no {missing[0]}. "
                "Give the folder that `aptl lab init` made."
            )
        return project

    @property
    def servers(self) -> list[Path]:
        """The folder of each MCP server, such as `mcp/mcp-red`."""
        return sorted(config.parent for config in self.folder.glob(f"mcp/mcp-*/{CONFIG_NAME}"))

    @property
    def build_script(self) -> Path:
        """The script with which each `aptl lab start` rebuilds the servers."""
        return self.folder / "mcp/build-all-mcps.sh"

    @property
    def state_folder(self) -> Path:
        return self.folder / ".aptl"

    @property
    def client_file(self) -> Path:
        """The MCP clients' config, into which each `aptl lab start` writes the run and its ports."""
        return self.folder / ".mcp.json"

    @property
    def release(self) -> str | None:
        """The version of LilRAE that made the project, if the project says."""
        with suppress(ConfigError, ValueError, LookupError, TypeError, RecursionError):
            document = tomllib.loads(read_text(self.folder / "pyproject.toml", MAX_FILE_BYTES))
            return str(document["project"]["version"])
        return None

    def client_variables(self) -> dict[str, str]:
        """Return the variables that the lab gave its servers. There are none before its first start."""
        if not is_file(self.client_file):
            return {}
        document = read_json(self.client_file, MAX_FILE_BYTES)
        return {
            name: value
            for server, entry in _object_in(document, "mcpServers").items()
            if server.startswith("aptl-")  # the user may have added servers of their own
            for name, value in _object_in(entry, "env").items()
            if isinstance(value, str) and value and not value.startswith("${")  # a client expands those
        }


def _object_in(document: object, key: str) -> Mapping[str, object]:
    value = document.get(key) if isinstance(document, dict) else None
    return value if isinstance(value, dict) else {}
