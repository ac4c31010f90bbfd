"""Brings files into a store, all of them or none."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from urllib.parse import quote

from .records import Record, Source, now
from .store import writing
from .unpacking import documents_at
from .writing import Progress, changing, note_refresh, silent

_STEP = 500


@dataclass
class Outcome:
    read: Counter[Source] = field(default_factory=Counter)
    changed: Counter[Source] = field(default_factory=Counter)


def import_files(store: Path, paths: Iterable[Path], progress: Progress = silent) -> Outcome:
    def batches() -> Iterator[list[Record]]:
        for path in paths:
            progress(f"Reading {path}")
            for document in documents_at(path):
                # Agents read this, and have no use for the operator's folders.
                yield retrieved(
                    document.records, f"file:{quote(PurePath(document.name).name, errors='replace')}"
                )

    return save(store, batches(), progress)


def retrieved(records: Iterable[Record], url: str) -> list[Record]:
    time = now()
    return [replace(record, retrieved_from=url, retrieved_at=time) for record in records]


def save(store: Path, batches: Iterable[list[Record]], progress: Progress = silent) -> Outcome:
    """Each batch is a whole catalogue, which replaces the stored one, or CVEs, which join the others."""
    outcome = Outcome()
    with writing(store) as db, changing(db, progress) as writer:
        for records in batches:
            source = records[0].source
            outcome.read[source] += len(records)
            if source != "cve":
                outcome.changed[source] += writer.replace_source(records)
                continue
            outcome.changed[source] += sum(map(writer.put, records))
            if not outcome.read[source] % _STEP:
                progress(f"Read {outcome.read[source]:,} CVEs")
        for source in outcome.read:
            note_refresh(db, source)
    return outcome
