"""Keeps a channel's window within its caller's share, so that no flood queues up in front of others."""

import asyncio
from collections.abc import Callable
from functools import partial

import asyncssh

from ...concurrency.waiting import in_background
from ..output_shares import MAX_BYTES, OutputShare
from .internals import round_trip
from .session import ChannelSession

BACKLOG_SECONDS = 0.025
"""How long it may take to handle all the output that one caller's channels may have on its way."""
_SECONDS_PER_PACKET = 60e-6  # with the next figure, about what decrypting costs
_SECONDS_PER_BYTE = 3e-9
_READY_WINDOW = 2**16  # a connection has only one ready channel, and this saves its program a packet
_PIPE_BYTES = 2 * 2**16  # what stdout and stderr can still hold when a program has exited
_USUAL_CLOSE_SECONDS = 0.02  # most channels close right after the exit, which then costs no packet


class PacedSession(ChannelSession):
    """A session whose server may send only as much as its share allows. Until `pace`, it has no share."""

    def __init__(self, connection: asyncssh.SSHClientConnection, *, is_ready_channel: bool) -> None:
        super().__init__(connection)
        if is_ready_channel:
            self._ssh.set_opening_window(_READY_WINDOW)
        self._share: OutputShare | None = None
        self._is_resting = False
        self._unreported_exit: Callable[[], None] | None = None

    def pace(self, *, urgent: bool) -> None:
        """Count the coming program as the current caller's. An urgent one is not held back."""
        if not urgent:
            self._share = OutputShare(
                BACKLOG_SECONDS, per_piece=_SECONDS_PER_PACKET, per_byte=_SECONDS_PER_BYTE
            )
        self._ssh.first_window = self._allowance

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        if self._share:
            with self._share.handling(len(data)):
                super().data_received(data, datatype)
        else:
            super().data_received(data, datatype)
        if self._ssh.window <= self._allowance // 2 and not self._is_resting:
            if self._share:
                self._is_resting = True
                self._share.take_turn(self._allow_more)
            else:
                self._allow_more()

    def exit_status_received(self, status: int) -> None:
        self._report_exit_after_output(partial(super().exit_status_received, status))

    def exit_signal_received(self, signal: str, core_dumped: bool, msg: str, lang: str) -> None:
        self._report_exit_after_output(partial(super().exit_signal_received, signal, core_dumped, msg, lang))

    def connection_lost(self, exc: Exception | None) -> None:
        self._report_exit()
        if self._share:
            self._share.close()
        super().connection_lost(exc)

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
