"""The dialect of PowerShell 7 and Windows PowerShell 5.1."""

import re
from base64 import b64encode

from .base import ShellFormatter, script_in

_QUOTES = re.compile("['\u2018-\u201b]")  # PowerShell also treats typographic quotes as quotes


class PowerShell(ShellFormatter):
    """The formatter for PowerShell. A frame is one line, which the loop in `session.ps1` reads and runs."""

    def quote(self, text: str) -> str:
        return "'" + _QUOTES.sub(r"\g<0>\g<0>", text) + "'"

    def change_folder(self, path: str) -> str:
        return f"Set-Location -LiteralPath {self.quote(path)}"

    def frame(self, command: str, token: str) -> str:
        return f"{token} {_base64(command)}\n"

    def setup(self, token: str, columns: int) -> str:
        """Return the line that `-Command -` reads. It starts `session.ps1`, which reads the rest of stdin."""
        encoded = _base64(script_in(__package__, "session.ps1"))
        script = f"[Text.Encoding]::UTF8.GetString([Convert]::FromBase64String('{encoded}'))"
        return f"& ([scriptblock]::Create({script})) '{token}' {columns}\n"

    def _assignment(self, name: str, value: str) -> str:
        return f"$env:{name} = {self.quote(value)}"


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()
