"""Keeps what a session's terminal showed last, for an instructor who watches it."""

import re

from ...record.excerpts import bounded_redacted_ends
from .capture import Tail

MAX_BYTES = 128 * 2**10
_MAX_COMMAND_CHARACTERS = 2000
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Mirror:
    """A session's latest commands and output, as one stream for a terminal. No tool reads it."""

    def __init__(self) -> None:
        self.stream = Tail(MAX_BYTES)
        self.last_command = ""
        """The latest command, redacted as in the record."""

    async def redacted(self, command: str) -> str:
        """Return a command as an instructor sees it, without the secrets that are active."""
        return await bounded_redacted_ends(command, _MAX_COMMAND_CHARACTERS)

    def redacted_command(self, redacted: str) -> None:
        """Show a command that `redacted` has returned."""
        self.last_command = redacted
        at_line_start = not self.stream.data or self.stream.data.endswith(b"\n")
        # The reset keeps a colour that the last program left on from hiding the command.
        shown = ("" if at_line_start else "\r\n") + f"\x1b[0;1m{after_prompt(redacted)}\x1b[m\r\n"
        self.stream.write(shown.encode(errors="backslashreplace"))


def after_prompt(command: str) -> str:
    """Return a command as if it had been typed at a prompt, without the end of its last line.

    Control characters are escaped, since a command could otherwise erase itself from the screen.
    """
    escaped = _CONTROL.sub(lambda control: repr(control[0])[1:-1], command.rstrip("\n"))
    return "$ " + escaped.replace("\n", "\r\n> ")
