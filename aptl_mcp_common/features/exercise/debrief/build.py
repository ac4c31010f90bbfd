"""Builds the debrief of an exercise from its record and its sources of alerts."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from aptl_mcp_common.startup import collection_paused

from ..model import Exercise
from ..notebook import standing
from ..sensors.sources import Source
from .analysis import Analysis, analyse
from .compare import Comparer, EarlierReport
from .findings import Judge, unknown_alert_warnings
from .gaps import gaps_of
from .grading import Grader, alert_of, moment
from .matching import Matches
from .report import Noise, Report, UnmatchedAlerts
from .scoring import Scorer, note_found
from .totals import totals_of


def build_report(
    exercise: Exercise,
    record: Path,
    sources: Sequence[Source],
    *,
    earlier: EarlierReport | None = None,
    roster: Iterable[str] = (),
    now: float | None = None,
) -> Report:
    """Grade each action of red. This blocks, so call it in a thread if an event loop is running.

    Args:
        exercise: What `load_exercise` returned.
        record: The folder that holds the record.
        sources: The sources of alerts. One that fails part-way makes verdicts `unknown`.
        earlier: A debrief to compare with, from `load_earlier_report` or `EarlierReport.of`.
        roster: Callers who get a result even if they did nothing, provided that they are on a team.
        now: The present, in seconds since the epoch. It decides which actions are still `pending`.

    Raises:
        ConfigError: The record or a file of alerts cannot be read at all.
    """
    now = time.time() if now is None else now
    return _report(exercise, analyse(exercise, record, sources, now), earlier, roster, now)


@collection_paused()
def _report(
    exercise: Exercise, analysis: Analysis, earlier: EarlierReport | None, roster: Iterable[str], now: float
) -> Report:
    hosts, matches = analysis.hosts, analysis.matches
    actions = Grader(exercise, analysis).actions
    graded = list(actions.values())
    judge, filed = Judge(hosts, actions, matches.citations), standing(analysis.activity.entries)
    findings = [judge.judge(one) for one in filed if not one.is_benign]
    note_found(graded, findings)
    scorer = Scorer(judge, is_complete=analysis.is_complete)
    students = scorer.students(exercise, [*roster, *analysis.activity.callers], filed)
    comparer = Comparer(earlier, graded, hosts) if earlier else None
    origins: Counter[str] = Counter()
    for share, count in matches.census.items():
        origins[share.origin] += count
    return Report(
        exercise=exercise.name,
        start=moment(analysis.start),
        end=moment(analysis.end),
        generated=moment(now),
        complete=analysis.is_complete,
        warnings=[*analysis.warnings, *unknown_alert_warnings(findings)],
        sources=analysis.sources,
        sensors=analysis.sensors,
        gaps=gaps_of(graded),
        totals=totals_of(graded),
        students=students,
        blue=scorer.score(filed) if any(one.team == "blue" for one in students) else None,
        baselines=scorer.baselines(matches.census),
        alert_origins=dict(origins.most_common()),
        actions=graded,
        unmatched_alerts=_unmatched_alerts(matches),
        noise=[
            Noise(reason=reason, rule=rule, title=title, host=host, count=count)
            for (reason, rule, title, host), count in matches.noise.most_common()
        ],
        findings=findings,
        benign_marks=[judge.judge(one) for one in filed if one.is_benign],
        comparison=comparer.of_all() if comparer else None,
        own_comparisons=comparer.of_each_caller() if comparer else {},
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
