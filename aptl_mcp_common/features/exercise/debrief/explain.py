"""Shows which events were considered for an action, and why each was taken or ruled out."""

import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from aptl_mcp_common.text.cleaning import printable
from aptl_mcp_common.text.wording import counted

from ..model import Exercise
from ..sensors.sources import Source
from ..spellings import WILDCARD
from .actions import UNKNOWN_HOST, Action
from .analysis import Analysis, analyse
from .evidence import Evidence, Mismatch
from .matching.ledger import origin_of
from .matching.run import Considered

_MAX_LENGTH = 160


def explain(
    exercise: Exercise,
    record: Path,
    sources: Sequence[Source],
    call_id: str,
    *,
    now: float | None = None,
    as_json: bool = False,
) -> str:
    """Return the explanation of one action's verdict, or raise `ConfigError` if there is no such action."""
    analysis = analyse(exercise, record, sources, time.time() if now is None else now, explained=call_id)
    action = next(one for one in analysis.verdicts if one.call_id == call_id)
    verdict, reason = analysis.verdicts[action]
    overrule = exercise.overrules.get(call_id)
    facts = {
        "call_id": call_id,
        "caller": action.caller,
        "command": action.text,
        "verdict": verdict,
        "reason": reason,
        "overruled_to": overrule and overrule.verdict,
        "read_as": [one.replace(WILDCARD, "*") for one in dict.fromkeys(_reading_of(action))],
        "warnings": analysis.warnings,
        "events_near": analysis.near,
        "events": _events(analysis, action),
    }
    return json.dumps(facts, indent=2) if as_json else printable("\n".join(_lines(facts)))


def _reading_of(action: Action) -> Iterator[str]:
    """Say what the command is taken to do, since a wrong verdict often begins there."""
    command = action.command

    def on(host: str | None) -> str:
        return (
            "on red's own machine"
            if host is None
            else "on any host"
            if host == UNKNOWN_HOST
            else f"on {host}"
        )

    for run in command.invocations:
        yield f"runs {run.text} {on(run.host)}" + (f", in {run.folder}" if run.folder else "")
    for end in command.endpoints:
        ports = ",".join(
            str(one[0]) if len(one) == 1 else f"{one[0]}-{one[-1]}" for one in end.ports or () if one
        )
        host = end.host or "a host that it does not show"
        yield f"connects to {host}{':' * bool(ports)}{ports}{end.url or ''}"
    yield from (f"logs in to {one.host} as {one.user or 'any user'}" for one in command.logins)
    yield from (f"becomes {one.target} by {one.service} {on(one.host)}" for one in command.elevations)
    verbs = {"read": "reads", "write": "changes", "unknown": "may change"}
    yield from (f"{verbs[one.use]} {one.path} {on(one.host)}" for one in command.files)
    yield from sorted(f"changes the account {name} {on(host)}" for host, name in command.accounts)
    yield from sorted(f"looks up {name}" for name in command.dns_names)
    yield from sorted(f"may do more than it shows {on(host)}" for host in command.opaque_on)


def _events(analysis: Analysis, action: Action) -> list[dict[str, Any]]:
    matches = analysis.matches
    taken = {
        (hit.event.id, hit.event.time): hit
        for tallies in (matches.sure, matches.possible, matches.logged)
        if action in tallies
        for hit in tallies[action].samples
    }
    rows = []
    for one in analysis.considered:
        hit = taken.pop((one.event.id, one.event.time), None)
        is_taken = bool(hit) or _is_taken(one, action)
        evidence = hit.evidence if hit else one.fate.evidence
        why = evidence.explanation if is_taken and evidence else _why_not(one)
        rows.append((one.time, one.event, evidence if is_taken else None, why))
    rows += [
        (hit.time, hit.event, hit.evidence, hit.evidence.explanation)
        for hit in taken.values()
        if hit.evidence
    ]
    return [
        {
            "id": event.id,
            "seconds": round(seconds - action.start, 3),
            "sensor": event.sensor,
            "is_alert": event.is_alert,
            "rule": event.rule_id,
            "title": event.rule_name,
            "summary": event.summary[: 2 * _MAX_LENGTH],
            "outcome": "ruled_out" if not evidence else "taken" if evidence.is_sure else "possible",
            "reason": f"{why}.",
        }
        for seconds, event, evidence, why in sorted(rows, key=lambda row: row[0])
    ]


def _is_taken(one: Considered, action: Action) -> bool:
    fate = one.fate
    return action in (fate.action, *fate.tied) and bool(
        one.event.is_alert or (fate.evidence and fate.evidence.is_sure)
    )


def _why_not(one: Considered) -> str:
    fate, (origin, noise) = one.fate, origin_of(one.fate)
    explained = f"It is noise, {noise}" if noise else "Nothing explains it"
    if origin == "action" and fate.action:
        explained = f"It went to {fate.action.call_id}"
    if fate.evidence is Evidence.SESSION:
        return f"It is part of another command's session. {explained}"
    if isinstance(one.weight, Mismatch):
        return one.weight.value if origin != "action" else f"{one.weight.value}. {explained}"
    if origin == "action":
        return f"{one.weight.explanation}, but another action fits better or is nearer in time. {explained}"
    if noise:
        return f"{one.weight.explanation}, but it is noise: {noise}"
    return f"{one.weight.explanation}, but its time does not fit"


def _lines(facts: dict[str, Any]) -> Iterator[str]:
    yield f"{facts['call_id']}  {_short(facts['caller'])}  {_short(facts['command'])}"
    yield f"{facts['verdict']}: {facts['reason']}"
    if facts["overruled_to"]:
        yield f"The instructor overruled that, to {facts['overruled_to']}."
    yield from (f"Warning: {' '.join(one.split())}" for one in facts["warnings"])
    if facts["read_as"]:
        yield "\nThe command"
        yield from (f"  {_short(one)}" for one in facts["read_as"])
    for outcome, heading in {"taken": "Taken", "possible": "Possible", "ruled_out": "Ruled out"}.items():
        if events := [one for one in facts["events"] if one["outcome"] == outcome]:
            yield f"\n{heading}"
        for one in events:
            kind = "alert" if one["is_alert"] else "record"
            name = f"{kind} {one['id']}, {one['rule']} {one['title']}"
            yield f"{one['seconds']:+8.2f} s  {_short(name)}"
            yield f"{'':12}{_short(one['summary'])}"
            yield f"{'':12}{_short(one['reason'], 2 * _MAX_LENGTH)}"
    if not facts["events"]:
        yield "\nNo event came while it ran or settled."
    elif (more := facts["events_near"] - len(facts["events"])) > 0:
        yield f"\n{counted(more, 'more event')} came while it ran or settled."


def _short(text: str, length: int = _MAX_LENGTH) -> str:
    """Return the start of a text on one line, so that it cannot pass for a line of ours."""
    line = " ".join(text.split())
    return line if len(line) <= length else f"{line[: length - 3]}..."
