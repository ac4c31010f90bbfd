"""A debrief for other tools: as JSON, as CSV, as a layer of the ATT&CK Navigator, and as ATTiRe."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from aptl_mcp_common.record.formats import csv_cell, csv_row
from aptl_mcp_common.text.cleaning import printable
from aptl_mcp_common.text.times import iso

from ..debrief.report import NO_GROUP, GradedAction, Report, Total
from ..debrief.techniques import parent_of
from . import wording
from .summary import guessed_techniques

_CSV_COLUMNS: dict[str, Callable[[GradedAction], object]] = {
    "time": lambda action: iso(action.time),
    "caller": lambda action: action.caller,
    "command": lambda action: action.command,
    "hosts": lambda action: " ".join(action.hosts),
    "step": lambda action: action.step,
    "technique": lambda action: action.technique and action.technique.id,
    "technique_source": lambda action: action.technique and action.technique.source,
    "verdict": lambda action: action.verdict,
    "reason": lambda action: action.reason,
    "overruled_from": lambda action: action.overruled and action.overruled.verdict,
    "seconds_to_detect": lambda action: action.seconds_to_detect,
    "blocked": lambda action: action.blocked,
    "alert_count": lambda action: action.alert_count,
    "rules": lambda action: ", ".join(f"{rule.id} {rule.title}" for rule in action.rules),
    "alerts": lambda action: " ".join(alert.id for alert in action.alerts),
    "logged_count": lambda action: action.logged_count,
    "call_id": lambda action: action.call_id,
}


def as_json(report: Report) -> str:
    """Return the whole report. Each action is on one line, so that `grep` and `diff` work on it."""
    members = [f"  {to_json(key)}: {_json_lines(value)}" for key, value in _plain(report).items()]
    return "{\n" + ",\n".join(members) + "\n}"


def as_csv(report: Report) -> str:
    """Return a header, and a row for each action. No cell can run as a formula."""
    rows = (csv_row(csv_cell(cell(action)) for cell in _CSV_COLUMNS.values()) for action in report.actions)
    return printable("\n".join([csv_row(_CSV_COLUMNS), *rows]))


def to_json(value: object, indent: int | None = None) -> str:
    """Encode part of a report as ASCII, which every terminal and reader takes unchanged."""
    return json.dumps(value, default=_plain, indent=indent)


def _json_lines(value: object) -> str:
    if isinstance(value, list) and value:
        return "[\n    " + ",\n    ".join(map(to_json, value)) + "\n  ]"
    return to_json(value)


def _plain(value: object) -> Any:
    if isinstance(value, datetime):
        return iso(value)
    assert is_dataclass(value)
    return {field.name: getattr(value, field.name) for field in fields(value)}


def as_navigator_layer(report: Report) -> str:
    """Return a layer of format 4.5. A technique's score is the percentage of its actions detected."""
    guessed = guessed_techniques(report)
    totals = [one for one in report.totals.by_technique if one.name != NO_GROUP]
    techniques = {one.name: _technique(one, one.name in guessed) for one in totals}
    for name in [name for name in techniques if "." in name]:  # the Navigator folds sub-techniques away
        techniques.setdefault(parent_of(name), {"techniqueID": parent_of(name)})["showSubtechniques"] = True
    layer = {
        "name": report.exercise,
        "description": f"The percentage of red's actions that was detected, {wording.period(report)}.",
        "domain": "enterprise-attack",
        "versions": {"layer": "4.5", "navigator": "4.9.0"},
        "gradient": {"colors": ["#f0897f", "#f7dc8a", "#7cc9a4"], "minValue": 0, "maxValue": 100},
        "techniques": list(techniques.values()),
    }
    return to_json(layer, indent=2)


def _technique(total: Total, is_guess: bool) -> dict[str, object]:
    is_decided = any(total.verdicts[verdict] for verdict in ("detected", "possible", "logged", "missed"))
    facts = {"coverage": wording.coverage(total.coverage)}
    if total.median_seconds_to_detect is not None:
        facts["median time to detect"] = wording.duration(total.median_seconds_to_detect)
    return {
        "techniqueID": total.name,
        # A score of 0 would show a gap where nothing is known yet.
        **({"score": round(100 * total.coverage[0])} if total.coverage and is_decided else {}),
        "comment": wording.verdict_counts(total) + (". The technique is a guess." if is_guess else "."),
        "metadata": [{"name": name, "value": value} for name, value in facts.items()],
    }


def as_attire(report: Report) -> str:
    """Return red's side as ATTiRe 1.1, which VECTR imports. The format has no place for a detection.

    There is one procedure for each caller's step and technique.
    """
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
