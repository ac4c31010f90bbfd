"""The flags that say where a round's record, alerts and students are. A pack holds all of that itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

from aptl_mcp_common.cli.options import EXISTING_FOLDER, env_file_option, stacked

from .roster import access_option, read_roster
from .sensors.flags import NamedSources, source_options

if TYPE_CHECKING:
    from .material import Material

lab_options = stacked(
    source_options,
    click.option(
        "--record", type=EXISTING_FOLDER, help="Read the record from this folder instead of the state folder."
    ),
    click.option(
        "--round", type=click.IntRange(1), metavar="N", help="The round, from 1. By default, the latest."
    ),
    access_option,
    env_file_option,
)


@dataclass(frozen=True)
class LabFlags:
    """What the flags of `lab_options` say."""

    sources: NamedSources
    record: Path | None
    round: int | None
    access_file: Path | None

    @classmethod
    def of(cls, flags: dict[str, Any]) -> Self:
        return cls(NamedSources.of(flags), flags["record"], flags["round"], flags["access_file"])

    @property
    def files(self) -> list[Path | None]:
        """The files that are read, which no output may overwrite."""
        return [self.access_file, *self.sources.files]

    def material(self, exercise_file: Path) -> "Material":
        from aptl_mcp_common.record.files import record_folder

        from .file import load_exercise
        from .material import Material

        self.sources.require_one()
        exercise, sources = load_exercise(exercise_file), self.sources.load()
        record, roster = self.record or record_folder(), read_roster(self.access_file)
        return Material.in_lab(exercise, self.round, record, sources, roster)
