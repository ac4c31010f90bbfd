"""Builds command text in the syntax of each supported shell. Nothing here talks to a target."""

from ...config.containers import ShellName
from .base import ShellFormatter
from .cmd import Cmd
from .posix import Bash, Sh
from .powershell import PowerShell

_FORMATTERS: dict[str, ShellFormatter] = {
    "bash": Bash(),
    "sh": Sh(),
    "powershell": PowerShell(),
    "cmd": Cmd(),
}


def shell_formatter(name: ShellName) -> ShellFormatter:
    """Return the formatter for `bash`, `sh`, `powershell` or `cmd`."""
    if name not in _FORMATTERS:
        raise ValueError(f"the shell must be one of {', '.join(_FORMATTERS)}, not {name!r}")
    return _FORMATTERS[name]
