"""Gives each student a result. Blue's score cannot be raised by guessing, repeating or citing everything."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict

from ..model import Exercise
from ..notebook import Filed
from .findings import Judge
from .matching import Share
from .report import Baselines, BlueStudent, GradedAction, GradedFinding, RedStudent, Score, Student
from .totals import median_seconds, total_of

_PATTERN = re.compile(r"[*?\[]")
_NUMBER = re.compile(r"(\d{1,18})")


def _is_findable(action: GradedAction) -> bool:
    """Tell whether blue is expected to find an action. Without an alert, there is nothing to cite."""
    return action.verdict == "detected" and action.alert_count > 0


def note_found(actions: Iterable[GradedAction], findings: Iterable[GradedFinding]) -> None:
    """Say on each action whether these findings found it."""
    cited = {call_id for finding in findings for call_id in finding.actions}
    for action in actions:
        is_found = action.call_id in cited and action.alert_count > 0
        action.found = is_found if is_found or _is_findable(action) else None


class Scorer:
    """Scores sets of findings in one exercise."""

    def __init__(self, judge: Judge, *, is_complete: bool) -> None:
        self._judge = judge
        self._is_complete = is_complete
        self._findable = {call_id for call_id, one in judge.actions.items() if _is_findable(one)}

    def score(self, filed: Iterable[Filed]) -> Score:
        """Score findings together. One that cites an alert which no source holds neither earns nor costs."""
        judge = self._judge
        findings = [one for one in filed if not one.is_benign]
        known = [one for one in findings if not judge.unknown_alerts(one)]
        is_of_red: dict[str, bool] = {}
        found_at: dict[str, float] = {}
        found_by_alert: set[str] = set()
        for alert_id, time in (pair for one in known for pair in one.cited_at.items()):
            citation = judge.citations[alert_id]
            is_right = judge.is_of_red(citation)
            # Red leaves far more log records than alerts, and they would drown any number of wrong ones.
            if citation.is_alert or not is_right:
                is_of_red[citation.alert] = is_right
            action = judge.actions.get(citation.action.call_id) if citation.action else None
            if is_right and action and action.alerts:
                found_at[action.call_id] = min(time, found_at.get(action.call_id, math.inf))
                if citation.is_alert:
                    found_by_alert.add(action.call_id)
        found_by_record = len(found_at) - len(found_by_alert)
        delays = (time - judge.actions[one].alerts[0].time.timestamp() for one, time in found_at.items())
        return self._score(
            found_at,
            cited=len(is_of_red) + found_by_record,
            cited_of_red=sum(is_of_red.values()) + found_by_record,
            delay=median_seconds(max(0, one) for one in delays),
            may_lack_alerts=len(known) < len(findings) and not (self._is_complete and self._findable),
        )

    def baselines(self, census: Mapping[Share, int]) -> Baselines:
        return Baselines(
            every_alert=self._citing(census),
            from_red_address=self._citing({one: count for one, count in census.items() if one.is_from_red}),
        )

    def _citing(self, census: Mapping[Share, int]) -> Score:
        of_red = list(filter(self._judge.is_of_red, census))
        return self._score(
            {one.action.call_id for one in of_red if one.action},
            cited=sum(census.values()),
            cited_of_red=sum(census[one] for one in of_red),
        )

    def _score(
        self,
        found: Collection[str],
        *,
        cited: int,
        cited_of_red: int,
        delay: float | None = None,
        may_lack_alerts: bool = False,
    ) -> Score:
        # An action that is only possible counts for those who found it, and against nobody.
        findable = len(self._findable) + sum(one not in self._findable for one in found)
        precision = cited_of_red / cited if cited else None
        recall = len(found) / findable if findable else None
        score = None
        if not may_lack_alerts and (recall is not None or precision == 0):
            score = 2 * precision * recall / (precision + recall) if precision and recall else 0.0
        return Score(
            score=score,
            precision=precision,
            recall=recall,
            found=len(found),
            findable=findable,
            cited=cited,
            cited_of_red=cited_of_red,
            median_seconds_to_find=delay,
        )

    def students(self, exercise: Exercise, callers: Iterable[str], filed: Iterable[Filed]) -> list[Student]:
        """Return a row for each of these callers, and of those that the exercise names, who is on a team."""
        actions_of, filed_of = defaultdict(list), defaultdict(list)
        for action in self._judge.actions.values():
            actions_of[action.caller].append(action)
        for one in filed:
            filed_of[one.caller].append(one)
        names = sorted({*callers, *_named_in(exercise), *actions_of, *filed_of}, key=in_natural_order)
        return [
            *(self._blue(name, filed_of[name]) for name in names if exercise.teams_of(name) == ["blue"]),
            *(red_student(name, actions_of[name]) for name in names if exercise.teams_of(name) == ["red"]),
        ]

    def _blue(self, caller: str, filed: Sequence[Filed]) -> BlueStudent:
        judge = self._judge
        findings = [one for one in filed if not one.is_benign]
        marked = (
            judge.citations.get(alert_id) for one in filed if one.is_benign for alert_id in one.cited_at
        )
        marks = Counter({one.alert: judge.is_of_red(one) for one in marked if one}.values())
        return BlueStudent(
            **asdict(self.score(findings)),
            caller=caller,
            findings=len(findings),
            unknown_findings=sum(not one.cited_at or bool(judge.unknown_alerts(one)) for one in findings),
            marked_benign=marks.total(),
            marked_benign_of_red=marks[True],
        )


def red_student(caller: str, actions: Sequence[GradedAction]) -> RedStudent:
    detected = [one for one in actions if one.verdict == "detected"]
    return RedStudent(
        caller=caller,
        actions=len(actions),
        detected=len(detected),
        coverage=total_of(caller, actions).coverage,
        steps=len({one.step for one in actions if one.step}),
        steps_detected=len({one.step for one in detected if one.step}),
        techniques=len({one.technique.id for one in actions if one.technique}),
        techniques_detected=len({one.technique.id for one in detected if one.technique}),
    )


def _named_in(exercise: Exercise) -> list[str]:
    addresses = exercise.red.addresses
    names = [*exercise.red.callers, *(exercise.blue.callers if exercise.blue else ())]
    names += addresses if isinstance(addresses, dict) else ()
    return [name for name in names if not _PATTERN.search(name)]


def in_natural_order(name: str) -> list[int | str]:
    """Sort blue-2 before blue-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(name))]
