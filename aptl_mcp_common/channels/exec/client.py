"""One exec: the local program, and our dialogue with the loop that it runs in the container."""

from collections.abc import Callable
from functools import partial

from ...concurrency.waiting import ChangeNotifier
from ..base import Channel
from ..identity import Birth
from ..markers import MarkerScanner, new_token, number_in
from .process import LocalProcess
from .programs import ExecLogin
from .scripts import loop_command

CONNECT_TIMEOUT = 20
_PING_TIMEOUT = 3
_MAX_PRINTED_BYTES = 2000
_STDOUT, _STDERR = 1, 2


class Client:
    """A local `exec` process. On pipes it runs programs one after another, and on a terminal only one."""

    def __init__(self, login: ExecLogin, terminal_size: tuple[int, int] | None) -> None:
        """Without `terminal_size`, which is in rows and columns, the client runs on pipes."""
        self._login = login
        self._token = new_token()
        self._scanners = {
            stream: MarkerScanner(
                self._token, partial(self._on_text, stream), partial(self._on_marker, stream)
            )
            for stream in (_STDOUT, _STDERR)
        }
        self._process = LocalProcess(
            self._scanners[_STDOUT].write, self._scanners[_STDERR].write, self._on_process_change
        )
        self._ready_markers = 0
        self._program_streams: set[int] = set()
        """The streams that carry the output of the channel's program at present."""
        self._printed = b""
        self._terminal_size = terminal_size
        self.terminal = bool(terminal_size)
        self.changes = ChangeNotifier()
        self.channel: Channel | None = None
        self.on_program_end: Callable[[], None] = lambda: None
        """Called when the program's output has closed, or its channel was aborted, or the client ended."""
        self.pid: int | None = None
        """The pid, in the container, of the program on the terminal."""
        self.birth: Birth | None = None
        self.got_input = False
        """A program was sent input, and may have left some unread. The loop then takes no more lines."""

    @property
    def ready(self) -> bool:
        """Whether the loop waits for a line."""
        return self._ready_markers >= len(self._scanners) and not self.ended

    @property
    def ended(self) -> bool:
        return self._process.ended

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    @property
    def printed(self) -> str:
        """The end of what the local program itself has printed since the last line was sent."""
        return self._printed.decode(errors="replace")

    async def connect(self) -> None:
        """Start the local program, and wait for the loop. Raise `ToolError` if it does not come up."""
        login = self._login
        arguments = login.command_line(loop_command(self._token), terminal=self.terminal)
        try:
            await self._process.start(arguments, login.environment(), self._terminal_size)
        except OSError as error:
            raise login.unreachable(f"{login.program} could not be started: {error}.") from None
        if not await self.changes.wait_until(lambda: self.ready or self.ended, CONNECT_TIMEOUT):
            raise login.unreachable(f"{login.title} gave no shell within {CONNECT_TIMEOUT} s.")
        if self.ended:
            raise login.failure(self.printed)

    async def ping(self) -> bool:
        """Return whether the loop still answers. Its container may have been stopped or paused."""
        self._send_line(":")
        await self.changes.wait_until(lambda: self.ready or self.ended, _PING_TIMEOUT)
        return self.ready

    def run(self, channel: Channel, line: str) -> None:
        """Send the loop a line from `scripts`, and attach `channel` to the program that it starts."""
        self.channel = channel
        self._program_streams = set() if self.terminal else {_STDOUT, _STDERR}
        self._process.pace()
        channel.attach(_Input(self, channel))
        self._send_line(line)

    def send_input(self, data: bytes) -> None:
        self.got_input = True
        self._process.write(data)

    def close_input(self) -> None:
        """Give the loop, or its program, the end of its input."""
        self.got_input = True
        if self.terminal:
            self._process.write(b"\x04")
        else:
            self._process.close_input()

    def detach(self) -> Channel | None:
        """Stop passing output on. Return the channel, for the caller to close."""
        channel, self.channel = self.channel, None
        self._program_streams = set()
        self._process.stop_pacing()
        return channel

    def abort(self) -> None:
        """Close the channel, whether or not its program has ended."""
        if channel := self.detach():
            channel.set_closed()
            self.on_program_end()

    async def wait_for_end(self, timeout: float) -> bool:
        return await self.changes.wait_until(lambda: self.ended, timeout)

    def kill(self) -> None:
        self._process.kill()

    def _send_line(self, line: str) -> None:
        self._ready_markers, self._printed = 0, b""
        self._process.write(f"{self._token} {line}\n".encode())

    def _on_text(self, stream: int, data: bytes) -> None:
        if self.channel and stream in self._program_streams:
            (self.channel.stdout if stream == _STDOUT else self.channel.stderr)(data)
        else:
            self._printed = (self._printed + data)[-_MAX_PRINTED_BYTES:]

    def _on_marker(self, stream: int, message: bytes) -> None:
        match message[:1]:
            case b"R":
                self._ready_markers += 1
                self._program_streams.discard(stream)
                if self.ready and self.channel:
                    self.on_program_end()
            case b"S":
                # What came before is the terminal's echo of our line.
                self._program_streams, self._printed = {_STDOUT}, b""
                self.pid, self.birth = number_in(message[1:].partition(b" ")[0]), Birth.find(message)
            case b"X" if self.channel:
                self._process.stop_taking_turns()  # the drivers wait only briefly for the last output
                self.channel.set_exit_status(code=number_in(message[1:]))
        self.changes.notify()

    def _on_process_change(self) -> None:
        if self.channel and self.channel.input_full != self._process.input_full:
            self.channel.set_input_full(self._process.input_full)
        if self.ended:
            for scanner in self._scanners.values():
                scanner.flush()
            if self.channel:
                self.on_program_end()
        self.changes.notify()


class _Input:
    """The input of one channel. It does nothing once the client has moved on to another."""

    def __init__(self, client: Client, channel: Channel) -> None:
        self._client = client
        self._channel = channel

    def write(self, data: bytes) -> None:
        if self._client.channel is self._channel:
            self._client.send_input(data)

    def write_eof(self) -> None:
        if self._client.channel is self._channel:
            self._client.close_input()

    def abort(self) -> None:
        if self._client.channel is self._channel:
            self._client.abort()
