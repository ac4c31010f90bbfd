"""Where to connect over SSH, and how to log in."""

from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from os import PathLike
from typing import ClassVar

from ...redaction.secrets import Secrets

FilePath = str | PathLike[str]


@dataclass(frozen=True)
class SSHLogin:
    """An account on a machine, and the way to log in. Only the credentials given here are tried."""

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
    jump: "SSHLogin | None" = None
    """A jump host to connect through."""
    host_key_fingerprint: str | None = None
    """Trust only this host key, written as `ssh-keygen -l` prints it."""
    known_hosts: FilePath | None = None
    """Trust only the host keys in this file. With neither this nor a fingerprint, trust on first use."""
    ssh_config: FilePath | None = None
    """An OpenSSH client config to read."""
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
