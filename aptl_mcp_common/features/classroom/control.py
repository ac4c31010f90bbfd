"""What an instructor can see and do in a running lab. The instructor's tools and pages are built on it."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from aptl_mcp_common import plugins
from aptl_mcp_common.concurrency.waiting import in_background
from aptl_mcp_common.dispatch.approvals import ApprovalRequest, Approvals
from aptl_mcp_common.dispatch.callers import Caller, LastCall
from aptl_mcp_common.errors import ConfigError, ToolError, suggestion
from aptl_mcp_common.files.editing import UnwritableFileError
from aptl_mcp_common.runtime import Runtime
from aptl_mcp_common.serving.access.authenticator import Authenticator
from aptl_mcp_common.serving.access.file import set_paused
from aptl_mcp_common.serving.access.grants import SHARED_TOKEN_CALLER, Pausing
from aptl_mcp_common.text.times import iso
from aptl_mcp_common.tool import Tool

from .sight import Sight, Teams

if TYPE_CHECKING:
    from aptl_mcp_common.shell.session import PersistentSession

_SAVE_RETRY_SECONDS = 1


class ServedTeams(Protocol):
    """What the hook `teams` returns for a runtime whose callers are on teams."""

    def current(self) -> Teams: ...

    def instructor_tools(self, runtime: Runtime, roster: Callable[[], list[str]]) -> list[Tool]:
        """Return tools that show both teams, and so are only for an instructor who is on neither."""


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

    @property
    def key(self) -> str:
        """What tells it from every other session. An id can be used again once its session is closed."""
        return f"{self.caller}/{self.server}/{self.session.id}/{self.session.created_at.timestamp()}"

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

    Let only a caller with `is_instructor` reach it, and only through `seen_by`. `by` is the name under which
    an action is recorded. An action that cannot be done raises an `AptlError` that says why.
    """

    def __init__(self, runtime: Runtime, authenticator: Authenticator) -> None:
        self._runtime = runtime
        self._authenticator = authenticator
        self.sight = Sight()
        found = (find(runtime) for find in plugins.hooks("teams"))
        self.exercise: ServedTeams | None = next(filter(None, found), None)

    def seen_by(self, instructor: str) -> "Control":
        """Return a control that reaches only the callers that this instructor may see now."""
        # Whoever logs in with a link is at the server's machine, and is no caller of the exercise.
        teams = (
            self.exercise.current() if self.exercise and instructor in self._authenticator.grants else None
        )
        control = copy(self)
        control.sight = Sight(instructor, teams)
        return control

    @property
    def unsaved_pauses(self) -> Set[str]:
        """The callers whose pause is not yet in the access file."""
        return self._authenticator.unsaved_pauses.keys()

    def callers(self) -> list[CallerStatus]:
        """Return every caller, in the order of the access file."""
        self._authenticator.refresh()
        admitted = {caller.name: caller for caller in self._authenticator.callers}
        names = dict.fromkeys([*self._authenticator.grants, *admitted])
        return [self._status(name, admitted.get(name)) for name in names if self.sight.includes(name)]

    async def pause(self, names: Iterable[str] | None, *, by: str) -> list[str]:
        """Refuse these callers' calls, and return those that were not paused yet.

        `None` means the class, which is all but the instructors.
        """
        return await self._set_paused(names, True, by)

    async def resume(self, names: Iterable[str] | None, *, by: str) -> list[str]:
        """Accept these callers' calls again, and return those that were paused.

        `None` means those that were paused with the class, and not by name.
        """
        return await self._set_paused(names, False, by)

    def sessions(self) -> list[OpenSession]:
        """Return the open sessions of all callers. Looking at one does not restart its idle timer."""
        return [
            OpenSession(caller.name, server, session)
            for caller in self._authenticator.callers
            if self.sight.includes(caller.name)
            for server, session in self._runtime.catalog.sessions_of(caller.name)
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

        async def end() -> bool:
            with (
                suppress(ToolError),
                self._runtime.recorder.action("session.end", by, details, essential=True),
            ):
                if await found.session.end(f"the instructor {by} ended it"):
                    return True
                raise ToolError("The session is closed, but its processes may still be running.")
            return False

        return await asyncio.shield(in_background(end()))

    async def approvals(self) -> list[ApprovalRequest]:
        """Return the requests that wait for a decision, oldest first."""
        await self._finish_withdrawals()
        return [
            one for one in await asyncio.to_thread(Approvals().waiting) if self.sight.includes(one.caller)
        ]

    async def allow(self, request_id: str, *, by: str, reason: str | None = None) -> ApprovalRequest:
        """Let a waiting call run once. No one can decide their own request."""
        await self._require_in_sight(request_id)
        return await asyncio.to_thread(Approvals().allow, request_id, by=by, reason=reason)

    async def deny(self, request_id: str, *, by: str, reason: str | None = None) -> ApprovalRequest:
        """Refuse a waiting call. Its caller is told the reason."""
        await self._require_in_sight(request_id)
        return await asyncio.to_thread(Approvals().deny, request_id, by=by, reason=reason)

    async def _finish_withdrawals(self) -> None:
        self._authenticator.refresh()
        if withdrawals := self._authenticator.withdrawals:
            await asyncio.wait(withdrawals)

    async def _require_in_sight(self, request_id: str) -> None:
        await self._finish_withdrawals()
        if self.sight.is_limited and all(one.id != request_id for one in await self.approvals()):
            raise ToolError(f"No request {request_id[:100]} of your team is waiting.")

    async def _set_paused(self, names: Iterable[str] | None, paused: bool, by: str) -> list[str]:
        authenticator = self._authenticator
        if not (file := authenticator.file):
            raise ToolError("Only the callers of an access file can be paused, and this server has none.")
        async with authenticator.pausing:
            chosen, with_class = self._chosen(names, paused), names is None
            saved, before = authenticator.pauses(saved_only=True), authenticator.pauses()
            changed = [name for name in chosen if before[name].paused != paused]
            try:
                await asyncio.to_thread(set_paused, file, chosen, paused, with_class=with_class, by=by)
            except UnwritableFileError:  # a full disk must not keep an instructor from stopping the class
                if not paused and any(saved[name].paused for name in chosen):
                    raise
                if paused:
                    if not self.unsaved_pauses:
                        in_background(self._save_pauses(file))
                    singled_out = (
                        [] if with_class else [one for one in chosen if before[one].paused_with_class]
                    )
                    pausing = Pausing(paused=True, paused_with_class=with_class)
                    added = dict.fromkeys(changed + singled_out, pausing)
                    self._set_unsaved_pauses(authenticator.unsaved_pauses | added, by)
            else:
                if SHARED_TOKEN_CALLER in chosen and saved[SHARED_TOKEN_CALLER].paused != paused:
                    self._record_pause(SHARED_TOKEN_CALLER, paused, by)
            authenticator.refresh()
            if not paused:
                kept = {name: one for name, one in authenticator.unsaved_pauses.items() if name not in chosen}
                self._set_unsaved_pauses(kept, by)
        return changed

    async def _save_pauses(self, file: Path) -> None:
        """Write the unsaved pauses once there is room. Until then, `access resume` cannot end them."""
        while self.unsaved_pauses:
            async with self._authenticator.pausing:
                with suppress(ConfigError):
                    unsaved = self._authenticator.unsaved_pauses.copy()
                    for with_class in {one.paused_with_class for one in unsaved.values()}:
                        names = [name for name, one in unsaved.items() if one.paused_with_class == with_class]
                        await asyncio.to_thread(set_paused, file, names, True, with_class=with_class, by=None)
                    self._authenticator.refresh()
                    self._authenticator.set_unsaved_pauses({})
            await asyncio.sleep(_SAVE_RETRY_SECONDS)

    def _chosen(self, names: Iterable[str] | None, paused: bool) -> list[str]:
        """Return the callers that a pause or its end is for."""
        self._authenticator.refresh()
        pauses = {
            name: one for name, one in self._authenticator.pauses().items() if self.sight.includes(name)
        }
        if names is None and paused:
            grants = self._authenticator.grants
            return [name for name in pauses if not (name in grants and grants[name].instructor)]
        if names is None:
            return [name for name, one in pauses.items() if one.paused and one.paused_with_class]
        chosen = list(dict.fromkeys(names))
        for name in chosen:
            if name not in pauses:
                raise ToolError(f"There is no caller {name[:100]}.{suggestion(name, pauses)}")
        return chosen

    def _set_unsaved_pauses(self, pauses: Mapping[str, Pausing], by: str) -> None:
        changed = pauses.keys() ^ self.unsaved_pauses
        self._authenticator.set_unsaved_pauses(pauses)
        for name in sorted(changed):
            self._record_pause(name, name in pauses, by, saved=False)

    def _record_pause(self, name: str, paused: bool, by: str, **details: object) -> None:
        event = "access.pause" if paused else "access.resume"
        self._runtime.recorder.event(event, by, {"name": name, **details}, essential=True)

    def _status(self, name: str, caller: Caller | None) -> CallerStatus:
        grant, catalog = self._authenticator.grants.get(name), self._runtime.catalog
        state: Literal["active", "paused", "expired", "misconfigured"]
        if caller is None:
            state = "expired"
        elif self._authenticator.pauses()[name].paused:
            state = "paused"
        else:
            state = "misconfigured" if caller.refusal else "active"
        entries = caller.allowed_tools(catalog).values() if caller and state != "misconfigured" else ()
        # One tool of each server is enough to ask where that server's calls go.
        tools = {entry.server.name: entry for entry in entries if entry.toolset.target}
        return CallerStatus(
            name=name,
            state=state,
            is_instructor=bool(grant and grant.instructor),
            expires=grant.expires if grant else None,
            targets={server: entry.target({}, name) for server, entry in tools.items()},
            last_call=caller.last_call if caller else None,
            open_sessions=len(catalog.sessions_of(name)),
        )
