"""Judges blue's findings, and its marks of alerts as benign, against red's actions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..notebook import Filed
from .attack import current_id, parent_of
from .gaps import listed
from .grading import moment
from .hosts import Hosts
from .matching import Citation, Share
from .report import FindingVerdict, GradedAction, GradedFinding

_NOT_RED = {
    "action": "not red's, as the instructor ruled",
    "baseline": "routine, or from outside the exercise",
    "login": "raised by the lab's own login",
}
_MAX_WARNINGS = 20


class _Judgement(NamedTuple):
    verdict: FindingVerdict
    reason: str
    seconds_to_respond: float | None = None


class Judge:
    """Judges the findings of one exercise."""

    def __init__(
        self, hosts: Hosts, actions: Mapping[str, GradedAction], citations: Mapping[str, Citation]
    ) -> None:
        self.actions = actions
        self.citations = citations
        self._hosts = hosts

    def is_of_red(self, alert: Citation | Share) -> bool:
        """An alert that no action explains is red's if it is from red's address, and is not routine there."""
        if alert.origin != "action" or not alert.action:
            return alert.origin == "red"
        # The instructor may have ruled that the alert was not this action's.
        action = self.actions[alert.action.call_id]
        return not (action.overruled and action.alert_count) or action.verdict in ("detected", "possible")

    def unknown_alerts(self, filed: Filed) -> list[str]:
        return [one for one in filed.cited_at if one not in self.citations]

    def judge(self, filed: Filed) -> GradedFinding:
        finding, unknown = filed.finding, self.unknown_alerts(filed)
        cited = {} if unknown else {one: self.citations[one] for one in filed.cited_at}
        of_red = {alert_id: one for alert_id, one in cited.items() if self.is_of_red(one)}
        call_ids = dict.fromkeys(one.action.call_id for one in of_red.values() if one.action)
        if unknown:
            judgement = _Judgement("unknown", f"No source holds {listed(unknown)}, so it cannot be judged.")
        elif not cited:
            judgement = _Judgement("unknown", "It cites no alert, so it earns nothing.")
        elif filed.is_benign:
            judgement = _judge_mark(_distinct(of_red.values()), _distinct(cited.values()))
        elif not of_red:
            why = sorted({_NOT_RED.get(one.origin, "not tied to red") for one in cited.values()})
            judgement = _Judgement("wrong", f"What it cites is {' or '.join(why)}.")
        else:
            judgement = self._judge_claims(filed, of_red, [self.actions[one] for one in call_ids])
        return GradedFinding(
            call_id=filed.call_id,
            time=moment(filed.time),
            caller=filed.caller,
            alert_ids=finding.alert_ids,
            host=finding.host,
            technique=finding.technique,
            note=finding.note,
            verdict=judgement.verdict,
            reason=judgement.reason,
            actions=list(call_ids),
            unknown_alerts=unknown,
            seconds_to_respond=judgement.seconds_to_respond,
        )

    def _judge_claims(
        self, filed: Filed, of_red: Mapping[str, Citation], actions: Sequence[GradedAction]
    ) -> _Judgement:
        finding, faults = filed.finding, []
        cited = _distinct(self.citations[one] for one in filed.cited_at)
        if others := cited - _distinct(of_red.values()):
            faults.append(f"{others} of its {cited} alerts cannot be tied to red")
        hosts = {host for one in of_red.values() for host in one.hosts}.union(*(one.hosts for one in actions))
        if finding.host and hosts and self._hosts.name(finding.host) not in hosts:
            faults.append("it names another host")
        labels = _labels(of_red.values(), actions)
        if finding.technique and labels and parent_of(finding.technique) not in map(parent_of, labels):
            faults.append(f"the technique was {' or '.join(sorted(labels))}")
        answered = min(filed.cited_at[alert_id] for alert_id in of_red)
        seconds = round(max(0, answered - min(one.time for one in of_red.values())), 3)
        if faults:
            return _Judgement(
                "partly_right", f"It cites red's activity, but {', and '.join(faults)}.", seconds
            )
        return _Judgement("right", "It cites red's activity.", seconds)


def _judge_mark(of_red: int, marked: int) -> _Judgement:
    if not of_red:
        return _Judgement("right", "Red caused none of its alerts.")
    verdict: FindingVerdict = "wrong" if of_red == marked else "partly_right"
    return _Judgement(verdict, f"Red caused {of_red} of the {marked} that it calls benign.")


def _distinct(citations: Iterable[Citation]) -> int:
    return len({one.alert for one in citations})


def _labels(alerts: Iterable[Citation], actions: Iterable[GradedAction]) -> set[str]:
    """Return the techniques that red or an alert names. Blue is not marked down for doubting a guess."""
    named = {
        one.technique.id for one in actions if one.technique and one.technique.source in ("red", "alert")
    }
    return named.union(current_id(technique) for one in alerts for technique in one.techniques)


def unknown_alert_warnings(findings: Iterable[GradedFinding]) -> Iterator[str]:
    """Name each finding that cites an alert which no source holds."""
    unknown = [one for one in findings if one.unknown_alerts]
    for one in unknown[:_MAX_WARNINGS]:
        yield (
            f"The finding {one.call_id} of {one.caller} is unknown and earns nothing, since no source holds "
            f"what it cites: {listed(one.unknown_alerts)}."
        )
    if rest := unknown[_MAX_WARNINGS:]:
        yield f"So are these findings: {', '.join(f'{one.call_id} of {one.caller}' for one in rest)}."
