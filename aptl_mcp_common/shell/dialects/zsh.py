"""zsh, which is configured as `bash` and told apart when a session starts."""

from .bash import Bash
from .sh import END_PROBE


class Zsh(Bash):
    _script = "zsh.sh"
    _then_run = f'; {{ \\builtin eval "$__aptl_text" <>"$__aptl_tty"; }} always {{ {END_PROBE}; }}'
