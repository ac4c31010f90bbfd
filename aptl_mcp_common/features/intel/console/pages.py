"""The Knowledge pages. Every query goes through the knowledge base, so its snapshot applies."""

from contextlib import suppress
from typing import Any, ClassVar

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.features.classroom.console.state import Console, Page, Section, Visit

from ..knowledge import queries
from ..knowledge.config import Knowledge
from ..knowledge.knowledge_base import KnowledgeBase
from ..knowledge.queries import NotLoadedError, list_entries
from ..knowledge.records import PUBLISHERS, Source
from ..knowledge.store import Database

PAGE_ROWS = 30
MAX_QUERY_CHARACTERS = 500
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

    async def _load(self, visit: Visit) -> dict[str, Any]:
        base, block = self._base(), self._block
        if not (base and block):
            return {"status": None}
        text = visit.values.get("q", "")[:MAX_QUERY_CHARACTERS]
        source = next((source for source in LABELS if source == visit.values.get("source")), None)
        found, offset = None, int(visit.number("offset"))
        if text:
            found = await base.run_query(_search, text, source)
        elif source:
            found = await base.run_query(list_entries, source, offset, PAGE_ROWS + 1)
        return {
            "status": await base.run_query(queries.index_status),
            "how_to_fill": base.how_to_fill,
            "snapshot": block.snapshot,
            "labels": LABELS,
            "publishers": PUBLISHERS,
            "found": found,
            "page_rows": PAGE_ROWS,
        }

    async def _load_entry(self, visit: Visit) -> dict[str, Any]:
        if not (base := self._base()):
            raise ToolError(
                "This server has no knowledge store. Add knowledge to the servers that it serves."
            )
        return {
            "entry": await base.run_query(queries.get_entry, visit.required("id")[:100]),
            "labels": LABELS,
        }


def _search(db: Database, text: str, source: Source | None) -> dict[str, Any]:
    """Search one catalogue, or all. The two searches score differently, so only exact ids are reordered."""
    replies = []
    with suppress(NotLoadedError):  # the page shows which catalogues are empty
        replies = [*queries.search_all(db, text, PAGE_ROWS if source else PAGE_ROWS // 2, source).values()][
            ::-1
        ]
    results = [
        {"id": one.get("cve_id"), "name": one.get("title"), "source": "cve", **one}
        for reply in replies
        for one in reply["results"]
    ]
    return {
        "results": sorted(results, key=lambda one: one["score"] != queries.EXACT_SCORE),
        "retired": list({one["id"]: one for reply in replies for one in reply.get("retired", [])}.values()),
        "note": next((reply["note"] for reply in replies if "note" in reply), None),
    }
