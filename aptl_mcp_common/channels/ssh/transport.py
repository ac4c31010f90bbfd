"""Starts programs and opens files over SSH."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

import asyncssh

from ...diagnostics import Report
from ...errors import NoFileAccessError, ToolError
from ...redaction.secrets import redact
from ..base import POSIX_SHELLS, Channel, FileSystem, FileSystemOpener, Target, Transport
from ..recording_ids import recording_variables
from .connecting import diagnose
from .login import SSHLogin
from .pool import ChannelNotOpenedError, ConnectionPool
from .sftp import SFTPChannels, speaks_sftp

_MAX_START_ATTEMPTS = 8
_SFTP_PROBE_SECONDS = 2  # a short wait is safe: a slower server is merely treated as having no SFTP


class SSHTransport(Transport):
    """Runs each program in an SSH channel of its own, on pooled connections."""

    def __init__(self, target: Target, login: SSHLogin) -> None:
        super().__init__(target)
        self._login = login
        self._pool = ConnectionPool(login)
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
        def variables() -> Mapping[str, str]:
            before_send()
            return recording_variables(recording_id)

        await self._start(channel, command, variables, terminal=terminal, urgent=urgent)

    async def _start(
        self,
        channel: Channel,
        command: str | None,
        variables: Callable[[], Mapping[str, str]],
        *,
        terminal: bool,
        urgent: bool,
    ) -> None:
        """Start a program. `variables` gives its environment, at the last moment before it is sent."""
        size = (self.target.columns, self.target.rows) if terminal else None
        for _ in range(_MAX_START_ATTEMPTS):
            try:
                pooled, session = await self._pool.open_session(urgent=urgent)
            except ChannelNotOpenedError as error:
                failure = self._lost_error("never started") if error.lost else self._refusal(str(error))
                continue
            try:
                started, has_terminal = session.start(channel, command, variables(), size)
                self._pool.keep_channel_ready(pooled)
                if (agreed := await started) is False:
                    raise self._refusal("it declined the request")
                if agreed and has_terminal and not await has_terminal:
                    raise self._refusal("it gives no terminal")
            except BaseException:
                channel.close()
                session.abort()
                raise
            if agreed:
                return
            # The channel closed without an answer. A server may run a request that crossed its own closing
            # of the channel, as Dropbear does. So only a login, which holds no command, is tried again.
            if command:
                raise self._lost_error("may have started", what="connection" if pooled.dead else "channel")
            failure = self._lost_error("never started")
            channel.detach()
        raise failure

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
        await diagnose(self._login, report)

    async def close(self) -> None:
        await self._pool.close()

    def _lost_error(self, outcome: str, what: str = "connection") -> ToolError:
        return ToolError(f"The {what} to {self.target.address} was lost. The command {outcome}.")

    def _refusal(self, reason: str) -> ToolError:
        return ToolError(f"{self.target.address} refused to start a shell: {redact(reason)}.", step="shell")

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
