"""Opens one SSH connection, and explains why if that fails."""

import asyncio
import os
import socket
from typing import Any

import asyncssh

from ...errors import ToolError
from ...redaction.secrets import redact
from .algorithms import AlgorithmSettings, mismatch_error, read_algorithm_settings
from .credentials import credentials_of, local_path
from .hostkeys import HostKeyCheck
from .internals import fit_reads
from .target import SSHTarget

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


async def connect(target: SSHTarget) -> asyncssh.SSHClientConnection:
    """Connect and log in.

    Raises:
        ToolError: Its details name the `step` that failed and the `config_key` to look at.
    """
    async with credentials_of(target) as credentials:
        tunnel = await _connect_to_jump_host(target.jump) if target.jump else None
        check = HostKeyCheck(target)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                connection = await _log_in(target, credentials, check, tunnel)
        except BaseException as error:
            if tunnel:
                tunnel.abort()
            if isinstance(error, OSError | ValueError | asyncssh.Error):
                raise check.refusal or _connection_error(error, target, check.passed) from None
            raise
        fit_reads(connection)
        return connection


async def _connect_to_jump_host(jump: SSHTarget) -> asyncssh.SSHClientConnection:
    try:
        return await connect(jump)
    except ToolError as error:
        details = error.details | {"config_key": f"jump_host.{error.details['config_key']}"}
        raise ToolError(f"At the jump host: {error}", **details) from None


async def _log_in(
    target: SSHTarget,
    credentials: dict[str, Any],
    check: HostKeyCheck,
    tunnel: asyncssh.SSHClientConnection | None,
) -> asyncssh.SSHClientConnection:
    settings = AlgorithmSettings()
    if target.ssh_config:
        settings = await asyncio.to_thread(read_algorithm_settings, target)
    while True:
        try:
            return await asyncssh.connect(
                target.host,
                # An ssh_config may choose the port, unless the target has one other than 22.
                () if target.ssh_config and target.port == 22 else target.port,
                username=target.user,
                config=[local_path(target.ssh_config)] if target.ssh_config else None,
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


def _connection_error(error: Exception, target: SSHTarget, host_is_trusted: bool) -> ToolError:
    if mismatch := mismatch_error(error, target):
        return mismatch
    # When a client has offered too many keys, sshd reports a protocol error instead of a denial.
    too_many_keys = host_is_trusted and isinstance(error, asyncssh.ProtocolError)
    if too_many_keys or isinstance(error, asyncssh.PermissionDenied):
        why = f" ({redact(str(error))})" if too_many_keys else ""
        key = _credential_key(target)
        message = f"{target.address} refused the login of {target.user}{why}. Check ssh_user and {key}."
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
    elif target.ssh_config and isinstance(error, ValueError | FileNotFoundError | IsADirectoryError):
        step, key, reason = "login", "ssh_config", f"its ssh_config cannot be used: {redact(str(error))}"
    elif isinstance(error, OSError) and error.errno:
        reason = os.strerror(error.errno)
    message = f"Cannot connect to {target.address}: {reason.rstrip('.')}. {target.hint}"
    return ToolError(message.strip(), step=step, config_key=key)


def _credential_key(target: SSHTarget) -> str:
    """Return the config key of the target's main credential."""
    if target.key:
        return "ssh_key"
    if target.password:
        return "ssh_password"
    return "ssh_agent" if target.agent else "ssh_config"
