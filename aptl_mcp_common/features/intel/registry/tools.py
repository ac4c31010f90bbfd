"""The tools and the `doctor` check of a `registry` block."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from aptl_mcp_common.blocks import BlockKind
from aptl_mcp_common.concurrency.workers import run_in_thread
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.diagnostics import Check, Report
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.payloads.replies import fit_page
from aptl_mcp_common.tool import CallContext, Reply, Tool
from aptl_mcp_common.toolset import Toolset

from . import queries
from .config import Registry
from .parsing import Row, Tables, WatchedTables

INSTRUCTIONS = (
    "A registry of vendors and their vulnerabilities. severity may not agree with cvss_score. "
    "affected_versions is free text."
)


def registry_toolset(block: Registry, config: Config) -> Toolset:
    """Build the tools for a config's `registry` block. Raises `UnusableFileError` for invalid files."""
    watched = None if block.unset else WatchedTables(block)

    def tool(query: Callable[[Tables, Any], Row], arguments: type[BaseModel], description: str) -> Tool:
        def answer(parsed: BaseModel, limit: int) -> Reply:
            assert watched is not None
            tables, warning = watched.current()
            note = {"warning": warning} if warning else {}
            try:
                return _fitted({**query(tables, parsed), **note}, limit)
            except ToolError as error:
                raise ToolError(str(error), **note) from None

        async def run(parsed: BaseModel, context: CallContext) -> Reply:
            return await run_in_thread(answer, parsed, context.reply_limit)

        return Tool(
            query.__name__,
            description,
            run,
            arguments=arguments,
            read_only=True,
            open_world=False,
            structured=True,
        )

    tools = [
        tool(queries.get_vulnerability, queries.OneVulnerability, "Read a vulnerability, with its vendor."),
        tool(
            queries.get_vendor_overview,
            queries.OneVendor,
            "Read a vendor, with its statistics and its five newest vulnerabilities.",
        ),
        tool(
            queries.search_vulnerabilities,
            queries.VulnerabilitySearch,
            "List the vulnerabilities that meet every condition given.",
        ),
        tool(queries.search_vendors, queries.VendorSearch, "List vendors by name, with their counts."),
        tool(
            queries.get_vulnerability_statistics,
            queries.Scope,
            "Count vulnerabilities by severity, status and both, with their lowest, highest and mean CVSS.",
        ),
    ]
    return Toolset(tools, INSTRUCTIONS)


def _fitted(reply: Row, limit: int) -> Row:
    """End a page at the last result that fits, so that the next page misses nothing."""
    if "results" not in reply:
        return reply
    rows, offset, total = reply["results"], reply["offset"], reply["total"]
    keys = {**reply, "count": len(rows), "next_offset": None}
    page = fit_page("results", rows, keys, limit, offset=offset, total=total)
    return {**page, "count": len(page["results"])}


def _checks(block: Registry, config: Config) -> list[Check]:
    async def read_files(report: Report) -> None:
        tables, warning = await run_in_thread(lambda: WatchedTables(block).current())
        counts = f"{len(tables.vendors):,} vendors, {len(tables.vulnerabilities):,} vulnerabilities"
        report.note("files", f"{counts}. {warning}" if warning else counts)

    return [Check("registry", read_files)]


KIND = BlockKind(Registry, registry_toolset, _checks)
