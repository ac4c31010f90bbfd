"""What an operator's field map may hold, and the check of it."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictInt, ValidationError

from aptl_mcp_common.config.base import Block
from aptl_mcp_common.config.files import read_json, repeated_key_problems, too_deep
from aptl_mcp_common.config.problems import model_problems
from aptl_mcp_common.errors import Problem, UnusableFileError
from aptl_mcp_common.text.nesting import MAX_NESTING, nested_deeper_than

from .compiler import Part, compile_chooser, compile_reader
from .expressions import MapError
from .formats import usable_maps
from .shapes import Shape

MAX_MAP_BYTES = 2**16
MAX_MAPS = 50

_Text = Annotated[str, Field(min_length=1, max_length=1000)]
_Texts = _Text | Annotated[list[_Text], Field(min_length=1, max_length=50)]
_Tests = Annotated[
    dict[_Text, StrictBool | StrictInt | str | Annotated[list[StrictInt | str], Field(min_length=1)]],
    Field(min_length=1, max_length=50),
]
_Condition = _Tests | Annotated[list[_Tests], Field(min_length=1, max_length=50)]


class MapPart(Block):
    """Sets fields, if its conditions hold. Its keys take effect in the order of this list."""

    description: str = ""
    at: _Text = ""
    """The object at which the paths of this part start. Without that object, the part does not apply."""
    when: _Condition = Field(default_factory=dict)
    unless: _Condition = Field(default_factory=dict)
    match: Annotated[dict[_Text, _Texts], Field(max_length=3)] = Field(default_factory=dict)
    """For a value, patterns of which one must fit its start. Their placeholders set fields."""
    use: _Text = ""
    """The name of another map, which must apply too."""
    ignore: list[_Text] = Field(default_factory=list)
    """The paths of values that say nothing about what happened, such as the sensor's version."""
    fields: dict[str, _Texts | None] = Field(default_factory=dict)
    first: list["MapPart"] = Field(default_factory=list)
    """Parts, of which only the first that applies takes effect."""
    then: list["MapPart"] = Field(default_factory=list)
    """Parts, of which each that applies takes effect."""


class FieldMap(MapPart):
    """Describes one format. Its own conditions say which documents are of that format."""

    name: Annotated[str, Field(min_length=1, max_length=60)]


def load_maps(paths: Iterable[Path], earlier: tuple[str, ...] = ()) -> tuple[str, ...]:
    """Return `earlier` and the JSON text of the map in each file, or raise `UnusableFileError`."""
    maps = [json.loads(one) for one in earlier]
    for path in paths:
        if (document := read_json(path, MAX_MAP_BYTES)) not in maps:
            maps.append(_checked(str(path), document, maps))
    return tuple(json.dumps(one) for one in maps)


def check_maps(label: str, texts: Iterable[str]) -> None:
    """Raise `UnusableFileError` unless these texts are maps. `label` says where they are from."""
    maps: list[Part] = []
    for text in texts:
        try:
            document = json.loads(text if len(text) <= 6 * MAX_MAP_BYTES else "")
        except (ValueError, RecursionError):
            raise UnusableFileError([Problem(label, "a field map is no JSON, or is too large.")]) from None
        maps.append(_checked(label, document, maps))


def _checked(label: str, document: Any, earlier: Sequence[Part]) -> Part:
    if nested_deeper_than(MAX_NESTING, document):
        raise too_deep(label)
    problems = repeated_key_problems(label, document)
    try:
        FieldMap.model_validate(document)
        _check_whole(document, earlier)
    except ValidationError as error:
        problems += model_problems(label, document, error)
    except MapError as error:
        message = str(error) if str(error).endswith((".", "?")) else f"{error}."
        problems.append(Problem(label, message, ".".join(map(str, error.place)) or None))
    if problems:
        raise UnusableFileError(problems)
    checked: Part = document
    return checked


def _check_whole(field_map: Part, earlier: Sequence[Part]) -> None:
    usable = usable_maps(earlier)
    if len(earlier) >= MAX_MAPS:
        raise MapError((), f"a source can have at most {MAX_MAPS} maps")
    if not field_map["name"].isprintable() or "%{" in field_map["name"]:
        raise MapError(("name",), "should be one line of plain text, without %{")
    if field_map["name"] in usable:
        raise MapError(("name",), "another map has this name")
    if not field_map.keys() & {"at", "when", "match"}:
        raise MapError(("when",), 'is missing. Say how to know a document, as in {"uid": true}')
    if not re.search("'(@timestamp|use)':|%{@timestamp", repr(field_map)):
        raise MapError(("fields",), "sets no @timestamp, which every event needs")
    compile_chooser([(field_map, compile_reader(field_map, usable, Shape()))], Shape())
