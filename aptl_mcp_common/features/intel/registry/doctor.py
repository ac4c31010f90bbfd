"""The `doctor` check of a `registry` block: its two files can be read."""

from anyio import to_thread

from aptl_mcp_common.diagnostics.report import Report

from .config import Registry
from .reloading import WatchedTables


async def check(block: Registry, report: Report) -> None:
    tables, warning = await to_thread.run_sync(lambda: WatchedTables(block).current())
    counts = f"{len(tables.vendors):,} vendors, {len(tables.vulnerabilities):,} vulnerabilities"
    report.note("files", f"{counts}. {warning}" if warning else counts)
