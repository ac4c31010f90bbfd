"""A debrief as a layer of the ATT&CK Navigator, in layer format 4.5."""

from ..debrief.report import Report, Total
from ..debrief.techniques import parent_of
from ..debrief.totals import NO_GROUP
from . import wording
from .data import to_json
from .summary import guessed_techniques


def as_navigator_layer(report: Report) -> str:
    """Return a layer in which each technique's score is the percentage of its actions that was detected."""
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
