"""Adds up verdicts. Each action is in exactly one row of each table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import median

from .report import NO_GROUP, VERDICTS, GradedAction, Total, Totals
from .techniques import without_a_figure


def totals_of(actions: Sequence[GradedAction]) -> Totals:
    unrated = without_a_figure(actions)
    by_technique = _grouped(actions, lambda one: one.technique.id if one.technique else None)
    return Totals(
        all=total_of("all", actions),
        by_caller=_grouped(actions, lambda one: one.caller),
        by_step=_grouped(actions, lambda one: one.step),
        by_technique=[replace(one, coverage=None) if one.name in unrated else one for one in by_technique],
        by_host=_grouped(actions, lambda one: ", ".join(sorted(one.hosts))),
    )


def _grouped(actions: Iterable[GradedAction], name_of: Callable[[GradedAction], str | None]) -> list[Total]:
    """Return a total for each name, in the order of first use."""
    groups = defaultdict(list)
    for action in actions:
        groups[name_of(action) or NO_GROUP].append(action)
    return [total_of(name, groups[name]) for name in sorted(groups, key=lambda name: name == NO_GROUP)]


def total_of(name: str, actions: Sequence[GradedAction]) -> Total:
    counts = Counter([action.verdict for action in actions])
    observable = len(actions) - counts["not_observable"]
    # An action that is pending or unknown may yet turn out to be detected, so it widens the range.
    at_most = observable - counts["missed"] - counts["logged"]
    return Total(
        name=name,
        actions=len(actions),
        verdicts={verdict: counts[verdict] for verdict in VERDICTS},
        coverage=(counts["detected"] / observable, at_most / observable) if observable else None,
        median_seconds_to_detect=median_seconds([one.seconds_to_detect for one in actions]),
    )


def median_seconds(delays: Iterable[float | None]) -> float | None:
    known = [one for one in delays if one is not None]
    return round(median(known), 3) if known else None
