"""Where to connect, and how to log in."""

from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike

from ...config.containers import Container, Login, ShellName
from ...redaction.secrets import ALL_SECRETS

FilePath = str | PathLike[str]


@dataclass(frozen=True)
class SSHTarget:
    """One account on one machine. Only the credentials that it names are tried."""

    host: str
    user: str
    _: KW_ONLY
    port: int = 22
    key: FilePath | None = None
    passphrase: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    agent: bool = False
    """Offer the keys of the agent at `SSH_AUTH_SOCK`."""
    jump: "SSHTarget | None" = None
    host_key_fingerprint: str | None = None
    known_hosts: FilePath | None = None
    """Trust only the keys in this file. Without it or a fingerprint, the first key seen is kept."""
    ssh_config: FilePath | None = None
    shell: ShellName = "bash"
    encoding: str = "utf-8"
    """How cmd and its programs encode text."""
    columns: int = 200
    rows: int = 50
    hint: str = ""
    """Advice to add to the error when the machine cannot be reached."""

    def __post_init__(self) -> None:
        for secret in filter(None, (self.passphrase, self.password)):
            ALL_SECRETS.add(secret)

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def target_of(container: Container) -> SSHTarget:
    container.require_variables()
    hint = container.connection_hint
    return replace(
        _login_of(container),
        jump=replace(_login_of(container.jump_host), hint=hint) if container.jump_host else None,
        shell=container.shell,
        encoding=container.encoding,
        columns=container.terminal_columns,
        rows=container.terminal_rows,
        hint=hint,
    )


def _login_of(login: Login) -> SSHTarget:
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
