"""Chooses how little of the calls from outside an exercise a pack can keep.

Such a call may explain an alert, or may have set a variable of a session that the exercise went on to use.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from aptl_mcp_common.record.reading import Line

from ..debrief.calls import Call
from ..model import Exercise
from ..recognising import action_of

_OWN_EVENTS = ("exercise.start", "exercise.stop")
_IDENTITY = ("version", "time", "call_id")
_FACTS = ("tool", "target", "outcome", "duration_ms")
_FACTS_OF_A_COMMAND = ("caller", "server", "session", "exit_code", "timed_out", "shell", "cwd", "truncated")
_ARGUMENTS = {
    "command": ["command"],
    "input": ["text", "keys"],
    "read_file": ["path"],
    "write_file": ["path"],
}
_CLOSE_SECONDS = 600


def is_own(exercise: Exercise, call: Call) -> bool:
    """Tell whether a call belongs to the exercise. A pack keeps each line of it as it is."""
    line = call.line
    if line.get("event") in _OWN_EVENTS:
        arguments = line.get("arguments")
        return call.is_inside and isinstance(arguments, dict) and arguments.get("name") == exercise.name
    return call.is_inside and bool(exercise.teams_of(str(line.get("caller") or "")))


def choices(
    exercise: Exercise, calls: Sequence[Call], seen_by_sensors: Callable[[], Collection[str]]
) -> Iterator[dict[str, Line]]:
    """Yield ever more of the outside calls, each time by `call_id`. The first that suffices is to be kept.

    Args:
        exercise: The round that is packed.
        calls: All that its debrief reads.
        seen_by_sensors: Gives the ids of the calls that explain an event. It is slow, and may not be needed.
    """
    others = {
        str(one.line["call_id"]): one for one in calls if action_of(one.line) and not is_own(exercise, one)
    }
    # The debrief names the callers that ran commands during the exercise and are in neither team.
    strangers = {
        (str(one.line.get("caller")), action_of(one.line), one.line.get("outcome") == "refused"): key
        for key, one in others.items()
        if one.is_inside
    }
    yield {key: _bare(others[key]) for key in strangers.values()}
    bare = {key: _bare(one) for key, one in others.items()}  # each explains a login of our own
    yield bare

    def with_commands(keys: Iterable[str]) -> dict[str, Line]:
        return bare | {key: _command(others[key]) for key in keys}

    needed = others.keys() & seen_by_sensors()
    yield with_commands(needed)
    sessions = {_session(one) for one in calls if one.line["call_id"] in needed or is_own(exercise, one)}
    needed |= {key for key, one in others.items() if (session := _session(one)) and session in sessions}
    yield with_commands(needed)
    times = [one.time for one in calls if one.is_inside] or [0]
    since, until = min(times) - _CLOSE_SECONDS, max(times) + _CLOSE_SECONDS
    yield with_commands(needed | {key for key, one in others.items() if since <= one.time <= until})
    yield with_commands(others)


def _session(call: Call) -> tuple[str, ...] | None:
    line = call.line
    return (
        tuple(str(line.get(key)) for key in ("caller", "server", "session")) if line.get("session") else None
    )


def _bare(call: Call) -> Line:
    """Return when and where a call was made, and nothing that it sent."""
    kept = {key: call.line[key] for key in (*_IDENTITY, *_FACTS) if key in call.line}
    caller = call.line.get("caller") if call.is_inside else None
    return kept | {"caller": caller, "action": action_of(call.line), "arguments": {}}


def _command(call: Call) -> Line:
    """Return a call with its command or its path, and no other argument."""
    line, given = call.line, call.line.get("arguments")
    wanted = _ARGUMENTS.get(str(action_of(line)), ())
    arguments = {key: given[key] for key in wanted if key in given} if isinstance(given, dict) else {}
    return (
        _bare(call)
        | {key: line[key] for key in _FACTS_OF_A_COMMAND if key in line}
        | {"arguments": arguments}
    )
