"""Judges blue's findings against red's actions."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import ValidationError

from aptl_mcp_common.record.reading import Line

from ..entries import FINDING_TOOL, Finding
from .grading import moment
from .hosts import Hosts
from .matching import Citation
from .report import FindingVerdict, GradedAction, GradedFinding
from .techniques import parent_of

_NOT_RED = {
    "baseline": "routine, or from outside the exercise",
    "login": "raised by the lab's own login",
    "other": "not tied to red",
}


@dataclass(frozen=True)
class FiledFinding:
    """A finding of blue, with who filed it and when."""

    call_id: str
    caller: str
    time: float
    finding: Finding


def filed_findings(entries: Iterable[Line]) -> list[FiledFinding]:
    filed = []
    for line in entries:
        with suppress(ValidationError):
            if line["tool"] == FINDING_TOOL:
                finding, time = (
                    Finding.model_validate(line["arguments"]),
                    datetime.fromisoformat(line["time"]),
                )
                filed.append(FiledFinding(str(line["call_id"]), line["caller"], time.timestamp(), finding))
    return filed


class _Judgement(NamedTuple):
    verdict: FindingVerdict
    reason: str
    actions: Sequence[GradedAction] = ()
    since: float | None = None
    """When blue could first have responded."""


class Judge:
    """Judges the findings of one exercise."""

    def __init__(
        self,
        hosts: Hosts,
        actions: Mapping[str, GradedAction],
        citations: Mapping[str, Citation],
        *,
        is_complete: bool,
    ) -> None:
        self._hosts = hosts
        self._actions = actions
        self._citations = citations
        self._is_complete = is_complete

    def judge(self, filed: FiledFinding) -> GradedFinding:
        finding = filed.finding
        judge = self._by_alerts if finding.alert_ids else self._by_description
        verdict, reason, actions, since = judge(filed)
        return GradedFinding(
            call_id=filed.call_id,
            time=moment(filed.time),
            caller=filed.caller,
            alert_ids=finding.alert_ids,
            host=finding.host,
            technique=finding.technique,
            note=finding.note,
            verdict=verdict,
            reason=reason,
            actions=[action.call_id for action in actions],
            seconds_to_respond=None if since is None else round(max(0, filed.time - since), 3),
        )

    def _by_alerts(self, filed: FiledFinding) -> _Judgement:
        finding = filed.finding
        cited = [self._citations.get(alert_id) for alert_id in dict.fromkeys(finding.alert_ids)]
        of_red = [one for one in cited if one and self._is_of_red(one)]
        if not of_red:
            if not self._is_complete and None in cited:
                return _Judgement("unknown", "Its alerts may be among those that could not be read.")
            why = {_NOT_RED.get(one.origin, _NOT_RED["other"]) if one else "in no source" for one in cited}
            return _Judgement("wrong", f"What it cites is {' or '.join(sorted(why))}.")
        call_ids = dict.fromkeys(one.action.call_id for one in of_red if one.action)
        actions = [self._actions[call_id] for call_id in call_ids]
        faults = []
        if others := len(cited) - len(of_red) - (0 if self._is_complete else cited.count(None)):
            faults.append(f"{others} of its {len(cited)} alerts cannot be tied to red")
        hosts = {host for one in of_red for host in one.hosts}.union(*(one.hosts for one in actions))
        if finding.host and hosts and self._hosts.name(finding.host) not in hosts:
            faults.append("it names another host")
        labels = _labels(actions)
        if finding.technique and labels and parent_of(finding.technique) not in labels:
            faults.append(f"the technique was {' or '.join(sorted(labels))}")
        since = min(one.time for one in of_red)
        if faults:
            reason = f"It cites red's activity, but {', and '.join(faults)}."
            return _Judgement("partly_right", reason, actions, since)
        return _Judgement("right", "It cites red's activity.", actions, since)

    def _is_of_red(self, citation: Citation) -> bool:
        if citation.origin != "action" or not citation.action:
            return citation.origin == "red"
        # The instructor may have ruled that the alert was not this action's.
        action = self._actions[citation.action.call_id]
        return not action.overruled or action.verdict in ("detected", "possible")

    def _by_description(self, filed: FiledFinding) -> _Judgement:
        finding = filed.finding
        if not (finding.host or finding.technique):
            return _Judgement("unknown", "It names no alert, host or technique.")
        host = self._hosts.name(finding.host) if finding.host else None
        earlier = [
            one
            for one in self._actions.values()
            if one.time.timestamp() <= filed.time
            and one.verdict != "not_observable"
            and (host is None or host in one.hosts)
        ]
        technique = parent_of(finding.technique) if finding.technique else None
        fitting = [
            one
            for one in earlier
            if not technique or (one.technique and parent_of(one.technique.id) == technique)
        ]
        if fitting:
            reason = "It cites no alert, but red had done this."
            return _Judgement("right", reason, fitting[-1:], fitting[-1].time.timestamp())
        if host and earlier:
            reason = "Red had acted on this host, but is not known to have used this technique."
            return _Judgement("partly_right", reason, earlier[-1:], earlier[-1].time.timestamp())
        return _Judgement("wrong", "It cites no alert, and fits nothing that red had done by then.")


def _labels(actions: Sequence[GradedAction]) -> set[str]:
    """Return the actions' techniques. Blue is not marked down for disagreeing with a guess."""
    return {
        parent_of(one.technique.id) for one in actions if one.technique and one.technique.source != "guess"
    }
