"""Blue's findings and marks as they stand. They exist only as the calls that filed and changed them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.record.reading import Line

from .entries import (
    AMEND_TOOL,
    BENIGN_TOOL,
    FINDING_TOOL,
    WITHDRAW_TOOL,
    Amendment,
    Finding,
    Withdrawal,
    parse_entry,
)

WRITING_TOOLS = (FINDING_TOOL, BENIGN_TOOL, AMEND_TOOL, WITHDRAW_TOOL)


@dataclass(kw_only=True)
class Filed:
    """A finding or a mark. Times are seconds since the epoch."""

    call_id: str
    caller: str
    time: float
    is_benign: bool
    finding: Finding = field(default_factory=Finding)
    cited_at: dict[str, float] = field(default_factory=dict)
    """When each alert was put into it, so that a finding cannot be filed early and filled in later."""

    def write(self, finding: Finding, time: float) -> None:
        self.finding = finding
        self.cited_at = {one: self.cited_at.get(one, time) for one in finding.alert_ids}


def amended(finding: Finding, amendment: Amendment) -> Finding:
    changes = amendment.model_dump(exclude_none=True, exclude={"finding_id"})
    return finding.model_copy(update={key: None if new == "" else new for key, new in changes.items()})


def standing(calls: Iterable[Line]) -> list[Filed]:
    """Return what is filed after these successful calls, in their order. A caller changes only its own."""
    filed: dict[tuple[str, str], Filed] = {}
    for call in calls:
        with suppress(ToolError):
            _apply(call, filed)
    return list(filed.values())


def cited_ids(calls: Iterable[Line]) -> set[str]:
    """Return the id of each alert that is cited or marked after these calls."""
    return {alert_id for one in standing(calls) for alert_id in one.cited_at}


def _apply(call: Line, filed: dict[tuple[str, str], Filed]) -> None:
    tool, caller, arguments = call["tool"], call["caller"], call["arguments"]
    time = datetime.fromisoformat(call["time"]).timestamp()
    if tool in (FINDING_TOOL, BENIGN_TOOL):
        new = Filed(call_id=str(call["call_id"]), caller=caller, time=time, is_benign=tool == BENIGN_TOOL)
        new.write(parse_entry(Finding, arguments), time)
        filed[caller, new.call_id] = new
    elif tool == WITHDRAW_TOOL:
        filed.pop((caller, parse_entry(Withdrawal, arguments).finding_id), None)
    elif tool == AMEND_TOOL:
        amendment = parse_entry(Amendment, arguments)
        if old := filed.get((caller, amendment.finding_id)):
            old.write(amended(old.finding, amendment), time)
