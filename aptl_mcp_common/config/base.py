"""The base of every config model, and the field types that the models share."""

import ast
import inspect
import os.path
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    SecretStr,
    TypeAdapter,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from ..errors import ToolError
from .problems import Place, UnknownKey
from .variables import Inherited, Sourced, Unset

T = TypeVar("T")


def _keep_unset(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, Unset):
        return value
    valid = validate(value)
    if isinstance(value, bool) and not isinstance(valid, bool):  # pydantic would read true as 1
        raise ValueError("should be a number")
    if isinstance(value, Sourced):  # pydantic has made a plain string of it
        return SecretStr(value) if isinstance(valid, SecretStr) else value
    return valid


def _collect_secret(secret: SecretStr, info: ValidationInfo) -> SecretStr:
    """Tell the loader of this secret, so that it can redact its errors if the config is refused."""
    if secrets := (info.context or {}).get("secrets"):
        secrets.add(secret.get_secret_value())
    return secret


def folder_of(given: object, info: ValidationInfo) -> Path:
    """Return the folder of the config that a value is written in."""
    own: Path = (info.context or {}).get("folder", Path.cwd())
    return given.folder if isinstance(given, Inherited) else own


def _from_config_folder(given: Any, as_path: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Path:
    path: Path = as_path(given)
    if re.search(r"[\x00-\x1f]", str(path)):
        raise ValueError(r"holds an escape such as \n or \t. Write the path with / between its folders")
    return folder_of(given, info) / os.path.expanduser(path)  # noqa: PTH111 - as in `absolute`


Deferred = Annotated[T, WrapValidator(_keep_unset)]
"""A field whose variable may be unset without stopping the server from starting.

The field then holds an `Unset`, whatever its declared type, so call `require_variables` before reading it.
"""

Blank = BeforeValidator(lambda value: None if value == "" else value)
"""Treats an empty string as no value, so that `${NAME:-}` makes a key optional."""

Secret = Annotated[SecretStr, AfterValidator(_collect_secret)]

LocalPath = Annotated[Path, WrapValidator(_from_config_folder)]
"""A local path. `~` is expanded, and a relative path is resolved against the config's folder."""


@dataclass(frozen=True)
class BuiltOnUse:
    """Marks a field whose validator is built when a config first has the key, as that takes milliseconds."""

    annotation: Any
    """The field's type again. pydantic would hand it over without its validators."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        adapter = cache(lambda: TypeAdapter(self.annotation))
        return core_schema.with_info_plain_validator_function(
            lambda given, info: adapter().validate_python(given, context=info.context),
            metadata={"adapter": adapter},
        )

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        adapter = core["metadata"]["adapter"]()
        adapter.rebuild()
        return handler(adapter.core_schema)


class Block(BaseModel):
    """The base class of every part of a config. A block is immutable, and rejects unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        hide_input_in_errors=True,
        defer_build=True,
    )

    @classmethod
    def __get_pydantic_json_schema__(cls, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Describe each key with its field's docstring."""
        schema = handler(core)
        keys = handler.resolve_ref_schema(schema)["properties"]
        for model in cls.__mro__[: cls.__mro__.index(Block)]:
            for name, text in _field_docstrings(model).items():
                if (key := keys_of(cls).get(name)) in keys:
                    keys[key].setdefault("description", text)
        return schema

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict) or cls.model_config.get("extra") != "forbid":
            return given
        known = tuple(keys_of(cls).values())
        return {key: value if key in known else UnknownKey(known) for key, value in given.items()}

    @cached_property
    def unset(self) -> dict[str, tuple[str, ...]]:
        """The names of the unset variables, by the key that needs them."""
        return {key: text.names for key, text in self._unset_texts("")}

    @property
    def refusal(self) -> tuple[str, str] | None:
        """The first key whose value may not be used, with the reason, if there is such a key."""
        return next(((key, text.refusal) for key, text in self._unset_texts("") if text.refusal), None)

    def _unset_texts(self, prefix: str) -> Iterator[tuple[str, Unset]]:
        for place, value in values_within(self, stop_at=Block):
            key = prefix + ".".join(map(str, place))
            if isinstance(value, Block):
                yield from value._unset_texts(f"{key}.")
            elif isinstance(value, Unset):
                yield key, value

    def require_variables(self) -> None:
        """Raise `ToolError` if this block needs a variable that is not set, or has a refused value."""
        if self.unset:
            raise self.unset_error()

    def unset_error(self) -> ToolError:
        """Return the error for a call that needs the keys in `unset`."""
        if refusal := self.refusal:
            return ToolError(refusal[1])
        needs = "; ".join(f"{key} needs {', '.join(names)}" for key, names in self.unset.items())
        return ToolError(
            f"A variable is not set: {needs}. The operator sets it in the environment or in a "
            ".env file, and restarts the server."
        )


def keys_of(model: type[BaseModel]) -> dict[str, str]:
    """Return the key under which a config has each field of a model, by the field's name."""
    aliases = {name: field.validation_alias for name, field in model.model_fields.items()}
    return {name: alias if isinstance(alias, str) else name for name, alias in aliases.items()}


def secrets_within(block: Block) -> Iterator[str]:
    """Yield the value of every `Secret` field in a block, and in the blocks below it."""
    return (value.get_secret_value() for _, value in values_within(block) if isinstance(value, SecretStr))


def values_within(
    parent: object, place: Place = (), stop_at: type | tuple[()] = ()
) -> Iterator[tuple[Place, Any]]:
    """Yield each value below a block or a JSON value, with its place. A `stop_at` is not looked into."""
    for key, value in _items_of(parent):
        yield (*place, key), value
        if not isinstance(value, stop_at):
            yield from values_within(value, (*place, key), stop_at)


def _items_of(parent: object) -> Iterable[tuple[str | int, Any]]:
    if parent is None or isinstance(parent, str | int):  # most values are, and the tests below are slow
        return ()
    if isinstance(parent, BaseModel):
        declared = {key: getattr(parent, name) for name, key in keys_of(type(parent)).items()}
        return (declared | (parent.model_extra or {})).items()
    if isinstance(parent, Mapping):
        return parent.items()
    if is_dataclass(parent):
        return [(field.name, getattr(parent, field.name)) for field in fields(parent)]
    return enumerate(parent) if isinstance(parent, list | tuple | set | frozenset) else ()


def _field_docstrings(model: type) -> dict[str, str]:
    """Return the docstring of each field that the class itself declares, by the field's name.

    pydantic can read them as each model is defined, but that slows every start. Only the schema needs them.
    """
    docstrings = {}
    try:
        (definition,) = ast.parse(dedent(inspect.getsource(model))).body
    except (OSError, TypeError):  # a plug-in's model may be made at run time
        return {}
    for statements in pairwise(ast.iter_child_nodes(definition)):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                docstrings[name] = inspect.cleandoc(text)
    return docstrings
