"""One channel through the broker, made to look like a channel to Kali itself.

The broker runs `ssh -tt` to Kali's own sshd. That client takes `~` at the start of a line as its escape,
prints a farewell when the program ends, and has exit codes of its own. None of this may show.
"""

import asyncio
import re
from dataclasses import dataclass, field
from weakref import WeakSet

from aptl_mcp_common.channels.base import Channel
from aptl_mcp_common.concurrency.waiting import ChangeNotifier
from aptl_mcp_common.shell.output.capture import QUOTABLE_BYTES, Tail

from .census import CensusEntry

CLOSE_SECONDS = 5.0
"""How long the broker gets to end, once we have told it to."""

_NO_BROKER = b"aptl-mcp: no broker"
LOOK_FOR_BROKER = f"/bin/sh -c 'test -t 1 || echo {_NO_BROKER.decode()}'"
"""A command for any login shell. We ask for no terminal, so if there is one, the broker has supplied it."""

_ENDED, _BROKE = b"Connection to 127.0.0.1 closed.", b"Connection to 127.0.0.1 closed by remote host."
_FAREWELL = re.compile(rb"(?:%b\r*\n)?(?:%b|%b)\r*\n?\Z" % tuple(map(re.escape, (_BROKE, _ENDED, _BROKE))))
_TAIL_BYTES = 100
# How many seconds to hold back text that is, or may become, the farewell. A program may print it too.
_HOLD_WHOLE, _HOLD_PART = 5.0, 0.2
_ESCAPE = re.compile(rb"(?<=[\r\n])~")
_HANG_UP = b"~."
_DISCARD_LINE = b"\x03\r"
_MARKER_START = b"\x1e"
_MAX_LOGIN_OUTPUT_BYTES = 64 * 2**10
_MAX_UNWANTED_BYTES = 16 * 2**10
_SSH_FAILED = 255  # also what ssh exits with when a signal ended the program
_TORN_DOWN = 128 + 15


@dataclass
class BrokerState:
    """What the channels to Kali have shown so far."""

    latest: "Relay | None" = None
    prepares_shells: bool = True
    """Whether a session may start in the way that takes the fewest of the run's items."""
    unconfirmed: WeakSet[Channel] = field(default_factory=WeakSet)
    """The engine's channels that we cut because the broker did not end in time, and not to stop a flood."""

    @property
    def is_present(self) -> bool:
        return not self.latest or self.latest.through_broker


class Relay(Channel):
    """The SSH channel to the broker. It feeds the engine's channel, and takes that channel's input.

    Some labs have no broker on Kali's port, which `LOOK_FOR_BROKER` shows. Everything then passes unchanged.
    """

    def __init__(self, engine: Channel, broker: BrokerState, *, through_broker: bool) -> None:
        super().__init__(ChangeNotifier(), self._on_stdout, self._on_stderr)
        self.entry: CensusEntry | None = None
        """Is set once the program has been asked for."""
        self.through_broker = through_broker
        self.first_output = b""
        """The start of stdout, up to the chunk with our first marker."""
        self.complaint = Tail(QUOTABLE_BYTES)
        """What the broker itself printed. It puts the program's stderr on stdout."""
        self.was_cut = False
        """We closed the channel before the broker had ended."""
        self._broker = broker
        self._engine = engine
        self._held = b""
        self._farewell = b""
        self._last_input = b"\n"
        self._unwanted_bytes = 0
        self._release_timer: asyncio.TimerHandle | None = None
        self._close_timer: asyncio.TimerHandle | None = None

    @property
    def is_unconfirmed(self) -> bool:
        return self._engine in self._broker.unconfirmed

    @property
    def was_torn_down(self) -> bool:
        """Whether `aptl lab stop` ended the broker."""
        return self.exit_code == _TORN_DOWN and self.through_broker and not self._farewell

    # The engine's channel calls these three.

    def write(self, data: bytes) -> None:
        if self.through_broker and data:
            before, self._last_input = self._last_input, data[-1:]
            data = _ESCAPE.sub(b"~~", before + data)[1:]
        self.send(data)

    def write_eof(self) -> None:
        self.send_eof()

    def abort(self) -> None:
        """Have the broker's ssh hang up, and give the broker time to end by itself."""
        if self.closed or self._close_timer:
            return
        if not self.through_broker:
            self._cut()
            return
        self.send((b"" if self._last_input in b"\r\n" else _DISCARD_LINE) + _HANG_UP)
        self.send_eof()
        self._close_timer = asyncio.get_running_loop().call_later(CLOSE_SECONDS, self._give_up)

    # The SSH transport calls these three.

    def set_input_full(self, full: bool) -> None:
        self._engine.set_input_full(full)

    def set_exit_status(self, *, code: int | None = None, signal: str | None = None) -> None:
        super().set_exit_status(code=code, signal=signal)
        if code == _TORN_DOWN and self.entry:
            self.entry.confirm()  # at once, since the lab is about to read the census
        self._pass_on_direct_status()

    def set_closed(self, *, connection_broke: bool = False) -> None:
        if self.closed:
            return
        for timer in filter(None, (self._release_timer, self._close_timer)):
            timer.cancel()
        if farewell := _FAREWELL.search(self._held):
            self._held, self._farewell = self._held[: farewell.start()], farewell[0]
        self._release()
        super().set_closed(connection_broke=connection_broke)
        if self._farewell and self.exit_code != _SSH_FAILED:
            self._engine.set_exit_status(code=self.exit_code, signal=self.signal)
        # Only the plain farewell shows that the program ended, and not ssh, the broker or the link.
        lost = self.through_broker and not self.was_cut and (not self._farewell or _BROKE in self._farewell)
        self._engine.set_closed(connection_broke=connection_broke or lost)

    def _on_stdout(self, data: bytes) -> None:
        if self.entry:
            self.entry.confirm()
            self.entry.add_output("out", data)
        if _MARKER_START not in self.first_output and len(self.first_output) < _MAX_LOGIN_OUTPUT_BYTES:
            self._on_first_output(data)
        if self.through_broker:
            self._hold_back_farewell(data)
        else:
            self._engine.stdout(data)
        if self._close_timer:
            self._unwanted_bytes += len(data)
            if self._unwanted_bytes > _MAX_UNWANTED_BYTES:  # each chunk costs the run an item
                self._cut()

    def _on_stderr(self, data: bytes) -> None:
        if self.entry:
            self.entry.add_output("err", data)
        (self.complaint.write if self.through_broker else self._engine.stderr)(data)

    def _on_first_output(self, data: bytes) -> None:
        self.first_output += data
        if self.through_broker and _NO_BROKER in self.first_output.partition(_MARKER_START)[0]:
            self.through_broker = False
            self._release()
            self._engine.stderr(self.complaint.take())
            self._pass_on_direct_status()
        self.changes.notify()

    def _pass_on_direct_status(self) -> None:
        if self.exited and not self.through_broker:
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
        self._broker.unconfirmed.add(self._engine)
        self._cut()

    def _cut(self) -> None:
        self.was_cut = True
        self.close()
        self.set_closed()  # sshd would not confirm it while the program lives


def _start_of_farewell(data: bytes) -> tuple[int, float]:
    """Return where the end of `data` starts to look like the farewell, and how long to hold that back."""
    earliest = max(0, len(data) - _TAIL_BYTES)
    if whole := _FAREWELL.search(data, earliest):
        return whole.start(), _HOLD_WHOLE
    start = data.rfind(b"C", earliest)
    is_part = start >= 0 and (_ENDED.startswith(data[start:]) or _BROKE.startswith(data[start:]))
    return start if is_part else len(data), _HOLD_PART
