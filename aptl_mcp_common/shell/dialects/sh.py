"""The POSIX shell, as dash and BusyBox speak it. bash and zsh build on it."""

import re
from collections.abc import Callable
from functools import cached_property
from importlib.resources import files

from .base import ShellFormatter

# BusyBox reads 1,024 bytes a line, and macOS's terminal no more. A piece fits a line once quoted.
_PIECE = re.compile(r"[ -&(-\[\]-~]{1,800}|.{1,150}", re.DOTALL)
_LINE_BYTES = 850
_CONTROL = re.compile(r"[\x01-\x09\x0b-\x1f\x7f]")
_PRINTF_ESCAPES = {code: f"\\0{code:03o}" for code in [*range(0x20), 0x7F, *b"\\'"]}
_ONLY_COMMENTS = re.compile(r"(?:[ \t\n]|#[^\n]*+)*+")

QUIETLY = ">/dev/null 2>&1"
END_PROBE = f'{{ \\__aptl_end "$?"; }} {QUIETLY}'
"""Ends a command that the shell abandoned halfway. Harmless at any other time."""

NO_PAGERS = "export PAGER=cat GIT_PAGER=cat MANPAGER=cat SYSTEMD_PAGER=cat"


def say(token: str, message: str) -> str:
    """A command that prints a marker. The shell expands `message`."""
    return f"printf '\\036%s%s\\037\\n' {token} \"{message}\""


def forced_end(token: str) -> str:
    """For when the prompt is hidden, or Ctrl-C has flushed the frame or its answer from the terminal."""
    return f"__aptl_token={token} __aptl_running=1; {END_PROBE}\n"


def hello(token: str) -> str:
    """Asks a shell for its dialect. zsh's line editor must be off before more is typed ahead."""
    dialect = say(token, "H${BASH_VERSION:+bash}${ZSH_VERSION:+zsh}")
    return f' [ -n "${{ZSH_VERSION-}}" ] && unsetopt zle; {dialect}\n'


class Sh(ShellFormatter):
    """The functions that a frame calls are in `session.sh`, and in the script of each dialect."""

    _script = "sh.sh"
    _builtin = "\\command"
    _then_run = f'; \\command eval "$__aptl_text" <>"$__aptl_tty"; {END_PROBE}'

    def quote(self, text: str) -> str:
        """The word has short lines and no control character, so it can be typed at a terminal."""
        if "\0" in text:
            raise ValueError("a shell's word cannot hold a NUL character")
        return self._word(text)

    def change_folder(self, path: str) -> str:
        # A bare name could be an option, or be looked up in CDPATH.
        return f"cd {self.quote(path if path.startswith('/') else f'./{path}')}"

    def frame(self, command: str, token: str) -> str:
        return self.frame_with(command, token, flags="")

    def frame_with(self, command: str, token: str, *, flags: str) -> str:
        """Flags: `s` resets the terminal's modes afterwards, and `t` names a capable terminal."""
        if command and _ONLY_COMMENTS.fullmatch(command):
            command = "\\:"  # or the status of the command before would be reported
        return f"{{ \\__aptl_load {token} -{flags} {self.quote(command)}; }} {QUIETLY}{self._then_run}\n"

    def setup(self, token: str, folder: str | None) -> str:
        """What to type into a new shell. It answers as at the end of a command."""
        return (
            f"{self._functions}\n{NO_PAGERS} PYTHON_BASIC_REPL=1\n"
            + (f"{self._builtin} {self.change_folder(folder)}\n" if folder else "")
            + f"__aptl_setup {token}\n"
        )

    @cached_property
    def _functions(self) -> str:
        scripts = "".join(
            files(__package__).joinpath(name).read_text() for name in (self._script, "session.sh")
        )
        lines = (line.strip() for line in scripts.replace("BUILTIN", self._builtin).splitlines())
        return "\n".join(line for line in lines if line and not line.startswith("#"))

    def _assignment(self, name: str, value: str) -> str:
        return f"export {name}={self.quote(value)}"

    def _word(self, text: str) -> str:
        if not _CONTROL.search(text):
            return in_short_lines(text, lambda piece: "'" + piece.replace("'", "'\\''") + "'")
        body = text.rstrip("\n")  # a substitution drops final newlines
        escaped = in_short_lines(body, lambda piece: f"'{piece.translate(_PRINTF_ESCAPES)}'")
        return f"\"$(\\command printf %b {escaped})\"'{text[len(body) :]}'"


def in_short_lines(text: str, literal: Callable[[str], str]) -> str:
    """One word, made of the literals of the text's pieces."""
    lines, room = [""], _LINE_BYTES
    for piece in map(literal, _PIECE.findall(text) or [""]):
        size = len(piece.encode(errors="surrogateescape"))
        if size > room:
            lines.append("")
            room = _LINE_BYTES
        lines[-1] += piece
        room -= size
    return "\\\n".join(lines)
