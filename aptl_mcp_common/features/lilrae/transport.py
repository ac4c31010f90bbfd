"""Starts programs on Kali through the lab's broker, without costing the lab any of its evidence."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext

from aptl_mcp_common.channels.base import Channel, FileSystem, FileSystemOpener
from aptl_mcp_common.channels.recording_ids import reserve_recording_id
from aptl_mcp_common.channels.ssh.pool import ConnectionPool
from aptl_mcp_common.channels.ssh.target import SSHTarget
from aptl_mcp_common.channels.ssh.transport import SSHTransport
from aptl_mcp_common.concurrency.waiting import in_background
from aptl_mcp_common.errors import ToolError
from aptl_mcp_common.redaction.secrets import redact
from aptl_mcp_common.shell.dialects.login import in_sh
from aptl_mcp_common.shell.drivers.base import START_TIMEOUT, OutputSinks, Shell
from aptl_mcp_common.shell.drivers.oneshot import OneShot
from aptl_mcp_common.shell.drivers.selection import OwnDrivers
from aptl_mcp_common.shell.job import Job
from aptl_mcp_common.shell.machine import Machine

from .captures import Captures
from .census import CensusEntry, Witness
from .dialect import verbatim_assignment
from .files import rationed
from .relay import LOOK_FOR_BROKER, BrokerState, Relay
from .runs import Runs
from .shells import BrokerShell

_SLOW_BROKER_SECONDS = 2
# Each channel is a new login at Kali's own sshd, which by default drops logins once ten are in progress.
_MAX_LOGINS = 6
_INNER_LOGIN_FAILURE = re.compile(
    rb"ssh: connect to|kex_exchange_ident|Connection (?:closed|reset) by 127|\w+@127\S+ Permission|@{20}"
)
_RUN_IS_OVER = "capture session admission is closed"
_RESTART = "Restart the MCP client or this server, so that it gets the lab's current run."
# The last line of the broker's traceback when it turns a channel away, and what that means.
_REFUSALS = {
    _RUN_IS_OVER: "`aptl lab stop` has ended the run. The operator must start the lab again.",
    "authority mismatch": f"this server's run is not the one that the lab is in. {_RESTART}",
    "invalid (run|trace) id": f"this server was given no run. `aptl lab start` begins one. {_RESTART}",
    "session limit exhausted": "the run has no more room for captures. The operator must start a new one.",
    r"authority\.json": "it has not been activated. The operator must run `aptl lab start`.",
}


class BrokerTransport(SSHTransport, OwnDrivers):
    """Runs each program in a channel that the run's census lists, and harvests its capture when it ends.

    No channel asks for a terminal, since the broker supplies one. A broker on a terminal of ours would be
    hung up when the channel closes, before it has saved its metadata, and the whole run would be lost.
    On pipes it always saves them, even if this server is killed.
    """

    def __init__(self, target: SSHTarget, runs: Runs, sidecar: str | None) -> None:
        super().__init__(target, login=target)
        self._runs = runs
        self._sidecar = sidecar
        self._broker = BrokerState()
        self._captures = Captures()
        self._witness = Witness()
        self._logins = asyncio.Semaphore(_MAX_LOGINS)
        self._open: dict[Relay, asyncio.Task[None]] = {}
        """Each channel that has not been handed to the harvest, with the task that waits to do so."""

    def new_shell(self, machine: Machine, sinks: OutputSinks) -> Shell:
        return BrokerShell(machine, sinks, self._broker)

    async def run_once(self, machine: Machine, job: Job, recording_id: str) -> None:
        """Run a job. `through_sh` sends its command as input, which the broker keeps."""
        await OneShot(machine, job, recording_id, through_sh=True, as_input=verbatim_assignment).run()

    def recording_id_for(self, session_id: str) -> str:
        return reserve_recording_id(session_id, scope=f"{self._runs.current().id}/")

    async def start(
        self,
        channel: Channel,
        command: str | None,
        *,
        recording_id: str,
        terminal: bool = False,
        urgent: bool = False,
        before_send: Callable[[], None] = lambda: None,
    ) -> None:
        """Start a program, and wait for its first output, which shows that the broker has accepted it."""
        needs_terminal = terminal and not self._broker.is_present
        relay = Relay(channel, self._broker, through_broker=not needs_terminal)

        def variables() -> Mapping[str, str]:
            before_send()
            relay.entry = relay.entry or CensusEntry(self._runs.current(), recording_id, self._witness)
            run = dict.fromkeys(("APTL_RUN_ID", "APTL_TRACE_ID"), relay.entry.run.id or "")
            return {"APTL_SESSION_ID": relay.entry.id} | (run if relay.entry.run.id else {})

        if not needs_terminal:
            command = f"{LOOK_FOR_BROKER}; {self._for_broker(command, terminal=terminal, urgent=urgent)}"
        channel.attach(relay)
        try:
            async with nullcontext() if urgent else self._logins:
                await self._start(relay, command, variables, terminal=needs_terminal, urgent=urgent)
                await relay.changes.wait_until(lambda: relay.first_output or relay.closed, START_TIMEOUT)
            self._raise_if_failed(relay)
            self._broker.latest = relay
        except BaseException as error:
            if isinstance(error, ToolError) and error.details.get("step") == "shell" and relay.entry:
                relay.entry.withdraw()  # sshd itself declined
                relay.entry = None
            channel.close()
            raise
        finally:
            if relay.entry:
                self._open[relay] = in_background(self._after_end(relay, relay.entry))

    @asynccontextmanager
    async def open_files(self, fallback: FileSystemOpener) -> AsyncIterator[FileSystem]:
        """Open the files through a shell. The broker has no SFTP, and asking for it would cost a channel."""
        async with fallback() as files:
            yield rationed(files) if self._broker.is_present else files

    async def settle(self) -> None:
        """Wait for the broker to end on every channel, and then for the captures."""
        for relay in self._open:
            relay.abort()
        if self._open:
            await asyncio.wait(self._open.values())
        await self._witness.close()
        await self._captures.close()

    def _for_broker(self, command: str | None, *, terminal: bool, urgent: bool) -> str:
        """Return a line, for any login shell, that runs `command` on the broker's terminal."""
        line = command or 'echo; exec env TERM=dumb "$SHELL" -l'
        if terminal:
            return f"stty rows {self.target.rows} cols {self.target.columns} -echo -ixon; {line}"
        # A listing of processes may hold any bytes, and one chunk that is not UTF-8 would fail the seal.
        return in_sh(f"({line}) | LC_ALL=C tr -c '\\n -~' '?' | cat") if urgent else line

    def _raise_if_failed(self, relay: Relay) -> None:
        if relay.through_broker and _INNER_LOGIN_FAILURE.match(relay.first_output):
            printed = redact(relay.first_output.decode(errors="replace").strip()[:500])
            raise ToolError(f"The lab's broker could not log in to Kali, so nothing ran: {printed}")
        if refusal := _refusal_of(relay):
            raise ToolError(f"The lab's broker refused the channel, so nothing ran: {refusal}")
        if cause := _crash_of(relay):
            raise ToolError(
                f"The lab's broker failed before the command printed anything: {redact(cause)}. "
                "`aptl-mcp lilrae status PROJECT` shows how the lab's release differs, if it does."
            )

    async def _after_end(self, relay: Relay, entry: CensusEntry) -> None:
        try:
            await relay.changes.wait_until(lambda: relay.closed)
            if relay.was_torn_down or _RUN_IS_OVER in _crash_of(relay):
                self._drop_connections()
            if _refusal_of(relay):
                entry.withdraw()
                return
            entry.confirm()
            self._runs.unconfirmed_closes += relay.is_unconfirmed
            if not relay.exited and relay.through_broker:
                await asyncio.sleep(_SLOW_BROKER_SECONDS)  # it may yet start, or save its metadata
            if sidecar := entry.run.capture_container or self._sidecar:
                self._captures.add_channel(sidecar, entry, is_in_doubt=relay.lost and not relay.first_output)
        finally:
            del self._open[relay]

    def _drop_connections(self) -> None:
        """Use no connection that dates from a run that is over.

        They lead to a sidecar that is about to be removed, and whose broker refuses every channel.
        """
        stale, self._pool = self._pool, ConnectionPool(self._login)
        in_background(stale.close())


def _crash_of(relay: Relay) -> str:
    """Return the last line of the broker's traceback, if it has ended with one before any output."""
    complaint = relay.complaint.data.decode(errors="replace").strip()
    return complaint.rpartition("\n")[2] if "Traceback" in complaint and not relay.first_output else ""


def _refusal_of(relay: Relay) -> str | None:
    """Return why the broker turned the channel away, if it did."""
    return next((meaning for sign, meaning in _REFUSALS.items() if re.search(sign, _crash_of(relay))), None)
