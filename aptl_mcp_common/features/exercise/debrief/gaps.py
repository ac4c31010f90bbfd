"""Groups the actions that were not detected, so that each group needs about one new rule or sensor."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from aptl_mcp_common.text.wording import counted

from .report import GAP_VERDICTS, Gap, GradedAction

_MAX_NAMES = 3
_MAX_NAME_LENGTH = 60
_OVERRULED = "overruled"


class _Words(NamedTuple):
    noun: str
    subject: str
    """What follows the noun if the actions share a subject."""
    before_hosts: str = "on"


_WORDS = {
    "request": _Words("request", "under {}"),
    "login": _Words("login", "as {}", "to"),
    "connection": _Words("connection", "to port {}"),
    "lookup": _Words("DNS lookup", "under {}"),
    "elevation": _Words("privileged command", "through {}"),
    "file_change": _Words("file change", "in {}"),
    "secret": _Words("secret input", ""),
    "command": _Words("command", "with {}"),
    _OVERRULED: _Words("action", ""),
}


def gaps_of(actions: Iterable[GradedAction]) -> list[Gap]:
    """Return the groups, largest first. Actions that would each be alone are put together by their deed."""
    keyed = [(gap_key(one), one) for one in actions if one.verdict in GAP_VERDICTS]
    sizes = Counter(key for key, _ in keyed)
    groups = defaultdict(list)
    for (deed, subject), action in keyed:
        groups[deed, subject if sizes[deed, subject] > 1 else ""].append(action)
    named_deeds = {deed for deed, subject in groups if subject}
    gaps = [_gap(deed, group, deed in named_deeds) for (deed, _), group in groups.items()]
    return sorted(gaps, key=lambda gap: -len(gap.actions))


def gap_key(action: GradedAction) -> tuple[str, str]:
    """Return the deed and the subject by which an action is grouped."""
    kind = action.kind
    if action.alert_count:  # only the instructor makes a gap of an action that has an alert
        return _OVERRULED, ""
    # A host that logs no commands is one gap, whichever programs ran on it.
    if kind.deed == "command" and action.verdict == "logged":
        return kind.deed, kind.program
    return kind.deed, kind.subject


def _gap(deed: str, actions: Sequence[GradedAction], has_siblings: bool) -> Gap:
    words = _WORDS[deed]
    subjects = {gap_key(one)[1] for one in actions}
    hosts = sorted({host for one in actions for host in one.hosts})
    logged = sum(one.verdict == "logged" for one in actions)
    if len(subjects) == 1 and (subject := subjects.pop()):
        what = [counted(len(actions), words.noun), words.subject.format(subject[:_MAX_NAME_LENGTH])]
    else:
        what = [counted(len(actions), "other " * has_siblings + words.noun)]
    if hosts:
        what.append(f"{words.before_hosts} {listed(hosts)}")
    programs = Counter(one.kind.program for one in actions if one.kind.program)
    if programs and deed in ("command", "connection") and not gap_key(actions[0])[1]:
        what.append(f"({listed([program for program, _ in programs.most_common()])})")
    outcome = "alerted, but overruled" if deed == _OVERRULED else _outcome(logged, len(actions) - logged)
    return Gap(
        title=f"{' '.join(what)}: {outcome}",
        hosts=hosts,
        logged=logged,
        missed=len(actions) - logged,
        actions=[one.call_id for one in actions],
    )


def _outcome(logged: int, missed: int) -> str:
    if logged and missed:
        return f"{logged:,} logged with no rule, {missed:,} not seen"
    return "logged, no rule" if logged else "not seen by any sensor"


def listed(names: Sequence[str]) -> str:
    """Return the first few names as a phrase, such as "a, b and 3 more"."""
    shown = [one[:_MAX_NAME_LENGTH] for one in names[:_MAX_NAMES]]
    *first, last = shown if len(names) <= _MAX_NAMES else [*shown, f"{len(names) - _MAX_NAMES:,} more"]
    return f"{', '.join(first)} and {last}" if first else last
