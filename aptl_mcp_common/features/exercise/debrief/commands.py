"""Reads from a command line what a sensor could see of it: its programs, targets and distinctive words."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from ..spellings import WILDCARD
from . import programs
from .endpoints import Endpoint, bare_endpoint, endpoints_of
from .hosts import Hosts
from .words import expand, simple_commands, substituted_commands

_MAX_DEPTH = 4
_MAX_INVOCATIONS = 200
_MAX_VALUE_LENGTH = 500
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)=(.*)", re.DOTALL)
_EXPANDED = re.compile(r"^~|\*")
_DURATION = re.compile(r"[\d.]+[smhd]?")
_SHELL_COMMAND_FLAG = re.compile(r"-[a-z]*c")
# A word leaves out a sentence's full stop.
_WORD = re.compile(r"(?=[\w./\\$-]{4})[\w/\\$-]++(?>(?:\.++[\w/\\$-]++)*)")
_SYSTEM_PATH = re.compile(r"/(dev|proc|bin|sbin|usr/s?bin)/")
_LETTER = re.compile(r"[A-Za-z]")
_DIGIT_OR_JOINER = re.compile(r"[\d_.-]")
_RANDOM_PART = re.compile(r"(?<![A-Za-z0-9])(?=[a-f]*\d)[0-9a-f]{6,}(?![A-Za-z0-9])")
_USER_FLAGS = frozenset({"-l", "-u", "-U", "--user", "--username"})
_USER_PROGRAMS = frozenset({"useradd", "adduser", "userdel", "usermod", "passwd"})

Variables = dict[str, list[str]]
"""The values that each shell variable is known to take. A loop gives its variable several."""


class Invocation(NamedTuple):
    """One program and its arguments."""

    program: str
    arguments: tuple[str, ...]

    @property
    def operands(self) -> tuple[str, ...]:
        """The arguments that are not flags. A program may add flags when it runs itself again."""
        return tuple(one for one in self.arguments if not one.startswith("-"))

    @property
    def text(self) -> str:
        return " ".join((self.program, *self.arguments))


@dataclass(slots=True)
class Command:
    """What the text of a command line shows."""

    invocations: list[Invocation] = field(default_factory=list)
    endpoints: list[Endpoint] = field(default_factory=list)
    distinctive_words: set[str] = field(default_factory=set)
    """Files, users and markers that are unlikely to be in a log by chance."""
    hides_target: bool = False
    """Whether it runs a program, such as a script, that may connect to a host that the line hides."""
    is_background: bool = False
    remote_hosts: list[str] = field(default_factory=list)
    """The hosts on which it runs a command, as `ssh HOST COMMAND` does."""
    opens_shell_on: str | None = None

    @property
    def is_local(self) -> bool:
        return not (self.endpoints or self.hides_target)

    @property
    def signature(self) -> tuple[str, ...]:
        """A value that is equal for repeats of the command, even if a random marker in it differs."""
        return tuple(_RANDOM_PART.sub(WILDCARD, one.text) for one in self.invocations)


def parse_command(line: str, hosts: Hosts, variables: Variables | None = None) -> Command:
    """Read a command line. `variables` holds those of its session, and gets the ones that it sets."""
    parser = _Parser(hosts, {} if variables is None else variables)
    parser.read_line(line, 0)
    parser.command.endpoints = list(dict.fromkeys(parser.command.endpoints))
    return parser.command


def words_in(text: str) -> list[str]:
    """Return the words of a log line or an argument, split in the one way in which they are compared."""
    return _WORD.findall(text)


def program_name(word: str) -> str:
    return word.replace("\\", "/").rpartition("/")[2].lower().removesuffix(".exe")


class _Parser:
    """Collects a `Command` from a line, and from the lines that are nested in it."""

    def __init__(self, hosts: Hosts, variables: Variables) -> None:
        self.command = Command()
        self._hosts = hosts
        self._variables = variables
        self._budget = _MAX_INVOCATIONS

    def read_line(self, line: str, depth: int) -> None:
        for simple in simple_commands(line):
            self.command.is_background |= simple.is_background
            if not (simple.words or simple.redirected):
                continue
            if depth > _MAX_DEPTH or self._budget <= 0:
                self.command.hides_target = True
                return
            for word in simple.words:
                for inner in substituted_commands(word):
                    self.read_line(inner, depth + 1)
            for files in expand(simple.redirected, self._variables):
                self._note_words(files)
                sockets = (bare_endpoint(one, self._hosts) for one in files if one.startswith("/dev/"))
                self.command.endpoints += filter(None, sockets)
            for words in expand(simple.words, self._variables):
                self._budget -= 1
                self._read_words(self._without_prefix(words), depth)

    def _without_prefix(self, words: Sequence[str]) -> Sequence[str]:
        """Skip the assignments and wrappers, such as `sudo`, that come before the program."""
        value_flags: frozenset[str] | None = None
        for position, word in enumerate(words):
            if value_flags and words[position - 1] in value_flags:
                continue
            self.command.is_background |= word in programs.DETACHING
            if assignment := _ASSIGNMENT.fullmatch(word):
                self._set_variable(assignment[1], [assignment[2]])
            elif word == "export" or program_name(word) in programs.WRAPPERS:
                value_flags = programs.WRAPPERS.get(program_name(word), frozenset())
            elif value_flags is None or not (word.startswith("-") or _DURATION.fullmatch(word)):
                return words[position:]
        return []

    def _set_variable(self, name: str, values: Sequence[str]) -> None:
        # The limit stops a value that doubles with each assignment.
        self._variables[name] = [one if len(one) <= _MAX_VALUE_LENGTH else WILDCARD for one in values]

    def _read_words(self, words: Sequence[str], depth: int) -> None:
        if not words:
            return
        program, arguments = program_name(words[0]), tuple(words[1:])
        if program == "for" and len(arguments) > 2:
            self._set_variable(arguments[0], arguments[2:])
        elif program in programs.SHELLS and (script := _script_of(program, arguments)) is not None:
            self.read_line(script, depth + 1)
        elif program not in programs.TRIVIAL:
            self.command.invocations.append(Invocation(program, _as_logged(arguments)))
            if program == "ssh":
                arguments, remote = _split_ssh(arguments)
                self._read_connection(program, arguments, is_login=not remote, runs_remotely=bool(remote))
                self.read_line(" ".join(remote), depth + 1)
            elif program not in programs.LOCAL:
                self._read_connection(program, arguments, is_login=program in programs.REMOTE_SHELLS)
            self._note_words(one for one in arguments if "://" not in one and not one.startswith("-"))
            self._note_users(program, arguments)

    def _read_connection(
        self, program: str, arguments: Sequence[str], *, is_login: bool, runs_remotely: bool = False
    ) -> None:
        endpoints = endpoints_of(program, arguments, self._hosts)
        self.command.endpoints += endpoints
        is_bare_shell = program in programs.SHELLS and all(one.startswith("-") for one in arguments)
        self.command.hides_target |= not (endpoints or is_bare_shell or program == "su")
        if host := endpoints[-1].host if endpoints else None:
            if runs_remotely:
                self.command.remote_hosts.append(host)
            elif is_login:
                self.command.opens_shell_on = host

    def _note_words(self, arguments: Iterable[str]) -> None:
        for argument in arguments:
            if WILDCARD not in argument:
                self.command.distinctive_words.update(filter(self._is_distinctive, words_in(argument)))

    def _note_users(self, program: str, arguments: Sequence[str]) -> None:
        users = [one.partition("@")[0] for one in arguments if "@" in one]
        if program in _USER_PROGRAMS:
            users += arguments[-1:]
        elif program not in programs.LOCAL:
            users += [one for flag, one in pairwise(arguments) if flag in _USER_FLAGS]
        self.command.distinctive_words.update(
            user for user in users if _WORD.fullmatch(user) and user.lower() not in programs.COMMON_USERS
        )

    def _is_distinctive(self, word: str) -> bool:
        if not _LETTER.search(word) or word.lower() in programs.COMMON_USERS:
            return False
        if word.startswith("/"):
            return "/" in word[1:-1] and not _SYSTEM_PATH.match(word)
        return len(word) >= 8 and bool(_DIGIT_OR_JOINER.search(word)) and not bare_endpoint(word, self._hosts)


def _script_of(shell: str, arguments: Sequence[str]) -> str | None:
    """Return the command line that a shell is given to run, if it is given one."""
    if shell == "eval":
        return " ".join(arguments)
    # A sensor reports the script without its quotes, so all the words after the flag belong to it.
    flags = (position for position, word in enumerate(arguments) if _SHELL_COMMAND_FLAG.fullmatch(word))
    return next((" ".join(arguments[position + 1 :]) for position in flags), None)


def _as_logged(arguments: Sequence[str]) -> tuple[str, ...]:
    """Return arguments as a sensor reports them: unquoted, and after the shell has expanded `~` and `*`."""
    return tuple(_EXPANDED.sub(WILDCARD, word) for word in " ".join(arguments).split())


def _split_ssh(arguments: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return ssh's own arguments, and the words of the remote command."""
    has_host = False
    for position, word in enumerate(arguments):
        if word.startswith("-") or (position and arguments[position - 1] in programs.SSH_VALUE_FLAGS):
            continue
        if has_host:
            return arguments[:position], arguments[position:]
        has_host = True
    return arguments, ()
