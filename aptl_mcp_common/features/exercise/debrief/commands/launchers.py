"""The programs that run other commands: shells, sudo, ssh, xargs and the like."""

import base64
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from ...spellings import WILDCARD
from .. import programs
from ..options import read_options
from .builtins import ASSIGNMENT, BUILTINS
from .effects import Effects, invocation_of
from .expansion import MAX_VALUES
from .model import UNKNOWN_HOST, Elevation, Invocation, program_name
from .printing import find_roots, found_by
from .shell import Shell, home_of
from .ssh import connect, note_copy

_SUDO_VALUE_FLAGS = programs.letters("CDghpRrTtUu") | {"--user", "--group", "--chdir", "--prompt"}
_SU_VALUE_FLAGS = programs.letters("cgGsuw") | {"--command", "--group", "--shell", "--user"}
_SHELL_VALUE_FLAGS = frozenset({"-o", "-O", "--rcfile", "--init-file"})
_XARGS_VALUE_FLAGS = programs.letters("adEILnPs") | {"--max-args", "--max-procs", "--arg-file"}
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_SCRIPT_FLAG = re.compile(r"[-/](?:[ck]|com[mand]*|(?P<encoded>e|ec|en[codemand]*))", re.IGNORECASE)


class Launch(NamedTuple):
    """What a program starts: a command line, a program with its arguments, or else a shell that reads."""

    shell: Shell
    what: str | Sequence[str]
    stdin: str | None


Arguments = Sequence[str]


def _wrapper(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    options = read_options(arguments, programs.WRAPPERS[program], in_order=True)
    words, inner = options.operands[program in programs.WRAPPERS_WITH_OPERAND :], shell.subshell()
    effects.command.is_background |= program in programs.DETACHING
    effects.command.is_repeated |= program == "watch"
    if program == "command" and options.has("-v", "-V"):
        return []
    if program == "env":
        words = _after_assignments(
            [*(options.value("-S") or "").split(), *words[words[:1] == ["-"] :]], inner
        )
        inner.folder = inner.path_of(options.value("-C", "--chdir") or ".")
    if program == "flock" and words[:1] == ["-c"]:
        return [Launch(inner, " ".join(words[1:]), stdin)]
    if program in ("command", "builtin", "time") and words and words[0] in BUILTINS:
        return [Launch(shell, shlex.join(words), stdin)]
    if not words and program not in ("exec", "time"):
        effects.note_run(program, arguments, shell)
    return [Launch(inner, " ".join(words) if program == "watch" else words, stdin)] if words else []


def _after_assignments(words: Arguments, shell: Shell) -> list[str]:
    assignments = list(takewhile(ASSIGNMENT.match, words))
    BUILTINS["export"](assignments, shell, None)
    return list(words[len(assignments) :])


def _shell(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    options = read_options(arguments, _SHELL_VALUE_FLAGS, in_order=True)
    words = options.operands
    inner = Shell(shell.host, shell.user, shell.folder, shell.is_elevated, program, shell.variables)
    if options.has("-n", "--version", "--help"):
        effects.note_run(program, arguments, shell)
        return []
    if options.has("-c") and words:
        # A sensor reports the script without its quotes, so all the words after the flag belong to it.
        if " " not in words[0] and "$" not in words[0]:
            return [Launch(inner, " ".join(words), stdin)]
        inner.arguments = words[1:] or [program]
        return [Launch(inner, words[0], stdin)]
    if words and words[0] not in ("-", "/dev/stdin") and not options.has("-s"):
        effects.program(program, program, arguments, shell, stdin)
        return []
    effects.note_run(program, arguments, shell)
    inner.arguments = [program, *words]
    return [Launch(inner, (), stdin)]


def _windows_shell(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    name = "cmd" if program == "cmd" else "powershell"
    inner = Shell(shell.host, shell.user, shell.folder, shell.is_elevated, name)
    for position, word in enumerate(arguments):
        if not (flag := _SCRIPT_FLAG.fullmatch(word)):
            continue
        rest = arguments[position + 1 :]
        if not flag["encoded"]:
            quoted = (f'"{one}"' if " " in one and len(rest) > 1 and name == "cmd" else one for one in rest)
            return [Launch(inner, " ".join(quoted), stdin)]
        with suppress(ValueError):
            script = base64.b64decode("".join(rest[:1]), validate=True).decode("utf-16-le")
            effects.note_run(program, arguments, shell)
            return [Launch(inner, script, stdin)]
    if all(one.startswith(("-", "/")) for one in arguments):
        effects.note_run(program, arguments, shell)
        return [Launch(inner, (), stdin)]
    effects.program(program, program, arguments, shell, stdin)
    return []


def _sudo(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    options = read_options(arguments, _SUDO_VALUE_FLAGS, in_order=True)
    target = re.sub(r"#\d++", WILDCARD, (options.value("-u", "--user") or "root").replace("#0", "root"))
    is_login = options.has("-i", "--login") or program == "pkexec"
    inner = _shell_of(target, shell, is_login=is_login)
    inner.folder = inner.path_of(options.value("-D", "--chdir") or ".")
    words = _after_assignments(options.operands, inner)
    is_shell = options.has("-s", "--shell") or (is_login and not (words and program == "pkexec"))
    effects.command.is_background |= options.has("-b", "--background")
    if options.has("-S", "--stdin") and stdin:
        stdin = stdin.partition("\n")[2] or WILDCARD * (is_shell and not stdin.endswith("\n"))
    if program == "sudoedit" or options.has("-e", "--edit"):
        words = ["sudoedit", *words]
    service, is_listing = program.removesuffix("edit"), options.has("-l", "--list")
    logged = ["list", *words] if is_listing else [WILDCARD, "-c", *words] if is_shell and words else words
    if words or is_shell or is_listing or options.has("-v", "--validate"):
        effects.command.elevations.append(
            Elevation(shell.host, service, shell.user, target, _logged(logged, inner))
        )
    if is_listing or not words or words[0] == "sudoedit":
        effects.program(program, "sudoedit" if words[:1] == ["sudoedit"] else program, arguments, shell, None)
        return [Launch(inner, (), stdin)] if is_shell and not is_listing else []
    return [Launch(inner, words, stdin)]


def _su(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    options = read_options(arguments, _SU_VALUE_FLAGS)
    operands = [one for one in options.operands if one != "-"]
    named, script = options.value("-u", "--user"), options.value("-c", "--command")
    target = named or (operands[0] if operands else "root")
    inner = _shell_of(target, shell, is_login="-" in options.operands or options.has("-l", "--login"))
    words = (
        operands if named else [options.value("-s", "--shell") or WILDCARD, "-c", script] if script else []
    )
    effects.command.elevations.append(
        Elevation(shell.host, program, shell.user, target, _logged(words, inner))
    )
    effects.note_user(target)
    if not words:
        effects.note_run(program, arguments, shell)
    if stdin and program == "su" and shell.user != "root":
        stdin = stdin.partition("\n")[2]  # the first line is the password
    if script and program_name(script) in programs.TRIVIAL:
        return [Launch(inner, [script], stdin)]
    return [Launch(inner, script or words, stdin)]


def _shell_of(user: str, outer: Shell, *, is_login: bool) -> Shell:
    folder = home_of(user) if is_login else outer.folder
    return Shell(outer.host, None if WILDCARD in user else user, folder, is_elevated=True)


def _logged(words: Arguments, shell: Shell) -> Invocation | None:
    return invocation_of(program_name(words[0]), words[1:], shell) if words else None


def _ssh(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    before = read_options(arguments, programs.SSH_VALUE_FLAGS, in_order=True)
    options = read_options(before.operands[1:], programs.SSH_VALUE_FLAGS, in_order=True)
    options.flags.extend(before.flags)
    effects.note_run(program, arguments, shell)
    if not before.operands or options.has("-G", "-V", "-O", "-Q"):
        return []
    inner = connect(before.operands[0], options, options.value("-p"), shell, effects)
    effects.command.is_background |= options.has("-f")
    if options.has("-N", "-W"):
        return []
    if inner.host and inner.host != UNKNOWN_HOST and (options.operands or stdin):
        effects.command.remote_hosts.append(inner.host)
    return [Launch(inner, " ".join(options.operands) or (), "" if options.has("-n") else stdin)]


def _copy(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    note_copy(program, arguments, shell, stdin, effects)
    return []


def _xargs(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    options = read_options(arguments, _XARGS_VALUE_FLAGS, in_order=True)
    words = options.operands or ["echo"]
    mark = options.value("-I") or ("{}" if options.has("-i", "--replace") else None)
    is_known = stdin and not options.has("-a", "--arg-file", "-d") and not re.search(r"['\"\\]", stdin)
    values = [one.strip() for one in (stdin or "").split("\n" if mark else None) if one.strip()]
    if not is_known or len(values) > MAX_VALUES:
        values = [WILDCARD]
    effects.command.is_repeated |= any(WILDCARD in one or "*" in one for one in values)
    if mark:
        return [Launch(shell, [word.replace(mark, one) for word in words], "") for one in values]
    size = options.value("-n", "--max-args") or ""
    step = int(size) if re.fullmatch(r"[1-9][0-9]?", size) else MAX_VALUES
    return [Launch(shell, [*words, *values[n : n + step]], "") for n in range(0, len(values) or 1, step)]


def _find(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    effects.note_run(program, arguments, shell)
    found = found_by(arguments)
    for root in find_roots(arguments):
        effects.note_file(root, "read", shell, is_tree=True)
    for path in found if "-delete" in arguments else ():
        effects.note_file(path, "write", shell, change="delete")
    launches = []
    remaining = iter(arguments)
    for _ in filter(_FIND_ACTIONS.__contains__, remaining):
        if words := list(takewhile(lambda one: one not in (";", "+"), remaining)):
            effects.command.is_repeated = True
            launches += [Launch(shell, [one.replace("{}", path) for one in words], "") for path in found]
    return launches


def _at(
    program: str, arguments: Arguments, shell: Shell, stdin: str | None, effects: Effects
) -> list[Launch]:
    effects.program(program, program, arguments, shell, None)
    if not {"-l", "-c", "-d", "-r"}.isdisjoint(arguments):
        return []
    effects.command.is_background = effects.command.waits = True
    return [Launch(shell.subshell(), WILDCARD if "-f" in arguments else (), stdin)]


LAUNCHERS: dict[str, Callable[[str, Arguments, Shell, str | None, Effects], list[Launch]]] = {
    **dict.fromkeys(programs.WRAPPERS, _wrapper),
    **dict.fromkeys(programs.SHELLS, _shell),
    **dict.fromkeys(("cmd", "powershell", "pwsh"), _windows_shell),
    **dict.fromkeys(("sudo", "sudoedit", "doas", "pkexec"), _sudo),
    **dict.fromkeys(("su", "runuser"), _su),
    **dict.fromkeys(("scp", "rsync", "sftp", "ssh-copy-id"), _copy),
    **dict.fromkeys(("at", "batch"), _at),
    "ssh": _ssh,
    "xargs": _xargs,
    "find": _find,
}
