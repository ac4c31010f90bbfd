"""Ties a script to the alerts that come whenever it runs, and never else."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from ..actions import Action
from ..evidence import SLACK_SECONDS, Evidence
from .matches import Matches, Tally

_MIN_RUNS = 3
_MAX_CHANCE = 0.001
_MAX_DRIFT_OF_A_SCHEDULE = 0.25


def confirm_repeats(matches: Matches, actions: Iterable[Action]) -> None:
    """Make a script's `possible` alerts sure, where neither chance nor a schedule can explain them.

    A script hides its target, so one alert from red during a run may be chance or a routine job.
    """
    runs_by_script = defaultdict(list)
    for action in actions:
        if action.command.hides_target and action.may_run_until == action.end:
            runs_by_script[action.command.signature].append(action)
    for runs in runs_by_script.values():
        alerted = {run: matches.possible[run] for run in runs if _has_only_hidden_target_alerts(matches, run)}
        if _are_caused_by(runs, list(alerted.values()), matches.unidentified):
            for run, tally in alerted.items():
                tally.samples = [hit._replace(evidence=Evidence.REPEATED) for hit in tally.samples]
                matches.sure[run] = matches.possible.pop(run)


def _has_only_hidden_target_alerts(matches: Matches, action: Action) -> bool:
    if action in matches.sure or action not in matches.possible:
        return False
    return all(hit.evidence is Evidence.HIDDEN_TARGET for hit in matches.possible[action].samples)


def _are_caused_by(runs: Sequence[Action], tallies: Sequence[Tally], unidentified: Counter[str]) -> bool:
    """Tell whether a script's runs caused these alerts. There is a tally for each run that had any."""
    times = sorted({tally.samples[0].time for tally in tallies})
    if len(times) < _MIN_RUNS or 3 * len(times) < 2 * len(runs):
        return False
    rules = {rule for tally in tallies for rule in tally.counts}
    if any(tally.counts.keys() != rules for tally in tallies):
        return False
    came_at_other_times = any(
        unidentified[rule] > sum(tally.counts[rule] for tally in tallies) for rule in rules
    )
    is_unlikely = _share_of_time(runs, times[0], times[-1]) ** len(times) <= _MAX_CHANCE
    return is_unlikely and not came_at_other_times and not _is_evenly_spaced(times)


def _share_of_time(runs: Sequence[Action], since: float, until: float) -> float:
    """Return the chance that an alert at a random time of the period would be given to one of the runs."""
    return min(1.0, sum(run.end - run.start + 2 * SLACK_SECONDS for run in runs) / (until - since))


def _is_evenly_spaced(times: Sequence[float]) -> bool:
    """A scheduled job meets every run of a script that happens to be repeated at the same interval."""
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return max(gaps) <= min(gaps) * (1 + _MAX_DRIFT_OF_A_SCHEDULE)
