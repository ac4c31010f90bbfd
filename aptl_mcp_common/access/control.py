"""What an instructor can see and do in a running lab. The instructor's tools and pages are built on it."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from ..dispatch.approvals import ApprovalRequest, Approvals
from ..dispatch.callers import Caller, LastCall
from ..errors import ToolError, suggestion
from ..util.times import iso
from .authenticator import Authenticator
from .file import set_paused
from .members import Lab

if TYPE_CHECKING:
    from ..shell.session import PersistentSession


@dataclass(frozen=True, kw_only=True)
class CallerStatus:
    """One caller, as it is now."""

    name: str
    state: Literal["active", "paused", "expired", "misconfigured"]
    """`misconfigured` means that its own values cannot be used, so its calls are refused."""
    is_instructor: bool
    expires: datetime | None
    targets: dict[str, str]
    """Where its calls go, by `server.name`."""
    last_call: LastCall | None
    """Its latest call since this server started."""
    open_sessions: int


@dataclass(frozen=True)
class OpenSession:
    """A shell session, with the caller and the server that it belongs to. Those two and its id name it."""

    caller: str
    server: str
    session: "PersistentSession"

    def describe(self) -> dict[str, Any]:
        """Return the facts about the session as JSON values."""
        session = self.session
        return {
            "caller": self.caller,
            "server": self.server,
            "session_id": session.id,
            "target": f"{session.target.user}@{session.target.address}",
            "created_at": iso(session.created_at),
            "last_activity": iso(session.last_activity),
            "command_count": session.command_count,
            "running": bool(session.running),
        }


class Control:
    """Lists and controls the callers, sessions and approvals of one HTTP server.

    It checks no rights: let only a caller with `is_instructor` reach it. `by` is the name under which
    an action is recorded. An action that cannot be done raises an `AptlError` that says why.
    """

    def __init__(self, lab: Lab, authenticator: Authenticator) -> None:
        self._lab = lab
        self._authenticator = authenticator

    def callers(self) -> list[CallerStatus]:
        """Return every caller, in the order of the access file."""
        self._authenticator.refresh()
        admitted = {caller.name: caller for caller in self._authenticator.callers}
        names = dict.fromkeys([*self._authenticator.grants, *admitted])
        return [self._status(name, admitted.get(name)) for name in names]

    async def pause(self, names: Iterable[str] | None, *, by: str) -> list[str]:
        """Refuse these callers' calls, and return their names. `None` means all but the instructors."""
        return await self._set_paused(names, True, by)

    async def resume(self, names: Iterable[str] | None, *, by: str) -> list[str]:
        """Accept these callers' calls again, and return their names. `None` means all."""
        return await self._set_paused(names, False, by)

    def sessions(self) -> list[OpenSession]:
        """Return the open sessions of all callers. Looking at one does not restart its idle timer."""
        return [
            OpenSession(caller.name, server, session)
            for caller in self._authenticator.callers
            for server, session in self._lab.catalog.sessions_of(caller.name)
        ]

    def session(self, caller: str, session_id: str, server: str | None = None) -> OpenSession:
        """Return one session. `server` is needed only if the caller uses that id on several servers."""
        own = [one for one in self.sessions() if one.caller == caller and server in (None, one.server)]
        found = [one for one in own if one.session.id == session_id]
        if not found:
            hint = suggestion(session_id, (one.session.id for one in own))
            raise ToolError(f"{caller[:100]} has no session {session_id[:100]}.{hint}")
        if len(found) > 1:
            servers = " and ".join(one.server for one in found)
            raise ToolError(f"{caller} has a session {session_id} on {servers}. Name the server.")
        return found[0]

    async def end_session(self, caller: str, session_id: str, server: str | None = None, *, by: str) -> bool:
        """Close a session and stop its jobs. Return whether its processes are known to have ended."""
        found = self.session(caller, session_id, server)
        details = {"name": caller, "server": found.server, "session_id": session_id}
        self._lab.recorder.event("session.end", by, details)
        return await asyncio.shield(found.session.end(f"the instructor {by} ended it"))

    async def approvals(self) -> list[ApprovalRequest]:
        """Return the requests that wait for a decision, oldest first."""
        return await asyncio.to_thread(Approvals().waiting)

    async def allow(self, request_id: str, *, by: str, reason: str | None = None) -> ApprovalRequest:
        """Let a waiting call run once. No one can decide their own request."""
        return await asyncio.to_thread(Approvals().allow, request_id, by=by, reason=reason)

    async def deny(self, request_id: str, *, by: str, reason: str | None = None) -> ApprovalRequest:
        """Refuse a waiting call. Its caller is told the reason."""
        return await asyncio.to_thread(Approvals().deny, request_id, by=by, reason=reason)

    async def _set_paused(self, names: Iterable[str] | None, paused: bool, by: str) -> list[str]:
        if not (file := self._authenticator.file):
            raise ToolError("Only the callers of an access file can be paused, and this server has none.")
        changed = await asyncio.to_thread(set_paused, file, names, paused, by=by)
        self._authenticator.refresh()
        return changed

    def _status(self, name: str, caller: Caller | None) -> CallerStatus:
        grant, catalog = self._authenticator.grants.get(name), self._lab.catalog
        state: Literal["active", "paused", "expired", "misconfigured"]
        if caller is None:
            state = "expired"
        elif grant and grant.paused:
            state = "paused"
        else:
            state = "misconfigured" if caller.refusal else "active"
        entries = caller.allowed_tools(catalog).values() if caller and state != "misconfigured" else ()
        # One tool of each server is enough to ask where that server's calls go.
        tools = {entry.config.server.name: entry for entry in entries if entry.toolset.target}
        return CallerStatus(
            name=name,
            state=state,
            is_instructor=bool(grant and grant.instructor),
            expires=grant.expires if grant else None,
            targets={server: entry.target({}, name) for server, entry in tools.items()},
            last_call=caller.last_call if caller else None,
            open_sessions=len(catalog.sessions_of(name)),
        )
