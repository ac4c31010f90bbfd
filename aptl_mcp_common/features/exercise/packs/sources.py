"""Copies the documents of a source into a pack, and reads them from there as the source gave them."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import IO, ClassVar, Literal

import msgspec

from aptl_mcp_common.config.alerts import AlertReading, AlertSource
from aptl_mcp_common.files.lines import numbered_lines

from ..sensors.damage import Damage, Outcome
from ..sensors.finishing import MAX_TEXT_LENGTH
from ..sensors.formats import direct_reader
from ..sensors.parts import WHOLE, FilePart
from ..sensors.records import well_formed
from ..sensors.sources import Reading, Source
from .manifest import (
    SOURCES,
    PackedDamage,
    PackedReading,
    PackedSource,
    PackError,
    cannot_write,
    read_member,
    write_member,
)
from .scrubbing import Scrubber, without_folders

MAX_LINE_BYTES = 32 * 2**20

Kind = Literal["alerts", "archives"]
Fill = Callable[[Kind, float, float], None]


class _Kept(msgspec.Struct):
    """A document, with the id and the sensor that apply if it names none."""

    id: str
    sensor: str
    document: msgspec.Raw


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
        name, part = self._name(kind, "jsonl"), reading.source.part
        try:
            with (self.folder / name).open("rb") as file:
                _add(_lines_of(file, part), reading)
        except (OSError, ValueError, RecursionError, msgspec.DecodeError):
            raise PackError(self.pack, f"its {name} is missing, or is not as the format has it") from None
        if part.end == WHOLE.end:
            reading.merge(outcome)

    def parts(self, size: int) -> list[FilePart]:
        """Return ranges of about so many bytes, which together hold the alerts."""
        cuts = {0}
        with suppress(OSError), (self.folder / self._name("alerts", "jsonl")).open("rb") as file:
            for offset in range(size, file.seek(0, os.SEEK_END) - size // 2, size):
                file.seek(offset)
                if not file.readline(MAX_LINE_BYTES).endswith(b"\n"):  # reading it will say why
                    break
                cuts.add(file.tell())
        return [FilePart(int(start), end, 1) for start, end in pairwise([*sorted(cuts), WHOLE.end])]

    def fill(self, source: Source, scrubber: Scrubber, kind: Kind, since: float, until: float) -> None:
        """Copy a period of a source, unless that has been done."""
        if self.holds(kind):
            done = self._outcome(kind)
            if done.since <= since and until <= done.until:
                return
            since, until = min(since, done.since), max(until, done.until)
        with (self.folder / self._name(kind, "jsonl")).open("wb") as file:

            def keep(document: object, fallback_id: str, sensor: str) -> None:
                kept = {"id": well_formed(fallback_id), "sensor": well_formed(sensor), "document": document}
                try:
                    file.write(scrubber.line(kept))
                except OSError as error:  # the source would take it for a fault of its own
                    raise cannot_write(self.pack, error) from None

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


def _lines_of(file: IO[bytes], part: FilePart) -> Iterator[bytes]:
    file.seek(part.start)
    for _, line in numbered_lines(file, MAX_LINE_BYTES):
        if file.tell() - len(line) >= part.end:
            return
        yield line


def _add(lines: Iterator[bytes], reading: Reading) -> None:
    """Give a reading the documents of these lines, each as fast as a line of a file if its form allows."""
    decode, read = direct_reader()
    for kept in map(_decode, lines):
        text = bytes(kept.document)
        if len(text) <= MAX_TEXT_LENGTH and not reading.source.maps:
            try:
                event = read(decode(text), text, kept.id, kept.sensor)
            except (ValueError, RecursionError, msgspec.DecodeError):
                pass
            else:
                reading.deliver(event, kept.document, kept.id, kept.sensor)
                continue
        reading.add(msgspec.json.decode(text), fallback_id=kept.id, sensor=kept.sensor)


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


class _SourceOfAPack(Source):
    """A source in a finished pack, whose alerts can be read on several cores."""

    def parts(self, size: int) -> list[Source]:
        assert isinstance(self.settings, _PackedAlerts)
        return [replace(self, part=part) for part in self.settings.shelf.parts(size)]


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
    return (Source if fill else _SourceOfAPack)(described.name, settings, None, tuple(described.maps))
