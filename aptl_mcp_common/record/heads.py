"""The heads of the record's chains. A chain whose end was cut off looks whole, unless its head was stored."""

import json
import math
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from ..config.files import read_text
from ..errors import ConfigError
from ..files.writing import make_private_folder, replace_file
from .chain import Link, is_cut_short, link_of
from .reading import MAX_DAMAGED_LINES, lines_from_end, listed_files, reading_errors
from .stops import HEADS_FOLDER, stop_name
from .survey import Survey

MAX_HEADS_BYTES = 4 * 2**20
_FILE_TIME_MARGIN_SECONDS = 60  # a file system's clock can be coarser than ours, or behind it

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


def read_heads(folder: Path, since: datetime | None, until: datetime, trace_id: str | None = None) -> Heads:
    """Return the present heads of the chains in a record's folder. `until` should be the present time.

    The clock may have been set back since `since`. So a chain also counts if it has a line that is dated
    later, or if it ends with a line of the period's trace.
    """
    start = min(since, until).timestamp() if since else -math.inf
    survey, trace = Survey(folder), trace_id and trace_id.encode()
    paths = {
        path for path, status in listed_files(folder) if status.st_mtime >= start - _FILE_TIME_MARGIN_SECONDS
    }
    paths.update(
        block.path for block in survey.blocks if block.latest >= start or block.last.trace_id == trace
    )
    unsure = [block for block in survey.blocks_for(start, math.inf) if block.path not in paths]
    paths.update(raw.block.path for _, raw in survey.lines_in(unsure, start, math.inf))
    last: dict[str, Link] = {}
    # A chain's head may be in a file that was begun after a step of the clock.
    series = {block.series for block in survey.blocks if block.path in paths}
    for path in paths.union(block.path for block in survey.blocks if block.series in series):
        with reading_errors(path):
            if link := _last_link(Path(path)):
                last[link.chain] = max(link, last.get(link.chain, link))
    chains = {chain: f"{link.seq}:{link.hash}" for chain, link in sorted(last.items())}
    return Heads(since=since, until=until, chains=chains)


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
