"""One channel through the broker, made to look like a channel to Kali itself.

The broker runs `ssh -tt` to Kali's own sshd. That client takes `~` at the start of a line as its escape,
prints a farewell when the program ends, and has exit codes of its own. None of this may show.
"""

import asyncio
import re

from ...channels.base import Channel
from ...shell.output.capture import QUOTABLE_BYTES, Tail
from ...util.waiting import ChangeNotifier
from .evidence import CensusEntry

CLOSE_SECONDS = 5.0
"""How long the broker gets to end, once we have closed its input."""

_ENDED, _BROKE = b"Connection to 127.0.0.1 closed.", b"Connection to 127.0.0.1 closed by remote host."
_FAREWELL = re.compile(rb"(?:%b\r*\n)?(?:%b|%b)\r*\n?\Z" % tuple(map(re.escape, (_BROKE, _ENDED, _BROKE))))
_TAIL_BYTES = 100
# How many seconds to hold back text that is, or may become, the farewell. A program may print it too.
_HOLD_WHOLE, _HOLD_PART = 5.0, 0.2
_ESCAPE = re.compile(rb"(?<=[\r\n])~")
_MAX_UNWANTED_BYTES = 16 * 2**10
_SSH_FAILED = 255  # also what ssh exits with when a signal ended the program
_TORN_DOWN = 128 + 15


class Relay(Channel):
    """The SSH channel to the broker. It feeds the engine's channel, and takes that channel's input.

    Some labs have no broker on Kali's port. The first line of output tells: we ask for no terminal, so
    it ends in CRLF only if the broker has supplied one. Without a broker, everything passes unchanged.
    """

    def __init__(self, engine: Channel, *, through_broker: bool | None) -> None:
        super().__init__(ChangeNotifier(), self._on_stdout, self._on_stderr)
        self.entry: CensusEntry | None = None
        """Is set once the program has been asked for."""
        self.through_broker = through_broker
        """`None` until it is known."""
        self.has_output = False
        self.first_line = b""
        """The end of the first line of output, so far."""
        self.complaint = Tail(QUOTABLE_BYTES)
        """What the broker itself printed. It puts the program's stderr on stdout."""
        self.was_cut = False
        """We closed the channel before the broker had ended."""
        self.is_unconfirmed = False
        """That was because it did not end in time, and not merely to stop a flood."""
        self._engine = engine
        self._held = b""
        self._last_input = b"\n"
        self._unwanted_bytes: int | None = None
        """How much has arrived since the engine closed its channel, if it has."""
        self._release_timer: asyncio.TimerHandle | None = None
        self._close_timer: asyncio.TimerHandle | None = None
        self._farewell = b""

    @property
    def was_torn_down(self) -> bool:
        """Whether `aptl lab stop` ended the broker."""
        return self.exit_code == _TORN_DOWN and self.through_broker is not False and not self._farewell

    # The engine's channel calls these three.

    def write(self, data: bytes) -> None:
        if self.through_broker is not False and data:
            before, self._last_input = self._last_input, data[-1:]
            data = _ESCAPE.sub(b"~~", before + data)[1:]
        self.send(data)

    def write_eof(self) -> None:
        self.send_eof()

    def abort(self) -> None:
        """Close the broker's input, which it passes on as Ctrl-D, and give it time to end by itself."""
        if self.through_broker is False:
            self.close()
        elif self._unwanted_bytes is None and not self.closed:
            self._unwanted_bytes = 0
            self.send_eof()
            self._close_timer = asyncio.get_running_loop().call_later(CLOSE_SECONDS, self._give_up)

    # The SSH transport calls these three.

    def set_input_full(self, full: bool) -> None:
        self._engine.set_input_full(full)

    def set_exit_status(self, *, code: int | None = None, signal: str | None = None) -> None:
        super().set_exit_status(code=code, signal=signal)
        self._pass_on_direct_status()

    def set_closed(self, *, connection_broke: bool = False) -> None:
        for timer in filter(None, (self._release_timer, self._close_timer)):
            timer.cancel()
        if farewell := _FAREWELL.search(self._held):
            self._held, self._farewell = self._held[: farewell.start()], farewell[0]
        self._release()
        super().set_closed(connection_broke=connection_broke)
        if self.through_broker is False or (self._farewell and self.exit_code != _SSH_FAILED):
            self._engine.set_exit_status(code=self.exit_code, signal=self.signal)
        elif not self.has_output:
            self._engine.stderr(bytes(self.complaint.data))
        # Only the plain farewell shows that the program ended, and not ssh, the broker or the link.
        lost = self.through_broker and not self.was_cut and (not self._farewell or _BROKE in self._farewell)
        self._engine.set_closed(connection_broke=connection_broke or bool(lost))

    def _on_stdout(self, data: bytes) -> None:
        self.has_output = True
        if self.entry:
            self.entry.add_output("out", data)
        if self.through_broker is None:
            self._look_for_terminal(data)
        if self._unwanted_bytes is not None:
            self._unwanted_bytes += len(data)
            if self._unwanted_bytes > _MAX_UNWANTED_BYTES:  # each chunk costs the run an item
                self._cut()
        if self.through_broker is False:
            self._release()
            self._engine.stdout(data)
        else:
            self._hold_back_farewell(data)

    def _on_stderr(self, data: bytes) -> None:
        if self.entry:
            self.entry.add_output("err", data)
        (self._engine.stderr if self.through_broker is False else self.complaint.write)(data)

    def _look_for_terminal(self, data: bytes) -> None:
        line, newline, _ = (self.first_line + data).partition(b"\n")
        self.first_line = line[-QUOTABLE_BYTES:]
        if newline:
            self.through_broker = line.endswith(b"\r")
            if not self.through_broker:
                self._engine.stderr(self.complaint.take())
            self._pass_on_direct_status()
            self.changes.notify()

    def _pass_on_direct_status(self) -> None:
        if self.through_broker is False and self.exited:
            self._engine.set_exit_status(code=self.exit_code, signal=self.signal)

    def _hold_back_farewell(self, data: bytes) -> None:
        if self._release_timer:
            self._release_timer.cancel()
        data = self._held + data
        start, seconds = _start_of_farewell(data)
        self._held = data[start:]
        if self._held:
            self._release_timer = asyncio.get_running_loop().call_later(seconds, self._release)
        if start:
            self._engine.stdout(data[:start])

    def _release(self) -> None:
        held, self._held = self._held, b""
        if held:
            self._engine.stdout(held)

    def _give_up(self) -> None:
        self.is_unconfirmed = True
        self._cut()

    def _cut(self) -> None:
        self.was_cut = True
        self.close()


def _start_of_farewell(data: bytes) -> tuple[int, float]:
    """Return where the end of `data` starts to look like the farewell, and how long to hold that back."""
    earliest = max(0, len(data) - _TAIL_BYTES)
    if whole := _FAREWELL.search(data, earliest):
        return whole.start(), _HOLD_WHOLE
    start = data.rfind(b"C", earliest)
    is_part = start >= 0 and (_ENDED.startswith(data[start:]) or _BROKE.startswith(data[start:]))
    return start if is_part else len(data), _HOLD_PART
