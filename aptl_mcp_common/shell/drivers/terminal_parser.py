"""Parses the output of a POSIX shell on a terminal into markers and the output of each command.

The functions in `dialects/session.sh` print the markers. A marker's message is one of these:

    H dialect            A POSIX shell has answered the probe of `dialects/login.py`.
    F                    A shell of any kind has answered that probe.
    R                    The login's shell has been replaced, and the configured one is about to start.
    S pid [wrapped] b    The shell, of birth b, has loaded our functions. It may be behind a wrapper.
    L                    (zsh only) The command is loaded. A syntax error may follow, without a B.
    B[&]                 The command's output follows. `&` means that earlier jobs may print too.
    A                    The shell has abandoned the command, as we asked it to.
    P                    The shell dropped the rest of our line and is at its prompt. We must ask for E.
    E status pid folder  The command has ended. `pid` is that of the latest background job. A `?` after
                         it says that the folder is only the last one that the shell knows of.
    X status pid folder  The shell is exiting.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ...channels.base import Sink, discard
from ...channels.markers import MarkerScanner, new_token, number_in
from ..output.capture import Tail
from ..output.escapes import EscapeFilter
from .base import OutputSinks

_END_MESSAGE = re.compile(rb"[EX](\d{1,3}) (\w+)(\??) (.*)", re.DOTALL)
_OUR_NAME_PREFIX = b"__aptl_"  # of the functions and variables in session.sh
_ECHOED_OPENING_LINE = b"\\: "
_PREAMBLE_BYTES = 256 * 2**10


@dataclass
class CommandState:
    """What the shell has reported so far about one command."""

    output: EscapeFilter
    begun: bool = False
    shares_terminal: bool = False
    """Background jobs of earlier commands are running, and may print into this command's output."""
    abandoned: bool = False
    status: int | None = None


class TerminalParser:
    """Tracks a shell's state from its markers, and routes the text between them.

    The channel writes to `scanner`.
    """

    def __init__(
        self, sinks: OutputSinks, on_prompt: Callable[[], None], on_change: Callable[[], None]
    ) -> None:
        self._sinks = sinks
        self._on_prompt = on_prompt
        self._on_change = on_change
        self._late = EscapeFilter(sinks.late, crlf=True)
        self.token = new_token()
        self.scanner = MarkerScanner(self.token, self._on_text, self._on_message)
        self.preamble = Tail(_PREAMBLE_BYTES)
        """The text between sending a command and its B marker: late output, or the echo of our input."""
        self.command = CommandState(EscapeFilter(discard, crlf=True))
        self.dialect: str | None = None
        self.probes_answered = 0
        self.shell_replaced = False
        self.pid: int | None = None
        self.birth = b""
        self.wrapped = False
        self.folder: str | None = None
        self.folder_is_certain = False
        self.last_background_pid = 0
        self.terminal_needs_reset = False
        """A command may have changed the terminal's modes, for example by turning echo on."""
        self.exiting = False

    def expect_new_shell(self) -> None:
        """Forget the current shell's answers to the probe, and ignore those that are still to come."""
        self.expect_command(discard)
        self.dialect, self.probes_answered = None, 0

    def expect_command(self, output: Sink) -> None:
        """Prepare for the next command, with a new token."""
        self.token = new_token()
        self.scanner.expect(self.token)
        self.command = CommandState(EscapeFilter(output, crlf=True))

    def finish_output(self) -> None:
        """Flush the command's output.

        If the command never began, the preamble holds the reason, such as a syntax error. It then
        becomes the output, without the lines that echo our own input.
        """
        if not self.command.begun:
            lines = self.preamble.take().splitlines(keepends=True)
            self.command.output.write(b"".join(line for line in lines if _OUR_NAME_PREFIX not in line))
        self.command.output.flush()

    def _on_text(self, data: bytes) -> None:
        if self.exiting:
            return  # such as "logout", or a wrapper's farewell
        if self.command.status is not None:
            self._late.write(data)
        elif self.command.begun:
            self._sinks.terminal(data)
            self.command.output.write(data)
        else:
            self.preamble.write(data)

    def _on_message(self, message: bytes) -> None:
        command, body = self.command, message[1:]
        match message[:1]:
            case b"H":
                self.dialect = body.decode(errors="replace")
                self._on_change()
            case b"F":
                self.probes_answered += 1
                self._on_change()
            case b"R":
                self.shell_replaced = True
                self._on_change()
            case b"S" if not self.pid:
                pid, _, self.birth = body.partition(b" ")
                self.pid, self.wrapped = number_in(pid), self.birth.startswith(b"wrapped")
            case b"L" if not command.begun:
                self._route_preamble()
            case b"B" if not command.begun:
                self._route_preamble()
                command.begun, command.shares_terminal = True, bool(body)
            case b"A":
                command.abandoned = True
            case b"P" if command.status is None:
                self._on_prompt()
            case b"E" | b"X" if command.status is None and (end := _END_MESSAGE.fullmatch(message)):
                self.exiting = message.startswith(b"X")
                self._on_end(*end.groups())

    def _route_preamble(self) -> None:
        """Pass the preamble on as late output, unless it is our own input, echoed or traced by `set -x`."""
        text = self.preamble.take()
        if _OUR_NAME_PREFIX in text:
            self.terminal_needs_reset |= _ECHOED_OPENING_LINE in text
        elif text:
            self._late.write(text)

    def _on_end(self, status: bytes, background_pid: bytes, doubt: bytes, folder: bytes) -> None:
        self.finish_output()
        self.command.status = int(status)
        self.terminal_needs_reset |= not self.scanner.crlf
        self.last_background_pid = number_in(background_pid) or 0
        self.folder_is_certain = folder.startswith(b"/") and not doubt
        if folder.startswith(b"/"):
            self.folder = folder.replace(b"\r\n", b"\n").decode(errors="surrogateescape")
        self._on_change()
