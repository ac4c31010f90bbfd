"""The heads of the record's chains. A chain whose end was cut off looks whole, unless its head was stored."""

import json
from datetime import datetime, timedelta
from itertools import islice, takewhile
from pathlib import Path
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from ..config.files import read_text
from ..errors import ConfigError
from ..files.writing import make_private_folder, replace_file
from .chain import Link, is_cut_short, link_of
from .reading import (
    MAX_DAMAGED_LINES,
    lines_from_end,
    lines_from_start,
    reading_errors,
    record_files,
    second_of,
)
from .stops import HEADS_FOLDER, stop_name

MAX_HEADS_BYTES = 4 * 2**20
_FILE_TIME_MARGIN = timedelta(minutes=1)  # a file system's clock can be coarser than ours, or behind it

_ChainId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
_Head = Annotated[str, Field(pattern=r"^[1-9][0-9]{0,17}:[0-9a-f]{64}$")]


class Heads(BaseModel, extra="forbid", frozen=True):
    """The last line of each chain that was written to during a period."""

    since: AwareDatetime | None = None
    until: AwareDatetime
    chains: dict[_ChainId, _Head]
    """The `seq` and `hash` of the last line, joined by a colon, by the chain's id."""

    def links(self) -> dict[str, Link]:
        parts = {chain: head.split(":") for chain, head in self.chains.items()}
        return {chain: Link(chain, int(seq), digest) for chain, (seq, digest) in parts.items()}


def read_heads(folder: Path, since: datetime | None, until: datetime) -> Heads:
    """Return the present heads of the chains in a record's folder. `until` should be the present time."""
    last: dict[str, Link] = {}
    for path in record_files(folder):
        link = None
        with reading_errors(path):
            if not since or _was_written_since(path, since):
                link = _last_link(path)
        if link:
            last[link.chain] = max(link, last.get(link.chain, link))
    chains = {chain: f"{link.seq}:{link.hash}" for chain, link in last.items()}
    return Heads(since=since, until=until, chains=chains)


def _was_written_since(path: Path, since: datetime) -> bool:
    if path.stat().st_mtime >= (since - _FILE_TIME_MARGIN).timestamp():
        return True
    # The clock may have been set back before the file's last line was written.
    with path.open("rb") as file:
        times = takewhile(bool, (second_of(line) for _, line in lines_from_start(file)))
        return max(times, default=b"") >= second_of(since)


def _last_link(path: Path) -> Link | None:
    lines = islice(lines_from_end(path, with_unfinished=True), MAX_DAMAGED_LINES)
    return next((link for line in lines if (link := link_of(line)) and not is_cut_short(line)), None)


def store_heads(folder: Path, heads: Heads) -> None:
    """Keep a copy of the heads beside the record, where `audit --verify` finds it by itself."""
    path = folder / HEADS_FOLDER / f"{stop_name(heads.until)}.json"
    try:
        make_private_folder(path.parent)
        replace_file(path, json.dumps(heads.model_dump(mode="json"), indent=2) + "\n")
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def stored_heads(folder: Path) -> dict[Path, Heads]:
    """Return the heads that are stored in a record's folder or below it, by their file."""
    found = {}
    for path in sorted(folder.rglob(f"{HEADS_FOLDER}/*.json")):
        try:
            found[path] = Heads.model_validate_json(read_text(path, MAX_HEADS_BYTES))
        except ValidationError:
            raise ConfigError(
                f"{path} should hold the heads of the record's chains, but is damaged."
            ) from None
    return found
