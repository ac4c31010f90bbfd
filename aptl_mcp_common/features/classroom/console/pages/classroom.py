"""The Class, Sessions and Approvals pages, and the actions with which an instructor steps in."""

from collections.abc import Mapping
from typing import Any

from markupsafe import Markup

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.payloads.sizes import is_within
from aptl_mcp_common.text.wording import counted

from ...control import OpenSession
from ..rendering import as_text, reveal
from ..screens import plain_text
from ..state import Visit, in_worker

MAX_WATCHED = 60
MAX_LISTED = 30
_MAX_LISTED_CHARACTERS = 4000


async def load_class(visit: Visit) -> dict[str, Any]:
    control = visit.control
    exercise = control.exercise.current() if control.exercise else None
    callers = sorted(control.callers(), key=lambda caller: caller.is_instructor)
    matched = {caller.name: exercise.teams_of(caller.name) if exercise else () for caller in callers}
    teams = {name: found[0] if len(found) == 1 else None for name, found in matched.items()}
    text, team = visit.values.get("q", "").lower(), visit.values.get("team")
    return {
        "students": [caller for caller in callers if not caller.is_instructor],
        "callers": [one for one in callers if text in one.name.lower() and team in (None, teams[one.name])],
        "teams": teams,
        "sessions": control.sessions(),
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
    shown = {_element_id(one): one for one in chosen[:MAX_WATCHED]}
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
        "texts": {key: "" if visit.is_stream else plain_text(one.rows) for key, one in screens.items()},
    }


async def pause(visit: Visit) -> str:
    names = await visit.control.pause(_names(visit), by=visit.name)
    message = f"Paused {_listed(names)}. Shells stay open, running commands go on, and queued ones wait."
    if not visit.control.unsaved_pauses.isdisjoint(names):
        message += " The access file cannot be written, so a restart before it can be would end this."
    return message


async def resume(visit: Visit) -> str:
    return f"Resumed {_listed(await visit.control.resume(_names(visit), by=visit.name))}."


async def end_session(visit: Visit) -> str:
    caller, session = visit.required("caller"), visit.required("session")
    if not await visit.control.end_session(caller, session, visit.values.get("server"), by=visit.name):
        raise ToolError(f"Session {session} of {caller} is closed, but its processes may still be running.")
    return f"Ended session {session} of {caller}."


def _names(visit: Visit) -> list[str] | None:
    return None if "everyone" in visit.values else [visit.required("caller")]


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else counted(len(names), "caller")


def _element_id(one: OpenSession) -> str:
    # A session's id can be used again once it is closed, so its start tells the two apart.
    return f"{one.caller}/{one.server}/{one.session.id}/{one.session.created_at.timestamp()}"


async def load_approvals(visit: Visit) -> dict[str, Any]:
    """Show exactly what each waiting call would run. A long one is never cut short, but has its own page."""
    waiting = await visit.waiting_approvals()
    chosen = visit.values.get("id")
    requests = [one for one in waiting if chosen in (None, one.id)][:MAX_LISTED]
    arguments = {one.id: visit.memory.get(one.id) for one in requests}
    for request in requests:
        if arguments[request.id] is not None:
            continue
        if is_within(request.arguments, values=100, characters=_MAX_LISTED_CHARACTERS):
            arguments[request.id] = _revealed(request.arguments)
        elif chosen:
            arguments[request.id] = await in_worker("pages", _revealed, request.arguments)
    visit.memory = arguments
    left_out = len(waiting) - len(requests)
    return {
        "requests": requests,
        "arguments": arguments,
        "left_out": left_out,
        "version": [*arguments, left_out],
    }


async def allow(visit: Visit) -> str:
    control, reason = visit.control, visit.values.get("reason")
    request = await control.allow(visit.required("id"), by=visit.name, reason=reason)
    return f"Allowed {request.tool} for {request.caller}, once."


async def deny(visit: Visit) -> str:
    control, reason = visit.control, visit.values.get("reason")
    request = await control.deny(visit.required("id"), by=visit.name, reason=reason)
    return f"Denied {request.tool} for {request.caller}."


def _revealed(arguments: Mapping[str, Any]) -> list[tuple[Markup, Markup]]:
    return [
        (reveal(name, exact=True), reveal(as_text(value), exact=True)) for name, value in arguments.items()
    ]
