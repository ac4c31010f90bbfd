"""The base of every config model, and the field types that the models share."""

import os.path
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetJsonSchemaHandler,
    SecretStr,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import CoreSchema

from ..errors import ToolError
from .problems import UnknownKey
from .variables import Inherited, Sourced, Unset, unset_within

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
        from .docstrings import field_docstrings

        schema = handler(core)
        keys = handler.resolve_ref_schema(schema)["properties"]
        for model in cls.__mro__[: cls.__mro__.index(Block)]:
            for name, text in field_docstrings(model).items():
                if (field := cls.model_fields.get(name)) and (key := field.alias or name) in keys:
                    keys[key].setdefault("description", text)
        return schema

    @model_validator(mode="before")
    @classmethod
    def _mark_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict) or cls.model_config.get("extra") != "forbid":
            return given
        known = tuple(field.alias or name for name, field in cls.model_fields.items())
        return {key: value if key in known else UnknownKey(known) for key, value in given.items()}

    @cached_property
    def unset(self) -> dict[str, tuple[str, ...]]:
        """The names of the unset variables, by the key that needs them. Maps of blocks are not searched."""
        return {key: text.names for key, text in self._unset_texts("")}

    @property
    def refusal(self) -> tuple[str, str] | None:
        """The first key whose value may not be used, with the reason, if there is such a key."""
        return next(((key, text.refusal) for key, text in self._unset_texts("") if text.refusal), None)

    def _unset_texts(self, prefix: str) -> Iterator[tuple[str, Unset]]:
        for name, field in type(self).model_fields.items():
            key, value = prefix + (field.alias or name), getattr(self, name)
            yield from value._unset_texts(f"{key}.") if isinstance(value, Block) else unset_within(value, key)

    def require_variables(self) -> None:
        """Raise `ToolError` if this block needs a variable that is not set, or has a refused value."""
        if self.unset:
            if refusal := self.refusal:
                raise ToolError(refusal[1])
            needs = "; ".join(f"{key} needs {', '.join(names)}" for key, names in self.unset.items())
            raise ToolError(
                f"A variable is not set: {needs}. The operator sets it in the environment or in a "
                ".env file, and restarts the server."
            )


def secrets_within(value: object) -> Iterator[str]:
    """Yield the value of every `Secret` field in a block, and in the blocks below it."""
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, Block):
        for name in type(value).model_fields:
            yield from secrets_within(getattr(value, name))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from secrets_within(item)
