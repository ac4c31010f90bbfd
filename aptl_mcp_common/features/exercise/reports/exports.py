"""A debrief in other tools' formats: as a layer of the ATT&CK Navigator, and as ATTiRe."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from uuid import NAMESPACE_URL, uuid5

from aptl_mcp_common.text.times import iso

from ..debrief.attack import attack, name_of, parent_of
from ..debrief.report import NO_GROUP, GradedAction, Report, Total
from ..debrief.techniques import guessed_techniques
from . import wording
from .data import to_json

_EXECUTORS = {"cmd": "command_prompt", "pwsh": "powershell"}
"""The names of Atomic Red Team, whose logs VECTR is made to read."""


def as_navigator_layer(report: Report) -> str:
    """Return a layer of format 4.5. A technique's score is the percentage of its actions detected."""
    guessed = guessed_techniques(report.actions)
    totals = [one for one in report.totals.by_technique if one.name != NO_GROUP]
    techniques = {one.name: _technique(one, one.name in guessed) for one in totals}
    for name in [name for name in techniques if "." in name]:  # the Navigator folds sub-techniques away
        techniques.setdefault(parent_of(name), {"techniqueID": parent_of(name)})["showSubtechniques"] = True
    version = attack().version
    layer = {
        "name": report.exercise,
        "description": f"The percentage of red's actions that was detected, {wording.period(report)}.",
        "domain": "enterprise-attack",
        "versions": {"attack": version.partition(".")[0], "layer": "4.5", "navigator": "5.2.0"},
        "metadata": [{"name": "ATT&CK version", "value": version}],
        "gradient": {"colors": ["#f0897f", "#f7dc8a", "#7cc9a4"], "minValue": 0, "maxValue": 100},
        "techniques": list(techniques.values()),
    }
    return to_json(layer, indent=2)


def _technique(total: Total, is_guess: bool) -> dict[str, object]:
    is_decided = any(total.verdicts[verdict] for verdict in ("detected", "possible", "logged", "missed"))
    facts = {"coverage": wording.coverage_of(total)}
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
    execution_id = uuid5(
        NAMESPACE_URL, to_json([report.exercise, report.start, *filter(None, [report.caller])])
    )
    procedures = defaultdict(list)
    for action in report.actions:
        procedures[action.caller, action.step, action.technique and action.technique.id].append(action)
    hosts = dict.fromkeys(host for action in report.actions for host in action.hosts)
    names = list(_unique_names([actions[0] for actions in procedures.values()]))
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
            | _procedure(names[order - 1], actions)
            for order, (key, actions) in enumerate(procedures.items(), 1)
        ],
    }
    return to_json(log, indent=2)


def _unique_names(firsts: Sequence[GradedAction]) -> Iterator[str]:
    """Yield a name for each procedure, from its first action. VECTR tells procedures apart by name."""
    taken: Counter[str] = Counter()
    for action in firsts:
        label = action.technique and f"{action.technique.id} {name_of(action.technique.id)}".strip()
        name = f"{action.caller}: {action.step or label or 'Other commands'}"
        while taken[name]:
            taken[name] += 1
            name = f"{name} ({taken[name]})"
        taken[name] = 1
        yield name


def _procedure(name: str, actions: list[GradedAction]) -> dict[str, object]:
    first = actions[0]
    technique = wording.technique(first.technique)
    return {
        "procedure-name": name,
        "procedure-description": f"Run by {first.caller}." + f" Technique: {technique}." * bool(technique),
        "mitre-technique-id": first.technique.id if first.technique else "",
        "steps": [
            {
                "command": action.command,
                "executor": _EXECUTORS.get(action.executor, action.executor),
                "order": order,
                "output": [],
                "time-start": iso(action.time),
                "time-stop": iso(action.time + timedelta(seconds=action.seconds)),
            }
            for order, action in enumerate(actions, 1)
        ],
    }
