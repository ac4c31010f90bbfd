"""Reads what a POSIX shell says, and sorts its output. `shells/session.sh` does the talking.

H dialect           it has started
S pid [wrapped]     it has our functions
L                   zsh only: a syntax error may follow, with no B
B[&]                the command's output follows; & if earlier jobs may print too
A                   it has abandoned the command, as we asked
P                   it is at its prompt, having dropped our line, and must be asked for E
E status pid folder the command has ended; pid is that of the last background job
X status pid folder the shell is ending
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ...channels.sinks import Sink, discard
from ..output.capture import Tail
from ..output.escapes import EscapeFilter
from ..output.markers import MarkerScanner, new_token
from .shell import Listeners

_ENDING = re.compile(rb"[EX](\d{1,3}) (\w+) (.*)", re.DOTALL)
_OUR_NAMES = b"__aptl_"
_ECHOED_FRAME = b"\\: "
_ASIDE_BYTES = 256 * 2**10


@dataclass
class Turn:
    """What the shell has said about one command."""

    output: EscapeFilter
    begun: bool = False
    shares_terminal: bool = False
    abandoned: bool = False
    status: int | None = None


class Dialogue:
    def __init__(
        self, listeners: Listeners, on_prompt: Callable[[], None], on_news: Callable[[], None]
    ) -> None:
        self._listeners = listeners
        self._on_prompt = on_prompt
        self._on_news = on_news
        self._late = EscapeFilter(listeners.late, crlf=True)
        self.token = new_token()
        self.scanner = MarkerScanner(self.token, self._on_text, self._on_message)
        self.aside = Tail(_ASIDE_BYTES)
        """What comes between sending a command and its B: perhaps late output, perhaps our own echo."""
        self.turn = Turn(EscapeFilter(discard, crlf=True))
        self.dialect: bytes | None = None
        self.pid: int | None = None
        self.wrapped = False
        self.folder: str | None = None
        self.last_background_pid = 0
        self.terminal_changed = False
        self.ending = False

    def expect_command(self, output: Sink) -> None:
        self.token = new_token()
        self.scanner.expect(self.token)
        self.turn = Turn(EscapeFilter(output, crlf=True))

    def close_output(self) -> None:
        if not self.turn.begun:
            lines = self.aside.take().splitlines(keepends=True)
            self.turn.output.write(b"".join(line for line in lines if _OUR_NAMES not in line))
        self.turn.output.flush()

    def _on_text(self, data: bytes) -> None:
        if self.turn.status is not None:
            self._late.write(data)
        elif self.turn.begun:
            self._listeners.terminal(data)
            self.turn.output.write(data)
        else:
            self.aside.write(data)

    def _on_message(self, message: bytes) -> None:
        turn, body = self.turn, message[1:]
        match message[:1]:
            case b"H":
                self.dialect = body
                self._on_news()
            case b"S" if not self.pid:
                pid, _, wrapped = body.partition(b" ")
                self.pid, self.wrapped = int(pid), bool(wrapped)
            case b"L" if not turn.begun:
                self._sort_aside()
            case b"B" if not turn.begun:
                self._sort_aside()
                turn.begun, turn.shares_terminal = True, bool(body)
            case b"A":
                turn.abandoned = True
            case b"P" if turn.status is None:
                self._on_prompt()
            case b"E" | b"X" if turn.status is None and (ending := _ENDING.fullmatch(message)):
                self.ending = message.startswith(b"X")
                self._on_end(*ending.groups())

    def _sort_aside(self) -> None:
        text = self.aside.take()
        if _OUR_NAMES in text:  # our own frame, echoed or traced
            self.terminal_changed |= _ECHOED_FRAME in text
        else:
            self._late.write(text)

    def _on_end(self, status: bytes, background_pid: bytes, folder: bytes) -> None:
        self.close_output()
        self.turn.status = int(status)
        self.terminal_changed |= not self.scanner.crlf
        self.last_background_pid = int(background_pid) if background_pid.isdigit() else 0
        if folder.startswith(b"/"):
            self.folder = folder.replace(b"\r\n", b"\n").decode(errors="surrogateescape")
        self._on_news()
