"""What a session's terminal shows: as a screen for the agent, and as a stream for an instructor."""

import re
import time
from typing import TYPE_CHECKING, NamedTuple

from ...record.excerpts import bounded_redacted_ends, redacted_start
from .capture import Tail
from .slices import run_slice

if TYPE_CHECKING:
    from .emulator import Emulator

MAX_PENDING_BYTES = 256 * 2**10
MAX_DRAWING_SECONDS = 5
_CURSOR_POSITION = re.compile(rb"\x1b\[\d{1,4};\d{1,4}H")
_RECENT_BYTES = 2**14
MAX_MIRRORED_BYTES = 128 * 2**10
_MAX_COMMAND_CHARACTERS = 2000
_MAX_INPUT_CHARACTERS = 500
_HIDDEN_INPUT = "(secret input)"
_ASKS_FOR_A_SECRET = re.compile(rb"(?i)\b(?:pass(?:word|phrase|code)|pin|secret|token)\b[^\n]*:[^\n:]{0,8}\Z")
PLACES_CURSOR = re.compile(rb"\x1b\[[0-9;]*H")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Rendering(NamedTuple):
    """The text of a screen, and how far it can be trusted."""

    text: str
    bytes_behind: int
    """How much output there was no time to draw. The next rendering continues with it."""
    bytes_skipped: int
    """How much output was dropped undrawn since the last rendering, because too much had piled up."""


class Screen:
    """The screen of a session's terminal.

    Rendering is seldom needed, so output is only buffered until `render` is called.
    """

    def __init__(self, columns: int, rows: int) -> None:
        self._size = (columns, rows)
        self._pending = Tail(MAX_PENDING_BYTES)
        self._emulator: Emulator | None = None

    def write(self, data: bytes) -> None:
        self._pending.write(data)

    def clear(self) -> None:
        self._pending.take()
        self._emulator = None

    @property
    def cursor_was_moved(self) -> bool:
        """Whether the latest undrawn output places the cursor, as a full-screen program does."""
        return bool(_CURSOR_POSITION.search(self._pending.data[-_RECENT_BYTES:]))

    async def render(self, seconds: float) -> Rendering:
        """Draw the output that has arrived so far, for at most `seconds`, and return the screen."""
        pending, end = self._pending, self._pending.size
        deadline = time.monotonic() + min(seconds, MAX_DRAWING_SECONDS)
        while pending.start < end and time.monotonic() < deadline:
            await run_slice(self._draw_slice)
        text = self._emulator.text() if self._emulator else ""
        skipped, pending.dropped = pending.dropped, 0
        return Rendering(text, max(0, end - pending.start), skipped)

    def _draw_slice(self) -> None:
        from .emulator import Emulator  # most servers never draw a screen

        self._emulator = self._emulator or Emulator(*self._size)
        del self._pending.data[: self._emulator.feed(self._pending.data)]


class Mirror:
    """A session's latest commands and output, as one stream for a terminal. No tool reads it."""

    def __init__(self) -> None:
        self.stream = Tail(MAX_MIRRORED_BYTES)
        self.last_command = ""
        """The latest command, redacted as in the record."""
        self.last_keys = ""
        """The latest input to that command if it draws on the whole screen, where input has no place."""
        self._command_at = 0

    async def redacted(self, command: str) -> str:
        """Return a command as an instructor sees it, without the secrets that are active."""
        return await bounded_redacted_ends(command, _MAX_COMMAND_CHARACTERS)

    def redacted_command(self, redacted: str) -> None:
        """Show a command that `redacted` has returned."""
        self.last_command, self.last_keys, self._command_at = redacted, "", self.stream.size
        at_line_start = not self.stream.data or self.stream.data.endswith(b"\n")
        # The reset keeps a colour that the last program left on from hiding the command.
        shown = ("" if at_line_start else "\r\n") + f"\x1b[0;1m{after_prompt(redacted)}\x1b[m\r\n"
        self.stream.write(shown.encode(errors="backslashreplace"))

    def typed(self, text: str, *, is_secret: bool) -> None:
        """Show input to the running command, underlined, since the terminal's own echo is off."""
        recent = self.stream.since(max(self._command_at, self.stream.size - _RECENT_BYTES))
        if is_secret or _ASKS_FOR_A_SECRET.search(recent[-200:]):
            shown = _HIDDEN_INPUT + "\n" * text.endswith(("\r", "\n"))
        else:
            lines = redacted_start(re.sub("\r\n?", "\n", text), _MAX_INPUT_CHARACTERS)
            shown = _CONTROL.sub(lambda control: f"^{chr(ord(control[0]) % 128 ^ 64)}", lines)
        if PLACES_CURSOR.search(recent):
            self.last_keys = shown.replace("\n", "\N{DOWNWARDS ARROW WITH CORNER LEFTWARDS}")
        else:
            underlined = "\r\n".join(line and f"\x1b[4m{line}\x1b[24m" for line in shown.split("\n"))
            self.stream.write(underlined.encode(errors="backslashreplace"))


def after_prompt(command: str) -> str:
    """Return a command as if it had been typed at a prompt, without the end of its last line.

    Control characters are escaped, since a command could otherwise erase itself from the screen.
    """
    escaped = _CONTROL.sub(lambda control: repr(control[0])[1:-1], command.rstrip("\n"))
    return "$ " + escaped.replace("\n", "\r\n> ")
