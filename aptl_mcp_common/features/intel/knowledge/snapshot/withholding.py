"""Removes a product's unfixed CVEs from a private copy of the store.

Because they are deleted, no query has to filter them out, and no count or score can reveal them.
"""

import re
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import Any, TypeVar, cast

from aptl_mcp_common.text.catalogue_ids import cves_in

from ..config import Snapshot
from ..importer import Writer
from ..records import Record, Source, unique
from ..store import Database, decode_record, generation, open_for_reading, private_copy, records_of, text_of
from .product import Product
from .ranges import Affected, described_in, listed_in
from .versions import parse_version

T = TypeVar("T")

_TEXT_FIELDS = ("name", "description", "details", "links", "examples")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^a-z0-9])")
_FLAW_WORDS = re.compile(
    r"vulnerab|exploit|backdoor|flaw|\bbugs?\b|(?:zero|0).day|compromis|trojan|\bCVE", re.IGNORECASE
)


class SnapshotRule:
    """Decides which CVEs a snapshot withholds."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.product = Product([snapshot.product, *snapshot.aliases])
        self.parsed_version = parse_version(snapshot.version)
        self.version = snapshot.version if self.parsed_version else None
        """The version, if it can be compared. Otherwise every CVE of the product is withheld."""

    def concerns(self, records: Mapping[Source, Record]) -> bool:
        """Return whether a CVE is about the product. `records` are its own record and its KEV entry."""
        cve, kev = records.get("cve"), records.get("kev")
        entries = cve.details.get("affected", []) if cve else []
        listed = [*entries, *([kev.details] if kev else [])]
        if any(map(self.product.is_listed_in, listed)):
            return True
        prose = " ".join(f"{record.name} {record.description}" for record in records.values())
        if any(map(self.product.is_abbreviated_in, listed)) and self.product.is_named_in(prose):
            return True
        has_name = ["product" in entry or "package" in entry for entry in entries]
        if entries and all(has_name):
            return False
        # The author named the product only in prose. Later publishers may have added only some products.
        if self.product.has_a_version_in(prose):
            return True
        if any(has_name):
            return False
        is_specific = kev and not kev.details.get("product", "").startswith("Multiple")
        return self.product.is_named_in(kev.name if kev and is_specific else prose)

    def withholds(self, records: Mapping[Source, Record]) -> bool:
        """Return whether a CVE is about the product, and is not provably fixed in the snapshot's version."""
        if not self.concerns(records):
            return False
        affected = self.affected(records)
        return not self.parsed_version or affected.may_go_on or not affected.is_passed_by(self.parsed_version)

    def affected(self, records: Mapping[Source, Record]) -> Affected:
        """Return the product's versions that a CVE affects, from its entries or else from its description."""
        if not (cve := records.get("cve")):
            return Affected()
        own = filter(self.product.has_own_versions_in, cve.details.get("affected", []))
        listed = listed_in(own, cve.description)
        if listed.ranges:
            return listed
        return described_in(cve.description, self.product.version_positions(cve.description))

    def report(self, db: Database) -> dict[str, list[str]]:
        """List the product's withheld and shown CVEs, and similar names of others, the commonest first."""
        withheld: list[str] = []
        shown: list[str] = []
        similar: Counter[str] = Counter()
        for cve_id, records in self.candidates(db):
            if self.concerns(records):
                (withheld if self.withholds(records) else shown).append(cve_id)
            else:
                similar.update(self._similar_names(records))
        names = [name for name, _ in similar.most_common()]
        return {"withheld": sorted(withheld), "shown": sorted(shown), "similar": names}

    def _similar_names(self, records: Mapping[Source, Record]) -> list[str]:
        """Return the names in another product's CVE that contain this product's, and so may be aliases."""
        entries = (
            entry for record in records.values() for entry in record.details.get("affected", [record.details])
        )
        names = {entry.get(key, "") for entry in entries for key in ("product", "package")}
        return sorted(filter(self.product.resembles, names))

    def candidates(self, db: Database) -> Iterator[tuple[str, dict[Source, Record]]]:
        """Yield every CVE that may be about the product. Some of them will not be."""
        for cve_id in unique(
            cve_id
            for cve_id, body in db.execute("SELECT id, body FROM records WHERE source IN ('cve', 'kev')")
            if self.product.may_be_in(text_of(body))
        ):
            yield cve_id, records_of(db, cve_id)


class SnapshotView:
    """Reads a store through a snapshot, using a filtered copy that is rebuilt when the store changes."""

    def __init__(self, store: Path, snapshot: Snapshot) -> None:
        self._store = store
        self._snapshot = snapshot
        self._copy: Database | None = None
        self._lock = threading.Lock()

    @contextmanager
    def open_for_reading(self) -> Iterator[Database]:
        """Yield the filtered copy. Only one thread can use it at a time."""
        with self._lock, open_for_reading(self._store) as db:
            if not self._copy or generation(self._copy) != generation(db):
                self._close_copy()
                rule = SnapshotRule(self._snapshot)
                withheld = {cve_id for cve_id, records in rule.candidates(db) if rule.withholds(records)}
                self._copy = copy_without(db, withheld, rule.product)
            yield self._copy

    def close(self) -> None:
        """Delete the copy."""
        with self._lock:
            self._close_copy()

    def _close_copy(self) -> None:
        if self._copy:
            self._copy.close()
        self._copy = None


def copy_without(store: Database, withheld: Collection[str], product: Product) -> Database:
    """Return a private copy of the store without these CVEs of the product, or any mention of them."""
    with private_copy(store) as db:
        writer = Writer(db)
        for cve_id in withheld:
            writer.remove("cve", cve_id)
            writer.remove("kev", cve_id)
        for record in _records_to_redact(db, withheld):
            named = None if record.source in ("cve", "kev") else product
            kept = {name: without_mentions(getattr(record, name), withheld, named) for name in _TEXT_FIELDS}
            redacted = replace(record, **kept)
            if record.source == "attack" and record.status == "reference" and not redacted.name:
                writer.remove("attack", record.id)  # a campaign that is named after the flaw
            else:
                writer.put(redacted)
        writer.finish()
    return db


def without_mentions(value: T, withheld: Collection[str], product: Product | None = None) -> T:
    """Return a JSON value without the sentences and list items that mention a withheld flaw.

    A mention is a withheld id, or the name of `product` beside a word for a flaw. No placeholder is left.
    """

    def is_mention(text: object) -> bool:
        if not isinstance(text, str):
            return False
        if any(cve_id in withheld for cve_id in cves_in(text)):
            return True
        return bool(product and product.is_named_in(text) and _FLAW_WORDS.search(text))

    def redact(part: Any) -> Any:
        if is_mention(part):
            return " ".join(filterfalse(is_mention, _SENTENCE_END.split(part)))
        if isinstance(part, list):
            return [redact(item) for item in part if not is_mention(item)]
        if isinstance(part, dict):
            # A key that is left empty would show that something had been there.
            return {key: kept for key, item in part.items() if (kept := redact(item)) or not item}
        return part

    return cast(T, redact(value))


def _records_to_redact(db: Database, withheld: Collection[str]) -> Iterator[Record]:
    """Return the records that may mention a withheld CVE.

    These are the CVEs that cite a withheld id, and every entry of the other catalogues, which can describe a
    flaw without its id.
    """
    keys = {key for (key,) in db.execute("SELECT key FROM records WHERE source NOT IN ('cve', 'kev')")}
    for cve_id in withheld:
        citing = db.execute(
            "SELECT key FROM links JOIN records USING (id, source) WHERE target = ?", [cve_id]
        )
        keys.update(key for (key,) in citing)
    bodies = [
        db.execute("SELECT body FROM records WHERE key = ?", [key]).fetchone()[0] for key in sorted(keys)
    ]
    return map(decode_record, bodies)
