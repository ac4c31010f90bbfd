"""Follows a shell session from call to call: its folder, and the shell that gets what is typed."""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ..spellings import WILDCARD
from . import programs
from .action import Action
from .commands import UNKNOWN_HOST, Command, Shell, parse_command
from .hosts import Hosts

_SHELL_ESCAPE = re.compile(r"\x1b?:?!(.+)")
_CONDITIONAL_CD = re.compile(r"\b(?:cd|pushd)\b[^;\n]*+$")
_STATUSES_OF_CD = (1, 2)


class _Nested(NamedTuple):
    """A shell, or a program that may be one, and the action that started it."""

    shell: Shell
    opener: Action


@dataclass(slots=True)
class Session:
    """What earlier calls show about a session. A one-shot command has a session of its own."""

    shell: Shell
    foreground: Action | None = None
    busy_until: float = -math.inf
    """Until when the foreground command runs, and so receives what is typed."""
    nested: list[_Nested] = field(default_factory=list)
    last_typed: Action | None = None

    def is_busy_at(self, time: float) -> bool:
        """A time before the foreground command's start means that the clock was set back."""
        if self.foreground is None:
            return False
        return self.busy_until == math.inf or self.foreground.start <= time < self.busy_until

    @property
    def innermost(self) -> Shell:
        return self.nested[-1].shell if self.nested else self.shell

    def read_typed(self, text: str, hosts: Hosts) -> Command:
        """Read a line that is typed while a command runs."""
        reader = None if self.nested or not self.foreground else self.foreground.command
        if reader and reader.invocations and reader.invocations[-1].program in programs.TEXT_READERS:
            if escape := _SHELL_ESCAPE.fullmatch(text):
                last = reader.invocations[-1]
                shell = Shell(last.host, last.user, last.folder or WILDCARD, last.is_elevated)
                return parse_command(escape[1], hosts, shell)
            return Command()
        return parse_command(text, hosts, self.nested[-1].shell if self.nested else self.shell.subshell())

    def note_typed(self, action: Action) -> None:
        if action.is_secret:  # the command that asked for it goes on
            action.answers = self.last_typed or self.foreground
            return
        self._end_last_typed(action)
        self.last_typed = action
        if self.nested and self.nested[-1].shell.has_exited:
            action.leaves = self.nested.pop().opener
        elif action.command.opens:
            self.nested.append(_Nested(action.command.opens, action))

    def note_run(self, action: Action, folder: str, *, has_ended: bool) -> None:
        """Note a command that the session's own shell ran. It began in `folder`."""
        self._end_last_typed(action)
        self.foreground, self.busy_until = action, action.end if has_ended else math.inf
        self.shell.has_exited = False
        self.nested.clear()
        if action.command.opens:
            self.nested.append(_Nested(action.command.opens, action))
        elif not action.command.is_local:
            self.nested.append(_Nested(Shell(UNKNOWN_HOST), action))
        if self.shell.folder == folder:
            return
        if action.may_not_have_run:
            self.shell.folder = WILDCARD
        elif action.exit_code in _STATUSES_OF_CD and _CONDITIONAL_CD.search(action.text):
            is_only_cd = not re.search(r"[;&|\n]", action.text)
            self.shell.folder = folder if is_only_cd else WILDCARD

    def _end_last_typed(self, action: Action) -> None:
        if self.last_typed and not self.last_typed.command.is_background:
            self.last_typed.may_run_until = max(self.last_typed.end, action.start)
        self.last_typed = None
