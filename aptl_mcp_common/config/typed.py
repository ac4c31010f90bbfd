"""Blocks whose model an extension provides. A top-level key names it, or a `type`, as in an `auth` block."""

import builtins
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, is_dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin, get_type_hints

from pydantic import (
    BaseModel,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    PlainValidator,
    RootModel,
    SecretStr,
    ValidationError,
    ValidationInfo,
)
from pydantic_core import CoreSchema, PydanticKnownError, core_schema

from .. import plugins
from ..errors import ConfigError, ToolError
from ..redaction.secrets import Secrets
from .base import Block, keys_of, secrets_within, values_within
from .problems import Place, UnknownBlockError, raise_conflicts
from .variables import Unset

ADDRESS = "address"
"""Marks the type of a key that holds a URL, as the block's credentials may be sent there."""
_STATEMENT = "protected_network"  # the guards read it and advise it, whether or not a plug-in declares it


class TypedBlock(Block):
    """The base of one kind of extension. Each subclass of that base is the model of one `type`."""

    extension_kind: ClassVar[str]
    type: str
    """The name of the type. `aptl-mcp plugins` lists those that are installed."""

    def __hash__(self) -> int:
        """The keys are left out, since a plug-in's may hold lists."""
        return hash(self.type)

    @classmethod
    def model_named(cls, name: str) -> "builtins.type[Any] | None":
        """Return the model of a type, if there is one. Raise `ConfigError` if its plug-in is broken."""
        extension = plugins.find(cls.extension_kind, name)
        return extension and cls.model_of(extension)

    @classmethod
    def model_of(cls, extension: plugins.Extension) -> "builtins.type[Any]":
        """Return an extension's model, or raise `ConfigError` if it is no complete subclass of this."""
        model = _built_model(extension, extension.load(), cls, f"a subclass of {cls.__name__}")
        if missing := model.__abstractmethods__:
            raise extension.broken(f"it lacks the method {', '.join(sorted(missing))}")
        return model

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Guard a call of this block's own methods, as `Extension.blamed` does, with a `ToolError`."""
        extension = plugins.find(self.extension_kind, self.type)
        if not extension or extension.is_ours:
            yield
            return
        with Secrets(*secrets_within(self)).activate(), extension.blamed(ToolError):
            yield


@dataclass(frozen=True)
class ByType:
    """Marks a field, as in `Annotated[Auth, ByType()]`, whose value is validated by the model that it names.

    Only that model is imported and built. A JSON Schema has our own types, and those of the installed
    plug-ins if its generator has a true `with_plugins`. It allows any keys for any other type.
    """

    def __get_pydantic_core_schema__(self, base: type[TypedBlock], _: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda given, info: validate_by_type(base, given, info), metadata={"base": base}
        )

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        base: type[TypedBlock] = core["metadata"]["base"]
        generator = handler.generate_json_schema  # type: ignore[attr-defined]
        names = [one.name for one in plugins.ours(base.extension_kind)]
        options = {}
        for name in plugins.names(base.extension_kind) if getattr(generator, "with_plugins", 0) else names:
            with suppress(ConfigError):  # a broken plug-in is left out
                model: Any = base.model_named(name)
                schema = generator.generate_inner(model.__pydantic_core_schema__)
                options[name] = schema | {"properties": {"type": {"const": name}}}
        other = {"type": "string", "not": {"enum": list(options)}}
        of_plugin = {"type": "object", "properties": {"type": other}, "required": ["type"]}
        return {"anyOf": [*options.values(), of_plugin]}


def validate_by_type(base: type[TypedBlock], given: Any, info: ValidationInfo) -> Any:
    """Validate a block with the model that its `type` names."""
    if isinstance(given, base):
        return given
    if not isinstance(given, Mapping):
        raise PydanticKnownError("model_attributes_type")
    if "type" not in given:
        raise PydanticKnownError("union_tag_not_found", {"discriminator": "'type'"})
    try:
        if not (extension := plugins.find(base.extension_kind, name := str(given["type"]))):
            choices = ", ".join(map(repr, plugins.names(base.extension_kind)))
            context = {"discriminator": "'type'", "tag": name, "expected_tags": choices}
            raise PydanticKnownError("union_tag_invalid", context)
        return _validated(extension, base.model_of(extension), dict(given), info.context)
    except ConfigError as error:
        raise_conflicts([(("type",), str(error))])


@dataclass(frozen=True)
class AddedKey:
    """Replaces the value of a top-level key that `Config` has no field for, as a validator gets no key."""

    key: str
    value: Any
    own_keys: tuple[str, ...]


def block_model(extension: plugins.Extension) -> type[Block]:
    """Return the model of a kind of block, or raise `ConfigError` if its plug-in is broken."""
    model = getattr(extension.load(), "model", None)
    return _built_model(extension, model, Block, "a BlockKind whose model is a Block")


def _validate_added(added: AddedKey, info: ValidationInfo) -> Block | None:
    try:
        if not (extension := plugins.find("block", added.key)):
            raise UnknownBlockError(dict.fromkeys([*added.own_keys, *plugins.names("block")]))
        if added.value is None:
            return None
        return _validated(extension, block_model(extension), added.value, info.context)
    except ConfigError as error:
        raise ValueError(str(error)) from None


AddedBlock = Annotated[Any, PlainValidator(_validate_added)]


def _built_model(extension: plugins.Extension, model: Any, base: type[Block], wanted: str) -> type[Any]:
    """Return an extension's model, or raise `ConfigError` if it is no usable subclass of `base`."""
    if not (isinstance(model, type) and issubclass(model, base)):
        raise extension.broken(f"{extension.target} is not {wanted}")
    with extension.building():
        model.model_rebuild()
    return model


def _validated(extension: plugins.Extension, model: type[Block], given: Any, context: Any) -> Block:
    """Validate a value with an extension's model. If its code fails, raise `ConfigError` with its name."""
    if extension.is_ours:
        return model.model_validate(given, context=context)
    if extension.kind != "auth" and isinstance(given, dict) and _STATEMENT not in model.model_fields:
        given = {key: value for key, value in given.items() if key != _STATEMENT}
    # The model's own validators may quote a secret before its field has been reached.
    secrets = (context or {}).get("secrets") or Secrets()
    secrets.add(*texts_of_type(model, given, SecretStr).values())
    with secrets.activate(), extension.building(but=(ValidationError,)):
        block = model.model_validate(given, context=context)
    # Only a `Deferred` field remembers that its text is unusable. Any other would be used as it is written.
    deferred = {id(value) for _, value in values_within(block)}
    raise_conflicts(
        (place, value.refusal or f"the variable {' or '.join(value.names)} is not set")
        for place, value in values_within(given)
        if isinstance(value, Unset) and id(value) not in deferred
    )
    return block


def texts_of_type(model: type[Block], block: object, wanted: object) -> dict[Place, str]:
    """Return the texts of a block, valid or not, whose declared type has the class or mark `wanted`."""
    texts = ((place, text) for place, text in values_within(block) if isinstance(text, str) and text)
    return {place: text for place, text in texts if wanted in _declared_along(model, place)}


def _declared_along(annotation: Any, place: Place, seen: tuple[Any, ...] = ()) -> Iterator[Any]:
    """Yield the classes and marks that a type declares for a place within its value."""
    parts = get_args(annotation)
    if (named := _type_behind(get_origin(annotation) or annotation)) and (named, place) not in seen:
        inner, rest, seen = (named, *parts), place, (*seen, (named, place))  # it may refer to itself
    elif not place or get_origin(annotation) in (Annotated, Union, UnionType):
        inner, rest = parts, place
    elif keys := _types_by_key(annotation) if isinstance(annotation, type) else None:
        inner, rest = (keys.get(place[0]),), place[1:]
    else:  # a list or a dict
        inner, rest = parts, place[1:]
    yield annotation
    for one in inner:
        yield from _declared_along(one, rest, seen)


def _type_behind(name: Any) -> Any:
    """Return the type that a `RootModel`, a `NewType` or a type alias stands for, or else `None`."""
    if isinstance(name, type) and issubclass(name, RootModel):
        return name.model_fields["root"].rebuild_annotation()
    return getattr(name, "__supertype__", None) or getattr(name, "__value__", None)


@cache
def _types_by_key(model: type) -> dict[Any, Any]:
    if issubclass(model, BaseModel):
        return {key: model.model_fields[name].rebuild_annotation() for name, key in keys_of(model).items()}
    has_keys = is_dataclass(model) or issubclass(model, dict)  # a TypedDict is a dict
    return get_type_hints(model, include_extras=True) if has_keys else {}
