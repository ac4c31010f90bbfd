"""Connects an SSH session to a `Channel`, at a pace that lets no flood queue up in front of others."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial

import asyncssh

from ...concurrency.waiting import ChangeNotifier, in_background
from ..base import Channel, discard
from ..output_shares import MAX_BYTES, OutputShare
from .internals import Reply, SteppedChannel, in_one_write, round_trip

BACKLOG_SECONDS = 0.025
"""How long it may take to handle all the output that one caller's channels may have on its way."""
_SECONDS_PER_PACKET = 60e-6  # with the next figure, about what decrypting costs
_SECONDS_PER_BYTE = 3e-9
_OPENING_WINDOW = 16 * 2**10
_READY_WINDOW = 2**16  # a connection has only one ready channel, and this saves its program a packet
_PIPE_BYTES = 2 * 2**16  # what stdout and stderr can still hold when a program has exited
_USUAL_CLOSE_SECONDS = 0.02  # most channels close right after the exit, which then costs no packet
_TERMINAL_MODES = {asyncssh.PTY_ECHO: 0, asyncssh.PTY_IXON: 0}


class ChannelSession(asyncssh.SSHClientSession[bytes]):
    """One SSH session, which is opened first and may be given a program much later.

    It passes asyncssh's events to that program's channel as they arrive, and the channel's input to asyncssh.
    The server may send only as much as the session's share allows. Until `pace`, it has no share.
    """

    def __init__(self, connection: asyncssh.SSHClientConnection, *, is_ready_channel: bool) -> None:
        self._connection = connection
        self._ssh = SteppedChannel(connection, self, _READY_WINDOW if is_ready_channel else _OPENING_WINDOW)
        self._channel = Channel(ChangeNotifier(), discard)  # takes the events until there is a program
        self._share: OutputShare | None = None
        self._is_resting = False
        self._unreported_exit: Callable[[], None] | None = None
        self.on_close: list[Callable[[], None]] = []

    @property
    def is_open(self) -> bool:
        return not (self._ssh.is_closing() or self._connection.is_closed())

    async def open(self) -> None:
        """Open the session. The server starts no program for that, and records no login."""
        await self._ssh.open()

    def pace(self) -> None:
        """Count the coming program as the current caller's."""
        self._share = OutputShare(BACKLOG_SECONDS, per_piece=_SECONDS_PER_PACKET, per_byte=_SECONDS_PER_BYTE)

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
            if self._ssh.window < self._allowance // 2:
                self._allow_more()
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

    @property
    def _allowance(self) -> int:
        return self._share.allowance if self._share else MAX_BYTES

    def _allow_more(self) -> None:
        self._is_resting = False
        self._ssh.widen_window(self._allowance)

    def _report_exit_after_output(self, report: Callable[[], None]) -> None:
        """Let output that waits for the window arrive first. The drivers wait only briefly after an exit."""
        self._unreported_exit = report
        asyncio.get_running_loop().call_later(_USUAL_CLOSE_SECONDS, self._ask_for_last_output)

    def _ask_for_last_output(self) -> None:
        if self._unreported_exit:
            self._ssh.widen_window(self._allowance + _PIPE_BYTES)
            in_background(round_trip(self._connection)).add_done_callback(lambda _: self._report_exit())

    def _report_exit(self) -> None:
        report, self._unreported_exit = self._unreported_exit, None
        if report:
            report()

    # asyncssh calls the methods below.

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        sink = self._channel.stdout if datatype is None else self._channel.stderr
        if not (share := self._share):
            sink(data)
            if self._ssh.window <= MAX_BYTES // 2:
                self._allow_more()
            return
        share.handle(sink, data)
        if self._ssh.window <= share.allowance // 2 and not self._is_resting:
            self._is_resting = True
            share.take_turn(self._allow_more)

    def pause_writing(self) -> None:
        self._channel.set_input_full(True)

    def resume_writing(self) -> None:
        self._channel.set_input_full(False)

    def exit_status_received(self, status: int) -> None:
        self._report_exit_after_output(partial(self._channel.set_exit_status, code=status))

    def exit_signal_received(self, signal: str, core_dumped: bool, msg: str, lang: str) -> None:
        self._report_exit_after_output(partial(self._channel.set_exit_status, signal=signal))

    def connection_lost(self, exc: Exception | None) -> None:
        self._report_exit()
        if self._share:
            self._share.close()
        self._channel.set_closed(connection_broke=exc is not None or self._connection.is_closed())
        while self.on_close:
            self.on_close.pop()()
