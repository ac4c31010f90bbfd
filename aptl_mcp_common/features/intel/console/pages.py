"""The Knowledge pages. Every query goes through the knowledge base, so its snapshot applies."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, ClassVar

from aptl_mcp_common.errors import AptlError, ToolError
from aptl_mcp_common.features.classroom.console.state import Console, Page, Section, Visit
from aptl_mcp_common.text.catalogue_ids import ID_EXAMPLES, parse_id

from ..knowledge import queries
from ..knowledge.config import Knowledge
from ..knowledge.knowledge_base import KnowledgeBase
from ..knowledge.queries import ENTRY_SOURCES, NotLoadedError
from ..knowledge.records import PUBLISHERS, Json, Source
from ..knowledge.search import CveFilter
from ..knowledge.store import Database, records_of

PAGE_ROWS = 30
MAX_QUERY_CHARACTERS = 500
_ALL = 10**9
_MAX_ID_CHARACTERS = 30
LABELS: dict[Source, str] = {
    "cve": "CVE",
    "kev": "KEV",
    "cwe": "CWE",
    "capec": "CAPEC",
    "attack": "ATT&CK",
    "asvs": "ASVS",
}


class KnowledgePages(Section):
    """The search of the runtime's knowledge store, and its entries."""

    icons: ClassVar = {
        "knowledge": "M12 6c-2-1.5-5-2-9-1.5v14c4-.5 7 0 9 1.5 2-1.5 5-2 9-1.5v-14c-4-.5-7 0-9 1.5v14"
    }

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        blocks = [block for config in console.runtime.catalog.configs if (block := config.block(Knowledge))]
        # A block with a snapshot comes first, so that a projector never shows what agents must not see.
        self._block = min(blocks, key=lambda block: not block.snapshot, default=None)
        self._opened: KnowledgeBase | None = None
        console.stored_ids = self._stored_among
        self.pages = {
            "/knowledge": Page("knowledge.html", self._load, 0, "Knowledge"),
            "/knowledge/entry": Page("entry.html", self._load_entry),
        }

    async def close(self) -> None:
        if self._opened:
            await self._opened.close()

    def _base(self) -> KnowledgeBase | None:
        if self._block and not self._opened:
            self._opened = KnowledgeBase(self._block)
        return self._opened

    async def _stored_among(self, ids: list[str]) -> set[str]:
        with suppress(AptlError):  # the Knowledge page says what is wrong with the store
            if base := self._base():
                stored = await base.run_query(
                    lambda db: dict.fromkeys(_stored_ids(db, list(map(parse_id, ids))))
                )
                return {one for one in ids if parse_id(one) in stored}
        return set()

    async def _load(self, visit: Visit) -> dict[str, Any]:
        base, block = self._base(), self._block
        if not (base and block):
            return {"status": None}
        text = visit.values.get("q", "")[:MAX_QUERY_CHARACTERS]
        source = next((source for source in LABELS if source == visit.values.get("source")), None)
        found, offset = None, int(visit.number("offset"))
        status = await base.run_query(queries.index_status)
        if text:
            found = await base.run_query(_search, text, source, offset)
        elif source:
            listed = await base.run_query(queries.list_entries, source, offset, PAGE_ROWS)
            found = {
                "groups": [{"name": LABELS[source], "total": status["sources"][source]["records"], **listed}]
            }
        return {
            "status": status,
            "how_to_fill": base.how_to_fill,
            "snapshot": block.snapshot,
            "labels": LABELS,
            "publishers": PUBLISHERS,
            "found": found,
            "offset": offset,
            "page_rows": PAGE_ROWS,
        }

    async def _load_entry(self, visit: Visit) -> dict[str, Any]:
        if not (base := self._base()):
            raise ToolError(
                "This server has no knowledge store. Add `knowledge` to the servers that it serves."
            )
        return {**await base.run_query(_entry, visit.required("id")[:100]), "labels": LABELS}


def _search(db: Database, text: str, source: Source | None, offset: int) -> Json:
    """Return a page of the entries and a page of the CVEs. Their scores cannot be compared."""
    groups, page = [], (offset, offset + PAGE_ROWS)
    if source in (None, *ENTRY_SOURCES):
        with suppress(NotLoadedError):  # the page shows which catalogues are empty
            scores = queries.find_entries(db, text, source)
            results = [queries.entry_result(db, *one) for one in islice(scores.items(), *page)]
            groups.append(
                {"name": LABELS[source] if source else "Entries", "total": len(scores), "results": results}
            )
    if source not in ENTRY_SOURCES:
        with suppress(NotLoadedError):
            ranked, is_cut = queries.find_cves(db, text, _ALL, CveFilter(kev=source == "kev" or None))
            cves = (queries.cve_result(db, *one) for one in islice(ranked.items(), *page))
            results = [{"id": one["cve_id"], "name": one["title"], **one} for one in cves]
            note = is_cut and queries.RANKING_LIMIT_NOTE
            groups.append({"name": "CVEs", "total": len(ranked), "results": results, "note": note})
    retired = queries.retired_in(db, text)
    return {"groups": groups, "retired": retired, "stored": _stored_ids(db, retired)}


def _entry(db: Database, given: str) -> Json:
    """Return an entry, or what replaced it, and which of the ids in that lead to a page."""
    if not (record_id := parse_id(given)):
        raise ToolError(f"That is not an id. Ids look like {ID_EXAMPLES}.")
    if not records_of(db, record_id):
        raise ToolError(
            f"{record_id.replace('v*-', '')} is not in the store. The Knowledge page shows which catalogues "
            "are loaded. To load them, run `aptl-mcp intel sync` on the server."
        )
    retired = next(iter(queries.retired_in(db, given)), None)
    entry = retired or queries.get_entry(db, given)
    return {"entry": entry, "is_retired": bool(retired), "stored": _stored_ids(db, entry)}


def _stored_ids(db: Database, data: object) -> set[str]:
    """Return the texts in a JSON value that are the id of a current entry."""
    ids = {text for text in _texts_in(data) if len(text) < _MAX_ID_CHARACTERS and parse_id(text) == text}
    records = {record_id: next(iter(records_of(db, record_id).values()), None) for record_id in ids}
    return {record_id for record_id, record in records.items() if record and not record.is_retired}


def _texts_in(data: object) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts_in(item)
