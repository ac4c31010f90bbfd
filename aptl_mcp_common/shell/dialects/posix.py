"""The POSIX dialects: that of dash and BusyBox ash, and those of bash and zsh, which extend it."""

import re
import shlex
from collections.abc import Callable

from ...channels.identity import BIRTH, identify
from .base import ShellFormatter, script_in

# BusyBox and the macOS terminal accept at most 1,024 bytes a line. A piece fits on a line even when quoted.
_PIECE = re.compile(r"[ -&(-\[\]-~]{1,800}|.{1,150}", re.DOTALL)
_LINE_BYTES = 850
_NEEDS_ESCAPES = re.compile(r"[\x01-\x09\x0b-\x1f\x7f\udc80-\udcff]")
_ESCAPED_BYTES = {code: code for code in [*range(0x20), 0x7F, *b"\\'"]} | {
    0xDC00 + byte: byte for byte in range(0x80, 0x100)
}
"""The characters to write as octal escapes, with the byte of each. A surrogate stands for a raw byte."""
_PRINTF_ESCAPES = {code: f"\\0{byte:03o}" for code, byte in _ESCAPED_BYTES.items()}
_ONLY_COMMENTS = re.compile(r"(?>(?:[ \t\n]++|#[^\n]*+)*)")

_DISCARD_OUTPUT = ">/dev/null 2>&1"
END_PROBE = f'{{ \\__aptl_end "$?"; }} {_DISCARD_OUTPUT}'
"""Makes the shell print the end marker of a command that it abandoned. At other times it does nothing."""

PAGER_SETTINGS = "PAGER=cat GIT_PAGER=cat MANPAGER=cat SYSTEMD_PAGER=cat"
_BASH_ESCAPES = {code: f"\\{byte:03o}" for code, byte in (_ESCAPED_BYTES | {ord("!"): ord("!")}).items()}


def marker_command(token: str, message: str) -> str:
    """Return a command that prints a marker. The shell expands variables in `message`."""
    return f"printf '\\036%s%s\\037\\n' {token} \"{message}\""


def one_line_assignment(name: str, value: str) -> str:
    """Return a command that sets a shell variable, on a single line of any length."""
    if value.isprintable():
        return f"{name}={shlex.quote(value)}"
    # The dot protects final newlines, which a substitution would drop.
    return f"{name}=$(printf %b '{value.translate(_PRINTF_ESCAPES)}.'); {name}=${{{name}%.}}"


def forced_end_probe(token: str) -> str:
    """Return a command that prints the end marker, whatever the shell knows of the current command.

    It is needed when the prompt is hidden, or when Ctrl-C has flushed the frame or its marker from the
    terminal.
    """
    return f"__aptl_token={token} __aptl_running=1; {END_PROBE}\n"


class Sh(ShellFormatter):
    """The formatter for POSIX shells.

    A frame calls shell functions that are defined in `session.sh` and in the dialect's own script.
    """

    name = "sh"
    _builtin = "\\command"
    _run_loaded_command = f'; \\command eval "$__aptl_text" <>"$__aptl_tty"; {END_PROBE}'

    def quote(self, text: str) -> str:
        """Quote `text` in short lines with no control characters, so that it can be sent to a terminal."""
        if "\0" in text:
            raise ValueError("a shell word cannot contain a NUL character")
        return self._word(text)

    def change_folder(self, path: str) -> str:
        # A bare name could be an option, or be looked up in CDPATH.
        return f"cd {self.quote(path if path.startswith('/') else f'./{path}')}"

    def frame(self, command: str, token: str) -> str:
        return self.frame_with(command, token, flags="")

    def frame_with(self, command: str, token: str, *, flags: str) -> str:
        """Like `frame`, with flags.

        `s` resets the terminal's modes after the command. `t` runs the command with `TERM=linux` in place
        of `dumb`, for full-screen programs.
        """
        if command and _ONLY_COMMENTS.fullmatch(command):
            command = "\\:"  # otherwise the previous command's status would be reported
        return self._frame(command, token, flags)

    def _frame(self, command: str, token: str, flags: str) -> str:
        load = f"{{ \\__aptl_load {token} -{flags} {self.quote(command)}; }} {_DISCARD_OUTPUT}"
        return f"{load}{self._run_loaded_command}\n"

    def setup(self, token: str, folder: str | None) -> str:
        """Return the text that prepares a new shell. The shell prints an end marker when it is ready."""
        functions = script_in(__package__, f"{self.name}.sh") + script_in(__package__, "session.sh")
        return (
            functions.replace("BUILTIN", self._builtin)
            + f"__aptl_export {PAGER_SETTINGS} PYTHON_BASIC_REPL=1\n"
            + (f"{self._builtin} {self.change_folder(folder)}\n" if folder else "")
            + f'{identify()}; __aptl_setup {token} "{BIRTH}"\n'
        )

    def _assignment(self, name: str, value: str) -> str:
        return f"export {name}={self.quote(value)}"

    def _word(self, text: str) -> str:
        if not _NEEDS_ESCAPES.search(text):
            return _in_short_lines(text, lambda piece: "'" + piece.replace("'", "'\\''") + "'")
        body = text.rstrip("\n")  # a substitution drops final newlines
        escaped = _in_short_lines(body, lambda piece: f"'{piece.translate(_PRINTF_ESCAPES)}'")
        return f"\"$(\\command printf %b {escaped})\"'{text[len(body) :]}'"


def _in_short_lines(text: str, literal: Callable[[str], str]) -> str:
    """Split `text` into pieces, quote each with `literal`, and join them into one word on short lines."""
    lines, room = [""], _LINE_BYTES
    for piece in map(literal, _PIECE.findall(text) or [""]):
        size = len(piece.encode())
        if size > room:
            lines.append("")
            room = _LINE_BYTES
        lines[-1] += piece
        room -= size
    return "\\\n".join(lines)


class Bash(Sh):
    """The formatter for bash, which quotes words as `$'...'`."""

    name = "bash"
    _builtin = "\\builtin"
    _run_loaded_command = ' || \\builtin eval "$__aptl_run"'

    def _word(self, text: str) -> str:
        return _in_short_lines(text, lambda piece: f"$'{piece.translate(_BASH_ESCAPES)}'")


class Zsh(Bash):
    """The formatter for zsh. A config names this shell `bash`; a session detects zsh when it starts."""

    name = "zsh"
    _run_loaded_command = f'; {{ \\builtin eval "$__aptl_text" <>"$__aptl_tty"; }} always {{ {END_PROBE}; }}'
