"""Red's side of a debrief as ATTiRe 1.1, which VECTR imports. The format has no place for a detection."""

from collections import defaultdict
from datetime import timedelta
from uuid import NAMESPACE_URL, uuid5

from aptl_mcp_common.text.times import iso

from ..debrief.report import GradedAction, Report
from ..debrief.totals import NO_GROUP
from . import wording
from .data import to_json


def as_attire(report: Report) -> str:
    """Return a log with one procedure for each caller's step and technique."""
    execution_id = uuid5(NAMESPACE_URL, to_json([report.exercise, report.start]))
    procedures = defaultdict(list)
    for action in report.actions:
        procedures[action.caller, action.step, action.technique and action.technique.id].append(action)
    hosts = [one.name for one in report.totals.by_host if one.name != NO_GROUP]
    log = {
        "attire-version": "1.1",
        "execution-data": {
            "execution-command": "aptl-mcp debrief",
            "execution-id": str(execution_id),
            "execution-source": "aptl-mcp",
            "execution-category": {"name": report.exercise, "abbreviation": "APTL"},
            "target": {
                "host": ", ".join(hosts),
                "ip": "",
                "path": "",
                "user": ", ".join(one.name for one in report.totals.by_caller),
            },
            "time-generated": iso(report.generated),
        },
        "procedures": [
            {"procedure-id": {"type": "guid", "id": str(uuid5(execution_id, to_json(key)))}, "order": order}
            | _procedure(actions)
            for order, (key, actions) in enumerate(procedures.items(), 1)
        ],
    }
    return to_json(log, indent=2)


def _procedure(actions: list[GradedAction]) -> dict[str, object]:
    first = actions[0]
    technique = wording.technique(first.technique)
    return {
        "procedure-name": first.step or technique or "Other commands",
        "procedure-description": f"Run by {first.caller}." + f" Technique: {technique}." * bool(technique),
        "mitre-technique-id": first.technique.id if first.technique else "",
        "steps": [
            {
                "command": action.command,
                "executor": "sh",
                "order": order,
                "output": [],
                "time-start": iso(action.time),
                "time-stop": iso(action.time + timedelta(seconds=action.seconds)),
            }
            for order, action in enumerate(actions, 1)
        ],
    }
