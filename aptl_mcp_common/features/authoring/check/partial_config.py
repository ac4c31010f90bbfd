"""Reads a faulty config one key at a time, so that one fault does not hide another.

pydantic compares a block's keys with each other only if all of them are valid, and it returns nothing
for a faulty config. Here each value is validated alone, and each block is built from its valid values.
What remains is enough to compare keys, open the files that they name, and list the tools.
"""

from collections.abc import Collection
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ValidationError, create_model
from pydantic.fields import FieldInfo

from aptl_mcp_common import plugins
from aptl_mcp_common.config.api import AuthAndTLS
from aptl_mcp_common.config.base import Block
from aptl_mcp_common.config.loading import Draft
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.config.problems import (
    MISSING_KEY,
    NOT_AN_OBJECT,
    Fault,
    Place,
    closest_key,
    faults_in,
    unknown_key_message,
)
from aptl_mcp_common.config.queries import Query
from aptl_mcp_common.config.variables import Unset
from aptl_mcp_common.errors import Problem

B = TypeVar("B", bound=Block)

# Takes the place of a required value that is missing or invalid. Tools can be built with an unset value.
_PLACEHOLDER = Unset.of("x", [])
# The keys of a query whose validity does not depend on its other keys.
_INDEPENDENT_QUERY_KEYS = {"description", "method", "endpoint", "read_only", "destructive"}
_INDEPENDENT_QUERY_KEYS.update(AuthAndTLS.model_fields)
_KEYS_THAT_DECIDE_TOOLS = {"toolPrefix", "transfer_folder", "queries", "tools", "containers", "api"}


class PartialConfig:
    """The problems of a config, and the valid part of it.

    `config` is only for further checks, never for serving. It is None if no block with tools remains.
    """

    def __init__(self, draft: Draft) -> None:
        self.problems: list[Problem] = []
        self._draft = draft
        self._left_out: set[Place] = set()
        config = self._read_block(Config, draft.document, ())
        self.config = config if config.blocks else None

    @property
    def has_every_tool(self) -> bool:
        """Whether `config` yields the same tool names as it would with its faults corrected."""
        return not any(place[-1] in _KEYS_THAT_DECIDE_TOOLS for place in self._left_out if place)

    def _read_block(self, model: type[B], given: Any, place: Place) -> B:
        if not isinstance(given, dict):
            self._report(place, NOT_AN_OBJECT)
            self._left_out.add(place)
            return _build(model, {})
        names = _field_names(model)
        corrected, omitted = _correct_spelling(given, names)
        values: dict[str, Any] = {}
        for key, name in names.items():
            if key in corrected:
                values |= self._read_key(model, name, corrected[key], (*place, key))
            elif key in omitted or model.model_fields[name].is_required():
                self._left_out.add((*place, key))
                if key not in omitted:
                    self._report((*place, key), MISSING_KEY)
        for key in given:
            if key not in names:
                self._report((*place, key), unknown_key_message(key, list(names)), is_unknown_key=True)
        return self._compare_keys(_build(model, values), corrected, place)

    def _read_key(self, model: type[Block], name: str, given: Any, place: Place) -> dict[str, Any]:
        """Return the field's name with its value, or nothing if the value is invalid."""
        field = model.model_fields[name]
        if (nested := _block_model(field)) and (given is not None or field.default is not None):
            return {name: self._read_block(nested, given, place)}
        if (nested := _item_model(field)) and (items := _items_of(field, given)):
            return {name: {key: self._read_block(nested, one, (*place, key)) for key, one in items.items()}}
        document = {name: given}
        try:
            valid = _one_field_model(model, name).model_validate(
                document, context=self._draft.validation_context
            )
        except ValidationError as error:
            for fault in faults_in(document, error):
                self._report((*place, *fault.place[1:]), fault.message, fault.is_unknown_key)
            self._left_out.add(place)
            return {}
        return dict(valid)

    def _compare_keys(self, block: B, given: dict[str, Any], place: Place) -> B:
        """Run the model's cross-key validators, and return the block without the keys that fail them."""
        try:
            return block.model_validate(block)  # for an instance, pydantic runs only those validators
        except ValidationError as error:
            faults = list(faults_in(given, error))
        for within, message, _ in faults:
            if not self._is_side_effect(block, place, within):
                self._report((*place, *within), message)
        for within in {fault.place for fault in faults}:
            self._left_out.add((*place, *within))
            block = _without(block, within) if within else _independent_part(block)
        return block

    def _is_side_effect(self, block: Block, place: Place, within: Place) -> bool:
        """Whether a rule may be broken only because an invalid value was left out."""
        if within:  # a key of the config refers to something that is not there
            return within[-1] == "endpoint" and ("endpoints",) in self._left_out
        if isinstance(block, Config):  # it has no block that yields tools
            return any((key,) in self._left_out for key in plugins.names("block") + ["containers", "api"])
        keys = {one[len(place)] for one in self._left_out if one[: len(place)] == place and one != place}
        return bool(keys - _independent_keys(block))

    def _report(self, place: Place, message: str, is_unknown_key: bool = False) -> None:
        self.problems.append(Fault(place, message, is_unknown_key).as_problem(self._draft.label))


def _correct_spelling(given: dict[str, Any], known: Collection[str]) -> tuple[dict[str, Any], set[str]]:
    """Return the block with misspelt keys corrected, and the keys that were meant but stay absent.

    Only an object or a list is moved to the key that was meant. If a string were moved, a wrong guess
    could print a password as the name of a missing file.
    """
    corrected, omitted = dict(given), set()
    for key, value in given.items():
        if key not in known and (meant := closest_key(key, known)) and meant not in given:
            if isinstance(value, dict | list):
                corrected.setdefault(meant, value)
            else:
                omitted.add(meant)
    return corrected, omitted


def _build(model: type[B], values: dict[str, Any]) -> B:
    """Make a block from valid values, with a placeholder for each required one that is absent."""
    placeholders: dict[str, Any] = {
        name: _build(nested, {}) if (nested := _block_model(field)) else _PLACEHOLDER
        for name, field in model.model_fields.items()
        if field.is_required()
    }
    return cast(B, model.model_construct(**placeholders | values))


def _without(parent: Any, place: Place) -> Any:
    """Return a copy of a block, or of a map of blocks, that lacks the key at `place`."""
    key, rest = place[0], place[1:]
    if isinstance(parent, dict):
        return parent | {key: _without(parent[key], rest)}
    values = {name: getattr(parent, name) for name in parent.model_fields_set}
    name = _field_names(type(parent))[str(key)]
    value = values.pop(name)
    return _build(type(parent), values | {name: _without(value, rest)} if rest else values)


def _independent_keys(block: Block) -> set[str]:
    return _INDEPENDENT_QUERY_KEYS if isinstance(block, Query) else set()


def _independent_part(block: B) -> B:
    kept = block.model_fields_set & _independent_keys(block)
    return _build(type(block), {name: getattr(block, name) for name in kept})


def _field_names(model: type[Block]) -> dict[str, str]:
    """Map each key, as it is written in a config, to the name of its field."""
    return {field.alias or name: name for name, field in model.model_fields.items()}


@cache
def _one_field_model(model: type[Block], name: str) -> type[BaseModel]:
    field = model.model_fields[name]
    annotation: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    settings = model.model_config | {"alias_generator": None, "use_attribute_docstrings": False}
    return create_model(model.__name__, __config__=settings, **{name: annotation})


def _plain_type(field: FieldInfo) -> Any:
    """Return the field's type, with `X | None` reduced to `X`."""
    if isinstance(field.annotation, UnionType) and get_args(field.annotation)[1:] == (NoneType,):
        return get_args(field.annotation)[0]
    return field.annotation


def _as_block_model(annotation: Any) -> type[Block] | None:
    return annotation if isinstance(annotation, type) and issubclass(annotation, Block) else None


def _block_model(field: FieldInfo) -> type[Block] | None:
    """Return the model of a field that holds one block, such as `api`."""
    return _as_block_model(_plain_type(field))


def _item_model(field: FieldInfo) -> type[Block] | None:
    """Return the model of the items of a field that holds a map of blocks, such as `containers`."""
    annotation = _plain_type(field)
    return _as_block_model(get_args(annotation)[1]) if get_origin(annotation) is dict else None


def _items_of(field: FieldInfo, given: Any) -> dict[str, Any] | None:
    """Return a map's items as their model gets them, with `extends` applied. None if the map is invalid."""
    try:
        for step in field.metadata:
            if isinstance(step, BeforeValidator):
                given = step.func(given)  # type: ignore[call-arg]
    except ValueError:
        return None
    return given if isinstance(given, dict) else None
