"""The handlers of the knowledge tools."""

from typing import TYPE_CHECKING, Any

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.tool import CallContext, Reply

from .config import Knowledge
from .knowledge_base import KnowledgeBase
from .queries import fit_results, get_cve, get_entry, index_status, search_cves, search_knowledge
from .records import CATALOGUES
from .search import CveFilter
from .tools import BackfillCves, GetCve, GetEntry, SearchCves, SearchKnowledge, SyncCves, SyncSource

if TYPE_CHECKING:
    from .sync import CveSync, Feed, Syncer


class Handlers:
    """Each public method is the tool of the same name, and `close` frees the store."""

    def __init__(self, block: Knowledge) -> None:
        self._block = block
        self._base = KnowledgeBase(block)
        self.close = self._base.close

    async def search_cves(self, arguments: SearchCves, context: CallContext) -> Reply:
        filters = CveFilter(
            (arguments.product or "").strip(), arguments.min_score, arguments.max_score, arguments.kev
        )
        reply = await self._base.run_query(search_cves, arguments.query, arguments.top_k, filters)
        return fit_results(reply, context.reply_limit, brief=bool(arguments.brief))

    async def search_knowledge(self, arguments: SearchKnowledge, context: CallContext) -> Reply:
        reply = await self._base.run_query(
            search_knowledge, arguments.query, arguments.top_k, arguments.source
        )
        return fit_results(reply, context.reply_limit, brief=bool(arguments.brief))

    async def get_cve(self, arguments: GetCve, context: CallContext) -> Reply:
        return await self._base.run_query(get_cve, arguments.cve_id)

    async def get_entry(self, arguments: GetEntry, context: CallContext) -> Reply:
        return await self._base.run_query(get_entry, arguments.id)

    async def index_status(self, arguments: object, context: CallContext) -> Reply:
        return self._base.with_advice(await self._base.run_query(index_status))

    async def sync_cves(self, arguments: SyncCves, context: CallContext) -> Reply:
        outcome, reply = await self._sync_cves("delta.json", arguments.limit, context, verbose=False)
        return {"changed_records": outcome.changed, **reply}

    async def backfill_cves(self, arguments: BackfillCves, context: CallContext) -> Reply:
        outcome, reply = await self._sync_cves(
            "deltaLog.json", arguments.limit, context, verbose=arguments.verbose
        )
        return {"fetched": outcome.fetched, **reply}

    async def sync_knowledge_source(self, arguments: SyncSource, context: CallContext) -> Reply:
        syncer, loaded, errors = self._syncer(context), [], []
        for source in CATALOGUES if arguments.source == "all" else [arguments.source]:
            try:
                await syncer.catalogue(source)
                loaded.append(source)
            except ToolError as error:
                errors.append(str(error))
        status = await self._base.run_query(index_status)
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
        reply: dict[str, Any] = {"total_records": (await self._base.run_query(index_status))["records"]}
        if outcome.failures:
            reply |= {
                "partial": True,
                "warning": "Some records could not be fetched. A later sync tries again.",
            }
            # A failure names its CVE, which may be one that the snapshot would withhold.
            reply |= {"failures": outcome.failures} if verbose and not self._block.snapshot else {}
        return outcome, reply

    def _syncer(self, context: CallContext) -> "Syncer":
        from .sync import Syncer  # a search does without the HTTP client

        return Syncer(self._base.store, self._block.downloads, context.progress)
