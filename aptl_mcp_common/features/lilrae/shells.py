"""Runs sessions behind the broker, in few exchanges.

The broker keeps each chunk of input or output as an item, and a run has room for only 4,096. It does not
keep a channel's command line. So our own set-up goes there, and the agent's commands go in the input.
"""

import time
from collections.abc import Mapping
from typing import ClassVar

from aptl_mcp_common.channels.base import discard
from aptl_mcp_common.channels.markers import MarkerScanner
from aptl_mcp_common.channels.recording_ids import fresh_id
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.shell.dialects.base import script_in
from aptl_mcp_common.shell.dialects.login import HAS_BASH, in_sh
from aptl_mcp_common.shell.dialects.posix import Sh
from aptl_mcp_common.shell.drivers.base import OutputSinks, as_target_bytes
from aptl_mcp_common.shell.drivers.terminal_shell import TerminalShell
from aptl_mcp_common.shell.machine import Machine
from aptl_mcp_common.shell.processes.table import ChannelProcesses

from .dialect import MAX_UNCUT_BYTES, VerbatimBash, may_be_cut
from .relay import CLOSE_SECONDS, BrokerState

_PREPARED_START_SECONDS = 5


class BrokerShell(TerminalShell):
    """A bash that is set up by its command line, and that can close without a second channel."""

    _dialects: ClassVar[Mapping[str, Sh]] = {**TerminalShell._dialects, "bash": VerbatimBash()}

    def __init__(self, machine: Machine, sinks: OutputSinks, broker: BrokerState) -> None:
        super().__init__(machine, sinks)
        self._broker = broker
        self._is_prepared = False

    async def start(self, recording_id: str, folder: str | None) -> None:
        if self._broker.prepares_shells:
            if await self._start_prepared(recording_id, folder):
                return
            self._channel.close()
            self._new_channel()
            recording_id = fresh_id(recording_id)
        await super().start(recording_id, folder)

    def send_input(self, text: str) -> None:
        if may_be_cut(text) and self._broker.is_present:
            raise ToolError(
                f"Input that is not ASCII may have at most {MAX_UNCUT_BYTES} bytes a call here, or the lab "
                "could not seal its transcript. Nothing was sent. Send it in smaller parts."
            )
        super().send_input(text)

    async def _start_prepared(self, recording_id: str, folder: str | None) -> bool:
        """Start bash with our functions in its start-up file. Return whether it is ready."""
        self._dialect, began = self._dialects["bash"], time.monotonic()
        setup = self._dialect.setup(self._parser.token, folder and as_target_bytes(folder, self._encoding))
        command = self._prepared_command(setup)
        await self._machine.transport.start(self._channel, command, recording_id=recording_id)
        await self._channel.changes.wait_until(lambda: self._command_ended, _PREPARED_START_SECONDS)
        if self._channel.lost:
            raise self._start_error()
        self._is_prepared = self._parser.command.status is not None and not self.ended
        self._broker.prepares_shells = self._is_prepared
        self.folder = self._parser.folder
        self._machine.journal.add(self._parser.pid or 0, self._opened_at, self._parser.birth)
        # Stopping a command waits three round trips for another channel, and that takes a whole login.
        self._round_trip = (time.monotonic() - began) / 3
        return self._is_prepared

    def _prepared_command(self, setup: str) -> str:
        """Return the command line. It ends at once if there is no broker, or no bash is wanted or found.

        A login bash reads a start-up file of our choice only in POSIX mode, which that file then leaves.
        """
        target = self._machine.target
        return in_sh(
            f"[ -t 0 ] && [ {target.shell} = bash ] && {HAS_BASH} || {{ echo; exit; }}\n"
            f"stty rows {target.rows} cols {target.columns} -echo -ixon\n"
            "exec env TERM=dumb ENV=/dev/fd/3 bash --posix --login -i 3<<'__aptl_end_of_file'\n"
            f"{script_in(__package__, 'login.sh')}{setup}__aptl_end_of_file\n"
        )

    async def _close(self) -> bool:
        is_idle = self._is_prepared and self._parser.command.status is not None and not self.ended
        if is_idle and await self._leave_if_alone():
            self._machine.journal.forget([ChannelProcesses(self._parser.pid or 0, self._opened_at, 0)])
            return True
        ended = await super()._close()
        await self._channel.changes.wait_until(lambda: self._channel.closed, CLOSE_SECONDS)
        return ended and self._channel.closed and self._channel not in self._broker.unconfirmed

    async def _leave_if_alone(self) -> bool:
        """Have the shell exit unless it has other processes. Return whether the broker then ended."""
        channel, token = self._channel, self._parser.token
        has_company: list[bytes] = []

        def on_marker(message: bytes) -> None:
            has_company.append(message)
            channel.changes.notify()

        self._give_up()
        channel.stdout = MarkerScanner(token, discard, on_marker).write
        channel.send(f"\n\\: {token} :\n\\__aptl_leave {token}\n".encode())
        await channel.changes.wait_until(lambda: has_company or channel.closed, CLOSE_SECONDS)
        return channel.exit_code == 0 and not has_company
