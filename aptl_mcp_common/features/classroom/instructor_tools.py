"""The tools that only an instructor has."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict, Field

from aptl_mcp_common.config.models import Config, ServerIdentity
from aptl_mcp_common.payloads.replies import fit_items
from aptl_mcp_common.tool import CallContext, Reply, Tool, Toolset

from .control import Control

if TYPE_CHECKING:
    from aptl_mcp_common.features.exercise.tools import ServedExercise

NAMING_CONFIG = Config.model_construct(server=ServerIdentity(name="instructor", toolPrefix="instructor"))
"""A config that only gives these tools their server's name and prefix."""


class _Arguments(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class ListSessions(_Arguments):
    """The arguments of `list_sessions`."""

    caller: str | None = None
    """Only this caller's sessions."""
    offset: int = Field(0, ge=0)


class EndSession(_Arguments):
    """The arguments of `end_session`."""

    caller: str
    session_id: str
    server: str | None = None
    """Needed only if the caller uses this id on several servers."""


def instructor_toolset(
    control: Control,
    is_instructor: Callable[[str], bool],
    exercise: "ServedExercise | None",
    configs: Sequence[Config],
) -> Toolset:
    """Return the tools, which are offered to the callers for whose name `is_instructor` is true."""

    async def list_sessions(arguments: ListSessions, context: CallContext) -> Reply:
        sessions = control.seen_by(context.caller).sessions()
        found = [one for one in sessions if arguments.caller in (None, one.caller)]

        def envelope(count: int) -> dict[str, int]:
            end = arguments.offset + count
            return {"total_sessions": len(found)} | ({"next_offset": end} if end < len(found) else {})

        page = [one.describe() for one in found[arguments.offset :]]
        return fit_items("sessions", page, envelope, context.reply_limit)

    async def end_session(arguments: EndSession, context: CallContext) -> Reply:
        from aptl_mcp_common.shell.job import UNCONFIRMED  # a server without shells does not load the engine

        confirmed = await control.seen_by(context.caller).end_session(
            arguments.caller, arguments.session_id, arguments.server, by=context.caller
        )
        ended = {"caller": arguments.caller, "session_id": arguments.session_id}
        return ended if confirmed else {**ended, "notes": [UNCONFIRMED]}

    tools = [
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
    if exercise:
        from aptl_mcp_common.features.exercise.debrief_tool import (
            debrief_tool,  # most servers have no exercise
        )

        tools.append(debrief_tool(exercise, configs))

    def is_offered(tool: str, caller: str) -> bool:
        return is_instructor(caller) and not (tool == "debrief" and control.seen_by(caller).sight.is_limited)

    return Toolset(tools, is_offered=is_offered, essential=("list_sessions", "end_session"))
