"""Reads red's actions and steps, and blue's findings, from the record."""

import math
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from aptl_mcp_common.record.reading import Filter, Line, RecordReader
from aptl_mcp_common.record.stops import stop_name
from aptl_mcp_common.redaction.secrets import REDACTED

from ..entries import STEP_TOOL, TOOL_PREFIX, Step
from ..model import Exercise
from ..recognising import action_of, shell_target
from .commands import Command, Variables, parse_command
from .hosts import Hosts

MAX_CLOCK_OFFSET = 86_400
"""How many seconds before and after the exercise are read, for the baseline and for wrong clocks."""

UNKNOWN_HOST = "?"
"""Where a line runs that is typed into a program which may be connected to any host."""

_FILE_ACTIONS = ("read_file", "write_file")


@dataclass(eq=False, slots=True, kw_only=True)
class Action:
    """A command that red ran, or a line that it typed. Times are seconds since the epoch."""

    call_id: str
    caller: str
    tool: str
    text: str
    command: Command
    start: float
    end: float
    may_run_until: float
    """Later than `end` if the work can outlast the call, as a background job does."""
    is_running: bool
    may_not_have_run: bool
    """Whether the call failed or was cancelled, with nothing to show that its command started."""
    exit_code: int | None
    ran_on: frozenset[str]
    """The machines other than red's own on which it runs, or is thought to."""
    step: Step | None
    is_in_exercise: bool
    """Actions shortly before or after the exercise are not graded, but they do explain their own alerts."""

    @property
    def hosts(self) -> list[str]:
        """The machines that it is aimed at."""
        named = [one.host for one in self.command.endpoints if one.host]
        return list(dict.fromkeys(named or sorted(self.ran_on - {UNKNOWN_HOST})))


@dataclass
class Activity:
    """What both teams did, in order of time."""

    actions: list[Action] = field(default_factory=list)
    entries: list[Line] = field(default_factory=list)
    """Blue's successful calls of the exercise's tools."""
    callers: set[str] = field(default_factory=set)
    """The callers of either team that made any call during the exercise."""
    logins: set[tuple[str, str]] = field(default_factory=set)
    """Each user and host that this program logged in to, in order to run a caller's commands."""
    other_callers: set[str] = field(default_factory=set)
    """The callers that ran commands during the exercise and are in neither team."""
    ambiguous_callers: set[str] = field(default_factory=set)
    secret_inputs: int = 0


@dataclass
class _Session:
    """What earlier calls show about a shell session."""

    variables: Variables = field(default_factory=dict)
    busy_until: float = -math.inf
    """Until when a program runs in the foreground, and so receives what is typed."""
    nested_hosts: list[str] = field(default_factory=list)
    last_typed: Action | None = None


def read_activity(exercise: Exercise, hosts: Hosts, folder: Path) -> Activity:
    """Read the record in a folder."""
    reader = _ActivityReader(exercise, hosts)
    stop = stop_name(exercise.record_heads.until) if exercise.record_heads else None
    for line in RecordReader(folder, Filter(stop=stop)).new_calls():
        if isinstance(line.get("arguments"), dict) and line.get("outcome") != "refused":
            reader.read(line | {"action": action_of(line)})
    return reader.activity


class _ActivityReader:
    """Builds an `Activity` from calls that are given in the order in which they began."""

    def __init__(self, exercise: Exercise, hosts: Hosts) -> None:
        self.activity = Activity()
        self._exercise = exercise
        self._hosts = hosts
        self._start = exercise.start.timestamp() if exercise.start else -math.inf
        self._end = exercise.end.timestamp() if exercise.end else math.inf
        self._steps: dict[str, Step] = {}
        self._sessions: defaultdict[tuple[str, ...], _Session] = defaultdict(_Session)

    def read(self, line: Line) -> None:
        time = datetime.fromisoformat(line["time"]).timestamp()
        if not self._start - MAX_CLOCK_OFFSET <= time <= self._end + MAX_CLOCK_OFFSET:
            return
        caller, tool = str(line.get("caller") or ""), str(line.get("tool"))
        teams = self._exercise.teams_of(caller)
        is_in_exercise = self._start <= time <= self._end
        if (target := shell_target(line.get("target"))) and target.over_ssh:  # an exec is no login
            self.activity.logins.add((target.user, self._hosts.name(target.host)))
        if is_in_exercise and len(teams) == 1:
            self.activity.callers.add(caller)
        if teams == ["red"]:
            self._read_red(line, caller, tool, time)
        elif not is_in_exercise:
            return
        elif len(teams) > 1:
            self.activity.ambiguous_callers.add(caller)
        elif not teams and line["action"] == "command":
            self.activity.other_callers.add(caller)
        elif teams and tool.startswith(f"{TOOL_PREFIX}_") and line.get("outcome") == "ok":
            self.activity.entries.append(line)

    def _read_red(self, line: Line, caller: str, tool: str, time: float) -> None:
        key = (caller, str(line.get("server")), str(line.get("session")))
        # An earlier step belongs to an earlier exercise.
        if tool == STEP_TOOL and line.get("outcome") == "ok" and time >= self._start:
            with suppress(ValidationError):
                self._steps[caller] = Step.model_validate(line["arguments"])
        elif line["action"] == "open_session" and line.get("outcome") == "ok":
            self._sessions.pop(key, None)  # the id of a closed session can be used again
        elif text := self._text_of(line, time):
            session = self._sessions[key] if line.get("session") else _Session()
            self.activity.actions.append(self._action(line, text, time, session))

    def _text_of(self, line: Line, time: float) -> str | None:
        """Return the command line of a call, or `None` if the call is not an action."""
        arguments: Mapping[str, Any] = line["arguments"]
        if line["action"] in _FILE_ACTIONS and self._lab_host_of(line):
            return f"{line['action']} {arguments.get('path')}"
        text = arguments.get("text" if line["action"] == "input" else "command")
        if not (line["action"] in ("command", "input") and isinstance(text, str)):
            return None
        if text == REDACTED:
            self.activity.secret_inputs += self._start <= time <= self._end
            return None
        return text.strip()

    def _action(self, line: Line, text: str, start: float, session: _Session) -> Action:
        tool, duration, exit_code = line["tool"], line.get("duration_ms"), line.get("exit_code")
        is_running = line.get("outcome") in ("started", "running")
        end = start + (duration / 1000 if isinstance(duration, int | float) else 0)
        command = parse_command(text, self._hosts, session.variables)
        if line["action"] in _FILE_ACTIONS:
            command.hides_target = False
        # A raw command is a line of input while a program runs, and then gets no exit code of its own.
        is_typed = line["action"] == "input" or (start < session.busy_until and exit_code is None)
        if start >= session.busy_until:
            session.nested_hosts.clear()
        shell_host = (
            session.nested_hosts[-1] if is_typed and session.nested_hosts else self._lab_host_of(line)
        )
        action = Action(
            call_id=str(line["call_id"]),
            caller=line["caller"],
            tool=tool,
            text=text,
            command=command,
            start=start,
            end=end,
            may_run_until=math.inf if is_running or is_typed or command.is_background else end,
            is_running=is_running,
            may_not_have_run=_may_not_have_run(line),
            exit_code=exit_code if isinstance(exit_code, int) else None,
            ran_on=frozenset(filter(None, [shell_host, *command.remote_hosts])),
            step=self._steps.get(line["caller"]),
            is_in_exercise=self._start <= start <= self._end,
        )
        has_ended = exit_code is not None or line.get("outcome") in ("failed", "cancelled")
        _follow_session(session, action, is_typed=is_typed, has_ended=has_ended)
        return action

    def _lab_host_of(self, line: Line) -> str | None:
        """Return the host of a call's shell, if that is one of the lab's machines and not red's own."""
        target = shell_target(line.get("target"))
        host = self._hosts.name(target.host if target else str(line.get("target")))
        is_own = host in self._hosts.red or self._hosts.is_loopback(host)
        return host if self._hosts.is_listed(host) and not is_own else None


def _may_not_have_run(line: Line) -> bool:
    if line.get("outcome") not in ("failed", "cancelled") or line.get("timed_out"):
        return False
    # The exit code in a call of `session_input` is that of the program for which the input was meant.
    return line.get("exit_code") is None or line["action"] == "input"


def _follow_session(session: _Session, action: Action, *, is_typed: bool, has_ended: bool) -> None:
    """Note where the next line that is typed into the session will run."""
    if session.last_typed and not session.last_typed.command.is_background:
        session.last_typed.may_run_until = max(session.last_typed.end, action.start)
    session.last_typed = action if is_typed else None
    if not is_typed:
        session.busy_until = action.end if has_ended else math.inf
        session.nested_hosts.clear()
    if action.command.opens_shell_on:
        session.nested_hosts.append(action.command.opens_shell_on)
    elif not is_typed and not action.command.is_local:
        session.nested_hosts.append(UNKNOWN_HOST)
    elif action.text in ("exit", "logout") and session.nested_hosts:
        session.nested_hosts.pop()
