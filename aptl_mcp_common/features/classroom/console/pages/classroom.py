"""The Class and Sessions pages, and the actions with which an instructor steps in."""

from typing import Any

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.text.wording import counted

from ..frames import plain_text
from ..state import Visit

MAX_WATCHED = 60
_MAX_NAMED = 3


async def load_class(visit: Visit) -> dict[str, Any]:
    control = visit.control
    exercise = control.exercise.current() if control.exercise else None
    callers = sorted(control.callers(), key=lambda caller: caller.is_instructor)
    matched = {caller.name: exercise.teams_of(caller.name) if exercise else () for caller in callers}
    teams = {name: found[0] if len(found) == 1 else None for name, found in matched.items()}
    text, team, state = map(visit.values.get, ("q", "team", "state"))
    shown = {
        one.name: one
        for one in callers
        if (text or "").lower() in one.name.lower()
        and team in (None, teams[one.name])
        and state in (None, one.state)
    }
    return {
        "class_size": sum(not caller.is_instructor for caller in callers),
        "callers": list(shown.values()),
        "is_filtered": bool(text or team or state),
        "teams": teams,
        "sessions": [one for one in control.sessions() if one.caller in shown],
        "exercise": exercise,
    }


async def load_sessions(visit: Visit) -> dict[str, Any]:
    console, values = visit.console, visit.values
    everyone = visit.control.sessions()
    chosen = [
        one
        for one in everyone
        if one.caller in values.get("caller", one.caller).split(",")
        and values.get("server") in (None, one.server)
        and values.get("session") in (None, one.session.id)
    ]
    if not visit.is_stream:
        visit.record(
            "console.watch", essential=True, name=values.get("caller"), session_id=values.get("session")
        )
    shown = {one.key: one for one in chosen[:MAX_WATCHED]}
    screens = {key: await console.screens.watch(one.session) for key, one in shown.items()}
    callers = list(dict.fromkeys(one.caller for one in everyone))
    return {
        "version": (list(shown), callers, len(chosen)),
        "shown": shown,
        "left_out": len(chosen) - len(shown),
        "callers": callers,
        "picked": values["caller"].split(",") if "caller" in values else [],
        "screens": screens,
        # A stream sends the rows by themselves, in colour.
        "texts": {
            key: "" if visit.is_stream else plain_text(one.frame.screen) for key, one in screens.items()
        },
    }


async def pause(visit: Visit) -> str:
    if not (names := await visit.control.pause(_names(visit), by=visit.name)):
        if "everyone" in visit.values:
            return "Nothing has changed: they were paused already."
        return "They were paused already. Resume all leaves them paused, so resume them by name."
    message = f"Paused {_listed(names)}. Shells stay open, running commands go on, and queued ones wait."
    if not visit.control.unsaved_pauses.isdisjoint(names):
        message += " The access file cannot be written, so a restart before it can be would end this."
    return message


async def resume(visit: Visit) -> str:
    names = await visit.control.resume(_names(visit), by=visit.name)
    message = f"Resumed {_listed(names)}." if names else "No one was resumed."
    left = [caller.name for caller in visit.control.callers() if caller.state == "paused"]
    if left and "everyone" in visit.values:
        message += f" Paused by name, and still paused: {_listed(left)}."
    return message


async def end_session(visit: Visit) -> str:
    caller, session, shown = visit.required("caller"), visit.required("session"), visit.values.get("shown")
    if shown and all(one.key != shown for one in visit.control.sessions()):
        raise ToolError(f"That session {session} of {caller} had ended already. Nothing else was ended.")
    if not await visit.control.end_session(caller, session, visit.values.get("server"), by=visit.name):
        raise ToolError(f"Session {session} of {caller} is closed, but its processes may still be running.")
    return f"Ended session {session} of {caller}."


def _names(visit: Visit) -> list[str] | None:
    return None if "everyone" in visit.values else visit.required("caller").split(",")


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= _MAX_NAMED else counted(len(names), "caller")
