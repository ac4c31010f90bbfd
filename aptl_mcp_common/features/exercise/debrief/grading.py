"""Describes each of red's actions for the report, with its alerts and any overrule."""

from bisect import bisect_left, bisect_right
from datetime import UTC, datetime

from aptl_mcp_common.text.wording import label

from ..entries import Step
from ..model import Exercise, Verdict
from .actions import Action
from .analysis import Analysis
from .evidence import SLACK_SECONDS
from .kinds import kind_of
from .matching import Hit, Tally
from .report import Alert, GradedAction, Overruled, Rule
from .techniques import techniques_of

_MAX_SUMMARY_LENGTH = 300
_NOTHING = Tally()


class Grader:
    """Grades the actions of one exercise."""

    def __init__(self, exercise: Exercise, analysis: Analysis) -> None:
        self._exercise = exercise
        self._hosts, self._aliases = analysis.hosts, analysis.aliases
        self._matches = analysis.matches
        self._other_times = sorted(analysis.matches.other_times)
        self._kinds = {action: kind_of(action) for action in analysis.verdicts}
        self._techniques = techniques_of(self._kinds, analysis.matches.sure)
        self.actions = {one.call_id: self._grade(one, *found) for one, found in analysis.verdicts.items()}

    def _grade(self, action: Action, verdict: Verdict, reason: str) -> GradedAction:
        sure, logged = self._matches.sure.get(action), self._matches.logged.get(action, _NOTHING)
        alerts = sure or self._matches.possible.get(action, _NOTHING)
        overruled = None
        if overrule := self._exercise.overrules.get(action.call_id):
            overruled = Overruled(verdict, overrule.note, overrule.by)
            verdict, reason = overrule.verdict, overrule_reason(overruled)
        is_timed = verdict == "detected" and alerts.samples
        hosts = list(dict.fromkeys(self._aliases.get(one, one) for one in action.hosts))
        victim = [self._hosts.name(action.step.victim)] if action.step and action.step.victim else []
        return GradedAction(
            call_id=action.call_id,
            time=moment(action.start),
            seconds=round(action.end - action.start, 3),
            caller=action.caller,
            tool=action.tool,
            executor=action.executor,
            command=action.text,
            kind=self._kinds[action],
            exit_code=action.exit_code,
            hosts=hosts or ([] if action.command.is_local else victim),
            step=_label(action.step) if action.step else None,
            technique=self._techniques[action],
            verdict=verdict,
            reason=reason,
            overruled=overruled,
            seconds_to_detect=round(max(0, alerts.samples[0].time - action.start), 3) if is_timed else None,
            blocked=bool(sure and sure.is_blocked),
            alert_count=alerts.total,
            rules=[Rule(rule, alerts.titles[rule], count) for rule, count in alerts.counts.items()],
            alerts=list(map(alert_of, alerts.samples)),
            logged_count=logged.total,
            logged=list(map(alert_of, sorted(logged.samples, key=lambda hit: hit.evidence or 0))),
            alerts_at_the_time=bisect_right(self._other_times, action.end + SLACK_SECONDS)
            - bisect_left(self._other_times, action.start),
        )


def overrule_reason(overruled: Overruled) -> str:
    found = label(overruled.verdict)
    return f"Overruled from {found} by {overruled.by or 'the instructor'}. {overruled.note}".strip()


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def alert_of(hit: Hit) -> Alert:
    event = hit.event
    return Alert(
        id=event.id,
        time=moment(hit.time),
        sensor=event.sensor,
        rule=event.rule_id,
        title=event.rule_name,
        summary=event.summary[:_MAX_SUMMARY_LENGTH],
        evidence=hit.evidence.explanation if hit.evidence else None,
    )


def _label(step: Step) -> str | None:
    aim = " on ".join(filter(None, [step.technique, step.victim]))
    return f"{step.note} ({aim})" if step.note and aim else step.note or aim or None
