"""Opens one SSH connection, and explains why if that fails."""

import asyncio
import os
import socket
from typing import Any

import asyncssh

from ...diagnostics import Report, reach
from ...errors import StepFailedError, ToolError
from ...redaction.secrets import redact
from .algorithms import AlgorithmSettings, mismatch_error, read_algorithm_settings
from .credentials import credentials_of, local_path
from .hostkeys import HostKeyCheck
from .login import SSHLogin

CONNECT_TIMEOUT = 20
_KEEPALIVE_INTERVAL = 5
_MAX_MISSED_KEEPALIVES = 3


class _Client(asyncssh.SSHClient):
    """Passes host keys to our check, and closes the jump host's connection when this one ends."""

    def __init__(self, check: HostKeyCheck, tunnel: asyncssh.SSHClientConnection | None) -> None:
        self._check = check
        self._tunnel = tunnel
        self._logged_in = False

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self._check.accepts(key)

    def validate_host_ca_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self._check.accepts_authority(key)

    def auth_completed(self) -> None:
        self._logged_in = True

    def connection_lost(self, exc: Exception | None) -> None:
        if self._tunnel and self._logged_in:
            self._tunnel.close()


async def connect(login: SSHLogin) -> asyncssh.SSHClientConnection:
    """Connect and log in.

    Raises:
        ToolError: Its details name the `step` that failed and the `config_key` to look at.
    """
    async with credentials_of(login) as credentials:
        tunnel = await _connect_to_jump_host(login.jump) if login.jump else None
        check = HostKeyCheck(login)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                return await _log_in(login, credentials, check, tunnel)
        except BaseException as error:
            if tunnel:
                tunnel.abort()
            if isinstance(error, OSError | ValueError | asyncssh.Error):
                raise check.refusal or _connection_error(error, login, check.passed) from None
            raise


async def _connect_to_jump_host(jump: SSHLogin) -> asyncssh.SSHClientConnection:
    try:
        return await connect(jump)
    except ToolError as error:
        details = error.details | {"config_key": f"jump_host.{error.details['config_key']}"}
        raise ToolError(f"At the jump host: {error}", **details) from None


async def _log_in(
    login: SSHLogin,
    credentials: dict[str, Any],
    check: HostKeyCheck,
    tunnel: asyncssh.SSHClientConnection | None,
) -> asyncssh.SSHClientConnection:
    settings = AlgorithmSettings()
    if login.ssh_config:
        settings = await asyncio.to_thread(read_algorithm_settings, login)
    while True:
        try:
            return await asyncssh.connect(
                login.host,
                # An ssh_config may choose the port, unless the target has one other than 22.
                () if login.ssh_config and login.port == 22 else login.port,
                username=login.user,
                config=[local_path(login.ssh_config)] if login.ssh_config else None,
                tunnel=tunnel or (),
                client_factory=lambda: _Client(check, tunnel),
                encryption_algs=settings.encryption_algs,
                compression_algs=None,
                keepalive_interval=_KEEPALIVE_INTERVAL,
                keepalive_count_max=_MAX_MISSED_KEEPALIVES,
                gss_host=None,
                x509_trusted_certs=None,
                x509_trusted_cert_paths=None,
                agent_forwarding=False,
                **credentials,
                **check.options(settings),
            )
        except asyncssh.HostKeyNotVerifiable:
            if not check.should_retry:
                raise


def _connection_error(error: Exception, login: SSHLogin, host_is_trusted: bool) -> ToolError:
    if mismatch := mismatch_error(error, login):
        return mismatch
    # When a client has offered too many keys, sshd reports a protocol error instead of a denial.
    too_many_keys = host_is_trusted and isinstance(error, asyncssh.ProtocolError)
    if too_many_keys or isinstance(error, asyncssh.PermissionDenied):
        why = f" ({redact(str(error))})" if too_many_keys else ""
        key = _credential_key(login)
        message = f"{login.address} refused the login of {login.user}{why}. Check ssh_user and {key}."
        return ToolError(message, step="login", config_key=key, host_key="trusted")
    step, key, reason = "port", "ssh_port", redact(str(error))
    if isinstance(error, socket.gaierror | UnicodeError):
        step, key, reason = "name", "container_ip", "the name does not resolve"
    elif isinstance(error, asyncssh.HostKeyNotVerifiable):
        step, key = "host key", "known_hosts"
    elif isinstance(error, asyncssh.ChannelOpenError):
        reason = f"the jump host cannot or may not reach it ({redact(error.reason)})"
    elif isinstance(error, TimeoutError):
        reason = f"no SSH login within {CONNECT_TIMEOUT} s"
    elif login.ssh_config and isinstance(error, ValueError | FileNotFoundError | IsADirectoryError):
        step, key, reason = "login", "ssh_config", f"its ssh_config cannot be used: {redact(str(error))}"
    elif isinstance(error, OSError) and error.errno:
        reason = os.strerror(error.errno)
    message = f"Cannot connect to {login.address}: {reason.rstrip('.')}. {login.hint}"
    return ToolError(message.strip(), step=step, config_key=key)


def _credential_key(login: SSHLogin) -> str:
    """Return the config key of the target's main credential."""
    if login.key:
        return "ssh_key"
    if login.password:
        return "ssh_password"
    return "ssh_agent" if login.agent else "ssh_config"


class _LoginWatch:
    """Logs in once and runs nothing. The connection's keepalives then show whether the machine is there."""

    def __init__(self, login: SSHLogin) -> None:
        self._login = login
        self._connection: asyncssh.SSHClientConnection | None = None

    async def is_up(self) -> bool | None:
        try:
            self._connection = self._connection or await connect(self._login)
        except ToolError as error:
            return False if error.details["step"] in ("name", "port") else None
        return None if self._connection.is_closed() else True

    def close(self) -> None:
        if self._connection:
            self._connection.close()


async def diagnose(login: SSHLogin, report: Report) -> None:
    """Take the SSH steps of `aptl-mcp doctor`: name, port, host key and login."""
    report.watch = _LoginWatch(login)
    await _check_first_hop(login, report)
    await _check_login(login, report)


async def _check_first_hop(login: SSHLogin, report: Report) -> None:
    """Check the name and the port of the jump host, or of the target if there is none."""
    first, prefix = (login.jump, f"{report.block}.jump_host") if login.jump else (login, report.block)
    if not first.ssh_config:  # an ssh_config may replace the name and the port
        keys = {"host_config_key": f"{prefix}.container_ip", "port_config_key": f"{prefix}.ssh_port"}
        await (await reach(report, first.host, first.port, **keys, hint=first.hint)).aclose()


async def _check_login(login: SSHLogin, report: Report) -> None:
    try:
        connection = await connect(login)
    except ToolError as error:
        if host_key_state := error.details.get("host_key"):
            report.note("host key", str(host_key_state))
        step, key = str(error.details["step"]), f"{report.block}.{error.details['config_key']}"
        # An open port may not speak SSH. The failure then replaces the step that passed.
        report.steps[:] = [one for one in report.steps if login.jump or one.step != step]
        raise StepFailedError(step, str(error), key) from None
    async with connection:
        host_key = connection.get_server_host_key()
    pinned = login.host_key_fingerprint or login.known_hosts
    fingerprint = host_key.get_fingerprint() if host_key else "trusted"
    report.note("host key", fingerprint if pinned else f"{fingerprint}, trusted on first use")
    report.note("login", f"as {login.user}")
