"""Starts programs and opens files over SSH."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import asyncssh

from ...diagnostics.report import Report
from ...errors import NoFileAccessError, ToolError
from ...redaction.secrets import redact
from ..base import POSIX_SHELLS, Channel, Transport
from ..filesystem import FileSystem, FileSystemOpener
from ..recording_ids import recording_variables
from .diagnosis import diagnose
from .pool import ConnectionPool, PooledConnection
from .session import ChannelSession
from .sftp_channels import SFTPChannels, speaks_sftp
from .target import SSHTarget

_MAX_START_ATTEMPTS = 8
_REFUSED_CHANNEL_CLOSE_SECONDS = 1
_SFTP_PROBE_SECONDS = 2  # a short wait is safe: a slower server is merely treated as having no SFTP
_TERMINAL_MODES = {asyncssh.PTY_ECHO: 0, asyncssh.PTY_IXON: 0}


class SSHTransport(Transport):
    """Runs each program in an SSH channel of its own, on pooled connections."""

    target: SSHTarget

    def __init__(self, target: SSHTarget) -> None:
        super().__init__(target)
        self._pool = ConnectionPool(target)
        self._sftp = SFTPChannels(self._pool)
        self._has_sftp: bool | None = None
        """`None` until the server has been probed."""
        self._probe_lock = asyncio.Lock()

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
        options: dict[str, Any] = {"env": recording_variables(recording_id), "request_pty": terminal}
        if terminal:
            size = (self.target.columns, self.target.rows)
            options |= {"term_type": "dumb", "term_size": size, "term_modes": _TERMINAL_MODES}

        def on_channel_open() -> ChannelSession:
            before_send()
            return session

        for attempts_left in reversed(range(_MAX_START_ATTEMPTS)):
            pooled, connection = await self._pool.reserve(urgent=urgent)
            session = ChannelSession(channel)
            try:
                await connection.create_session(on_channel_open, command, encoding=None, **options)
            except (asyncssh.Error, OSError) as error:
                self._pool.release(pooled)
                if not session.opened:
                    self._pool.channel_refused(pooled)
                if not attempts_left or (session.opened and not await _was_refused(channel, pooled)):
                    raise self._start_error(error, pooled, session) from None
                channel.detach()
            except BaseException:
                channel.close()
                pooled.refusing |= not session.opened  # it may have stalled, so later calls avoid it
                self._pool.release(pooled)
                raise
            else:
                self._hold_slot_until_closed(pooled, session, channel)
                return

    @asynccontextmanager
    async def open_files(self, fallback: FileSystemOpener) -> AsyncIterator[FileSystem]:
        """Open the target's files over SFTP, or with `fallback` if the server has no SFTP."""
        try:
            async with AsyncExitStack() as stack:
                try:
                    files = await self._try_sftp(stack) or await stack.enter_async_context(fallback())
                except BaseException:
                    self._has_sftp = None  # probe again next time, as the machine may have been rebuilt
                    raise
                yield files
        except NoFileAccessError as error:
            raise ToolError(
                f"{self.target.address} offers no SFTP, which the operator can enable with the sftp "
                f"subsystem in its sshd_config. {error}"
            ) from None
        except asyncssh.ChannelOpenError as refusal:
            raise ToolError(
                f"{self.target.address} refused a channel for SFTP: {redact(refusal.reason)}."
            ) from None
        except asyncssh.Error:
            raise ConnectionResetError from None

    async def diagnose(self, report: Report) -> None:
        await diagnose(self.target, report)

    async def close(self) -> None:
        await self._pool.close()

    def _hold_slot_until_closed(
        self, pooled: PooledConnection, session: ChannelSession, channel: Channel
    ) -> None:
        self._pool.channel_opened(pooled)
        if channel.closed:
            self._pool.channel_closed(pooled)
        else:
            session.on_close = lambda: self._pool.channel_closed(pooled)

    def _start_error(self, error: Exception, pooled: PooledConnection, session: ChannelSession) -> ToolError:
        if pooled.dead:
            outcome = "may have started" if session.opened else "never started"
            return ToolError(f"The connection to {self.target.address} was lost. The command {outcome}.")
        reason = redact(str(error))
        return ToolError(f"{self.target.address} refused to start a shell: {reason}.", step="shell")

    async def _try_sftp(self, stack: AsyncExitStack) -> FileSystem | None:
        has_fallback = self.target.shell in POSIX_SHELLS
        try:
            async with self._probe_lock:
                if self._has_sftp is None:
                    timeout = _SFTP_PROBE_SECONDS if has_fallback else None
                    self._has_sftp = await speaks_sftp(self._pool, timeout)
            return await stack.enter_async_context(self._sftp.open()) if self._has_sftp else None
        except (asyncssh.Error, ConnectionError):
            # The connection is full or stale, or SFTP has been switched off. The fallback still works,
            # because `start` retries on another connection.
            self._has_sftp = None
            if has_fallback:
                return None
            raise


async def _was_refused(channel: Channel, pooled: PooledConnection) -> bool:
    """Return whether the server opened the channel but certainly did not run the command.

    Dropbear closes a new channel if another channel's program ends at that moment. If the connection
    is still up, the server has declined the command, and a retry is safe. If the connection is gone,
    the command may have run.
    """
    if pooled.dead:
        return False
    closed = await channel.changes.wait_until(lambda: channel.closed, _REFUSED_CHANNEL_CLOSE_SECONDS)
    return closed and not channel.lost and not channel.exited
