"""Puts records into a store, and keeps its links and its search indexes true to them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from .ids import cve_id_of, cve_number, cves_in
from .records import Record, Source, distinct, now
from .search import phrase
from .store import EXAMPLES_PER_KEY, Database, content_hash, packed, records_of

Progress = Callable[[str], None]

_STEP = 500
_OPENING = 120


def silent(message: str) -> None:
    pass


@contextmanager
def changing(db: Database, progress: Progress = silent) -> Iterator["Writer"]:
    writer = Writer(db)
    yield writer
    writer.finish(progress)


def note_refresh(db: Database, source: Source, *, failed: bool = False) -> None:
    db.execute(
        "INSERT INTO refreshes VALUES (?1, ?2, iif(?3, NULL, ?2), ?3) ON CONFLICT(source) DO UPDATE "
        "SET attempted_at = ?2, succeeded_at = iif(?3, succeeded_at, ?2), failed = ?3",
        [source, now(), failed],
    )
    db.execute("UPDATE generation SET mark = randomblob(16)")


class Writer:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._cves_to_index: set[int] = set()
        self._entries_changed = False

    def replace_source(self, records: Sequence[Record]) -> int:
        """Make these the whole of their catalogue. Returns how many records changed or went."""
        source, kept = records[0].source, {record.id for record in records}
        stored = self._db.execute("SELECT id FROM records WHERE source = ?", [source]).fetchall()
        gone = [record_id for (record_id,) in stored if record_id not in kept]
        for record_id in gone:
            self.remove(source, record_id)
        return len(gone) + sum(map(self.put, records))

    def put(self, record: Record) -> bool:
        """False if the store already has it, or for a CVE has a later revision."""
        digest = content_hash(record)
        if old := self._db.execute(
            "SELECT hash, updated FROM records WHERE id = ? AND source = ?", [record.id, record.source]
        ).fetchone():
            if old[0] == digest or (record.source == "cve" and (old[1] or "") > (record.updated or "")):
                return False
            self.remove(record.source, record.id)
        key = self._db.execute(
            "INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            [record.id, record.source, record.status, record.updated, digest, packed(record)],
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

    def finish(self, progress: Progress) -> None:
        # FTS5 starts a new segment for each row that comes out of order, so CVEs are indexed last.
        numbers = sorted(self._cves_to_index)
        for number in numbers:
            if self._db.execute("DELETE FROM cve_facts WHERE number = ?", [number]).rowcount:
                self._db.execute("DELETE FROM cve_text WHERE rowid = ?", [number])
        for done, number in enumerate(numbers):
            if not done % _STEP:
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
        records = [found[source] for source in sorted(found)]
        if not records or records[0].is_retired:
            return
        score = records[0].details.get("cvss", {}).get("score")
        self._db.execute("INSERT INTO cve_facts VALUES (?, ?, ?)", [number, score, "kev" in found])
        self._db.execute(
            "INSERT INTO cve_text(rowid, title, products, description) VALUES (?, ?, ?, ?)",
            [
                number,
                "\n".join(record.name for record in records),
                # Many a record names its product only in its first words.
                "\n".join(_product_names(records)) or records[0].description[:_OPENING],
                "\n".join(record.description for record in records),
            ],
        )


def _product_names(records: Iterable[Record]) -> list[str]:
    names = []
    for record in records:
        for one in record.details.get("affected", [record.details]):
            # Vendors also list their products that a flaw does not touch.
            statuses = {one.get("defaultStatus"), *(each.get("status") for each in one.get("versions", []))}
            if statuses != {"unaffected"}:
                names += [f"{one.get('vendor', '')} {one.get('product', '')}".strip(), one.get("package", "")]
                names += one.get("cpes", [])
    return distinct(names)


def _links_of(record: Record) -> Iterator[tuple[str, str]]:
    for relation, targets in record.links.items():
        yield from ((relation, target) for target in targets)
    text = json.dumps([record.name, record.description, record.details, record.examples], ensure_ascii=False)
    yield from (("mentions", cve_id) for cve_id in cves_in(text) if cve_id != record.id)
