"""The `doctor` check of a `registry` block: its two files can be read."""

from collections.abc import Iterator
from functools import partial

from anyio import to_thread

from aptl_mcp_common.config.models import Config
from aptl_mcp_common.diagnostics.report import Check, Report
from aptl_mcp_common.diagnostics.steps import require_variables

from .config import Registry
from .reloading import WatchedTables


def checks(config: Config) -> Iterator[Check]:
    """Yield the check of the config's `registry` block, if it has one."""
    if config.registry:
        yield Check("registry", partial(_check_files, config.registry))


async def _check_files(block: Registry, report: Report) -> None:
    require_variables(block, "registry.{}".format)
    tables, warning = await to_thread.run_sync(lambda: WatchedTables(block).current())
    counts = f"{len(tables.vendors):,} vendors, {len(tables.vulnerabilities):,} vulnerabilities"
    report.note("files", f"{counts}. {warning}" if warning else counts)
