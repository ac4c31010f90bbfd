"""Builds the debrief of an exercise from its record and its sources of alerts."""

import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..model import Exercise
from ..sensors.sources import Source
from .analysis import analyse
from .compare import EarlierReport, compare
from .findings import Judge, filed_findings
from .grading import Grader, alert_of, moment
from .matching import Matches
from .report import Report, UnmatchedAlerts, totals_of


def build_report(
    exercise: Exercise,
    record: Path,
    sources: Sequence[Source],
    *,
    earlier: EarlierReport | None = None,
    now: float | None = None,
) -> Report:
    """Grade each action of red. This blocks, so call it in a thread if an event loop is running.

    Args:
        exercise: What `load_exercise` returned.
        record: The folder that holds the record.
        sources: The sources of alerts. One that fails part-way makes verdicts `unknown`.
        earlier: A debrief to compare with, from `load_earlier_report`.
        now: The present, in seconds since the epoch. It decides which actions are still `pending`.

    Raises:
        ConfigError: The record or a file of alerts cannot be read at all.
    """
    now = time.time() if now is None else now
    analysis = analyse(exercise, record, sources, now)
    hosts, matches = analysis.hosts, analysis.matches
    actions = Grader(exercise, analysis).actions
    graded = list(actions.values())
    judge = Judge(hosts, actions, matches.citations, is_complete=analysis.is_complete)
    origins: Counter[str] = Counter()
    for share, count in matches.census.items():
        origins[share.origin] += count
    return Report(
        exercise=exercise.name,
        start=moment(analysis.start),
        end=moment(analysis.end),
        generated=moment(now),
        complete=analysis.is_complete,
        warnings=analysis.warnings,
        sources=analysis.sources,
        sensors=analysis.sensors,
        totals=totals_of(graded),
        alert_origins=dict(origins.most_common()),
        actions=graded,
        unmatched_alerts=_unmatched_alerts(matches),
        findings=list(map(judge.judge, filed_findings(analysis.activity.entries))),
        comparison=compare(earlier, graded, hosts) if earlier else None,
    )


def _unmatched_alerts(matches: Matches) -> list[UnmatchedAlerts]:
    groups = [
        UnmatchedAlerts(
            rule=rule,
            title=tally.titles[rule],
            host=host,
            count=tally.total,
            alerts=list(map(alert_of, tally.samples)),
        )
        for (rule, host), tally in matches.unexplained.items()
    ]
    return sorted(groups, key=lambda group: -group.count)
