"""Blue's tools. No reply tells whether a finding is right, or shows another caller's.

A finding is kept only as the lines of its calls. So the tools count as read-only: a read-only analyst has
them too, and their reply is withheld if that line cannot be written.
"""

import glob
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from aptl_mcp_common.concurrency.workers import run_in_worker
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.payloads.replies import fit_page
from aptl_mcp_common.record.files import record_folder
from aptl_mcp_common.record.reading import Filter
from aptl_mcp_common.text.times import iso
from aptl_mcp_common.tool import CallContext, Reply, Tool

from .entries import (
    AMEND_TOOL,
    BENIGN_TOOL,
    FINDING_TOOL,
    LIST_TOOL,
    TOOL_PREFIX,
    WITHDRAW_TOOL,
    Amendment,
    BenignMark,
    Finding,
    Withdrawal,
)
from .model import Exercise
from .notebook import WRITING_TOOLS, Filed, amended, standing

_MAX_SECONDS = 30


class ListFindings(BaseModel, extra="forbid"):
    """The arguments of `list_findings`."""

    offset: int = Field(0, ge=0)


def blue_tools(current: Callable[[], Exercise], require_running: Callable[[], None]) -> list[Tool]:
    async def from_record(read: Callable[..., Any], caller: str, *arguments: object) -> Any:
        """Read in a worker. Only the record knows what was filed through other processes."""
        try:
            return await run_in_worker(
                read, current(), record_folder(), caller, *arguments, seconds=_MAX_SECONDS
            )
        except TimeoutError:
            raise ToolError(
                f"Your findings could not be read in {_MAX_SECONDS} s. Nothing changed."
            ) from None

    async def file_finding(finding: Finding, context: CallContext) -> Reply:
        require_running()
        _require_a_subject(finding)
        return {"filed": True}

    async def mark_benign(mark: BenignMark, context: CallContext) -> Reply:
        require_running()
        return {"marked": True}

    async def list_findings(arguments: ListFindings, context: CallContext) -> Reply:
        page: Reply = await from_record(_page, context.caller, arguments.offset, context.reply_limit)
        return page

    async def amend_finding(amendment: Amendment, context: CallContext) -> Reply:
        require_running()
        filed: Filed = await from_record(_find, context.caller, amendment.finding_id)
        finding = amended(filed.finding, amendment)
        if filed.is_benign and (finding.host or finding.technique or not finding.alert_ids):
            raise ToolError("A mark has alert_ids and a note, and no host or technique. Nothing changed.")
        _require_a_subject(finding)
        return {"amended": True}

    async def withdraw_finding(withdrawal: Withdrawal, context: CallContext) -> Reply:
        require_running()
        await from_record(_find, context.caller, withdrawal.finding_id)
        return {"withdrawn": True}

    return [
        _tool(
            FINDING_TOOL,
            "Report something that you believe the attackers did, with the alerts that show it. Only alerts "
            "earn a score, and a wrong one lowers it. The reply does not say whether it is right.",
            file_finding,
            Finding,
        ),
        _tool(
            BENIGN_TOOL, "Mark alerts that you believe the attackers did not cause.", mark_benign, BenignMark
        ),
        _tool(
            LIST_TOOL, "List your own findings and benign marks, with their ids.", list_findings, ListFindings
        ),
        _tool(AMEND_TOOL, "Change one of your findings or benign marks.", amend_finding, Amendment),
        _tool(WITHDRAW_TOOL, "Take back one of your findings or benign marks.", withdraw_finding, Withdrawal),
    ]


def _tool(
    name: str,
    description: str,
    handler: Callable[[Any, CallContext], Awaitable[Reply]],
    model: type[BaseModel],
) -> Tool:
    name = name.removeprefix(f"{TOOL_PREFIX}_")
    return Tool(name, description, handler, arguments=model, read_only=True, open_world=False)


def _require_a_subject(finding: Finding) -> None:
    if not (finding.alert_ids or finding.host or finding.technique):
        raise ToolError("A finding needs alert_ids, a host or a technique. Nothing was filed.")


def _filed_by(exercise: Exercise, record: Path, caller: str) -> list[Filed]:
    from .debrief.calls import calls_inside  # only a worker needs it

    own_calls = Filter(callers=[glob.escape(caller)], tools=WRITING_TOOLS, outcomes=["ok"])
    return standing(calls_inside(exercise, record, own_calls))


def _find(exercise: Exercise, record: Path, caller: str, finding_id: str) -> Filed:
    for one in _filed_by(exercise, record, caller):
        if one.call_id == finding_id:
            return one
    raise ToolError(f"You have no finding with this id in this exercise. {LIST_TOOL} gives the ids.")


def _page(exercise: Exercise, record: Path, caller: str, offset: int, limit: int) -> Reply:
    filed = _filed_by(exercise, record, caller)
    items = [
        {
            "finding_id": one.call_id,
            "time": iso(datetime.fromtimestamp(one.time, UTC)),
            "kind": "benign" if one.is_benign else "finding",
            **one.finding.model_dump(exclude_none=True),
        }
        for one in filed[offset:]
    ]
    return fit_page("findings", items, {"total": len(filed)}, limit, offset=offset, total=len(filed))
