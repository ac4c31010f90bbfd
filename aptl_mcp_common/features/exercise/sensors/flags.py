"""The flags that say where the alerts are."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

from aptl_mcp_common.cli.options import EXISTING_FILE

if TYPE_CHECKING:
    from .sources import Source

alerts_option = click.option(
    "--alerts",
    "alert_files",
    multiple=True,
    type=EXISTING_FILE,
    help="Read Wazuh's, Suricata's or Elastic's alerts from this file of JSON, plain or gzipped. Repeatable.",
)
map_option = click.option(
    "--map",
    "map_files",
    multiple=True,
    type=EXISTING_FILE,
    help="Also read the format of JSON that this field map describes. Repeatable.",
)
_siem_option = click.option(
    "--siem",
    "siems",
    multiple=True,
    metavar="TARGET",
    help="Read alerts from the indexer that this server searches, such as wazuh, or from the source in its "
    "alerts block. Repeatable.",
)


def source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that `NamedSources` holds, except `--env-file`."""
    return _siem_option(alerts_option(map_option(command)))


@dataclass(frozen=True)
class NamedSources:
    """The sources of alerts that a command line names."""

    siems: tuple[str, ...]
    alert_files: tuple[Path, ...]
    env_file: str | None
    map_files: tuple[Path, ...] = ()

    @classmethod
    def of(cls, flags: dict[str, Any]) -> Self:
        return cls(**{field.name: flags[field.name] for field in fields(cls)})

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that are read, which no output may overwrite."""
        return *self.alert_files, *self.map_files

    def require_one(self) -> None:
        if not (self.siems or self.alert_files):
            raise click.UsageError("Say where the alerts are, with --siem TARGET or --alerts FILE.")

    def load(self) -> list["Source"]:
        from aptl_mcp_common.lab import current_lab

        from .map_files import load_maps
        from .sources import config_source, file_source

        configs = (current_lab().read_config(one, self.env_file).load() for one in dict.fromkeys(self.siems))
        paths = {path.resolve(): path for path in self.alert_files}.values()
        maps = load_maps(self.map_files)
        return [*(config_source(one, maps) for one in configs), *(file_source(one, maps) for one in paths)]
