"""The target of the SSH transport: where to connect, and how to log in."""

from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import ClassVar

from ...config.containers import Container, Login, ShellName
from ...redaction.secrets import Secrets
from ..base import Transport

FilePath = str | PathLike[str]


@dataclass(frozen=True)
class SSHTarget:
    """An account on a machine that is reached over SSH. Only the credentials given here are tried."""

    host: str
    user: str
    _: KW_ONLY
    port: int = 22
    key: FilePath | None = None
    """The file of a private key."""
    passphrase: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    agent: bool = False
    """Offer the keys of the agent at `SSH_AUTH_SOCK`."""
    jump: "SSHTarget | None" = None
    """A jump host to connect through."""
    host_key_fingerprint: str | None = None
    """Trust only this host key, written as `ssh-keygen -l` prints it."""
    known_hosts: FilePath | None = None
    """Trust only the host keys in this file. With neither this nor a fingerprint, trust on first use."""
    ssh_config: FilePath | None = None
    """An OpenSSH client config to read."""
    shell: ShellName = "bash"
    encoding: str = "utf-8"
    """The text encoding of commands and their output. PowerShell always uses UTF-8."""
    columns: int = 200
    rows: int = 50
    hint: str = ""
    """Advice to add to the error when the machine cannot be reached."""
    has_lasting_host_key: ClassVar[bool] = True
    """If not, there is no key to remember. One that the config names is still required."""

    def __post_init__(self) -> None:
        if self.host.startswith("[") and self.host.endswith("]"):  # as URLs write an IPv6 address
            object.__setattr__(self, "host", self.host[1:-1])

    @cached_property
    def secrets(self) -> Secrets:
        """The passphrase and the password, and those of the jump host."""
        secrets = Secrets(*filter(None, (self.passphrase, self.password)))
        if self.jump:
            secrets.include(self.jump.secrets)
        return secrets

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def route(self) -> str:
        return f"{self.jump.route}/{self.jump.address}" if self.jump else ""

    def describe(self) -> dict[str, str | int]:
        return {"target_ip": self.host, "ssh_user": self.user, "ssh_port": self.port}

    def transport(self) -> Transport:
        # asyncssh is slow to import, and listing tools does not need it.
        from .transport import SSHTransport

        return SSHTransport(self)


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
