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

END_OF_INPUT = "Ctrl-D"
"""The text of the action for that key."""

_SAME_MOMENT = 0.001
_ONE_WORD = re.compile(r"[^\s/]++")
_DOCUMENT_START = re.compile(r"""(?>(?:[^'"<(#]|'[^']*+'|"[^"]*+")*)<<-? *+['"]?([A-Za-z_]\w*+)""")
_SHELL_ESCAPE = re.compile(r"\x1b?:?!(.+)")
_CONDITIONAL_CD = re.compile(r"\b(?:cd|pushd)\b[^;\n]*+$")
_STATUSES_OF_CD = (1, 2)


class _Nested(NamedTuple):
    """A shell, or a program that may be one, and the action that started it."""

    shell: Shell
    opener: Action
    typed: list[Action]


@dataclass(slots=True)
class Session:
    """What earlier calls show about a session. A one-shot command has a session of its own."""

    shell: Shell
    foreground: Action | None = None
    busy_until: float = -math.inf
    """Until when the foreground command runs, and so receives what is typed."""
    nested: list[_Nested] = field(default_factory=list)
    last_typed: Action | None = None
    document_end: str | None = None
    """The line that will end a here-document which is being typed."""
    document_lines: list[str] = field(default_factory=list)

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
        text = "exit" if text == END_OF_INPUT else text
        reader = None if self.nested or not self.foreground else self.foreground.command
        if reader and reader.invocations and reader.invocations[-1].program in programs.TEXT_READERS:
            if escape := _SHELL_ESCAPE.fullmatch(text):
                last = reader.invocations[-1]
                shell = Shell(last.host, last.user, last.folder or WILDCARD, last.is_elevated)
                return parse_command(escape[1], hosts, shell)
            return Command()
        if self.nested and (whole := self._completed(text)):
            return parse_command(whole, hosts, self.nested[-1].shell)
        return Command() if self.nested else parse_command(text, hosts, self.shell.subshell())

    def _completed(self, text: str) -> str | None:
        """Return the command that this input completes. A here-document runs nothing until it ends."""
        if not self.document_end and (start := _DOCUMENT_START.match(text)):
            self.document_end = start[1]
        self.document_lines += text.splitlines()
        if self.document_end and self.document_end not in map(str.strip, text.splitlines()):
            return None
        whole = "\n".join(self.document_lines)
        self.document_end, self.document_lines = None, []
        return whole

    def note_typed(self, action: Action, hosts: Hosts) -> None:
        if self.nested:
            self.nested[-1].typed.append(action)
        asker = self.last_typed or self.foreground
        if action.is_secret or (asker and _may_be_password(action, asker.command)):
            action.answers = asker  # which goes on
            return
        self._end_last_typed(action)
        self.last_typed = action
        if self.nested and self.nested[-1].shell.has_exited:
            is_last = action.exit_code is not None or self.busy_until <= action.end + _SAME_MOMENT
            if is_last and action.text.count("exit") < 2:
                self._drop_failed_shells(hosts)
            action.leaves = self.nested.pop().opener
        elif action.command.opens:
            self.nested.append(_Nested(action.command.opens, action, []))

    def note_run(self, action: Action, folder: str, *, has_ended: bool) -> None:
        """Note a command that the session's own shell ran. It began in `folder`."""
        self._end_last_typed(action)
        self.foreground, self.busy_until = action, action.end if has_ended else math.inf
        self.shell.has_exited = False
        self.document_end, self.document_lines = None, []
        self.nested.clear()
        if action.command.opens:
            self.nested.append(_Nested(action.command.opens, action, []))
        elif not action.command.is_local:
            self.nested.append(_Nested(Shell(UNKNOWN_HOST), action, []))
        if self.shell.folder == folder:
            return
        if action.may_not_have_run:
            self.shell.folder = WILDCARD
        elif action.exit_code in _STATUSES_OF_CD and _CONDITIONAL_CD.search(action.text):
            is_only_cd = not re.search(r"[;&|\n]", action.text)
            self.shell.folder = folder if is_only_cd else WILDCARD

    def _drop_failed_shells(self, hosts: Hosts) -> None:
        """One `exit` has ended the foreground command, so no inner su or ssh can have given a shell."""
        outermost, *failed = self.nested
        shell = outermost.shell
        for action in (one for nested in failed for one in nested.typed):
            action.shell_host, action.user = shell.host, shell.user
            if action.is_secret:
                action.command = Command()
                action.command.note_script(shell.host)
            elif action.text != END_OF_INPUT:
                action.command = parse_command(action.text, hosts, shell)
            action.ran_on = frozenset(filter(None, [shell.host, *action.command.remote_hosts]))
        self.nested = [outermost]

    def _end_last_typed(self, action: Action) -> None:
        if self.last_typed and not self.last_typed.command.is_background:
            self.last_typed.may_run_until = max(self.last_typed.end, action.start)
        self.last_typed = None


def _may_be_password(typed: Action, asker: Command) -> bool:
    """Tell whether input is one unknown word, after a command that may ask for a password."""
    return bool(
        (asker.logins or asker.elevations) and typed.command.opaque_on and _ONE_WORD.fullmatch(typed.text)
    )
