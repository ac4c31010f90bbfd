"""The tools that open, list and close sessions."""

import asyncio
from typing import TYPE_CHECKING, Any, Literal

from ...tool import CallContext, Reply, Tool
from ...util.times import iso
from ..job import UNCONFIRMED
from .context import Arguments, InSession, Milliseconds, Workbench
from .session_state import Desk

if TYPE_CHECKING:
    from ..session import PersistentSession


class OpenSession(Arguments):
    session_id: str | None = None
    """Letters, digits, dots, dashes and underscores. By default, a new one."""
    timeout_ms: Milliseconds = 600_000
    """The session closes after this long without a call or a running command."""


class OpenBackgroundSession(OpenSession):
    raw: bool = False
    """Make raw the default mode of its commands."""


def session_tools(bench: Workbench) -> list[Tool]:
    name = bench.config.target_name

    async def open_session(
        arguments: OpenSession, context: CallContext, kind: Literal["interactive", "background"], raw: bool
    ) -> Reply:
        session = await bench.manager.open_session(
            bench.target(arguments),
            arguments.session_id or None,
            idle_timeout=arguments.timeout_ms / 1000,
            caller=context.caller,
        )
        context.facts.session = session.id
        bench.desks[session] = desk = Desk(kind, raw, bench.container(arguments).max_wait / 1000)
        return _identity(session, desk)

    async def interactive_session(arguments: OpenSession, context: CallContext) -> Reply:
        return await open_session(arguments, context, "interactive", raw=False)

    async def background_session(arguments: OpenBackgroundSession, context: CallContext) -> Reply:
        return await open_session(arguments, context, "background", arguments.raw)

    async def list_sessions(arguments: object, context: CallContext) -> Reply:
        sessions = [
            {
                **_identity(session, bench.desks[session]),
                "last_activity": iso(session.last_activity),
                "is_active": session.has_shell,
                "command_count": session.command_count,
                "running": bool(session.running),
            }
            for session in bench.manager.sessions(caller=context.caller)
            if session in bench.desks
        ]
        return {"total_sessions": len(sessions), "sessions": sessions}

    async def close_session(arguments: InSession, context: CallContext) -> Reply:
        session = bench.manager.session(arguments.session_id, caller=context.caller)
        return {"session_id": session.id, **_doubts([await session.close()])}

    async def close_all_sessions(arguments: object, context: CallContext) -> Reply:
        sessions = bench.manager.sessions(caller=context.caller)
        confirmed = await asyncio.gather(*(session.close() for session in sessions))
        return {"sessions_closed": len(sessions), **_doubts(confirmed)}

    return [
        Tool(
            "interactive_session",
            f"Open a shell on {name} that keeps its folder and variables. Each session_command waits "
            "for its result.",
            interactive_session,
            arguments=bench.choosing_container(OpenSession),
            destructive=False,
        ),
        Tool(
            "background_session",
            f"Open a shell on {name} for long jobs. Each session_command is queued, with no default "
            "timeout, and returns at once; get_session_output waits for it.",
            background_session,
            arguments=bench.choosing_container(OpenBackgroundSession),
            destructive=False,
        ),
        Tool("list_sessions", "List your open sessions.", list_sessions, read_only=True, open_world=False),
        Tool(
            "close_session",
            "Close a session and end its jobs, except those detached with nohup or setsid.",
            close_session,
            arguments=InSession,
            idempotent=True,
        ),
        Tool("close_all_sessions", "Close all your sessions.", close_all_sessions, idempotent=True),
    ]


def _identity(session: "PersistentSession", desk: Desk) -> dict[str, Any]:
    return {
        "session_id": session.id,
        "target": session.target.host,
        "username": session.target.user,
        "type": desk.type,
        "mode": "raw" if desk.raw else "normal",
        "created_at": iso(session.created_at),
    }


def _doubts(confirmed: list[bool]) -> Reply:
    return {} if all(confirmed) else {"notes": [UNCONFIRMED]}
