"""Takes a product's open flaws out of a private copy of the store.

No query has to remember to filter, and no count or score can give away what is not there.
"""

import re
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...config.knowledge import Snapshot
from ..ids import cves_in
from ..records import Record, Source, distinct
from ..store import Database, generation, private_copy, reading, records_of, text_of, unpacked
from ..writing import changing
from .product import Product
from .versions import is_past, parse_version

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^a-z0-9])")
_TELLS_OF_A_FLAW = re.compile(
    r"vulnerab|exploit|backdoor|flaw|\bbugs?\b|(?:zero|0).day|compromis|trojan|\bCVE", re.IGNORECASE
)


class Rule:
    """Which CVEs a snapshot withholds."""

    def __init__(self, snapshot: Snapshot) -> None:
        snapshot.require_variables()
        self.product = Product([snapshot.product, *snapshot.aliases])
        self._version = parse_version(snapshot.version)

    def concerns(self, records: Mapping[Source, Record]) -> bool:
        """`records` are those of one CVE."""
        cve, kev = records.get("cve"), records.get("kev")
        entries = cve.details.get("affected", []) if cve else []
        if any(map(self.product.is_part_of, [*entries, *([kev.details] if kev else [])])):
            return True
        has_a_name = ["product" in entry or "package" in entry for entry in entries]
        if entries and all(has_a_name):
            return False
        # Its author named the product only in prose. Enrichers may have added some products and not others.
        prose = " ".join(f"{record.name} {record.description}" for record in records.values())
        if self.product.has_a_version_in(prose):
            return True
        if any(has_a_name):
            return False
        is_specific = kev and not kev.details.get("product", "").startswith("Multiple")
        return self.product.is_named_in(kev.name if kev and is_specific else prose)

    def withholds(self, records: Mapping[Source, Record]) -> bool:
        if not self.concerns(records):
            return False
        if not (self._version and (cve := records.get("cve"))):
            return True
        own = [entry for entry in cve.details.get("affected", []) if self.product.is_subject_of(entry)]
        return not is_past(self._version, own, cve.description)

    def candidates(self, db: Database) -> Iterator[tuple[str, dict[Source, Record]]]:
        """Every CVE that may concern the product, and some more."""
        for cve_id in distinct(
            cve_id
            for cve_id, body in db.execute("SELECT id, body FROM records WHERE source IN ('cve', 'kev')")
            if self.product.may_be_in(text_of(body))
        ):
            yield cve_id, records_of(db, cve_id)


class FairView:
    """Reads a store through a snapshot. The copy is made anew when the store has changed."""

    def __init__(self, store: Path, snapshot: Snapshot) -> None:
        self._store = store
        self._snapshot = snapshot
        self._copy: Database | None = None
        self._turn = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self._turn, reading(self._store) as db:
            if not self._copy or generation(self._copy) != generation(db):
                self._drop()
                with private_copy(db) as copy:
                    _withhold(copy, Rule(self._snapshot))
                self._copy = copy
            yield self._copy

    def close(self) -> None:
        with self._turn:
            self._drop()

    def _drop(self) -> None:
        if self._copy:
            self._copy.close()
        self._copy = None


def _withhold(db: Database, rule: Rule) -> None:
    db.execute("BEGIN")
    withheld = {cve_id for cve_id, records in rule.candidates(db) if rule.withholds(records)}
    with changing(db) as writer:
        for cve_id in withheld:
            writer.remove("cve", cve_id)
            writer.remove("kev", cve_id)
        for record in _suspects(db, withheld):
            redacted = _Redactor(withheld, rule.product, record.source).without_them(record)
            if record.source == "attack" and record.status == "reference" and not redacted.name:
                writer.remove("attack", record.id)  # a campaign that is named after the flaw
            else:
                writer.put(redacted)
    db.execute("COMMIT")


def _suspects(db: Database, withheld: Collection[str]) -> Iterator[Record]:
    """The CVEs that name a withheld one, and all the rest, which may tell of one without its id."""
    keys = {key for (key,) in db.execute("SELECT key FROM records WHERE source NOT IN ('cve', 'kev')")}
    for cve_id in withheld:
        naming = db.execute(
            "SELECT key FROM links JOIN records USING (id, source) WHERE target = ?", [cve_id]
        )
        keys.update(key for (key,) in naming)
    bodies = [
        db.execute("SELECT body FROM records WHERE key = ?", [key]).fetchone()[0] for key in sorted(keys)
    ]
    return map(unpacked, bodies)


class _Redactor:
    """Drops each sentence and list item that tells of a withheld flaw, and leaves no mark."""

    def __init__(self, withheld: Collection[str], product: Product, source: Source) -> None:
        self._withheld = withheld
        self._product = None if source in ("cve", "kev") else product

    def without_them(self, record: Record) -> Record:
        fields = ("name", "description", "details", "links", "examples")
        return replace(record, **{field: self._cleaned(getattr(record, field)) for field in fields})

    def _cleaned(self, value: Any) -> Any:
        if isinstance(value, str) and self._tells(value):
            return " ".join(one for one in _SENTENCE_END.split(value) if not self._tells(one))
        if isinstance(value, list):
            return [self._cleaned(one) for one in value if not (isinstance(one, str) and self._tells(one))]
        if isinstance(value, dict):
            # A key that is left empty would show that something had been there.
            cleaned = {key: self._cleaned(one) for key, one in value.items()}
            return {key: one for key, one in cleaned.items() if one or not value[key]}
        return value

    def _tells(self, text: str) -> bool:
        if any(cve_id in self._withheld for cve_id in cves_in(text)):
            return True
        return bool(self._product and self._product.is_named_in(text) and _TELLS_OF_A_FLAW.search(text))
