"""Connects an SSH session to a `Channel`."""

from collections.abc import Callable, Mapping

import asyncssh

from ...concurrency.waiting import ChangeNotifier
from ..base import Channel, discard
from .internals import Reply, SteppedChannel, in_one_write

_TERMINAL_MODES = {asyncssh.PTY_ECHO: 0, asyncssh.PTY_IXON: 0}


class ChannelSession(asyncssh.SSHClientSession[bytes]):
    """One SSH session, which is opened first and may be given a program much later.

    It passes asyncssh's events to that program's channel as they arrive, and the channel's input to asyncssh.
    """

    def __init__(self, connection: asyncssh.SSHClientConnection) -> None:
        self._connection = connection
        self._ssh = SteppedChannel(connection, self)
        self._channel = Channel(ChangeNotifier(), discard)  # takes the events until there is a program
        self.on_close: list[Callable[[], None]] = []

    @property
    def is_open(self) -> bool:
        return not (self._ssh.is_closing() or self._connection.is_closed())

    async def open(self) -> None:
        """Open the session. The server starts no program for that, and records no login."""
        await self._ssh.open()

    def start(
        self,
        channel: Channel,
        command: str | None,
        variables: Mapping[str, str],
        terminal_size: tuple[int, int] | None,
    ) -> tuple[Reply, Reply | None]:
        """Send all the requests that start a program, without waiting between them. The session must be open.

        Return the server's replies: whether it started the program, and whether it gave the terminal.
        """
        self._channel = channel
        channel.attach(self)
        with in_one_write(self._connection):
            self._ssh.send_variables(variables)
            terminal = terminal_size and self._ssh.request_terminal("dumb", *terminal_size, _TERMINAL_MODES)
            return self._ssh.request_program(command), terminal

    def write(self, data: bytes) -> None:
        if not self._ssh.is_closing():
            with in_one_write(self._connection):
                self._ssh.write(data)

    def write_eof(self) -> None:
        if not self._ssh.is_closing():
            self._ssh.write_eof()

    def abort(self) -> None:
        self._ssh.abort()

    async def wait_closed(self) -> None:
        await self._ssh.wait_closed()

    # asyncssh calls the methods below.

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        (self._channel.stdout if datatype is None else self._channel.stderr)(data)

    def pause_writing(self) -> None:
        self._channel.set_input_full(True)

    def resume_writing(self) -> None:
        self._channel.set_input_full(False)

    def exit_status_received(self, status: int) -> None:
        self._channel.set_exit_status(code=status)

    def exit_signal_received(self, signal: str, core_dumped: bool, msg: str, lang: str) -> None:
        self._channel.set_exit_status(signal=signal)

    def connection_lost(self, exc: Exception | None) -> None:
        self._channel.set_closed(connection_broke=exc is not None or self._connection.is_closed())
        while self.on_close:
            self.on_close.pop()()
