"""The `containers` block: machines that are reached over SSH."""

import codecs
import re
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationInfo

from .base import Blank, Block, Deferred, LocalPath, Secret

ShellName = Literal["bash", "sh", "powershell", "cmd"]
Port = Annotated[int, Field(ge=1, le=65535)]
Name = Annotated[str, Field(min_length=1)]
Fingerprint = Annotated[str, Field(pattern=r"^SHA256:[A-Za-z0-9+/]{43}=?$")]
OptionalPath = Deferred[Annotated[LocalPath | None, Blank]]
OptionalSecret = Deferred[Annotated[Secret | None, Blank]]

# This holds the sequences with which some encodings, such as UTF-7 and ISO-2022, switch away from ASCII.
_ASCII_SAMPLE = bytes(range(128)).decode() + "\\u0041 +AEE- ~{ \x1b$B"


def code_page_of(encoding: str) -> int:
    """Return the number of the Windows code page for an encoding."""
    if encoding == "utf-8":
        return 65001
    if re.fullmatch("cp[0-9]+", encoding):
        with suppress(LookupError):
            codecs.lookup(encoding)
            return int(encoding[2:])
    raise ValueError(f"must be utf-8 or a code page such as cp437, not {encoding!r}")


def _known_encoding(text: str, info: ValidationInfo) -> str:
    """Return the encoding's name. It must leave ASCII as it is, since shells and our markers rely on that."""
    name = text.lower()
    if info.data.get("shell") == "cmd":
        code_page_of(name)
    with suppress(LookupError, ValueError):
        if re.fullmatch("cp[0-9]+", name) and code_page_of(name):
            return name
        if (
            _ASCII_SAMPLE.encode(name) == _ASCII_SAMPLE.encode()
            and _ASCII_SAMPLE.encode().decode(name) == _ASCII_SAMPLE
        ):
            return "utf-8" if codecs.lookup(name).name == "utf-8" else name
    raise ValueError(
        f"must be an encoding that extends ASCII, such as utf-8, gbk, latin-1 or cp437, not {text!r}"
    )


def _bare_host(host: str) -> str:
    if host.startswith("[") and host.endswith("]"):  # as URLs write an IPv6 address
        host = host[1:-1]
    if not host or re.search(r"[][@/\s]", host) or host.count(":") == 1:  # an IPv6 address has several colons
        raise ValueError("should be an address or a host name alone, with no user, port or prefix length")
    return host


class Login(Block):
    """The address of an SSH server, the credentials to log in with, and the host key to expect."""

    container_ip: Deferred[Annotated[Name, AfterValidator(_bare_host)]]
    """The IP address or host name."""
    ssh_port: Deferred[Port] = 22
    ssh_user: Deferred[Name]
    ssh_key: OptionalPath = None
    """The file that holds the private key."""
    ssh_key_passphrase: OptionalSecret = None
    ssh_password: OptionalSecret = None
    ssh_agent: Deferred[bool] = False
    """Whether to log in with the keys of the SSH agent at `SSH_AUTH_SOCK`."""
    ssh_config: OptionalPath = None
    """An OpenSSH client config to read, such as `~/.ssh/config`. By default, no such file is read."""
    host_key_fingerprint: Deferred[Annotated[Fingerprint | None, Blank]] = None
    """Trust only this host key, written as `ssh-keygen -l` prints it."""
    known_hosts: OptionalPath = None
    """Trust only the host keys in this file. Without it or a fingerprint, a key is trusted on first use."""


class Container(Login):
    """One machine of the lab, in which agents run commands."""

    container_name: str = ""
    """Ignored."""
    enabled: Deferred[bool] = True
    """If false, a call to this container fails and says that it is switched off."""
    shell: Deferred[ShellName] = "bash"
    """The language of commands. A zsh login is kept for `bash`, and a dash, ash or bash login for `sh`."""
    encoding: Deferred[Annotated[str, AfterValidator(_known_encoding)]] = "utf-8"
    """What programs print in, such as `gbk`. cmd needs a code page, such as `cp437`. Not for PowerShell."""
    jump_host: Login | None = None
    """An SSH server to connect through, as with OpenSSH's `ProxyJump`."""
    terminal_columns: int = Field(200, ge=20, le=10_000)
    terminal_rows: int = Field(50, ge=5, le=1000)
    max_wait: Deferred[Annotated[int, Field(ge=1)]] = 50_000
    """Milliseconds until a call replies that its command is still running, before the client times out."""
    transfer_folder: OptionalPath = None
    """The only local folder that files may be uploaded from and downloaded to."""
    connection_hint: str = ""
    """Advice to add to the error when the container cannot be reached."""
    capture_container_name: str | None = None
    """The Docker container in which APTL captures this machine's shells. If set, captures are harvested."""
