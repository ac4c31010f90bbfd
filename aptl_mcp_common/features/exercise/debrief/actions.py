"""Reads red's actions and steps, and blue's findings, from the record."""

import math
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.record.reading import Line
from aptl_mcp_common.redaction.secrets import REDACTED

from ..entries import STEP_TOOL, TOOL_PREFIX, Step, parse_entry
from ..model import Exercise
from ..recognising import action_of, shell_target
from ..spellings import WILDCARD
from .action import Action
from .calls import Call, read_calls
from .commands import UNKNOWN_HOST, Command, Shell, file_command, home_of, parse_command, windows_shell_of
from .hosts import Hosts
from .sessions import END_OF_INPUT, Session

__all__ = ["MAX_CLOCK_OFFSET", "UNKNOWN_HOST", "Action", "Activity", "read_activity"]

MAX_CLOCK_OFFSET = 86_400
"""How many seconds before and after the exercise are read, for the baseline and for wrong clocks."""

_FILE_ACTIONS = ("read_file", "write_file")
_END_OF_INPUT_KEY = re.compile(r"(?:(?:ctrl|control|c)[-+_ ]?|\^)d", re.IGNORECASE)


@dataclass
class Activity:
    """What both teams did, in the order in which it began."""

    actions: list[Action] = field(default_factory=list)
    entries: list[Line] = field(default_factory=list)
    """Blue's successful calls of the exercise's tools."""
    callers: set[str] = field(default_factory=set)
    """The callers of either team that made any call during the exercise."""
    logins: dict[tuple[str, str], list[float]] = field(default_factory=dict)
    """For each user and host, when each call began for which this program may have logged in there."""
    other_callers: set[str] = field(default_factory=set)
    """The callers that ran commands during the exercise and are in neither team."""
    ambiguous_callers: set[str] = field(default_factory=set)
    known_since: float = -math.inf
    known_until: float = math.inf
    """No recorded call between these two times was left out."""
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What is wrong with the record's chains."""


class _Place(NamedTuple):
    """Where the calls with one `target` run."""

    host: str | None
    user: str | None
    folder: str
    login: tuple[str, str] | None
    may_be_forwarded: bool


def read_activity(exercise: Exercise, hosts: Hosts, folder: Path) -> Activity:
    """Read the record in a folder."""
    calls = read_calls(exercise, folder)
    activity = Activity(
        known_since=calls.known_since,
        known_until=calls.known_until,
        warnings=calls.warnings,
        problems=calls.problems,
    )
    reader = _ActivityReader(activity, exercise, hosts)
    for call in calls.calls:
        if isinstance(call.line.get("arguments"), dict) and call.line.get("outcome") != "refused":
            reader.read(call)
    return activity


class _ActivityReader:
    """Fills an `Activity` from calls that are given in the order in which they began."""

    def __init__(self, activity: Activity, exercise: Exercise, hosts: Hosts) -> None:
        self._activity = activity
        self._hosts = hosts
        self._teams_of = cache(exercise.teams_of)
        self._place_of = cache(self._find_place)
        self._steps: dict[str, Step] = {}
        self._sessions: dict[Hashable, Session] = {}

    def read(self, call: Call) -> None:
        line, kind = call.line, action_of(call.line)
        caller, place = str(line.get("caller") or ""), self._place_of(str(line.get("target")))
        if place.login:
            self._activity.logins.setdefault(place.login, []).append(call.time)
        if call.is_inside:
            self._note_caller(line, caller, kind)
        key = (caller, str(line.get("server")), str(line["session"])) if line.get("session") else None
        if kind == "open_session" and line.get("outcome") == "ok":
            self._sessions.pop(key, None)  # the id of a closed session can be used again
        elif kind and (text := _text_of(line, kind, place)):
            session = self._sessions.get(key) or Session(Shell(place.host, place.user, place.folder))
            if key:
                self._sessions[key] = session
            if text != END_OF_INPUT or (session.nested and session.is_busy_at(call.time)):
                self._activity.actions.append(self._action(call, caller, kind, text, session, key))

    def _note_caller(self, line: Line, caller: str, kind: str | None) -> None:
        teams, tool, is_ok = self._teams_of(caller), str(line.get("tool")), line.get("outcome") == "ok"
        if len(teams) > 1:
            self._activity.ambiguous_callers.add(caller)
        elif not teams and kind == "command":
            self._activity.other_callers.add(caller)
        elif teams:
            self._activity.callers.add(caller)
            if teams == ["red"] and tool == STEP_TOOL and is_ok:
                with suppress(ToolError):
                    self._steps[caller] = parse_entry(Step, line["arguments"])
            elif teams != ["red"] and tool.startswith(f"{TOOL_PREFIX}_") and is_ok:
                self._activity.entries.append(line)

    def _action(
        self, call: Call, caller: str, kind: str, text: str, session: Session, key: Hashable | None
    ) -> Action:
        line, start = call.line, call.time
        duration, exit_code, outcome = line.get("duration_ms"), line.get("exit_code"), line.get("outcome")
        is_running, is_red = outcome in ("started", "running"), self._teams_of(caller) == ["red"]
        end = start + (duration / 1000 if isinstance(duration, int | float) else 0)
        if not (is_busy := session.is_busy_at(start)):
            session.nested.clear()
        # A raw command is a line of input while a program runs, and then gets no exit code of its own.
        is_typed = kind == "input" or (is_busy and exit_code is None and "cwd" not in line)
        shell = session.innermost if is_typed else _as_recorded(session.shell, line)
        folder = shell.folder
        command = self._command(line, kind, text, session, is_typed=is_typed)
        action = Action(
            call_id=str(line["call_id"]),
            caller=caller,
            tool=str(line.get("tool")),
            text=text,
            command=command,
            start=start,
            end=end,
            may_run_until=math.inf if is_running or is_typed or command.is_background else end,
            is_running=is_running,
            may_not_have_run=_may_not_have_run(line, kind),
            exit_code=exit_code if isinstance(exit_code, int) else None,
            ran_on=frozenset(filter(None, [shell.host, *command.remote_hosts])),
            step=self._steps.get(caller),
            is_in_exercise=is_red and call.is_inside,
            is_red=is_red,
            shell_host=shell.host,
            user=shell.user,
            session=key,
            executor=shell.program or windows_shell_of(text) or "sh",
            may_be_forwarded=not shell.host and self._place_of(str(line.get("target"))).may_be_forwarded,
            is_secret=text == REDACTED,
        )
        if is_typed:
            session.note_typed(action, self._hosts)
        elif key:
            has_ended = exit_code is not None or outcome in ("failed", "cancelled")
            session.note_run(action, folder, has_ended=has_ended)
        return action

    def _command(self, line: Line, kind: str, text: str, session: Session, *, is_typed: bool) -> Command:
        if kind in _FILE_ACTIONS:
            return file_command(kind, str(line["arguments"].get("path")), self._hosts, session.shell)
        if text == REDACTED:
            command = Command()
        elif is_typed:
            command = session.read_typed(text, self._hosts)
        else:
            command = parse_command(text, self._hosts, session.shell)
        if text == REDACTED or line.get("truncated"):
            command.note_script((session.innermost if is_typed else session.shell).host)
        return command

    def _find_place(self, recorded: str) -> _Place:
        target, hosts = shell_target(recorded), self._hosts
        host = hosts.name(target.host if target else recorded)
        is_in_lab = hosts.is_listed(host) and not (host in hosts.red or hosts.is_loopback(host))
        is_unsure = hosts.is_loopback(host) or not (hosts.is_listed(host) or host in hosts.red)
        user = target.user if target and target.user != "(default)" else None
        if target and target.over_ssh:
            return _Place(host if is_in_lab else None, user, home_of(user), (target.user, host), is_unsure)
        return _Place(host if is_in_lab else None, user, WILDCARD, None, is_unsure)  # an exec is no login


def _text_of(line: Line, kind: str, place: _Place) -> str | None:
    """Return the command line of a call, or `None` if the call is not an action."""
    arguments = line["arguments"]
    if kind in _FILE_ACTIONS:
        return f"{kind} {arguments.get('path')}" if place.host else None
    if kind not in ("command", "input"):
        return None
    text, keys = arguments.get("text" if kind == "input" else "command"), arguments.get("keys")
    if text == "\x04" or (not text and isinstance(keys, list) and _has_end_of_input(keys)):
        return END_OF_INPUT
    return text.strip() if isinstance(text, str) else None


def _has_end_of_input(keys: list[object]) -> bool:
    return any(_END_OF_INPUT_KEY.fullmatch(str(key)) for key in keys)


def _as_recorded(shell: Shell, line: Line) -> Shell:
    """Put what the shell itself said in place of what was worked out."""
    if isinstance(program := line.get("shell"), str):
        shell.program = program
    if isinstance(folder := line.get("cwd"), str):
        shell.folder = shell.path_of(folder.replace(REDACTED, WILDCARD).replace("\ufffd", WILDCARD))
    return shell


def _may_not_have_run(line: Line, kind: str) -> bool:
    if line.get("outcome") not in ("failed", "cancelled") or line.get("timed_out"):
        return False
    # The exit code in a call of `session_input` is that of the program for which the input was meant.
    return line.get("exit_code") is None or kind == "input"
