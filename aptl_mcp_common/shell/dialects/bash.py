"""The bash dialect."""

from .sh import ESCAPED_BYTES, Sh, in_short_lines

_ESCAPES = {code: f"\\{byte:03o}" for code, byte in (ESCAPED_BYTES | {ord("!"): ord("!")}).items()}


class Bash(Sh):
    """The formatter for bash, which quotes words as `$'...'`."""

    _script = "bash.sh"
    _builtin = "\\builtin"
    _run_loaded_command = ' || \\builtin eval "$__aptl_run"'

    def _word(self, text: str) -> str:
        return in_short_lines(text, lambda piece: f"$'{piece.translate(_ESCAPES)}'")
