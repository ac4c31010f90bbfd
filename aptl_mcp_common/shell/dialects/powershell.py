"""The dialect of PowerShell 7 and Windows PowerShell 5.1."""

import re
from base64 import b64encode
from functools import cached_property
from importlib.resources import files

from .base import ShellFormatter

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
        script = f"[Text.Encoding]::UTF8.GetString([Convert]::FromBase64String('{self._encoded_script}'))"
        return f"& ([scriptblock]::Create({script})) '{token}' {columns}\n"

    @cached_property
    def _encoded_script(self) -> str:
        lines = (line.strip() for line in files(__package__).joinpath("session.ps1").read_text().splitlines())
        return _base64("\n".join(line for line in lines if line and not line.startswith("#")))

    def _assignment(self, name: str, value: str) -> str:
        return f"$env:{name} = {self.quote(value)}"


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()
