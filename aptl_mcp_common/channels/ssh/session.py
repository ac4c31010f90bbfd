"""Connects an SSH session to a `Channel`."""

from collections.abc import Callable
from typing import cast

import asyncssh

from ..base import Channel


class ChannelSession(asyncssh.SSHClientSession[bytes]):
    """Passes asyncssh's events to a channel as they arrive, and the channel's input to asyncssh."""

    _ssh: asyncssh.SSHClientChannel[bytes]

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.opened = False
        """The server opened the SSH channel, so it may have received the command."""
        self.on_close: Callable[[], None] = lambda: None

    def write(self, data: bytes) -> None:
        if not self._ssh.is_closing():
            self._ssh.write(data)

    def write_eof(self) -> None:
        if not self._ssh.is_closing():
            self._ssh.write_eof()

    def abort(self) -> None:
        self._ssh.abort()

    # asyncssh calls the methods below.

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._ssh = chan
        self.opened = True
        self._channel.attach(self)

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
        connection = cast(asyncssh.SSHClientConnection, self._ssh.get_extra_info("connection"))
        self._channel.set_closed(connection_broke=exc is not None or connection.is_closed())
        self.on_close()
