"""Imports catalogue files into a store in one transaction, so that a bad file changes nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from urllib.parse import quote

from aptl_mcp_common.errors import ToolError

from .documents import documents_at
from .records import Record, Source, utc_now
from .store import open_for_writing
from .writer import Progress, no_progress, note_refresh, open_writer

_PROGRESS_INTERVAL = 500


@dataclass
class ImportCounts:
    """How many records an import read and how many it changed, for each source."""

    read: Counter[Source] = field(default_factory=Counter)
    changed: Counter[Source] = field(default_factory=Counter)

    def __str__(self) -> str:
        return "\n".join(
            f"{one}: {self.read[one]:,} read, {self.changed[one]:,} changed" for one in self.read
        )


def import_files(store: Path, paths: Iterable[Path], progress: Progress = no_progress) -> ImportCounts:
    """Import files and folders. Raises `ToolError`, and imports nothing, if any of them cannot be read."""

    def batches() -> Iterator[list[Record]]:
        for path in paths:
            progress(f"Reading {path}")
            for document in documents_at(path):
                # Agents see this URL, so it has the file's name but not the operator's folders.
                yield mark_retrieved(
                    document.records, f"file:{quote(PurePath(document.name).name, errors='replace')}"
                )

    try:
        return save(store, batches(), progress)
    except ToolError as error:
        raise ToolError(f"{error} Nothing was imported.") from None


def mark_retrieved(records: Iterable[Record], url: str) -> list[Record]:
    """Return copies of the records, marked as retrieved from `url` just now."""
    time = utc_now()
    return [replace(record, retrieved_from=url, retrieved_at=time) for record in records]


def save(store: Path, batches: Iterable[list[Record]], progress: Progress = no_progress) -> ImportCounts:
    """Write batches of records to the store in one transaction.

    A batch is either a whole catalogue, which replaces the stored one, or CVEs, which are added to the stored
    ones.
    """
    counts = ImportCounts()
    with open_for_writing(store) as db, open_writer(db, progress) as writer:
        for records in batches:
            source = records[0].source
            counts.read[source] += len(records)
            if source != "cve":
                counts.changed[source] += writer.replace_source(records)
                continue
            counts.changed[source] += sum(map(writer.put, records))
            if not counts.read[source] % _PROGRESS_INTERVAL:
                progress(f"Read {counts.read[source]:,} CVEs")
        for source in counts.read:
            note_refresh(db, source)
    return counts
