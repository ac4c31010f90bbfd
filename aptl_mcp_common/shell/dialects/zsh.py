"""The zsh dialect."""

from .bash import Bash
from .sh import END_PROBE


class Zsh(Bash):
    """The formatter for zsh. A config names this shell `bash`; a session detects zsh when it starts."""

    _script = "zsh.sh"
    _run_loaded_command = f'; {{ \\builtin eval "$__aptl_text" <>"$__aptl_tty"; }} always {{ {END_PROBE}; }}'
