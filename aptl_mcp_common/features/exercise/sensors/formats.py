"""Finds the map that describes a document, among the operator's and ours, and reads the document by it."""

import json
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from importlib.resources import files
from typing import Any

from .compiler import Part, Reader, compile_chooser, compile_reader
from .events import Event
from .fields import MAX_NAME_LENGTH
from .values import Document, nested, text

MIN_ALERT_LEVEL = 3
"""Wazuh only logs an event whose rule has a lower level."""

_FORMATS = ("suricata-eve", "wazuh-4", "wazuh-5", "ecs", "falco")
"""The maps of whole documents, in the order in which they are tried. The others are used by these."""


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
        self._own = [json.loads(one) for one in map_texts]
        self._maps = [*self._own, *(shipped_maps()[name] for name in _FORMATS)]
        self.choose = compile_chooser(self._maps)
        self.readers: list[Reader] = [partial(self._compile_and_read, one) for one in range(len(self._maps))]
        self.readers.append(_refuse)

    def read(self, document: Any, fallback_id: str, sensor: str) -> Event | None:
        """Return the event in a document, or in a search hit. A sensor's statistics give `None`.

        Raises:
            ValueError: No map describes the document, or it has no time.
        """
        if type(document) is not dict:
            raise ValueError("It is no JSON object.")
        if "_source" not in document and not ("fields" in document and "_index" in document):
            return self.readers[self.choose(document)](document, fallback_id, sensor)
        event = self.read(document.get("_source") or nested(document.get("fields")), fallback_id, sensor)
        if event and (index_id := text(document.get("_id"))):
            event.id, event.other_id = (
                index_id[:MAX_NAME_LENGTH],
                None if event.id == fallback_id else event.id,
            )
        return event

    def _compile_and_read(
        self, position: int, document: Document, fallback_id: str, sensor: str
    ) -> Event | None:
        field_map, earlier = self._maps[position], []
        if position < len(self._own):
            earlier = self._own[:position]
            fields = {"observer.name": f"={field_map['name']}"} | field_map.get("fields", {})
            field_map = field_map if "use" in field_map else {**field_map, "fields": fields}
        self.readers[position] = compile_reader(field_map, usable_maps(earlier))
        return self.readers[position](document, fallback_id, sensor)


@lru_cache(maxsize=16)
def formats_with(map_texts: tuple[str, ...]) -> Formats:
    """Return our formats, after those of an operator's maps, which must have been checked."""
    return Formats(map_texts)


def _refuse(document: Document, fallback_id: str, sensor: str) -> None:
    raise ValueError("No map describes it.")
