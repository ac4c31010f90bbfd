"""The tool with which an instructor reads the debrief of the exercise that is being served."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import anyio
from pydantic import BaseModel, Field

from aptl_mcp_common.concurrency.workers import run_in_worker
from aptl_mcp_common.config.models import Config
from aptl_mcp_common.errors import ToolError, suggestion
from aptl_mcp_common.payloads.replies import fit_page
from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.tool import CallContext, Reply, Tool

from .model import Exercise, Verdict
from .sensors.sources import Source, config_source, file_source, has_alerts, served_sources

_MAX_SECONDS = 50
_MAX_ACTIONS_OF_A_GAP = 100


class ReadDebrief(BaseModel, use_attribute_docstrings=True):
    """The arguments of `debrief`."""

    part: Literal["totals", "gaps", "students", "actions", "findings", "unmatched_alerts"] = "totals"
    caller: str | None = None
    """Only this caller's actions, findings or result."""
    verdict: Verdict | None = None
    """Only actions with this verdict."""
    offset: int = Field(0, ge=0)
    siem: str | None = None
    """The server whose alerts are read. Default: the first indexer, and every other source."""


def debrief_tool(
    current: Callable[[], Exercise],
    configs: Sequence[Config],
    roster: Callable[[], list[str]],
    alert_files: Sequence[Path],
    maps: tuple[str, ...],
) -> Tool:
    """Return the tool, which reads the alerts through these configs and from these files."""
    siems = {config.server.name: config for config in configs if has_alerts(config)}

    async def debrief(arguments: ReadDebrief, context: CallContext) -> Reply:
        if not (siems or alert_files):
            raise ToolError(
                "This server has no SIEM to read alerts from. Run aptl-mcp debrief with --alerts."
            )
        if (name := arguments.siem) and name not in siems:
            raise ToolError(f"siem must be one of: {', '.join(siems) or 'none'}.{suggestion(name, siems)}")
        files = [file_source(path, maps) for path in alert_files]
        sources = [config_source(siems[name], maps)] if name else [*served_sources(configs, maps), *files]
        work = (current(), record_folder(), sources, roster(), arguments, context.reply_limit)
        try:
            with anyio.fail_after(_MAX_SECONDS):  # the wait behind other debriefs counts too
                return await run_in_worker(_reply, *work, seconds=_MAX_SECONDS, lane="long")
        except TimeoutError:
            raise ToolError(f"The debrief was not ready in {_MAX_SECONDS} s. Run aptl-mcp debrief.") from None

    description = (
        "Read the exercise's debrief so far: what was detected, the gaps, and each student's result."
    )
    return Tool("debrief", description, debrief, arguments=ReadDebrief, read_only=True)


def _reply(
    exercise: Exercise,
    record: Path,
    sources: list[Source],
    roster: list[str],
    arguments: ReadDebrief,
    limit: int,
) -> Reply:
    """Build the debrief and return one page of it. This runs in a worker process."""
    from .debrief.build import build_report
    from .reports.data import to_json

    report = build_report(exercise, record, sources, roster=roster)
    head = {"exercise": report.exercise, "complete": report.complete, "warnings": report.warnings}
    part = json.loads(to_json(getattr(report, arguments.part)))
    if arguments.part == "students":
        head |= json.loads(to_json({"blue": report.blue, "baselines": report.baselines}))
    elif arguments.part == "gaps":  # one large gap would fill the page
        part = [gap | {"actions": gap["actions"][:_MAX_ACTIONS_OF_A_GAP]} for gap in part]
    if arguments.part == "totals":
        return {**head, "totals": part}
    wanted = {
        "caller": arguments.caller,
        "verdict": arguments.verdict if arguments.part == "actions" else None,
    }
    items = [
        one for one in part if all(value in (None, one.get(key, value)) for key, value in wanted.items())
    ]
    offset, total = arguments.offset, len(items)
    return fit_page(
        arguments.part, items[offset:], {**head, "total": total}, limit, offset=offset, total=total
    )
