"""The page's row for each action. A template takes ten times as long, and there may be 10,000 of them."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from html import escape

from markupsafe import Markup

from ..debrief.report import GradedAction
from . import wording

_MAX_COMMAND_LENGTH = 600
_MAX_HOSTS = 4
_MAX_RULES = 5
_MAX_RECORDS = 2

_escape_common = lru_cache(maxsize=2**10)(escape)
"""For the texts that most rows share."""


class ActionRows:
    """Writes the rows of one page. Links to an action lead to the first row that it gets."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def __call__(self, actions: Iterable[GradedAction]) -> Markup:
        return Markup("\n".join(map(self._row, actions)))

    def _row(self, action: GradedAction) -> str:
        call_id, verdict, command = escape(action.call_id), action.verdict, action.command
        anchor = "" if call_id in self._shown else f' id="action-{call_id}"'
        self._shown.add(call_id)
        if len(command) > _MAX_COMMAND_LENGTH:
            command = f"{command[:_MAX_COMMAND_LENGTH]}..."
        about = (action.step or wording.technique(action.technique), ", ".join(action.hosts[:_MAX_HOSTS]))
        caller, details = _escape_common(action.caller), _escape_common(" · ".join(filter(None, about)))
        delay = action.seconds_to_detect
        return (
            f"<tr{anchor}><td>{action.time.time().isoformat('seconds')}<small>{caller}</small></td>"
            f"<td><code>{escape(command)}</code><small>{details}</small></td>"
            f'<td><span class="tag {verdict}">{wording.label(verdict)}</span>'
            f"{'' if delay is None else f'<small>after {wording.duration(delay)}</small>'}"
            f"{'<small>blocked</small>' * action.blocked}<small><code>{call_id}</code></small></td>"
            f"<td>{''.join(_evidence(action))}</td></tr>"
        )


def _evidence(action: GradedAction) -> Iterator[str]:
    if action.overruled or not (action.alerts or action.logged):
        yield f"<p>{_escape_common(action.reason)}</p>"
    for rule in action.rules[:_MAX_RULES]:
        count = f", {rule.count:,} alerts" if rule.count > 1 else ""
        title, rule_id = _escape_common(rule.title), _escape_common(rule.id)
        yield f'<p>{title} <span class="muted">rule {rule_id}{count}</span></p>'
    if len(action.rules) > _MAX_RULES:
        yield f"<small>and {wording.counted(len(action.rules) - _MAX_RULES, 'more rule')}</small>"
    if action.alerts:
        first = action.alerts[0]
        yield f"<small>{_escape_common(first.evidence or '')}: <code>{escape(first.summary)}</code></small>"
        return
    for one in action.logged[:_MAX_RECORDS]:
        yield f"<small>{one.time:%H:%M:%S} {escape(one.title)}: <code>{escape(one.summary)}</code></small>"
    if action.logged_count > _MAX_RECORDS:
        yield f"<small>and {action.logged_count - _MAX_RECORDS:,} more</small>"
    if action.verdict == "missed" and action.alerts_at_the_time:
        unrelated = wording.counted(action.alerts_at_the_time, "unrelated alert")
        yield f"<small>{unrelated} came at the time.</small>"
