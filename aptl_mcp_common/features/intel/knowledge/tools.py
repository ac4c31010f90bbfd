"""The tools of a `knowledge` block."""

import math
import time
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from aptl_mcp_common.blocks import BlockKind
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.diagnostics import Check
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.tool import CallContext, Reply, Tool
from aptl_mcp_common.toolset import Toolset

from ..lazy import Handler, LazyHandlers
from .config import Knowledge

COOLDOWN_SECONDS = 300

INSTRUCTIONS = (
    "An offline copy of CVE, KEV, CWE, CAPEC, ATT&CK and ASVS. It may be incomplete: index_status says what "
    "it holds. Search with brief=true, then read an entry by its id. Cite a result's URL."
)

Score = Annotated[float, Field(ge=0, le=10)]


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


_READING_TOOLS: dict[str, tuple[str, type[BaseModel] | None]] = {
    "search_cves": ("Search CVEs by keywords, such as a product and a flaw type.", SearchCves),
    "search_knowledge": (
        "Search ATT&CK techniques, CWE weaknesses, CAPEC patterns and ASVS requirements. "
        "To find a technique, describe in a sentence what was done.",
        SearchKnowledge,
    ),
    "get_cve": ("Read a CVE, with its affected versions, score and KEV entry.", GetCve),
    "get_entry": (
        "Read any entry by id, with linked CVE, CWE, CAPEC and ATT&CK entries, "
        "mitigations and detection logs.",
        GetEntry,
    ),
    "index_status": ("Show each source's record count and age.", None),
}
_SYNCING_TOOLS: dict[str, tuple[str, type[BaseModel]]] = {
    "sync_cves": ("Download the most recently changed CVEs.", SyncCves),
    "backfill_cves": ("Download missing CVEs changed in the last month.", BackfillCves),
    "sync_knowledge_source": ("Download a catalogue, replacing the stored one.", SyncSource),
}


def knowledge_toolset(block: Knowledge, config: Config) -> Toolset:
    """Build the tools for a config's `knowledge` block."""
    handlers = LazyHandlers(__package__, block)
    tools = [
        Tool(name, description, handlers[name], arguments=arguments, read_only=True, open_world=False)
        for name, (description, arguments) in _READING_TOOLS.items()
    ]
    for name, (description, arguments) in _SYNCING_TOOLS.items():
        description += " Limit: once per 5 minutes."
        handler = _with_cooldown(handlers[name])
        tools.append(Tool(name, description, handler, arguments=arguments, idempotent=True))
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


def _checks(block: Knowledge, config: Config) -> list[Check]:
    from .knowledge_base import check_store

    return [Check("knowledge", partial(check_store, block))]


KIND = BlockKind(Knowledge, knowledge_toolset, _checks)
