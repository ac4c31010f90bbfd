"""The `doctor` check of a `knowledge` block: its store opens and is not empty."""

from aptl_mcp_common.diagnostics.report import Report
from aptl_mcp_common.errors import StepFailedError, ToolError

from .config import Knowledge
from .knowledge_base import KnowledgeBase
from .queries import index_status


async def check(block: Knowledge, report: Report) -> None:
    base = KnowledgeBase(block)
    report.address = str(base.store)
    try:
        status = await base.run_query(index_status)
    except ToolError as error:
        raise StepFailedError("store", str(error), "knowledge.store") from None
    finally:
        await base.close()
    if status["last_refresh_success"] is None:
        raise StepFailedError("store", f"It is empty. {base.how_to_fill}", "knowledge.store")
    report.note(
        "store", ", ".join(f"{counts['records']:,} {name}" for name, counts in status["sources"].items())
    )
