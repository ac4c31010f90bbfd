"""Finds the map that describes a document, among the operator's and ours, and reads the document by it."""

import json
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import msgspec

from .compiler import Part, Reader, compile_chooser, compile_reader
from .events import Event
from .finishing import bounded
from .shapes import Shape
from .values import MAX_NAME_LENGTH, nested, text

MIN_ALERT_LEVEL = 3
"""Wazuh only logs an event whose rule has a lower level."""

_FORMATS = ("suricata-eve", "wazuh-4", "wazuh-5", "ecs", "falco")
"""The maps of whole documents, in the order in which they are tried. The others are used by these."""
_DIRECT_FORMATS = 2
"""So many of the first have no dotted keys."""


@cache
def shipped_maps() -> dict[str, Part]:
    """Return our own maps by their names."""
    found = (json.loads(file.read_bytes()) for file in (files(__package__) / "maps").iterdir())
    return dict(sorted((one["name"], one) for one in found))


def usable_maps(earlier: Sequence[Part]) -> dict[str, Part]:
    """Return the maps that an operator's map can `use`: ours, and those that were given before it."""
    return shipped_maps() | {one["name"]: one for one in earlier}


class Formats:
    """The formats that one source may hold. Each map is compiled when a document first needs it."""

    def __init__(self, map_texts: tuple[str, ...]) -> None:
        own = [json.loads(one) for one in map_texts]
        readers = [(one, _lenient(_with_sensor(one), usable_maps(own[:at]))) for at, one in enumerate(own)]
        readers += [(one, _lenient(one, shipped_maps())) for one in map(shipped_maps().__getitem__, _FORMATS)]
        self._shape = Shape()
        self._choose = compile_chooser(readers, self._shape)

    def read(self, document: Any, fallback_id: str, sensor: str) -> Event | None:
        """Return the event in a document, or in a search hit. A sensor's statistics give `None`.

        Raises:
            ValueError: No map describes the document, or it has no time.
        """
        if type(document) is not dict:
            raise ValueError("It is no JSON object.")
        if "_source" not in document and not ("fields" in document and "_index" in document):
            event = self._choose(self._shape.conform(document), document, fallback_id, sensor)
            return event and bounded(event)
        event = self.read(document.get("_source") or nested(document.get("fields")), fallback_id, sensor)
        if event and (index_id := text(document.get("_id"))):
            event.other_id = None if event.id == fallback_id else event.id
            event.id = index_id[:MAX_NAME_LENGTH]
        return event


@cache
def direct_reader() -> tuple[Callable[[bytes], Any], Reader]:
    """Return the functions that decode a line and read it, for the formats that come by the million.

    They give what `Formats.read` gives, but for `bounded`, or else raise `ValueError` or `DecodeError`.
    """
    shape, maps = Shape(is_strict=True), shipped_maps()
    readers = [(maps[name], compile_reader(maps[name], maps, shape)) for name in _FORMATS[:_DIRECT_FORMATS]]
    choose = compile_chooser(readers, shape)
    return msgspec.json.Decoder(shape.struct).decode, choose


@lru_cache(maxsize=16)
def formats_with(map_texts: tuple[str, ...]) -> Formats:
    """Return our formats, after those of an operator's maps, which must have been checked."""
    return Formats(map_texts)


def _with_sensor(field_map: Part) -> Part:
    """Unless an operator's map names the sensor, or uses a map that may, its own name is the sensor's."""
    fields = {"observer.name": f"={field_map['name']}"} | field_map.get("fields", {})
    return field_map if "use" in field_map else {**field_map, "fields": fields}


def _lenient(field_map: Part, usable: dict[str, Part]) -> Reader:
    shape = Shape()
    reader = cache(lambda: compile_reader(field_map, usable, shape))
    return lambda _, document, fallback_id, sensor: reader()(
        shape.conform(document), document, fallback_id, sensor
    )
