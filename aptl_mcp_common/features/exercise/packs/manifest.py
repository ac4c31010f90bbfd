"""The format of a pack: the names of its members, and the models of those that describe the others."""

import errno
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import AwareDatetime, BaseModel, FailFast, Field

from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.payloads.sizes import count_separators

FORMAT_VERSION = 1
MANIFEST = "pack.json"
EXERCISE = "exercise.json"
RECORD = "record"
RECORD_PART = "record.json"
SOURCES = "sources"
CASTS = "casts"
MAX_JSON_BYTES = 64 * 2**20
MAX_JSON_VALUES = 2_000_000
MAX_SOURCES = 100

M = TypeVar("M", bound=BaseModel)
_Texts = Annotated[list[str], FailFast()]
_Seconds = Annotated[float, Field(gt=-3e11, lt=3e11)]  # every date, but neither infinity nor NaN
_Made = Annotated[
    AwareDatetime, Field(gt=datetime(1970, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))
]


class PackError(ConfigError):
    """A pack is refused. `fault` is a clause about it."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(f"Cannot open the pack {path}: {fault}.")


def cannot_write(pack: Path, error: OSError) -> ConfigError:
    advice = " It is put together in TMPDIR, which needs room too." * (error.errno == errno.ENOSPC)
    return ConfigError(f"Cannot write {pack}: {error.strerror}.{advice}")


class PackedDamage(BaseModel, extra="forbid"):
    """A time for which a source may lack documents. An end that is `None` is open."""

    since: _Seconds | None
    until: _Seconds | None
    reason: str


class PackedReading(BaseModel, extra="forbid"):
    """The period that a source was asked for, and what went wrong."""

    since: _Seconds
    until: _Seconds
    failures: _Texts
    notes: _Texts
    damage: Annotated[list[PackedDamage], FailFast()]
    damaged_places: Annotated[int, Field(ge=0, lt=2**63)]


class PackedSource(BaseModel, extra="forbid"):
    """A source of alerts, with nothing of how it was reached."""

    name: str
    is_live: bool
    maps: _Texts
    """The text of each of the operator's maps."""


class Versioned(BaseModel):
    """All that the manifest of every version has."""

    version: int


class Manifest(Versioned, extra="forbid"):
    """What a pack holds."""

    made: _Made
    exercise: str
    round: Annotated[int, Field(ge=1)]
    start: AwareDatetime
    events: int
    roster: _Texts
    sources: Annotated[list[PackedSource], Field(min_length=1, max_length=MAX_SOURCES), FailFast()]
    files: dict[str, str]
    """The SHA-256 of every other member, by its name."""


def read_member(pack: Path, folder: Path, name: str, model: type[M]) -> M:
    """Return a JSON member of a pack that was unpacked in a folder, or raise `PackError`."""
    try:
        with (folder / name).open("rb") as file:
            content = file.read(MAX_JSON_BYTES + 1)
    except OSError:
        raise PackError(pack, f"it lacks {name}") from None
    if len(content) > MAX_JSON_BYTES or count_separators(content) > MAX_JSON_VALUES:
        limits = f"{MAX_JSON_BYTES:,} bytes or {MAX_JSON_VALUES:,} values"
        raise PackError(pack, f"its {name} is past the limit of {limits}")
    try:
        return model.model_validate(json.loads(content))  # pydantic's parser refuses half of a character
    except (ValueError, RecursionError):
        raise PackError(pack, f"its {name} is not as the format has it") from None


def write_member(folder: Path, name: str, value: BaseModel) -> None:
    (folder / name).write_text(json.dumps(value.model_dump(mode="json"), indent=1) + "\n")
