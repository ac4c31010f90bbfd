"""Command text that gets from an account's login shell, whichever that is, to the configured shell.

The shell of a one-shot command first prints a marker with its pid, birth and folder, so that the command can
be stopped. Behind a wrapper, it also prints the marker `E<status>` after the command. The marker `N` says
that it could not read the command, and the marker `S` that sh stands in for a missing bash.
"""

import shlex
from collections.abc import Callable

from ...channels.identity import BIRTH, identify
from .posix import PAGER_SETTINGS, Sh, marker_command, one_line_assignment

DIALECT = "${BASH_VERSION:+bash}${ZSH_VERSION:+zsh}${KSH_VERSION:+ksh}"
"""Expands to the name of the running shell, or to nothing in dash and ash."""

KEPT_DIALECTS = {"bash": ("bash", "zsh"), "sh": ("", "bash")}
"""For each configured shell, the values of `DIALECT` that run its commands as they are."""

HAS_BASH = "command -v bash >/dev/null 2>&1"

# Inside single quotes, some login shell gives a meaning to each of these: fish to the backslash, and
# tcsh to the exclamation mark and the newline.
_UNPORTABLE = {code: f"\\0{code:03o}" for code in [*range(0x20), *b"\\'!"]}
# This is empty if the folder's name could end the marker early.
_FOLDER = "${PWD+${PWD%%*[[:cntrl:]][[:cntrl:]]*}}"
_MAX_INLINE_COMMAND_BYTES = 6500  # Dropbear limits a command line to 9,000 bytes


def in_sh(script: str) -> str:
    """Return a command line that replaces any login shell, even fish or tcsh, with sh running `script`."""
    return f"""exec /bin/sh -c 'eval "$(printf %b "$1")"' sh '{script.translate(_UNPORTABLE)}'"""


def dialect_probe(token: str) -> str:
    """Return two lines that make an interactive shell say what it is.

    A POSIX shell prints marker H with its dialect, and then marker F. Other shells print F alone.
    """
    # zsh's line editor must be off before more input is sent. Without eval, fish would keep the line
    # in its editor, as it does with any line that it cannot parse.
    posix = f'[ -n "${{ZSH_VERSION-}}" ] && unsetopt zle; printf "\\036%s%s\\037\\n" {token} "H{DIALECT}"'
    return f" eval '{posix}'\n {marker_command(token, 'F')}\n"


def start_interactive(shell: str, token: str, *, read_profile: bool = False) -> str:
    """Return a command line that replaces any shell with an interactive one of the configured kind.

    The new shell inherits the environment and reads no start-up file, since one might hand it over to
    another program. Marker R is printed just before it starts. If bash is missing, sh stands in for it.

    With `read_profile`, the login shell first reads its profile, without being interactive. tcsh cannot.
    """
    script = f"{marker_command(token, 'R')}; "
    if shell == "bash":
        script += f"{HAS_BASH} && exec bash --norc --noediting -i; "
    script += "unset ENV; exec /bin/sh -i"
    if read_profile:
        through_login = f'exec "$SHELL" -l -c {shlex.quote(in_sh(script))}'
        script = f"case ${{SHELL##*/}} in *csh) ;; *) {through_login} ;; esac; {script}"
    return in_sh(script)


def quoted_assignment(command: str) -> str:
    """Return the input that sets `$__aptl` to a command."""
    return f"__aptl={Sh().quote(command)}\n"


def command_line(
    command: str,
    token: str,
    shell: str,
    *,
    through_sh: bool,
    as_input: Callable[[str], str] = quoted_assignment,
) -> tuple[str, bytes]:
    """Return a one-shot's line for the login shell, and the input to send after its first marker.

    The command is sent as that input if it is too long for the command line, or with `through_sh`. That
    gives a line that any login shell can run, and not only a POSIX shell.
    """
    load = one_line_assignment("__aptl", command[: _MAX_INLINE_COMMAND_BYTES + 1])
    if not through_sh and len(load.encode()) <= _MAX_INLINE_COMMAND_BYTES:
        script = _script(token, shell)
        restart = _restart_if_needed(shell, f"__aptl=$1; shift; {script}", '"$__aptl"')
        return only_for_posix(f"{load}; {restart}; {script}"), b""
    stdin = as_input(command).encode()
    script = _script(token, shell, input_lines=stdin.count(b"\n"))
    line = f"{_restart_if_needed(shell, script, through_sh=through_sh)}; {script}"
    return in_sh(line) if through_sh else only_for_posix(line), stdin


def only_for_posix(line: str) -> str:
    """Make a line a syntax error in shells such as fish, tcsh and PowerShell, so that they run none of it.

    It must be one line, because tcsh goes on to the next line after an error.
    """
    return f"case x in x) {line} ;; esac"


def _script(token: str, shell: str, *, input_lines: int = 0) -> str:
    """Return a script that runs the command in `$__aptl`. It first reads that from `input_lines` lines."""
    run = 'eval "$__aptl" </dev/null'
    # The pagers are first set in a subshell, since a read-only variable would end the shell.
    no_pagers = f"(export {PAGER_SETTINGS}) 2>/dev/null && export {PAGER_SETTINGS}"
    # Behind a wrapper, the command gets a process group of its own, so that its background processes
    # survive the terminal's hang-up. A marker reports its status, because the wrapper may not.
    wrapped = f"{no_pagers}; set -m; (set +m; {run}); {marker_command(token, 'E$?')}"
    plain = f"{marker_command(token, '')} >&2; {run}"
    start = f"{identify()}; {marker_command(token, f'$$ {BIRTH}{_FOLDER}')}"
    if shell == "bash":
        start += f'; [ -n "${{BASH_VERSION-}}${{ZSH_VERSION-}}" ] || {marker_command(token, "S")}'
    if input_lines:
        check = f'[ -n "${{__aptl+set}}" ] || {{ {marker_command(token, "N")}; exit 1; }}'
        start = f'[ -t 0 ] && stty -echo; {start}; eval "$(head -n {input_lines})"; {check}'
    return f"{start}; if [ -t 1 ]; then {wrapped}; else {plain}; fi"


def _restart_if_needed(shell: str, script: str, argument: str = "", *, through_sh: bool = False) -> str:
    """Return commands that hand `script` to a new shell, unless the running one will do.

    It will not do if it has another dialect than `shell`. Nor will it without a process group of its own,
    as under Dropbear: nothing would then tell the command's orphans from those of other commands.
    The new shell's command line is collected in `$@`.
    """
    configured = f"{HAS_BASH} && set -- bash --norc" if shell == "bash" else "set -- /bin/sh"
    if through_sh:
        choose, running, can_restart = configured, "/bin/sh", ""
    else:
        kept = "|".join(map(shlex.quote, KEPT_DIALECTS[shell]))
        choose = f'case "{DIALECT}" in {kept}) ;; *) {configured} ;; esac'
        running, can_restart = "$SHELL", '[ "${0##*/}" = "${SHELL##*/}" ] && '
    own_group = f'{can_restart}command -v setsid >/dev/null && set -- setsid "${{@:-{running}}}"'
    return (
        f"set --; {choose}; kill -0 -$$ 2>/dev/null || [ -t 1 ] || {{ {own_group}; }}; "
        f'[ $# = 0 ] || exec "$@" -c {shlex.quote(script)} {shell} {argument}'
    )
