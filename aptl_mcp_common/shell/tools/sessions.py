"""The tools that open, list and close sessions."""

import asyncio
from typing import TYPE_CHECKING, Any

from pydantic import Field

from ...channels.recording_ids import collecting_recordings
from ...text.times import iso
from ...tool import CallContext, Reply, Tool
from ..job import UNCONFIRMED
from ..processes.servers import SessionNote
from .context import Arguments, InSession, Milliseconds, ShellContext
from .state import SessionState, SessionType

if TYPE_CHECKING:
    from ..session import PersistentSession


class OpenSession(Arguments):
    """The arguments of `interactive_session`."""

    session_id: str | None = Field(
        None, description="Letters, digits, dots, dashes, underscores. Default: random."
    )
    timeout_ms: Milliseconds = Field(
        600_000, description="Close after this many milliseconds with no call or running command."
    )


class OpenBackgroundSession(OpenSession):
    """The arguments of `background_session`."""

    raw: bool = Field(False, description="Run commands as raw by default.")


def session_tools(shells: ShellContext) -> list[Tool]:
    name = shells.config.target_name

    async def open_session(
        arguments: OpenSession, context: CallContext, kind: SessionType, raw: bool
    ) -> Reply:
        with collecting_recordings() as recordings:
            session = await shells.manager.open_session(
                shells.target(arguments),
                arguments.session_id or None,
                idle_timeout=arguments.timeout_ms / 1000,
                caller=context.caller,
            )
        if sidecar := shells.container(arguments).capture_container_name:
            shells.harvester.add_after(_end_of(session), sidecar, recordings)
        if session.cast:
            context.facts.recording = session.cast.position()
        context.facts.session = session.id
        shells.states[session] = state = SessionState(kind, raw, shells.container(arguments).max_wait / 1000)
        session.on_end.append(lambda reason: shells.states.pop(session))
        _keep_note(session, shells.note_of(session.id, context.caller))
        return _describe_session(session, state) | ({"notes": session.notes} if session.notes else {})

    async def interactive_session(arguments: OpenSession, context: CallContext) -> Reply:
        return await open_session(arguments, context, "interactive", raw=False)

    async def background_session(arguments: OpenBackgroundSession, context: CallContext) -> Reply:
        return await open_session(arguments, context, "background", arguments.raw)

    async def list_sessions(arguments: object, context: CallContext) -> Reply:
        sessions = [
            {
                **_describe_session(session, shells.states[session]),
                "last_activity": iso(session.last_activity),
                "is_active": session.has_shell,
                "command_count": session.command_count,
                "running": bool(session.running),
            }
            for session in shells.manager.sessions(caller=context.caller)
            if session in shells.states
        ]
        return {"total_sessions": len(sessions), "sessions": sessions}

    async def close_session(arguments: InSession, context: CallContext) -> Reply:
        session = shells.find_session(arguments, context)
        return {"session_id": session.id, **_note_if_unconfirmed([await session.close()])}

    async def close_all_sessions(arguments: object, context: CallContext) -> Reply:
        sessions = shells.manager.sessions(caller=context.caller)
        confirmed = await asyncio.gather(*(session.close() for session in sessions))
        return {"sessions_closed": len(sessions), **_note_if_unconfirmed(confirmed)}

    return [
        Tool(
            "interactive_session",
            f"Open a shell on {name} that keeps its directory and variables. Each session_command "
            "waits for its result.",
            interactive_session,
            arguments=shells.with_container_argument(OpenSession),
            destructive=False,
            action="open_session",
        ),
        Tool(
            "background_session",
            f"Open a shell on {name} for long jobs. Each session_command is queued with no default "
            "timeout and returns at once. Wait with get_session_output.",
            background_session,
            arguments=shells.with_container_argument(OpenBackgroundSession),
            destructive=False,
            action="open_session",
        ),
        Tool("list_sessions", "List your open sessions.", list_sessions, read_only=True, open_world=False),
        Tool(
            "close_session",
            "Close a session and stop its jobs, unless detached with nohup or setsid.",
            close_session,
            arguments=InSession,
            idempotent=True,
        ),
        Tool("close_all_sessions", "Close all your sessions.", close_all_sessions, idempotent=True),
    ]


def _keep_note(session: "PersistentSession", note: SessionNote) -> None:
    """Write the session's note. It stays if the server ends the session, as it does when it stops."""

    def on_end(reason: str) -> None:
        if not session.was_taken_away:
            note.remove()

    note.write()
    session.on_end.append(on_end)


async def _end_of(session: "PersistentSession") -> None:
    """Wait until the session has ended for any reason, and its shell is closed."""
    await session.changes.wait_until(lambda: session.end_reason)
    await session.close()


def _describe_session(session: "PersistentSession", state: SessionState) -> dict[str, Any]:
    return {
        "session_id": session.id,
        "target": session.target.host,
        "username": session.target.user,
        "type": state.type,
        "mode": "raw" if state.raw else "normal",
        "created_at": iso(session.created_at),
    }


def _note_if_unconfirmed(confirmed: list[bool]) -> Reply:
    """Return a note for the reply if any session's processes may still be running."""
    return {} if all(confirmed) else {"notes": [UNCONFIRMED]}
