"""The target of the SSH transport: a login, and the shell that it leads to."""

from dataclasses import dataclass, replace

from ...config.containers import Container, Login, ShellName
from ..base import Transport
from .login import SSHLogin


@dataclass(frozen=True, kw_only=True)
class SSHTarget(SSHLogin):
    """An account on a machine that is reached over SSH. Only the credentials given here are tried."""

    shell: ShellName = "bash"
    encoding: str = "utf-8"
    """The text encoding of commands and their output. PowerShell always uses UTF-8."""
    columns: int = 200
    rows: int = 50

    def describe(self) -> dict[str, str | int]:
        return {"target_ip": self.host, "ssh_user": self.user, "ssh_port": self.port}

    def transport(self) -> Transport:
        # asyncssh is slow to import, and listing tools does not need it.
        from .transport import SSHTransport

        return SSHTransport(self, login=self)


def ssh_target_of(container: Container) -> SSHTarget:
    hint = container.connection_hint
    return replace(
        _target_of_login(container),
        jump=replace(_target_of_login(container.jump_host), hint=hint) if container.jump_host else None,
        shell=container.shell,
        encoding=container.encoding,
        columns=container.terminal_columns,
        rows=container.terminal_rows,
        hint=hint,
    )


def _target_of_login(login: Login) -> SSHTarget:
    return SSHTarget(
        login.container_ip,
        login.ssh_user,
        port=login.ssh_port,
        key=login.ssh_key,
        passphrase=login.ssh_key_passphrase.get_secret_value() if login.ssh_key_passphrase else None,
        password=login.ssh_password.get_secret_value() if login.ssh_password else None,
        agent=login.ssh_agent,
        host_key_fingerprint=login.host_key_fingerprint,
        known_hosts=login.known_hosts,
        ssh_config=login.ssh_config,
    )
