"""The tools that only an instructor has."""

from pydantic import BaseModel, Field

from aptl_mcp_common.payloads.replies import fit_page
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.serving.access.authenticator import Authenticator
from aptl_mcp_common.tool import CallContext, Reply, Tool
from aptl_mcp_common.toolset import RoleToolset, Server

from .control import Control


class ListSessions(BaseModel):
    """The arguments of `list_sessions`."""

    caller: str | None = Field(None, description="Only this caller's sessions.")
    offset: int = Field(0, ge=0)


class EndSession(BaseModel):
    """The arguments of `end_session`."""

    caller: str
    session_id: str
    server: str | None = Field(None, description="Needed only if the caller uses this id on several servers.")


class InstructorTools(RoleToolset):
    """The tools of the callers that the access file marks as instructors."""

    essential = ("list_sessions", "end_session")

    def __init__(self, runtime: Runtime, authenticator: Authenticator) -> None:
        self._control = Control(runtime, authenticator)
        self._is_instructor = authenticator.is_instructor

        def roster() -> list[str]:
            return [name for name, grant in authenticator.grants.items() if not grant.instructor]

        given = exercise.instructor_tools(runtime, roster) if (exercise := self._control.exercise) else []
        self._shows_both_teams = {tool.name for tool in given}
        super().__init__([*_tools(self._control), *given], server=Server("instructor", "instructor"))

    def is_offered(self, tool: str, caller: str) -> bool:
        if not self._is_instructor(caller):
            return False
        return not (tool in self._shows_both_teams and self._control.seen_by(caller).sight.is_limited)


def _tools(control: Control) -> list[Tool]:
    async def list_sessions(arguments: ListSessions, context: CallContext) -> Reply:
        sessions = control.seen_by(context.caller).sessions()
        found = [one for one in sessions if arguments.caller in (None, one.caller)]
        page = [one.describe() for one in found[arguments.offset :]]
        counts = {"total_sessions": len(found)}
        return fit_page(
            "sessions", page, counts, context.reply_limit, offset=arguments.offset, total=len(found)
        )

    async def end_session(arguments: EndSession, context: CallContext) -> Reply:
        from aptl_mcp_common.shell.job import UNCONFIRMED  # a server without shells does not load the engine

        confirmed = await control.seen_by(context.caller).end_session(
            arguments.caller, arguments.session_id, arguments.server, by=context.caller
        )
        ended = {"caller": arguments.caller, "session_id": arguments.session_id}
        return ended if confirmed else {**ended, "notes": [UNCONFIRMED]}

    return [
        Tool(
            "list_sessions",
            "List the open shell sessions of all callers.",
            list_sessions,
            arguments=ListSessions,
            read_only=True,
            open_world=False,
        ),
        Tool(
            "end_session",
            "Close any caller's session and stop its jobs. The caller is told who ended it.",
            end_session,
            arguments=EndSession,
            idempotent=True,
        ),
    ]
