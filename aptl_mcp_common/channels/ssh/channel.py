"""One SSH channel: bytes in both directions, and how it ended."""

from collections.abc import Callable
from typing import cast

import asyncssh

from ...util.waiting import Changes
from ..sinks import Sink, discard


class Channel(asyncssh.SSHClientSession[bytes]):
    """Hands on each piece of output as it comes, so nothing piles up here."""

    _channel: asyncssh.SSHClientChannel[bytes]

    def __init__(self, changes: Changes, stdout: Sink, stderr: Sink = discard) -> None:
        self.changes = changes
        self.stdout = stdout
        self.stderr = stderr
        self.on_close: list[Callable[[], None]] = []
        self.opened = False
        self.closed = False
        self.lost = False
        """The connection broke before the program ended."""
        self.exit_code: int | None = None
        self.signal: str | None = None

    @property
    def exited(self) -> bool:
        return self.exit_code is not None or self.signal is not None

    def send(self, data: bytes) -> None:
        if not self._channel.is_closing():
            self._channel.write(data)

    def send_eof(self) -> None:
        if not self._channel.is_closing():
            self._channel.write_eof()

    def close(self) -> None:
        if self.opened:
            self.stdout = self.stderr = discard
            self._channel.abort()

    async def reuse(self) -> bool:
        """Make ready for another try, after the server has turned down the request."""
        if not await self.changes.until(lambda: self.closed, 1) or self.lost or self.exited:
            return False
        self.opened = self.closed = False
        return True

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan
        self.opened = True

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        (self.stdout if datatype is None else self.stderr)(data)

    def exit_status_received(self, status: int) -> None:
        self.exit_code = status
        self.changes.announce()

    def exit_signal_received(self, signal: str, core_dumped: bool, msg: str, lang: str) -> None:
        self.signal = signal
        self.changes.announce()

    def connection_lost(self, exc: Exception | None) -> None:
        connection = cast(asyncssh.SSHClientConnection, self._channel.get_extra_info("connection"))
        self.lost = not self.exited and (exc is not None or connection.is_closed())
        self.closed = True
        for callback in self.on_close:
            callback()
        self.changes.announce()
