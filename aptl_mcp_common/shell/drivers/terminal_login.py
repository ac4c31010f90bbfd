"""Brings a new terminal to a shell of the configured dialect, whatever the account's login does."""

import time
from enum import Enum, auto

from ...channels.base import Channel, Target
from ..dialects.login import KEPT_DIALECTS, dialect_probe, start_interactive
from .terminal_parser import TerminalParser

_FIRST_PROBE_SECONDS = 0.25
_LAST_PROBE_SECONDS = 2
# How long a shell gets to answer a probe that has been printed back. A program that is no shell never does.
_ECHOED_PROBE_SECONDS = 3
_CURSOR_QUERY = b"\x1b[6n"  # counts as an echo: PowerShell prints it, and waits for a terminal's reply
_MAX_HANDOVERS = 2


class _Answer(Enum):
    POSIX_SHELL = auto()
    OTHER_SHELL = auto()
    NONE = auto()


class TerminalLogin:
    """Asks the program on a terminal what it is, and has it start the configured shell if it is another."""

    def __init__(self, target: Target, channel: Channel, parser: TerminalParser) -> None:
        self._target = target
        self._channel = channel
        self._parser = parser
        self.handed_over = False
        """The login led to another shell, which we replaced."""

    @property
    def is_configured_dialect(self) -> bool:
        return self._parser.dialect in KEPT_DIALECTS[self._target.shell]

    async def reach_shell(self) -> bool:
        """Return whether a POSIX shell now reads the terminal. Its dialect is then in the parser."""
        parser = self._parser
        for _ in range(_MAX_HANDOVERS):
            answer = await self._probe()
            if answer is _Answer.NONE:
                return False
            # Input that arrived while zsh's line editor was on has lost its newlines, so end that line.
            self._channel.send(b"\n")
            # A shell that we started is the best that the target has, whatever its dialect.
            if answer is _Answer.POSIX_SHELL and (self.is_configured_dialect or parser.shell_replaced):
                return True
            self.handed_over = True
            parser.expect_new_shell()
            self._channel.send(f" {start_interactive(self._target.shell, parser.token)}\n".encode())
            # Input that came any sooner could be swallowed by the old shell's line editor.
            await self._channel.changes.wait_until(lambda: parser.shell_replaced or self._channel.ended)
        return False

    async def _probe(self) -> _Answer:
        """Send the probe until it is answered. A start-up file may read or discard some of our input."""
        parser, channel = self._parser, self._channel
        timeout, echoed_at = _FIRST_PROBE_SECONDS, None
        while not channel.ended:
            if parser.dialect is not None:
                return _Answer.POSIX_SHELL
            if parser.probes_answered > 1:  # one is not enough, as the probe's first line may have been lost
                return _Answer.OTHER_SHELL
            if any(sign in parser.preamble.data for sign in (parser.token.encode(), _CURSOR_QUERY)):
                echoed_at = echoed_at or time.monotonic()
                if time.monotonic() - echoed_at > _ECHOED_PROBE_SECONDS:
                    break
            channel.send(dialect_probe(parser.token).encode())
            await self._wait_for_answer(timeout)
            timeout = min(2 * timeout, _LAST_PROBE_SECONDS)
        return _Answer.NONE

    async def _wait_for_answer(self, timeout: float) -> None:
        parser, before = self._parser, self._parser.probes_answered
        await self._channel.changes.wait_until(
            lambda: parser.dialect is not None or parser.probes_answered > before or self._channel.ended,
            timeout,
        )
