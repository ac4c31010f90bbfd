"""Adds up the verdicts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import get_args

from ..model import Verdict
from .report import GradedAction, Total, Totals

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
NO_GROUP = "(none)"


def totals_of(actions: Sequence[GradedAction]) -> Totals:
    return Totals(
        all=_total("all", actions),
        by_caller=_grouped(actions, lambda one: [one.caller]),
        by_step=_grouped(actions, lambda one: [one.step] if one.step else []),
        by_technique=_grouped(actions, lambda one: [one.technique.id] if one.technique else []),
        by_host=_grouped(actions, lambda one: one.hosts),
    )


def _grouped(actions: Iterable[GradedAction], names_of: Callable[[GradedAction], list[str]]) -> list[Total]:
    """Return a total for each name, in the order of first use. An action may have several names."""
    groups = defaultdict(list)
    for action in actions:
        for name in names_of(action) or [NO_GROUP]:
            groups[name].append(action)
    return [_total(name, groups[name]) for name in sorted(groups, key=lambda name: name == NO_GROUP)]


def _total(name: str, actions: Sequence[GradedAction]) -> Total:
    counts = Counter(action.verdict for action in actions)
    observable = len(actions) - counts["not_observable"]
    # An action that is pending or unknown may yet turn out to be detected, so it widens the range.
    at_most = observable - counts["missed"] - counts["logged"]
    delays = [one.seconds_to_detect for one in actions if one.seconds_to_detect is not None]
    return Total(
        name=name,
        actions=len(actions),
        verdicts={verdict: counts[verdict] for verdict in VERDICTS},
        coverage=(counts["detected"] / observable, at_most / observable) if observable else None,
        median_seconds_to_detect=round(median(delays), 3) if delays else None,
    )
