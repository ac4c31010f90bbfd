"""What a `knowledge` or a `registry` block has to answer from."""

from anyio import to_thread

from ...config.intel import Knowledge, Registry
from ...errors import ToolError
from ...knowledge.answers import index_status
from ...knowledge.knowledge import KnowledgeBase
from ...registry.reloading import WatchedTables
from .network import require_variables
from .report import Report, StepFailedError


async def examine_knowledge(report: Report, block: Knowledge) -> None:
    require_variables(block, "knowledge.{}".format)
    base = KnowledgeBase(block)
    report.address = str(base.store)
    try:
        status = await base.ask(index_status)
    except ToolError as error:
        raise StepFailedError("store", str(error), "knowledge.store") from None
    finally:
        await base.close()
    if status["last_refresh_success"] is None:
        raise StepFailedError("store", f"It is empty. {base.how_to_fill}", "knowledge.store")
    report.note("store", ", ".join(f"{one['records']:,} {name}" for name, one in status["sources"].items()))


async def examine_registry(report: Report, block: Registry) -> None:
    require_variables(block, "registry.{}".format)
    tables, warning = await to_thread.run_sync(lambda: WatchedTables(block).current())
    counts = f"{len(tables.vendors):,} vendors, {len(tables.vulnerabilities):,} vulnerabilities"
    report.note("files", f"{counts}. {warning}" if warning else counts)
