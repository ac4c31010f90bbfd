"""Copies the documents of a source into a pack, and reads them from there as the source gave them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec

from aptl_mcp_common.config.alerts import AlertReading, AlertSource
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.lines import numbered_lines

from ..sensors.damage import Damage, Outcome
from ..sensors.records import well_formed
from ..sensors.sources import Reading, Source
from .manifest import SOURCES, PackedDamage, PackedReading, PackedSource, PackError, read_member, write_member
from .scrubbing import Scrubber, without_folders

MAX_LINE_BYTES = 32 * 2**20

Kind = Literal["alerts", "archives"]
Fill = Callable[[Kind, float, float], None]


class _Kept(msgspec.Struct):
    """A document, with the id and the sensor that apply if it names none."""

    id: str
    sensor: str
    document: Any


_decode = msgspec.json.Decoder(_Kept).decode


@dataclass(frozen=True)
class Shelf:
    """The members of an unpacked pack that belong to one source."""

    pack: Path
    folder: Path
    number: int

    def replay(self, kind: Kind, reading: AlertReading) -> None:
        """Give a reading the documents of one kind, and all that went wrong when they were first read."""
        assert isinstance(reading, Reading)
        outcome = _unpacked(self._outcome(kind))
        name = self._name(kind, "jsonl")
        try:
            with (self.folder / name).open("rb") as file:
                for _, line in numbered_lines(file, MAX_LINE_BYTES):
                    kept = _decode(line)
                    reading.add(kept.document, fallback_id=kept.id, sensor=kept.sensor)
        except (OSError, ValueError, RecursionError, msgspec.DecodeError):
            raise PackError(self.pack, f"its {name} is missing, or is not as the format has it") from None
        reading.merge(outcome)

    def fill(self, source: Source, scrubber: Scrubber, kind: Kind, since: float, until: float) -> None:
        """Copy a period of a source, unless that has been done."""
        if self.holds(kind):
            done = self._outcome(kind)
            if done.since <= since and until <= done.until:
                return
            since, until = min(since, done.since), max(until, done.until)
        with (self.folder / self._name(kind, "jsonl")).open("wb") as file:

            def keep(document: object, fallback_id: str, sensor: str) -> None:
                try:
                    file.write(scrubber.line(_Kept(well_formed(fallback_id), well_formed(sensor), document)))
                except OSError as error:  # the source would take it for a fault of its own
                    raise ConfigError(f"Cannot write {self.pack}: {error.strerror}.") from None

            reading = Reading(source, lambda event: None, keep=keep)
            reading.run(since, until, archives=kind == "archives")
        write_member(self.folder, self._name(kind, "json"), _packed(reading, since, until))

    def check(self) -> None:
        """Raise `PackError` unless it says how the source was read."""
        self._outcome("alerts")

    def holds(self, kind: Kind) -> bool:
        return (self.folder / self._name(kind, "json")).exists()

    def _outcome(self, kind: Kind) -> PackedReading:
        return read_member(self.pack, self.folder, self._name(kind, "json"), PackedReading)

    def _name(self, kind: Kind, ending: str) -> str:
        return f"{SOURCES}/{self.number}-{kind}.{ending}"


def _packed(outcome: Outcome, since: float, until: float) -> PackedReading:
    return PackedReading(
        since=since,
        until=until,
        failures=list(map(without_folders, outcome.failures)),
        notes=list(map(without_folders, outcome.notes)),
        damage=[
            PackedDamage(
                since=None if math.isinf(one.since) else one.since,
                until=None if math.isinf(one.until) else one.until,
                reason=without_folders(one.reason),
            )
            for one in outcome.damage
        ],
        damaged_places=outcome.damaged_places,
    )


def _unpacked(packed: PackedReading) -> Outcome:
    return Outcome(
        failures=packed.failures,
        notes=packed.notes,
        damage=[
            Damage(
                -math.inf if one.since is None else one.since,
                math.inf if one.until is None else one.until,
                one.reason,
            )
            for one in packed.damage
        ],
        damaged_places=packed.damaged_places,
    )


class _PackedAlerts(AlertSource):
    """A source in a pack. While the pack is made, it first copies from the real one what it is asked for.

    So the debrief alone decides which period a pack needs.
    """

    shelf: Shelf
    fill: Fill | None = None

    is_live: ClassVar[bool] = False

    def read(self, reading: AlertReading) -> None:
        self._read("alerts", reading)

    def read_archives(self, reading: AlertReading) -> None:
        if self.fill or self.shelf.holds("archives"):  # they are not read after a failure
            self._read("archives", reading)

    def _read(self, kind: Kind, reading: AlertReading) -> None:
        if self.fill:
            self.fill(kind, reading.since.timestamp(), reading.until.timestamp())
        self.shelf.replay(kind, reading)


class _PackedLiveAlerts(_PackedAlerts):
    """A source in a pack that held all that the sensors had sent when the pack was made."""

    is_live: ClassVar[bool] = True


def describe(source: Source) -> PackedSource:
    name = Path(source.name)
    is_local = name.is_absolute() or ".." in name.parts
    return PackedSource(
        name=name.name if is_local else source.name, is_live=source.settings.is_live, maps=list(source.maps)
    )


def packed_source(described: PackedSource, shelf: Shelf, fill: Fill | None = None) -> Source:
    """Return the source that reads a shelf. While a pack is made, `fill` first copies to there."""
    model = _PackedLiveAlerts if described.is_live else _PackedAlerts
    settings = model.model_construct(type="pack", shelf=shelf, fill=fill)
    return Source(described.name, settings, None, tuple(described.maps))
