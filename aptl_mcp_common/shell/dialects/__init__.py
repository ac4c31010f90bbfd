"""The language of each shell. Nothing here does I/O with a target."""

from ...config.containers import ShellName
from .base import ShellFormatter
from .bash import Bash
from .cmd import Cmd
from .powershell import PowerShell
from .sh import Sh

_FORMATTERS: dict[str, ShellFormatter] = {
    "bash": Bash(),
    "sh": Sh(),
    "powershell": PowerShell(),
    "cmd": Cmd(),
}


def shell_formatter(name: ShellName) -> ShellFormatter:
    """The formatter for `bash`, `sh`, `powershell` or `cmd`."""
    if name not in _FORMATTERS:
        raise ValueError(f"the shell is one of {', '.join(_FORMATTERS)}, not {name!r}")
    return _FORMATTERS[name]
