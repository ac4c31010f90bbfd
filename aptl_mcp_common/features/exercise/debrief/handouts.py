"""Narrows a debrief to one student's own, with nothing of a teammate and no other student's name."""

import re
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar, cast

from aptl_mcp_common.errors import ConfigError, suggestion

from .evidence import Evidence
from .findings import unknown_alert_warnings
from .gaps import gaps_of
from .grading import overrule_reason
from .report import Alert, BlueStudent, GradedAction, Report, Score
from .scoring import note_found
from .totals import totals_of

RED_TEAM = "red"
"""The caller of each action in a blue student's report."""
SOMEONE = "[student]"

# These fields hold our own words and ids, which stay whole even if a student has one as a name.
_NOT_TEXT = frozenset({"caller", "call_id", "actions", "verdict", "status", "source", "deed", "evidence"})
_SURE = frozenset(one.explanation for one in Evidence if one.is_sure)
_INCOMPLETE = "Some alerts could not be read, so this result may change. Ask your instructor."

T = TypeVar("T")


def handout(report: Report, caller: str) -> Report:
    """Return a student's own report, or raise `ConfigError` if the debrief has no such student."""
    students = {one.caller: one for one in report.students}
    if not (student := students.get(caller)):
        raise ConfigError(f"{caller} is no student of {report.exercise}.{suggestion(caller, students)}")
    hide = _NameHider(caller, {*students, *report.own_comparisons})
    findings = hide([one for one in report.findings if one.caller == caller])
    if isinstance(student, BlueStudent):
        actions = hide(list(map(_for_blue, report.actions)))
        note_found(actions, findings)
        own = replace(
            report,
            blue=Score(**{one.name: getattr(student, one.name) for one in fields(Score)}),
            unmatched_alerts=hide(report.unmatched_alerts),
            noise=hide(report.noise),
            comparison=hide(report.comparison),
        )
    else:
        actions = hide([_for_red(one) for one in report.actions if one.caller == caller])
        own = replace(
            report,
            blue=None,
            baselines=None,
            alert_origins={},
            unmatched_alerts=[],
            noise=[],
            comparison=hide(report.own_comparisons.get(caller)),
        )
    return replace(
        own,
        exercise=hide(report.exercise),
        caller=caller,
        warnings=[*([] if report.complete else [_INCOMPLETE]), *unknown_alert_warnings(findings)],
        sources=hide(report.sources),
        sensors=hide(report.sensors),
        gaps=gaps_of(actions),
        totals=totals_of(actions),
        students=[student],
        actions=actions,
        findings=findings,
        benign_marks=hide([one for one in report.benign_marks if one.caller == caller]),
        own_comparisons={},
    )


def _for_blue(action: GradedAction) -> GradedAction:
    """The note of an overrule is about another student's work."""
    if not action.overruled:
        return replace(action, caller=RED_TEAM)
    overruled = replace(action.overruled, note="")
    return replace(action, caller=RED_TEAM, overruled=overruled, reason=overrule_reason(overruled))


def _for_red(action: GradedAction) -> GradedAction:
    """An alert or a log record that only may be this action's may quote a teammate's command."""

    def own(events: list[Alert]) -> list[Alert]:
        return [one if one.evidence in _SURE else replace(one, summary="") for one in events]

    return replace(action, alerts=own(action.alerts), logged=own(action.logged))


class _NameHider:
    """Replaces other students' names wherever someone typed or logged one, as in `/home/red-2`."""

    def __init__(self, reader: str, names: set[str]) -> None:
        self._reader = reader.lower()
        # The reader's name is matched too, so that `ann` is not found in `ann-lee`.
        choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        self._name = re.compile(rf"(?<![^\W_])(?:{choices})(?![^\W_])", re.IGNORECASE)

    def __call__(self, value: T) -> T:
        return cast(T, self._hidden(value))

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._name.sub(self._stand_in, value)
        if isinstance(value, list):
            return list(map(self._hidden, value))
        if not (names := _text_fields(value.__class__)):
            return value
        texts = ((name, getattr(value, name)) for name in names)
        changes = {name: new for name, old in texts if old and (new := self._hidden(old)) != old}
        return replace(value, **changes) if changes else value

    def _stand_in(self, name: re.Match[str]) -> str:
        return name[0] if name[0].lower() == self._reader else SOMEONE


@cache
def _text_fields(kind: type) -> list[str]:
    return [one.name for one in fields(kind) if one.name not in _NOT_TEXT] if is_dataclass(kind) else []
