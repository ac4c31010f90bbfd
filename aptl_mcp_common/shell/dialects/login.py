"""Command text that gets from an account's login shell, whichever that is, to the configured shell."""

import shlex

from .posix import marker_command

DIALECT = "${BASH_VERSION:+bash}${ZSH_VERSION:+zsh}${KSH_VERSION:+ksh}"
"""Expands to the name of the running shell, or to nothing in dash and ash."""

KEPT_DIALECTS = {"bash": ("bash", "zsh"), "sh": ("", "bash")}
"""For each configured shell, the values of `DIALECT` that run its commands as they are."""

HAS_BASH = "command -v bash >/dev/null 2>&1"

# Inside single quotes, some login shell gives a meaning to each of these: fish to the backslash, and
# tcsh to the exclamation mark and the newline.
_UNPORTABLE = {code: f"\\0{code:03o}" for code in [*range(0x20), *b"\\'!"]}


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
