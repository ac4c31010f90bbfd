"""Starts programs in a container, through the `exec` command of docker, podman or kubectl."""

from collections.abc import Callable
from contextlib import suppress

from ...concurrency.waiting import ChangeNotifier
from ...diagnostics import STEP_SECONDS, Report
from ...errors import StepFailedError, ToolError
from ..base import Channel, Target, Transport
from ..identity import Birth
from ..recording_ids import fresh_id, recording_variables
from . import scripts
from .client import CONNECT_TIMEOUT, Client
from .pool import ClientPool
from .programs import ExecLogin, client_complained
from .watch import EngineWatch

_HANGUP_SECONDS = 1
_PRINT_USER_AND_MISSING_PROGRAMS = (
    'echo "${USER:-$(id -u || echo unknown)}"; '
    "for one in head id sort stty tty xargs; do command -v $one >/dev/null || echo $one; done"
)


class ExecTransport(Transport):
    """Runs each program through a client that has just answered. If none answers, nothing has run."""

    def __init__(self, target: Target, login: ExecLogin) -> None:
        super().__init__(target)
        self._login = login
        self._pool = ClientPool(login, (target.rows, target.columns))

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
        script = scripts.on_terminal if terminal else scripts.on_pipes
        line = script(self.target, command, recording_variables(recording_id))
        client = await self._pool.take(terminal=terminal, urgent=urgent)
        try:
            before_send()
        except BaseException:
            self._pool.give_back(client)
            raise
        client.on_program_end = lambda: self._on_program_end(client)
        client.run(channel, line)
        if not urgent:
            self._pool.prepare_spare()
        if terminal:
            await self._wait_for_terminal(client)

    async def diagnose(self, report: Report) -> None:
        if self._login.has_engine:
            report.watch = EngineWatch(self._login)
        step = "program"
        try:
            report.note(step, self._login.locate())
            step = "container"
            printed = await self._run(_PRINT_USER_AND_MISSING_PROGRAMS)
        except ToolError as error:
            raise StepFailedError(step, str(error), f"{report.block}.{error.details['config_key']}") from None
        finally:
            await self.close()
        # All output passes through `cat`, so there is none if that is missing.
        user, *missing = printed.split() or ["", "cat"]
        if missing:
            detail = f"It lacks {', '.join(missing)}. Install coreutils and findutils, or BusyBox."
            raise StepFailedError(step, detail, f"{report.block}.{self._login.config_key('container_name')}")
        report.note(step, f"is running, and commands run as {user}")

    async def close(self) -> None:
        await self._pool.close()

    async def _wait_for_terminal(self, client: Client) -> None:
        """Wait until the terminal's echo is off, so that the caller's first input is not printed back."""
        try:
            if not await client.changes.wait_until(lambda: client.pid or client.ended, CONNECT_TIMEOUT):
                raise self._login.unreachable(f"its terminal was not ready within {CONNECT_TIMEOUT} s.")
        except BaseException:
            client.abort()
            raise

    def _on_program_end(self, client: Client) -> None:
        channel = client.detach()
        if not client.terminal:
            self._pool.give_back(client)
            if channel:
                channel.set_closed(connection_broke=True)  # it counts as lost only without an exit code
        elif channel:
            self._pool.in_background(self._close_terminal(client, channel))
        else:
            self._pool.in_background(self._hang_up(client))

    async def _close_terminal(self, client: Client, channel: Channel) -> None:
        """Close the channel of a client that has ended. Without an exit code, the channel is lost."""
        self._pool.give_back(client)
        try:
            if await self._exited_with_programs_code(client):
                channel.set_exit_status(code=client.returncode)
        finally:
            channel.set_closed(connection_broke=True)

    async def _exited_with_programs_code(self, client: Client) -> bool:
        """Return whether a terminal's client reported its program's exit, and not a failure of its own.

        Its exit code does not tell. When a container is stopped, its clients exit silently, just as if their
        programs had been killed. When the connection to the engine is cut, Docker's exits with 0, and the
        program goes on. So the program must be gone, from a container that has not restarted.
        """
        code = client.returncode
        if code is None or code < 0 or client_complained(client.printed) or not (client.pid and client.birth):
            return False
        try:
            printed = await self._run(scripts.look_for(client.pid))
        except ToolError:
            return False
        now = Birth.find(printed.encode())
        return bool(now and now.boot == client.birth.boot and printed.endswith(scripts.GONE))

    async def _hang_up(self, client: Client) -> None:
        """End the program of a closed terminal, as sshd would. Ending its client would leave it running."""
        if not await client.wait_for_end(_HANGUP_SECONDS) and client.pid:
            with suppress(ToolError):
                await self._run(f"kill -HUP -{client.pid} {client.pid}")
        self._pool.give_back(client)

    async def _run(self, command: str) -> str:
        """Run a short command of our own, and return its stdout."""
        output = bytearray()
        channel = Channel(ChangeNotifier(), output.extend)
        try:
            await self.start(channel, command, recording_id=fresh_id("exec"), urgent=True)
            if not await channel.changes.wait_until(lambda: channel.closed, STEP_SECONDS):
                raise self._login.unreachable(f"a short command did not end within {STEP_SECONDS} s.")
        finally:
            channel.close()
        return output.decode(errors="replace")
