"""Runs commands and sessions behind the broker, in few exchanges.

The broker keeps each chunk of input or output as an item, and a run has room for only 4,096. It does not
keep a channel's command line. So our own set-up goes there, and the agent's commands go in the input.
"""

import time
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from ...channels.markers import MarkerScanner
from ...channels.recording_ids import fresh_id
from ...channels.sinks import Sink, discard
from ...errors import ToolError
from ...shell.dialects.bash import Bash
from ...shell.dialects.login import HAS_BASH, in_sh
from ...shell.drivers.base import OutputSinks
from ...shell.drivers.encoding import as_target_bytes
from ...shell.drivers.oneshot import OneShot
from ...shell.drivers.process_table import ChannelProcesses
from ...shell.drivers.terminal_shell import TerminalShell
from ...shell.job import Job
from ...shell.machine import Machine
from .relay import CLOSE_SECONDS

if TYPE_CHECKING:
    from .transport import BrokerTransport

MAX_UNCUT_BYTES = 16 * 2**10
"""Longer input may reach the broker cut inside a character, and a chunk that is not UTF-8 fails the seal."""

_PREPARED_START_SECONDS = 10


async def run_once(machine: Machine, job: Job, recording_id: str) -> None:
    """Run a job in a shell of its own. `through_sh` sends its command as input, which the broker keeps."""
    command = _safe_to_cut(as_target_bytes(job.command, machine.target.encoding))
    await OneShot(machine, job, recording_id, through_sh=True, command=command).run()


class BrokerShell(TerminalShell):
    """A bash that is set up by its command line, and that can close without a second channel."""

    def __init__(self, machine: Machine, sinks: OutputSinks, transport: "BrokerTransport") -> None:
        super().__init__(machine, sinks)
        self._transport = transport
        self._is_prepared = False

    async def start(self, recording_id: str, folder: str | None) -> None:
        if self._transport.prepares_shells:
            if await self._start_prepared(recording_id, folder):
                return
            self._channel.close()
            self._new_channel()
            recording_id = fresh_id(recording_id)
        await super().start(recording_id, folder)

    def send_input(self, text: str) -> None:
        if _safe_to_cut(text) != text and self._transport.has_broker:
            raise ToolError(
                f"Input that is not ASCII may have at most {MAX_UNCUT_BYTES} bytes a call here, or the lab "
                "could not seal its transcript. Nothing was sent. Send it in smaller parts."
            )
        super().send_input(text)

    def _send(self, command: str, output: Sink, flags: str) -> None:
        super()._send(_safe_to_cut(command), output, flags)

    async def _start_prepared(self, recording_id: str, folder: str | None) -> bool:
        """Start bash with our functions in its start-up file. Return whether it is ready."""
        self._dialect, began = Bash(), time.monotonic()
        setup = self._dialect.setup(self._parser.token, folder and as_target_bytes(folder, self._encoding))
        command = self._prepared_command(setup)
        await self._transport.start(self._channel, command, recording_id=recording_id)
        seconds_left = began + _PREPARED_START_SECONDS - time.monotonic()
        await self._channel.changes.wait_until(lambda: self._command_ended, max(seconds_left, 1))
        if self._channel.lost:
            raise self._start_error()
        self._is_prepared = self._parser.command.status is not None and not self.ended
        self._transport.prepares_shells = self._is_prepared
        self.folder = self._parser.folder
        self._machine.journal.add(self._parser.pid or 0, self._opened_at, self._parser.birth)
        # Stopping a command waits three round trips for another channel, and that takes a whole login.
        self._round_trip = (time.monotonic() - began) / 3
        return self._is_prepared

    def _prepared_command(self, setup: str) -> str:
        """Return the command line. It ends at once if there is no broker, or if the session is not for bash.

        A login bash reads a start-up file of our choice only in POSIX mode, which that file then leaves.
        """
        target = self._machine.target
        wants_bash = 'test "${SHELL##*/}" != zsh' if target.shell == "bash" else "false"
        return in_sh(
            f"[ -t 0 ] && {HAS_BASH} && {wants_bash} || {{ echo; exit; }}\n"
            f"stty rows {target.rows} cols {target.columns} -echo -ixon\n"
            "exec env TERM=dumb ENV=/dev/fd/3 bash --posix --login -i 3<<'__aptl_end_of_file'\n"
            f"{_start_up_file()}{setup}__aptl_end_of_file\n"
        )

    async def _close(self) -> bool:
        is_idle = self._is_prepared and self._parser.command.status is not None and not self.ended
        if is_idle and await self._leave_if_alone():
            self._machine.journal.forget([ChannelProcesses(self._parser.pid or 0, self._opened_at, 0)])
            return True
        ended = await super()._close()
        return await self._channel.changes.wait_until(lambda: self._channel.closed, CLOSE_SECONDS) and ended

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


def _safe_to_cut(text: str) -> str:
    """Return long text with its bytes above ASCII as surrogates, which a dialect writes as escapes."""
    data = text.encode(errors="surrogateescape")
    return data.decode("ascii", "surrogateescape") if len(data) > MAX_UNCUT_BYTES else text


@cache
def _start_up_file() -> str:
    lines = files(__package__).joinpath("login.sh").read_text().splitlines()
    return "".join(f"{line}\n" for line in lines if not line.lstrip().startswith("#"))
