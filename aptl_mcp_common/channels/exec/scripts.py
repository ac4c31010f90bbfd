"""The shell code that runs in the container.

An exec always runs the same loop, which evaluates lines from its stdin. So no command, and no secret in
one, is ever among the local program's arguments. The loop prints these markers:

    R         It is ready for a line. This comes on stdout and on stderr, after all output of the last line.
    S pid b   A terminal is set up, and the program that follows has this pid and this birth.
    X code    A program on pipes has exited. A process that it left behind may still print.
"""

import shlex
from collections.abc import Mapping

from ..base import Target
from ..identity import BIRTH, READ_BIRTH, tag

GONE = "gone"
_MARK = 'printf "\\036%s%s\\037\\n" "$1"'
# A line must start with the token. Input that a program left unread therefore ends the loop, and never runs.
_LOOP = (
    f'while {_MARK} R; {_MARK} R >&2; read -r aptl_token aptl_line && [ "$aptl_token" = "$1" ]; '
    'do eval "$aptl_line"; done'
)
# Once our client has gone, output is dropped, so that a background process gets no SIGPIPE.
_COPY = "{ cat 2>/dev/null || exec cat >/dev/null; }"
_ESCAPES = {code: f"\\0{code:03o}" for code in [*range(0x20), *b"\\'", *range(0x7F, 0x100)]}


def loop_command(token: str) -> list[str]:
    """Return the command for the local program to exec. Its tag lets the next server end it after a crash."""
    return ["/bin/sh", "-c", _LOOP, "aptl-mcp", token, tag()]


def on_pipes(target: Target, command: str | None, variables: Mapping[str, str]) -> str:
    """Return the line that runs a program on pipes, and leaves the loop ready for another.

    The exit code comes in a marker, because the local program's own cannot be told from its failures.
    The output passes through `cat`, which ends once the last process has closed it, as an SSH channel does.
    """
    # A session, or else a process group, of its own lets the program's orphans be found later.
    own_group = "if command -v setsid >/dev/null; then aptl_setsid=setsid; else set -m; fi"
    program = f"({_environment(target, variables)}; exec $aptl_setsid {_shell(command)} 2>&3 3>&- 4>&-)"
    # Stderr is dropped around the program, since the waiting shell would print "Killed" there.
    reported = f'{{ {own_group}; {program}; {_MARK} "X$?"; }} 3>&1 >&4 2>/dev/null'
    return f"{{ {reported} | {_COPY} >&2; }} 4>&1 | {_COPY}"


def on_terminal(target: Target, command: str | None, variables: Mapping[str, str]) -> str:
    """Return the line that replaces the loop with a program, which then leads the terminal's session."""
    # The local program passes the size on too, but that can arrive late.
    modes = f"stty -echo -ixon; stty rows {target.rows} cols {target.columns}"
    environment = _environment(target, {**variables, "TERM": "dumb"})
    return (
        f'{modes}; {environment}; export {tag()}; {READ_BIRTH}; {_MARK} "S$$ {BIRTH}"; exec {_shell(command)}'
    )


def look_for(pid: int) -> str:
    """Return a command that prints its own birth, and then `GONE` if there is no process with this pid."""
    return f'{READ_BIRTH}; echo "{BIRTH}"; [ -e /proc/{pid} ] || printf {GONE}'


def _environment(target: Target, variables: Mapping[str, str]) -> str:
    """Return commands that set what a login would. The image's other variables are kept."""
    shell = "$(command -v bash) || SHELL=/bin/sh" if target.shell == "bash" else "/bin/sh"
    exported = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    return (
        f"SHELL={shell}; USER=$(id -un 2>/dev/null); LOGNAME=$USER; "
        f"export SHELL USER LOGNAME {exported}; cd 2>/dev/null"
    )


def _shell(command: str | None) -> str:
    if command is None:
        return '"$SHELL" -i'
    # The command becomes one line of printable ASCII, which every sh reads unchanged.
    escaped = command.encode().decode("latin-1").translate(_ESCAPES)
    return f'''"$SHELL" -c "$(printf %b '{escaped}')"'''
