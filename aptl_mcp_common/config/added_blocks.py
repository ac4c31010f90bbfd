"""The blocks that features and plug-ins add to a config: finding each one's model, and validating with it."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo

from .. import plugins
from ..errors import ConfigError
from .base import Block
from .problems import UnknownBlockError
from .typed import built_model, validated


@dataclass(frozen=True)
class AddedKey:
    """Replaces the value of a top-level key that `Config` has no field for, as a validator gets no key."""

    key: str
    value: Any
    own_keys: tuple[str, ...]


def model_of(extension: plugins.Extension) -> type[Block]:
    """Return the model of a kind of block, or raise `ConfigError` if its plug-in is broken."""
    model = getattr(extension.load(), "model", None)
    return built_model(extension, model, Block, "a BlockKind whose model is a Block")


def _validate(added: AddedKey, info: ValidationInfo) -> Block | None:
    try:
        if not (extension := plugins.find("block", added.key)):
            raise UnknownBlockError(dict.fromkeys([*added.own_keys, *plugins.names("block")]))
        if added.value is None:
            return None
        return validated(extension, model_of(extension), added.value, info.context)
    except ConfigError as error:
        raise ValueError(str(error)) from None


AddedBlock = Annotated[Any, PlainValidator(_validate)]
