"""Writes records to a store, with their links and indexes, in one transaction: a bad file changes nothing."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from urllib.parse import quote

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.text.catalogue_ids import cve_id_of, cve_number, cves_in

from .documents import documents_at
from .records import Record, Source, unique, utc_now
from .search import phrase
from .store import EXAMPLES_PER_KEY, Database, content_hash, encode_record, open_for_writing, records_of

Progress = Callable[[str], None]

_PROGRESS_INTERVAL = 500
_PRODUCT_PREFIX_CHARS = 120


def _no_progress(message: str) -> None:
    """Ignore a progress message."""


@dataclass
class ImportCounts:
    """How many records an import read and how many it changed, for each source."""

    read: Counter[Source] = field(default_factory=Counter)
    changed: Counter[Source] = field(default_factory=Counter)

    def __str__(self) -> str:
        return "\n".join(
            f"{one}: {self.read[one]:,} read, {self.changed[one]:,} changed" for one in self.read
        )


def import_files(store: Path, paths: Iterable[Path], progress: Progress = _no_progress) -> ImportCounts:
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


def save(store: Path, batches: Iterable[list[Record]], progress: Progress = _no_progress) -> ImportCounts:
    """Write batches of records to the store in one transaction.

    A batch is either a whole catalogue, which replaces the stored one, or CVEs, which are added to the stored
    ones.
    """
    counts = ImportCounts()
    with open_for_writing(store) as db:
        writer = Writer(db)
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
        writer.finish(progress)
    return counts


def note_refresh(db: Database, source: Source, *, failed: bool = False) -> None:
    """Record an attempt to refresh a source, and change the store's generation marker."""
    db.execute(
        "INSERT INTO refreshes VALUES (?1, ?2, iif(?3, NULL, ?2), ?3) ON CONFLICT(source) DO UPDATE "
        "SET attempted_at = ?2, succeeded_at = iif(?3, succeeded_at, ?2), failed = ?3",
        [source, utc_now(), failed],
    )
    db.execute("UPDATE generation SET mark = randomblob(16)")


class Writer:
    """Adds and removes records inside a transaction. CVEs are not searchable until `finish` is called."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._cves_to_index: set[int] = set()
        self._entries_changed = False

    def replace_source(self, records: Sequence[Record]) -> int:
        """Replace a catalogue with these records. Returns how many were added, changed or removed."""
        source, kept = records[0].source, {record.id for record in records}
        stored = self._db.execute("SELECT id FROM records WHERE source = ?", [source]).fetchall()
        removed = [record_id for (record_id,) in stored if record_id not in kept]
        for record_id in removed:
            self.remove(source, record_id)
        return len(removed) + sum(map(self.put, records))

    def put(self, record: Record) -> bool:
        """Store a record. Returns False if the store already has it, or has a later revision of the CVE."""
        digest = content_hash(record)
        if old := self._db.execute(
            "SELECT hash, updated FROM records WHERE id = ? AND source = ?", [record.id, record.source]
        ).fetchone():
            if old[0] == digest or (record.source == "cve" and (old[1] or "") > (record.updated or "")):
                return False
            self.remove(record.source, record.id)
        key = self._db.execute(
            "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            [record.id, record.source, record.status, record.updated, digest, encode_record(record)],
        ).lastrowid
        assert key is not None
        self._db.executemany(
            "INSERT OR IGNORE INTO links VALUES (?, ?, ?, ?)",
            [(target, relation, record.source, record.id) for relation, target in _links_of(record)],
        )
        if record.source in ("cve", "kev"):
            self._cves_to_index.add(cve_number(record.id))
        elif record.status == "live":
            self._index_entry(key, record)
        return True

    def remove(self, source: Source, record_id: str) -> None:
        """Delete a record with its links and index entries, if it exists."""
        run = self._db.execute
        run("DELETE FROM links WHERE source = ? AND id = ?", [source, record_id])
        found = run("SELECT key FROM records WHERE source = ? AND id = ?", [source, record_id]).fetchall()
        for (key,) in found:
            run("DELETE FROM records WHERE key = ?", [key])
            if source in ("cve", "kev"):
                self._cves_to_index.add(cve_number(record_id))
                continue
            self._entries_changed = True
            run("DELETE FROM entry_facts WHERE key = ?", [key])
            run("DELETE FROM entry_text WHERE rowid = ?", [key])
            first = key * EXAMPLES_PER_KEY
            run("DELETE FROM example_text WHERE rowid >= ? AND rowid < ?", [first, first + EXAMPLES_PER_KEY])

    def finish(self, progress: Progress = _no_progress) -> None:
        """Index the CVEs that changed, and compact the indexes that changed a lot."""
        # FTS5 starts a new segment for each row that comes out of order, so CVEs are indexed last.
        numbers = sorted(self._cves_to_index)
        for number in numbers:
            if self._db.execute("DELETE FROM cve_facts WHERE number = ?", [number]).rowcount:
                self._db.execute("DELETE FROM cve_text WHERE rowid = ?", [number])
        for done, number in enumerate(numbers):
            if not done % _PROGRESS_INTERVAL:
                progress(f"Indexed {done:,} of {len(numbers):,} CVEs")
            self._index_cve(number)
        (total,) = self._db.execute("SELECT count(*) FROM cve_facts").fetchone()
        tables = ["entry_text", "example_text"] if self._entries_changed else []
        for table in tables + (["cve_text"] if len(numbers) > total / 2 else []):
            progress("Compacting the index")
            self._db.execute(f"INSERT INTO {table}({table}) VALUES ('optimize')")

    def _index_entry(self, key: int, record: Record) -> None:
        self._entries_changed = True
        details = record.details
        names = [record.name, *details.get("also_called", [])]
        nicknames = re.findall(r"\('(.+)'\)", record.name)  # Improper ... ('SQL Injection')
        more = [details.get("background", ""), details.get("chapter", ""), *details.get("tactics", [])]
        self._db.execute(
            "INSERT INTO entry_facts VALUES (?, ?, ?, ?, ?)",
            [key, record.id, record.source, ",".join(map(phrase, names + nicknames)), len(record.examples)],
        )
        self._db.execute(
            "INSERT INTO entry_text(rowid, name, description, more) VALUES (?, ?, ?, ?)",
            [key, "\n".join(names), record.description, "\n".join([*more, *record.examples])],
        )
        self._db.executemany(
            "INSERT INTO example_text(rowid, example) VALUES (?, ?)",
            enumerate(record.examples, key * EXAMPLES_PER_KEY),
        )

    def _index_cve(self, number: int) -> None:
        found = records_of(self._db, cve_id_of(number))
        records = list(found.values())
        if not records or records[0].is_retired:
            return
        score = records[0].details.get("cvss", {}).get("score")
        self._db.execute("INSERT INTO cve_facts VALUES (?, ?, ?)", [number, score, "kev" in found])
        self._db.execute(
            "INSERT INTO cve_text(rowid, title, products, description) VALUES (?, ?, ?, ?)",
            [
                number,
                "\n".join(record.name for record in records),
                # Many records name their product only at the start of the description.
                "\n".join(_product_names(records)) or records[0].description[:_PRODUCT_PREFIX_CHARS],
                "\n".join(record.description for record in records),
            ],
        )


def _product_names(records: Iterable[Record]) -> list[str]:
    names = []
    for record in records:
        for entry in record.details.get("affected", [record.details]):
            # Vendors also list products that the flaw does not affect.
            statuses = {
                entry.get("defaultStatus"),
                *(version.get("status") for version in entry.get("versions", [])),
            }
            if statuses != {"unaffected"}:
                names += [
                    f"{entry.get('vendor', '')} {entry.get('product', '')}".strip(),
                    entry.get("package", ""),
                ]
                names += entry.get("cpes", [])
    return unique(names)


def _links_of(record: Record) -> Iterator[tuple[str, str]]:
    for relation, targets in record.links.items():
        yield from ((relation, target) for target in targets)
    text = json.dumps([record.name, record.description, record.details, record.examples], ensure_ascii=False)
    yield from (("mentions", cve_id) for cve_id in cves_in(text) if cve_id != record.id)
