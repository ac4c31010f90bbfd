"""Follows a parsed line as a shell would, and takes each branch that may be taken."""

import re
import shlex
from collections.abc import Sequence

from aptl_mcp_common.redaction.secrets import REDACTED

from ...spellings import WILDCARD
from .. import programs
from ..hosts import Hosts
from .bash import MAX_LINE_LENGTH, parse_bash
from .builtins import ASSIGNMENT, BUILTINS
from .effects import Effects
from .expansion import MAX_VALUES, Expander
from .launchers import LAUNCHERS, Launch
from .model import UNKNOWN_HOST, Command, program_name
from .printing import output_of
from .shell import MAX_VALUE_LENGTH, Shell, with_name
from .syntax import For, Function, Group, Node, Pipeline, Redirected, Script, Simple, Unparsed
from .windows import parse_windows, windows_shell_of

_MAX_DEPTH = 60
_MAX_STEPS = 1000
_MAX_CHARACTERS = 10 * MAX_LINE_LENGTH  # that are parsed or expanded, in all
_MAX_ARGUMENTS = 500
_PRIVATE_USE = re.compile("[\ue000-\uf8ff]")
_STATUSES = {"true": True, ":": True, "false": False}


def parse_command(line: str, hosts: Hosts, shell: Shell | None = None) -> Command:
    """Read a command line. `shell` is the one that runs it, and is changed as that one would be."""
    effects = Effects(hosts)
    _Interpreter(effects).line(line.replace(REDACTED, WILDCARD), shell or Shell(), None)
    return effects.finish()


class _Interpreter:
    """Each method is given a command's input, which is `None` for a terminal, and returns its output."""

    def __init__(self, effects: Effects) -> None:
        self._effects = effects
        self._command = effects.command
        self._steps = _MAX_STEPS
        self._characters = _MAX_CHARACTERS
        self._depth = 0
        self._succeeded: bool | None = None

    def line(self, text: str, shell: Shell, stdin: str | None) -> str:
        if len(text) > (limit := max(0, min(MAX_LINE_LENGTH, self._characters))):
            self._command.note_script(shell.host)
            text = text[:limit] + WILDCARD
        self._characters -= len(text)
        if not text.isascii():
            text = _PRIVATE_USE.sub(WILDCARD, text)
        known = shell.program
        shell.program = known or windows_shell_of(text)
        script = (
            parse_windows(text, shell.program) if shell.program in ("cmd", "powershell") else parse_bash(text)
        )
        output = self._script(script, shell, stdin)
        shell.program = known
        return output

    def _script(self, script: Script, shell: Shell, stdin: str | None) -> str:
        output = ""
        for condition, stages in script:
            if shell.has_exited:
                break
            if condition and self._succeeded is (condition == "||"):
                continue
            is_uncertain = bool(condition) and self._succeeded is None
            if len(stages) > 1:
                piped = stdin
                for stage in stages:
                    piped = self._node(stage, shell.subshell(), piped)
                output += piped or ""
            elif is_uncertain and condition == "||":
                output += self._node(Group("branch", [Pipeline("", stages)]), shell, stdin)
            else:
                output += self._node(stages[0], shell, stdin)
            if is_uncertain:
                self._succeeded, shell.has_exited = None, False
        return output if len(output) <= MAX_LINE_LENGTH else WILDCARD

    def _node(self, node: Node, shell: Shell, stdin: str | None) -> str:
        self._succeeded = None
        if not self._may_go_on(shell):
            return WILDCARD
        self._depth += 1
        output = ""
        match node:
            case Simple():
                output = self._simple(node, None, shell, stdin)
            case Redirected():
                output = self._simple(node.redirections, node.body, shell, stdin)
            case Group():
                output = self._group(node, shell, stdin)
            case For():
                output = self._for(node, shell, stdin)
            case Function():
                shell.functions = with_name(shell.functions, node.name, node.body)
            case Unparsed():
                self._command.note_script(shell.host)
        self._depth -= 1
        return output

    def _may_go_on(self, shell: Shell) -> bool:
        self._steps -= 1
        if self._steps >= 0 and self._depth < _MAX_DEPTH and self._characters > 0:
            return True
        self._command.note_script(shell.host)
        return False

    def _group(self, group: Group, shell: Shell, stdin: str | None) -> str:
        if group.kind == "braces":
            return self._script(group.body, shell, stdin)
        inner = shell.subshell()
        if group.kind == "loop":
            # A first pass, whose effects are dropped, shows which variables change from round to round.
            trial = _Interpreter(Effects(self._effects.hosts))
            trial._steps, trial._depth, trial._characters = (
                self._steps // 2,
                self._depth,
                self._characters // 2,
            )
            trial._script(group.body, inner, stdin)
            inner.has_exited = False
            shell.merge(inner)
            inner = shell.subshell()
            self._steps -= self._steps // 2 - max(trial._steps, 0)
        output = self._script(group.body, inner, stdin)
        if group.kind == "subshell":
            return output
        self._succeeded = None
        self._command.is_background |= group.kind == "background"
        self._command.is_repeated |= group.kind == "loop"
        if group.kind != "background":
            shell.merge(inner)
        return output

    def _for(self, loop: For, shell: Shell, stdin: str | None) -> str:
        expander = self._expander(loop.values, shell, stdin)
        values = [field for word in loop.values.words for field in expander.fields(word)]
        if len(values) > MAX_VALUES:
            values = [WILDCARD]
        output = ""
        for value in values:
            # Before the steps run out, one more round stands for all the rest.
            is_last = self._steps < _MAX_STEPS // 2 or self._characters < _MAX_CHARACTERS // 2
            shell.assign(loop.variable, WILDCARD if is_last else value)
            self._command.is_repeated |= is_last or WILDCARD in value or "*" in value
            output += self._script(loop.body, shell, stdin)
            if is_last:
                break
        return output

    def _expander(self, simple: Simple, shell: Shell, stdin: str | None) -> Expander:
        outputs = [self._script(one, shell.subshell(), stdin).rstrip("\n") for one in simple.substitutions]
        self._succeeded = None
        return Expander(shell, [one if len(one) <= MAX_VALUE_LENGTH else WILDCARD for one in outputs])

    def _simple(self, simple: Simple, body: Node | None, shell: Shell, stdin: str | None) -> str:
        if simple.is_plain:
            return self._call(simple.words, shell, stdin)
        expander = self._expander(simple, shell, stdin)
        sinks = []
        for operator, word in simple.redirects:
            self._characters -= len(word)
            if "<<" not in operator:
                self._effects.redirection(operator, path := expander.text(word), shell)
                stdin = WILDCARD if operator in ("<", "0<") else stdin
                sinks += [path] if operator.lstrip("1&") in (">", ">>", ">|", ">&") else []
            elif operator == "<<":
                stdin = expander.document(word)
            else:
                stdin = word if operator == "<<'" else expander.text(word) + "\n"
        output = self._node(body, shell, stdin) if body else self._words(simple.words, expander, shell, stdin)
        if sinks and sinks[-1].startswith(("/dev/tcp/", "/dev/udp/")):
            self._effects.note_words([output])
        return "" if sinks else output

    def _words(self, words: Sequence[str], expander: Expander, shell: Shell, stdin: str | None) -> str:
        count = next((n for n, word in enumerate(words) if not ASSIGNMENT.match(word)), len(words))
        is_declaration = count < len(words) and words[count] in programs.DECLARATIONS
        arguments: list[str] = []
        for word in words[count:]:
            fields = [expander.text(word)] if is_declaration else expander.fields(word)
            self._characters -= len(word) + sum(map(len, fields)) + len(fields)
            arguments += fields
            if self._characters <= 0:
                self._command.note_script(shell.host)
                break
        # An assignment before a program is for that program alone.
        assigned = shell.subshell() if count and arguments and arguments[0] not in BUILTINS else shell
        for word in words[:count]:
            name, _, value = word.partition("=")
            BUILTINS["export"]([f"{name}={expander.text(value)}"], assigned, stdin)
        return self._call(arguments, assigned, stdin) if arguments else ""

    def _call(self, words: Sequence[str], shell: Shell, stdin: str | None) -> str:
        """Run an alias, a function, a builtin or a program."""
        name = words[0]
        if name in shell.aliases:
            aliases = shell.aliases
            shell.aliases = {one: text for one, text in aliases.items() if one != name}
            output = self.line(f"{aliases[name]} {shlex.join(words[1:])}", shell, stdin)
            shell.aliases = aliases
        elif name in shell.functions:
            outer, shell.arguments = shell.arguments, words
            output = self._script(shell.functions[name], shell, stdin)
            shell.arguments = outer
        elif name in ("eval", "trap"):
            output = self.line(
                " ".join(words[1:] if name == "eval" else words[1:-1][:1]).lstrip("-"), shell, stdin
            )
        elif builtin := BUILTINS.get(name.lower() if shell.program in ("cmd", "powershell") else name):
            builtin(words[1:], shell, stdin)
            output = ""
        else:
            output = self._program(words, shell, stdin)
            self._succeeded = _STATUSES.get(name)
        return output

    def _program(
        self, words: Sequence[str], shell: Shell, stdin: str | None, *, is_exec: bool = False
    ) -> str:
        """Run a program. With `is_exec`, another program starts it, so even `true` is a process."""
        program, arguments = program_name(words[0]), words[1:_MAX_ARGUMENTS]
        if len(words) > _MAX_ARGUMENTS:
            self._command.note_script(shell.host)
        if launcher := LAUNCHERS.get(program):
            if program in programs.PROXIERS:
                return self._through_proxy(launcher(program, arguments, shell, stdin, self._effects))
            launches = launcher(program, arguments, shell, stdin, self._effects)
            return "".join([self._launch(one) for one in launches]) or output_of(
                program, arguments, shell, stdin
            )
        self._command.waits |= program == "sleep"
        if program in programs.TRIVIAL and not is_exec:
            return ""
        self._effects.program(words[0], program, arguments, shell, stdin)
        return output_of(program, arguments, shell, stdin)

    def _through_proxy(self, launches: Sequence[Launch]) -> str:
        endpoints = self._command.endpoints
        first = len(endpoints)
        output = "".join([self._launch(one) for one in launches])
        endpoints[first:] = [one._replace(proxy=UNKNOWN_HOST) for one in endpoints[first:]]
        return output

    def _launch(self, launch: Launch) -> str:
        shell, what, stdin = launch
        if not self._may_go_on(shell):
            return WILDCARD
        self._depth += 1
        self._characters -= sum(map(len, what))
        output = ""
        if isinstance(what, str):
            output = self.line(what, shell, stdin)
        elif what:
            output = self._program(what, shell, stdin, is_exec=shell.is_elevated)
        elif stdin is None:
            self._command.opens = shell
        else:
            output = self.line(stdin, shell, "")
        self._depth -= 1
        return output
