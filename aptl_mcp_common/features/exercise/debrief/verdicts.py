"""Gives each of red's actions its verdict."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ..entries import Step
from ..model import Exercise, Verdict
from .actions import Action
from .evidence import SLACK_SECONDS
from .hosts import Hosts
from .matching import Hit, Matches, Tally
from .report import Alert, GradedAction, Overruled, Rule
from .techniques import technique_of

_MAX_SUMMARY_LENGTH = 300


@dataclass(frozen=True, kw_only=True)
class Horizon:
    """How far the sources can be trusted to show that something did not happen."""

    now: float
    latest_event: float | None
    is_complete: bool
    is_live: bool


class Grader:
    """Grades the actions of one exercise."""

    def __init__(
        self, exercise: Exercise, hosts: Hosts, matches: Matches, horizon: Horizon, actions: Sequence[Action]
    ) -> None:
        self._exercise = exercise
        self._hosts = hosts
        self._matches = matches
        self._horizon = horizon
        self._other_times = sorted(matches.other_times)
        self.actions = {action.call_id: self._grade(action) for action in actions}

    def _grade(self, action: Action) -> GradedAction:
        sure, logged = self._matches.sure.get(action), self._matches.logged.get(action, Tally())
        alerts = sure or self._matches.possible.get(action, Tally())
        verdict, reason = self._verdict(action, alerts, logged)
        overruled = None
        if overrule := self._exercise.overrules.get(action.call_id):
            overruled = Overruled(verdict, overrule.note, overrule.by)
            verdict, reason = overrule.verdict, f"Overruled by the instructor. {overrule.note}".strip()
        is_timed = verdict == "detected" and alerts.samples
        victim = [self._hosts.name(action.step.victim)] if action.step and action.step.victim else []
        return GradedAction(
            call_id=action.call_id,
            time=moment(action.start),
            seconds=round(action.end - action.start, 3),
            caller=action.caller,
            tool=action.tool,
            command=action.text,
            exit_code=action.exit_code,
            hosts=action.hosts or ([] if action.command.is_local else victim),
            step=_label(action.step) if action.step else None,
            technique=technique_of(action, (hit.event for hit in sure.samples) if sure else ()),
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

    def _verdict(self, action: Action, alerts: Tally, logged: Tally) -> tuple[Verdict, str]:
        if evidence := min((hit.evidence for hit in alerts.samples if hit.evidence), default=None):
            reason = f"An alert fits. {evidence.explanation}."
            return "detected" if evidence.is_sure else "possible", reason
        if self._stays_on_own_machine(action) and not logged.samples:
            return "not_observable", "It did nothing that a sensor outside red's own machine could see."
        horizon = self._horizon
        if not horizon.is_complete:
            return "unknown", "Not all alerts could be read."
        if action.is_running and horizon.now < self._exercise_end():
            return "pending", "The command is still running."
        if horizon.now < action.end + self._exercise.settle_seconds:
            return "pending", "An alert may still arrive."
        if logged.samples:
            return "logged", "A sensor recorded it, but no rule raised an alert."
        if horizon.latest_event is None:
            return "unknown", "The sources hold no event from the time of the exercise."
        # What a SIEM still lacks once the exercise is over, blue never saw.
        is_final = horizon.is_live and horizon.now >= self._exercise_end()
        if horizon.latest_event < action.end and not is_final:
            return "pending", "The sources hold no later event, so they may not have caught up."
        if action.may_not_have_run:
            return "unknown", "The call failed or was cancelled, so the command may not have run."
        return "missed", "No alert or log record fits it."

    def _exercise_end(self) -> float:
        end = self._exercise.end
        return end.timestamp() + self._exercise.settle_seconds if end else float("inf")

    def _stays_on_own_machine(self, action: Action) -> bool:
        command = action.command
        if action.ran_on and command.invocations:
            return False
        # A lab that runs on loopback lists that address as red's or as a host's.
        own = (
            host
            and self._hosts.is_loopback(host)
            and not (self._hosts.is_listed(host) or host in self._hosts.red)
            for host in (one.host for one in command.endpoints)
        )
        return not command.hides_target and all(own)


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
