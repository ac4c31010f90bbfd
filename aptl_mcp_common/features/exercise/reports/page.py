"""A debrief as one HTML page, which has no script and loads nothing."""

from collections import Counter, defaultdict
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template

from aptl_mcp_common.startup import collection_paused
from aptl_mcp_common.text.cleaning import printable

from ..debrief.attack import OTHER_TACTIC, attack, tactic_of
from ..debrief.report import NO_GROUP, GradedAction, Report, Total
from ..debrief.techniques import guessed_techniques
from . import wording
from .rows import ActionRows
from .timeline import Timeline

_UNDECIDED = ("possible", "pending", "unknown")
_MEANINGS = {
    "detected": "An alert is tied to the action by what it holds, or by red's address and the target.",
    "possible": "An alert fits the action, but the evidence does not settle that it is this action's.",
    "logged": "A sensor recorded the action, but no rule raised an alert.",
    "missed": "No alert or log record fits the action.",
    "pending": "An alert may still arrive.",
    "not_observable": "The action stayed on red's own machine. It is left out of the coverage.",
    "unknown": "Some alerts could not be read, or the command may not have run.",
}


@collection_paused()
def as_html(report: Report) -> str:
    """Return the page. Whatever came from a command or an alert is escaped."""
    by_id = {action.call_id: action for action in report.actions}
    page = page_template(__package__).render(
        report=report,
        total=report.totals.all,
        timeline=Timeline(report),
        matrix=_matrix(report),
        shade=_shade,
        action_rows=ActionRows(),
        by_id=by_id,
        gap_actions=[[by_id[one] for one in gap.actions] for gap in report.gaps],
        by_verdict=_by_verdict(report),
        guessed=guessed_techniques(report.actions),
        finding_counts=Counter(one.verdict for one in report.findings),
        meanings=_MEANINGS,
        attack=attack(),
        no_group=NO_GROUP,
        say=wording,
    )
    return printable(page.lstrip())


def _by_verdict(report: Report) -> defaultdict[str, list[GradedAction]]:
    groups: defaultdict[str, list[GradedAction]] = defaultdict(list)
    for action in report.actions:
        groups["undecided" if action.verdict in _UNDECIDED else action.verdict].append(action)
    return groups


@cache
def page_template(package: str) -> Template:
    """Return a package's `page.html`, which may use ours, and escapes all that it is given."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(one, ".") for one in (package, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")


def _matrix(report: Report) -> dict[str, list[Total]]:
    """Return the totals of the techniques that red used, by tactic."""
    columns = defaultdict(list)
    for total in sorted(report.totals.by_technique, key=lambda one: one.name):
        if total.name != NO_GROUP:
            columns[tactic_of(total.name)].append(total)
    return {tactic: columns[tactic] for tactic in (*attack().tactics, OTHER_TACTIC) if tactic in columns}


def _shade(total: Total) -> str:
    """Return the verdict whose colour suits a technique's coverage."""
    if total.coverage is None:
        return "not_observable"
    at_least, at_most = total.coverage
    if at_least >= 0.75:
        return "detected"
    if at_most < 0.25:
        return "missed"
    return "logged" if at_least or at_most < 1 else "unknown"
