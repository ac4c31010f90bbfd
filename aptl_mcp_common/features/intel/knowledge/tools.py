"""The tools of a `knowledge` block. They import the store's code on first use, to keep start-up fast."""

import math
import time
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from aptl_mcp_common.blocks import BlockKind
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.diagnostics.report import Check
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.payloads.replies import fit_items, report_dropped
from aptl_mcp_common.tool import CallContext, Reply, Tool
from aptl_mcp_common.toolset import Toolset

from .config import Knowledge

if TYPE_CHECKING:
    from .knowledge_base import KnowledgeBase
    from .sync import CveSync, Feed, Syncer

COOLDOWN_SECONDS = 300

INSTRUCTIONS = (
    "An offline copy of CVE, KEV, CWE, CAPEC, ATT&CK and ASVS. It may be incomplete: index_status says what "
    "it holds. Search with brief=true, then read an entry by its id. Cite a result's URL."
)

Score = Annotated[float, Field(ge=0, le=10)]
Handler = Callable[[Any, CallContext], Awaitable[Reply]]


class Search(BaseModel):
    """The arguments that both searches share."""

    query: str = Field(min_length=1, max_length=500, description="Plain words or ids, with no operators.")
    top_k: int = Field(10, ge=1, le=50, description="Most results to return.")
    brief: bool | None = Field(None, description="Short rows.")


class SearchCves(Search):
    """The arguments of `search_cves`."""

    product: str | None = Field(None, max_length=200, description="Product, vendor or package name.")
    min_score: Score | None = Field(None, description="Lowest CVSS score. Omits unscored CVEs.")
    max_score: Score | None = Field(None, description="Highest CVSS score.")
    kev: bool | None = Field(None, description="Whether CISA lists it as exploited.")

    @model_validator(mode="after")
    def _scores_in_order(self) -> Self:
        if self.max_score is not None and (self.min_score or 0) > self.max_score:
            raise ValueError("min_score is above max_score. Swap them, or leave one out")
        return self


class SearchKnowledge(Search):
    """The arguments of `search_knowledge`."""

    source: Literal["attack", "cwe", "capec", "asvs"] | None = None


class GetCve(BaseModel):
    """The arguments of `get_cve`."""

    cve_id: str = Field(max_length=100)


class GetEntry(BaseModel):
    """The arguments of `get_entry`."""

    id: str = Field(
        max_length=100, description="Such as CVE-2021-44228, CWE-89, CAPEC-66, T1190, ASVS-1.2.5."
    )


class SyncCves(BaseModel):
    """The arguments of `sync_cves`."""

    limit: int = Field(50, ge=1, le=1000, description="Most CVEs to download.")


class BackfillCves(BaseModel):
    """The arguments of `backfill_cves`."""

    limit: int = Field(500, ge=1, le=10_000, description="Most CVEs to download.")
    verbose: bool = Field(False, description="List each failed download and its cause.")


class SyncSource(BaseModel):
    """The arguments of `sync_knowledge_source`."""

    source: Literal["cwe", "asvs", "capec", "attack", "kev", "all"]


def knowledge_toolset(block: Knowledge, config: Config) -> Toolset:
    """Build the tools for a config's `knowledge` block."""
    handlers = _Handlers(block)

    def read_tool(handler: Handler, description: str, arguments: type[BaseModel] | None = None) -> Tool:
        name = handler.__name__
        return Tool(name, description, handler, arguments=arguments, read_only=True, open_world=False)

    def sync_tool(handler: Handler, description: str, arguments: type[BaseModel]) -> Tool:
        description += " Limit: once per 5 minutes."
        return Tool(
            handler.__name__, description, _with_cooldown(handler), arguments=arguments, idempotent=True
        )

    tools = [
        read_tool(
            handlers.search_cves, "Search CVEs by keywords, such as a product and a flaw type.", SearchCves
        ),
        read_tool(
            handlers.search_knowledge,
            "Search ATT&CK techniques, CWE weaknesses, CAPEC patterns and ASVS requirements. "
            "To find a technique, describe in a sentence what was done.",
            SearchKnowledge,
        ),
        read_tool(handlers.get_cve, "Read a CVE, with its affected versions, score and KEV entry.", GetCve),
        read_tool(
            handlers.get_entry,
            "Read any entry by id, with linked CVE, CWE, CAPEC and ATT&CK entries, "
            "mitigations and detection logs.",
            GetEntry,
        ),
        read_tool(handlers.index_status, "Show each source's record count and age."),
        sync_tool(handlers.sync_cves, "Download the most recently changed CVEs.", SyncCves),
        sync_tool(handlers.backfill_cves, "Download missing CVEs changed in the last month.", BackfillCves),
        sync_tool(
            handlers.sync_knowledge_source, "Download a catalogue, replacing the stored one.", SyncSource
        ),
    ]
    return Toolset(tools, INSTRUCTIONS, handlers.close)


def _with_cooldown(handler: Handler) -> Handler:
    """Limit a handler to one call per cooldown. A failed call counts, as it too contacted the publisher."""
    ready_at = -math.inf

    async def run(arguments: Any, context: CallContext) -> Reply:
        nonlocal ready_at
        if (wait := math.ceil(max(0, ready_at - time.monotonic()))) > 0:
            raise ToolError(
                f"This tool ran recently. Try again in {wait} seconds.",
                retry_after=wait,
                retry_after_ms=wait * 1000,
            )
        ready_at = time.monotonic() + COOLDOWN_SECONDS
        return await handler(arguments, context)

    return run


def _fit_results(reply: dict[str, Any], search: Search, context: CallContext) -> Reply:
    """Shorten the results if the caller asked for that, drop those that do not fit, and update `count`."""
    from .queries import brief_row

    results = list(map(brief_row, reply["results"])) if search.brief else reply["results"]

    def envelope(count: int) -> Reply:
        return {**reply, "count": count, **report_dropped("results", count, len(results))}

    return fit_items("results", results, envelope, context.reply_limit)


class _Handlers:
    """The handlers of the knowledge tools. Each public method but `close` is the tool of the same name."""

    def __init__(self, block: Knowledge) -> None:
        self._block = block

    @cached_property
    def _base(self) -> "KnowledgeBase":
        from .knowledge_base import KnowledgeBase

        return KnowledgeBase(self._block)

    async def close(self) -> None:
        if "_base" in vars(self):
            await self._base.close()

    async def search_cves(self, arguments: SearchCves, context: CallContext) -> Reply:
        from .queries import search_cves
        from .search import CveFilter

        filters = CveFilter(
            (arguments.product or "").strip(), arguments.min_score, arguments.max_score, arguments.kev
        )
        reply = await self._base.run_query(search_cves, arguments.query, arguments.top_k, filters)
        return _fit_results(reply, arguments, context)

    async def search_knowledge(self, arguments: SearchKnowledge, context: CallContext) -> Reply:
        from .queries import search_knowledge

        reply = await self._base.run_query(
            search_knowledge, arguments.query, arguments.top_k, arguments.source
        )
        return _fit_results(reply, arguments, context)

    async def get_cve(self, arguments: GetCve, context: CallContext) -> Reply:
        from .queries import get_cve

        return await self._base.run_query(get_cve, arguments.cve_id)

    async def get_entry(self, arguments: GetEntry, context: CallContext) -> Reply:
        from .queries import get_entry

        return await self._base.run_query(get_entry, arguments.id)

    async def index_status(self, arguments: object, context: CallContext) -> Reply:
        status = await self._status()
        if status["last_refresh_success"] is None:
            status["warning"] = f"The store is empty. {self._base.how_to_fill}"
        return status

    async def sync_cves(self, arguments: SyncCves, context: CallContext) -> Reply:
        outcome, reply = await self._sync_cves("delta.json", arguments.limit, context, verbose=False)
        return {"changed_records": outcome.changed, **reply}

    async def backfill_cves(self, arguments: BackfillCves, context: CallContext) -> Reply:
        outcome, reply = await self._sync_cves(
            "deltaLog.json", arguments.limit, context, verbose=arguments.verbose
        )
        return {"fetched": outcome.fetched, **reply}

    async def sync_knowledge_source(self, arguments: SyncSource, context: CallContext) -> Reply:
        from .records import CATALOGUES

        syncer, loaded, errors = self._syncer(context), [], []
        for source in CATALOGUES if arguments.source == "all" else [arguments.source]:
            try:
                await syncer.catalogue(source)
                loaded.append(source)
            except ToolError as error:
                errors.append(str(error))
        status = await self._status()
        counts = {source: status["sources"][source]["records"] for source in loaded}
        reply = {
            "source": arguments.source,
            "loaded": sum(counts.values()),
            "total_records": status["knowledge_total"],
            **({"per_source": counts} if arguments.source == "all" else {}),
        }
        if errors:
            raise ToolError(" ".join(errors), **reply)
        return reply

    async def _sync_cves(
        self, feed: "Feed", limit: int, context: CallContext, *, verbose: bool
    ) -> tuple["CveSync", Reply]:
        outcome = await self._syncer(context).cves(feed, limit, self._base.would_withhold)
        reply: dict[str, Any] = {"total_records": (await self._status())["records"]}
        if outcome.failures:
            reply |= {
                "partial": True,
                "warning": "Some records could not be fetched. A later sync tries again.",
            }
            # A failure names its CVE, which may be one that the snapshot would withhold.
            reply |= {"failures": outcome.failures} if verbose and not self._block.snapshot else {}
        return outcome, reply

    async def _status(self) -> dict[str, Any]:
        from .queries import index_status

        return await self._base.run_query(index_status)

    def _syncer(self, context: CallContext) -> "Syncer":
        from .sync import Syncer

        return Syncer(self._base.store, self._block.downloads, context.progress)


def _checks(block: Knowledge, config: Config) -> list[Check]:
    from .doctor import check

    return [Check("knowledge", partial(check, block))]


KIND = BlockKind(Knowledge, knowledge_toolset, _checks)
