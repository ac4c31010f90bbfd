"""Follows logins and runs of sudo, whose later log lines name neither a source nor a command."""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass

from ...sensors.events import Event
from ..evidence import SLACK_SECONDS
from .matches import Fate
from .routes import Route
from .runs import is_elevation
from .users import account, differ

OPENERS = ("login", "elevation")
CLOSERS = ("session_closed", "logout")

_MAX_RECENT = 64
_MAX_PROCESSES = 50_000
_PAM_SERVICES = ("sshd", "dropbear")
_HELPERS = ("systemd", "systemd-logind", "(systemd)")
"""They log a session of their own for each login."""


def is_part_of_a_session(event: Event) -> bool:
    return event.action in (*OPENERS, "session_opened", *CLOSERS) or is_elevation(event) or _is_sshd(event)


def _is_sshd(event: Event) -> bool:
    """Tell whether a watcher of processes reports the SSH server's own work."""
    return (event.process_command_line or "").startswith(_PAM_SERVICES)


@dataclass(eq=False, slots=True)
class _Session:
    first: Event
    time: float
    fate: Fate
    is_opened: bool = False


class Sessions:
    """The sessions on all hosts. It must be shown the events in order of time."""

    def __init__(self) -> None:
        self._by_process: dict[Hashable, _Session] = {}
        self._recent: defaultdict[frozenset[str], deque[_Session]] = defaultdict(_few)
        self._open: defaultdict[Hashable, deque[_Session]] = defaultdict(_few)
        self._names: dict[tuple[frozenset[str], str], str] = {}
        """The name of each host's numbered users. PAM often gives only the number of who ran sudo."""

    def fate_of(self, event: Event, route: Route, time: float) -> Fate | None:
        """Return the fate of the session that an event continues, if its beginning was seen."""
        if event.action in OPENERS or event.action.endswith("_failed"):
            return None
        session = self._by_process.get((route.hosts, event.process_name, event.process_pid))
        if session and differ(_account_of(session.first), _account_of(event)):
            session = None  # the pid is in use again
        if event.action in CLOSERS:
            still_open = self._open[_kind_of(event, route)]
            session = session or max(still_open, key=lambda one: one.time, default=None)
            if session and session in still_open and event.action == "session_closed":
                still_open.remove(session)
        elif event.action == "session_opened" and (
            session := session or self._just_begun(event, route, time)
        ):
            self._note_opened(session, event, route)
        return session.fate if session else None

    def begin(self, event: Event, route: Route, time: float, fate: Fate) -> None:
        """Note an event that continues no session."""
        if event.action not in (*OPENERS, "session_opened"):
            return
        session = _Session(event, time, fate)
        self._recent[route.hosts].append(session)
        if event.process_pid:
            self._by_process[route.hosts, event.process_name, event.process_pid] = session
            if len(self._by_process) > _MAX_PROCESSES:
                del self._by_process[next(iter(self._by_process))]
        if event.action == "session_opened":
            self._note_opened(session, event, route)

    def actor_of(self, event: Event, route: Route) -> str | None:
        return event.user_name or self._names.get((route.hosts, event.user_id or ""))

    def _just_begun(self, event: Event, route: Route, time: float) -> _Session | None:
        is_helper, actor = event.process_name in _HELPERS, self.actor_of(event, route)
        named = {name for (hosts, _), name in self._names.items() if hosts == route.hosts}
        fitting = [
            one
            for one in self._recent[route.hosts]
            if time - one.time <= SLACK_SECONDS
            and (one.first.action == "login" if is_helper else _may_continue(one, event))
            and not differ(_account_of(one.first), _account_of(event))
            and not (is_elevation(event) and differ(one.first.user_name, actor))
        ]
        if is_elevation(event) and event.user_id and not actor:
            fitting = [one for one in fitting if one.first.user_name not in named]
            if len({one.first.user_name for one in fitting}) == 1 and (name := fitting[0].first.user_name):
                self._names[route.hosts, event.user_id] = name
        return min(fitting, key=lambda one: abs(time - one.time), default=None)

    def _note_opened(self, session: _Session, event: Event, route: Route) -> None:
        session.is_opened |= event.process_name not in _HELPERS
        self._open[_kind_of(event, route)].append(session)


def _few() -> deque[_Session]:
    return deque(maxlen=_MAX_RECENT)


def _may_continue(session: _Session, event: Event) -> bool:
    first = session.first
    are_two = first.process_pid and event.process_pid and first.process_pid != event.process_pid
    return first.process_name == event.process_name and not (session.is_opened or are_two)


def _account_of(event: Event) -> str | None:
    """Return the user as whom a session runs."""
    return account(event.user_target_name if is_elevation(event) else event.user_name)


def _kind_of(event: Event, route: Route) -> Hashable:
    return route.hosts, event.process_name, _account_of(event)
