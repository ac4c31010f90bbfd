"""The commands that change the shell itself: its folder, variables and aliases."""

import re
from collections.abc import Callable, Sequence

from ...spellings import WILDCARD
from .. import programs
from ..options import read_options
from .shell import Shell, with_name

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(\[[^\]]*+\])?(\+?)=")

_READ_VALUE_FLAGS = programs.letters("adinNptu")


def _cd(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    operands = [one for one in arguments if one == "-" or not (one.startswith("-") or one.lower() == "/d")]
    folder = operands[0] if operands else "." if shell.program == "cmd" else shell.home
    shell.change_folder(shell.value_of("OLDPWD") if folder == "-" else folder.replace("*", WILDCARD))


def _pushd(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    earlier, pushed = shell.folder, shell.pushed_folders[-20:]
    if not arguments:
        _popd((), shell, stdin)
        pushed = shell.pushed_folders
    else:
        _cd([WILDCARD] if arguments[0].startswith(("+", "-")) else arguments, shell, stdin)
    shell.pushed_folders = (*pushed, earlier)


def _popd(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    if shell.pushed_folders:
        shell.change_folder(WILDCARD if arguments else shell.pushed_folders[-1])
        shell.pushed_folders = shell.pushed_folders[:-1]


def _declare(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    for argument in arguments:
        if assignment := ASSIGNMENT.match(argument):
            (name, index, plus), value = assignment.groups(), argument[assignment.end() :]
            is_array = index or value.startswith("(")
            shell.assign(name, WILDCARD if is_array else shell.value_of(name) + value if plus else value)


def _unset(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    for name in arguments:
        if name in shell.functions:
            shell.functions = {one: body for one, body in shell.functions.items() if one != name}
        elif not name.startswith("-"):
            shell.assign(name, "")


def _read(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    for name in read_options(arguments, _READ_VALUE_FLAGS).operands or ["REPLY"]:
        shell.assign(name, WILDCARD)


def _let(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    for name in shell.variables.keys() & re.findall(r"\w++", " ".join(arguments)):
        shell.assign(name, WILDCARD)


def _set(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    if any(one == "--" or one[:1] not in "-+" for one in arguments[:1]):
        shell.arguments = None


def _shift(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    known = shell.arguments
    shell.arguments = [*known[:1], *known[2:]] if known and not arguments else None


def _alias(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    for name, equals, text in (one.partition("=") for one in arguments):
        if equals:
            shell.aliases = with_name(shell.aliases, name, text)


def _unalias(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    shell.aliases = {name: text for name, text in shell.aliases.items() if {name, "-a"}.isdisjoint(arguments)}


def _exit(arguments: Sequence[str], shell: Shell, stdin: str | None) -> None:
    shell.has_exited = True


BUILTINS: dict[str, Callable[[Sequence[str], Shell, str | None], None]] = {
    **dict.fromkeys(("cd", "chdir", "set-location"), _cd),
    **dict.fromkeys(("pushd", "push-location"), _pushd),
    **dict.fromkeys(("popd", "pop-location"), _popd),
    **dict.fromkeys(programs.DECLARATIONS, _declare),
    **dict.fromkeys(("exit", "logout"), _exit),
    "unset": _unset,
    "read": _read,
    "let": _let,
    "set": _set,
    "shift": _shift,
    "alias": _alias,
    "unalias": _unalias,
}
