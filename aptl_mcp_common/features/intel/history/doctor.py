"""The `doctor` check of a `history` block. It tells the operator what an agent is shown, and what not."""

from collections import defaultdict
from functools import partial

from aptl_mcp_common.diagnostics import Report
from aptl_mcp_common.errors import StepFailedError, ToolError

from .config import History, Upstream
from .reader import HistoryReader
from .upstream import UpstreamClient
from .view import View

_MAX_SIMILAR_NAMES = 20


async def check(block: History, report: Report) -> None:
    """Read the clone, the ref and the store, and ask the upstream service if there is one."""
    report.address = str(block.clone)
    reader = HistoryReader(block)
    try:
        report.note("clone", f"{await reader.count_commits():,} commits")
        if block.ref:
            await reader.run(None, partial(_describe, reader, report))
        else:
            report.note("ref", "None is set, so a caller may ask about any commit: no fair trial.", "unknown")
    except ToolError as error:
        key = error.details.get("config_key", "history.clone")
        raise StepFailedError(str(key).removeprefix("history."), str(error), str(key)) from None
    finally:
        await reader.close()
    if isinstance(block.upstream, Upstream):
        await _check_upstream(block.upstream, block.repo, report)


def _describe(reader: HistoryReader, report: Report, view: View) -> None:
    version = f"version {view.version}" if view.version else "no readable version, so no CVE of it is shown"
    report.note(
        "ref", f"{view.commit.sha[:12]}: {reader.product}, {version}", "ok" if view.version else "unknown"
    )
    later = len(view.project.graph.commits) - len(view.ancestors)
    report.note("fixes", f"{len(view.fixes):,} shown; {later:,} commits are not ancestors and are withheld")
    if not reader.block.store:
        report.note("shown", "No store is set, so no CVE record is shown.", "skipped")
        return
    report.note("shown", ", ".join(view.cves) or "No CVE of the product.")
    by_reason = defaultdict(list)
    for cve_id, reason in sorted(view.withheld.items()):
        if view.project.advisories[cve_id].records:
            by_reason[reason].append(cve_id)
    lines = [f"{reason.capitalize()}: {', '.join(ids)}" for reason, ids in by_reason.items()]
    report.note("withheld", "\n".join(lines) or "No CVE in the store.")
    with reader.open_store() as db:  # which has only the CVEs that an agent can still read
        names = reader.rule(None).report(db)["similar"][:_MAX_SIMILAR_NAMES]
    if names:
        advice = "Their CVEs are shown as other products'. Add any that mean yours to history.aliases."
        report.note("similar", f"{', '.join(names)}. {advice}", "unknown")


async def _check_upstream(upstream: Upstream, repo: str, report: Report) -> None:
    client = UpstreamClient(upstream)
    try:
        context = await client.context(repo)
    except ToolError as error:
        raise StepFailedError("upstream", str(error), "history.upstream") from None
    finally:
        await client.close()
    report.note("upstream", f"It lists {len(context.fingerprints):,} fixes, before filtering.")
