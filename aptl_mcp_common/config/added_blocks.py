"""The blocks that features and plug-ins add to a config: finding each one's model, and validating with it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationError, ValidationInfo

from .. import plugins
from ..errors import ConfigError
from .base import Block, secrets_within, values_within
from .problems import UnknownBlockError, raise_conflicts
from .typed import validated
from .variables import Unset


@dataclass(frozen=True)
class AddedKey:
    """Replaces the value of a top-level key that `Config` has no field for, as a validator gets no key."""

    key: str
    value: Any
    own_keys: tuple[str, ...]


def model_of(extension: plugins.Extension) -> type[Block]:
    """Return the model of a kind of block, or raise `ConfigError` if its plug-in is broken."""
    model = getattr(extension.load(), "model", None)
    if not (isinstance(model, type) and issubclass(model, Block)):
        raise extension.broken(f"{extension.target} is not a BlockKind whose model is a Block")
    with extension.blamed():
        model.model_rebuild()
    return model


def secrets_in(key: str, given: Any) -> set[str]:
    """Return the values of a block's `Secret` fields. An invalid block has none, as it is never used."""
    with suppress(ValidationError, ConfigError):
        if extension := plugins.find("block", key):
            return set(secrets_within(validated(extension, model_of(extension), given, None)))
    return set()


def _validate(added: AddedKey, info: ValidationInfo) -> Block | None:
    try:
        if not (extension := plugins.find("block", added.key)):
            raise UnknownBlockError(dict.fromkeys([*added.own_keys, *plugins.names("block")]))
        if added.value is None:
            return None
        block: Block = validated(extension, model_of(extension), added.value, info.context)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    # Only a `Deferred` field remembers that its text is unusable. Any other would be used as it is written.
    deferred = {id(value) for _, value in values_within(block)}
    raise_conflicts(
        (place, "its value cannot be used")
        for place, value in values_within(added.value)
        if isinstance(value, Unset) and id(value) not in deferred
    )
    return block


AddedBlock = Annotated[Block | None, PlainValidator(_validate)]
