"""The `containers` block: machines that are reached over SSH, or with `docker exec` and its like."""

import codecs
import os
import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticKnownError

from ..errors import Problem, ToolError
from .base import Blank, Block, Deferred, LocalPath, Secret
from .problems import Place, raise_conflicts
from .typed import ByType, TypedBlock
from .variables import Unset

ShellName = Literal["bash", "sh", "powershell", "cmd"]
ExecProgram = Literal["docker", "podman", "kubectl"]
Port = Annotated[int, Field(ge=1, le=65535)]
Name = Annotated[str, Field(min_length=1)]
Fingerprint = Annotated[str, Field(pattern=r"^SHA256:[A-Za-z0-9+/]{43}=?$")]
OptionalName = Deferred[Annotated[str | None, Blank]]
OptionalPath = Deferred[Annotated[LocalPath | None, Blank]]
OptionalSecret = Deferred[Annotated[Secret | None, Blank]]

# A name never starts with a dash, which would make it an option. Nor does it hold a slash: kubectl would
# take `deployment/web` for any of several pods, and a signal could go to another one than its command did.
_EXEC_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_EXEC_USER = re.compile(r"\w[\w.$-]*(:\w[\w.-]*)?", re.ASCII)
_NO_PROGRAM = "the channel exec needs the container's exec key, which names the program"
_NOT_A_NAME = "should be a name of letters, digits, _, . and -, that does not start with . or -"

# This holds the sequences with which some encodings, such as UTF-7 and ISO-2022, switch away from ASCII.
_ASCII_SAMPLE = bytes(range(128)).decode() + "\\u0041 +AEE- ~{ \x1b$B"


ENGINE_VARIABLES = {
    "docker": ("DOCKER_HOST", "DOCKER_CONTEXT"),
    "podman": ("CONTAINER_HOST", "CONTAINER_CONNECTION"),
    "kubectl": ("KUBECONFIG",),
}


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


Host = Deferred[Annotated[Name, AfterValidator(_bare_host)]]


class _Absent(str):
    """The empty value of a key that the config leaves out."""


class Login(Block):
    """The address of an SSH server, the credentials to log in with, and the host key to expect."""

    container_ip: Host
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


class ChannelType(TypedBlock):
    """A way to reach a machine. Its fields are the keys of a container's `channel` block."""

    extension_kind = "channel"
    needs_posix: ClassVar[bool] = False
    """Whether it needs /bin/sh on the machine, which rules out cmd."""

    @abstractmethod
    def target(self, container: "Container") -> Any:
        """Return the container's `Target`. All of its variables are set."""


def _is_ssh(program: object, channel: ChannelType | None) -> bool:
    return not program and (channel is None or channel.type == "ssh")


class ExecAccess(Block):
    """The keys that reach a container through a local program or a plug-in, instead of SSH."""

    exec: Deferred[Annotated[ExecProgram | None, Blank]] = None
    """Reach the container with this program's `exec` command instead of SSH. It then needs no sshd."""
    container_name: Deferred[str] = ""
    """For `exec`: the container's name, or with kubectl the pod's."""
    exec_user: OptionalName = None
    """For docker and podman: the account to run as. The default is `ssh_user`, or the container's own."""
    namespace: OptionalName = None
    """For kubectl: the pod's namespace, if not that of the current context."""
    pod_container: OptionalName = None
    """For kubectl: which container of the pod, if not its default one."""
    channel: Annotated[ChannelType, ByType()] | None = None
    """A plug-in's way to reach the machine, as its `type` and its own keys. It takes SSH's place."""

    @model_validator(mode="after")
    def _check_exec_keys(self) -> Self:
        if isinstance(self.exec, Unset):
            return self
        if self.channel and bool(self.exec) != (self.channel.type == "exec"):
            fault = "exec and channel name different ways in, so remove one" if self.exec else _NO_PROGRAM
            raise_conflicts([(("channel",), fault)])
        if self.exec:
            raise_conflicts(self._exec_conflicts())
        return self

    def _exec_conflicts(self) -> Iterator[tuple[Place, str]]:
        if not self.container_name:
            yield ("container_name",), "exec needs a container_name"
        unusable = ("exec_user",) if self.exec == "kubectl" else ("namespace", "pod_container")
        for key in ("container_name", "exec_user", "namespace", "pod_container"):
            value = getattr(self, key)
            pattern = _EXEC_USER if key == "exec_user" else _EXEC_NAME
            if value and key in unusable:
                yield (key,), f"{self.exec} exec has no such setting, so remove it"
            elif value and not isinstance(value, Unset) and not pattern.fullmatch(value):
                yield (key,), _NOT_A_NAME


class Container(Login, ExecAccess):
    """One machine of the lab, in which agents run commands."""

    model_config = ConfigDict(
        json_schema_extra={
            "if": {"required": ["exec"]},
            "then": {"required": ["container_name"]},
            "else": {"anyOf": [{"required": ["container_ip", "ssh_user"]}, {"required": ["channel"]}]},
        }
    )

    container_ip: Host = Field(default_factory=_Absent, validate_default=True)
    """The IP address or host name. It is required for SSH."""
    ssh_user: Deferred[Name] = Field(default_factory=_Absent, validate_default=True)
    """The account to log in to. It is required for SSH."""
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
    """Advice to add to the error when the container cannot be reached over SSH."""
    capture_container_name: str | None = None
    """The Docker container in which APTL captures this machine's SSH shells. If set, they are harvested."""

    @field_validator("container_ip", "ssh_user", mode="wrap")
    @classmethod
    def _required_for_ssh(
        cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        if not isinstance(value, _Absent):
            return validate(value)
        if "channel" in info.data and _is_ssh(info.data.get("exec", "invalid"), info.data["channel"]):
            raise PydanticKnownError("missing")
        return ""

    @field_validator("shell")
    @classmethod
    def _no_cmd_with_exec(cls, shell: ShellName, info: ValidationInfo) -> ShellName:
        if shell == "cmd" and info.data.get("exec"):
            raise ValueError("cannot be cmd with exec, which needs /bin/sh in the container")
        if shell == "cmd" and (channel := info.data.get("channel")) and channel.needs_posix:
            raise ValueError(f"cannot be cmd with the channel {channel.type}, which needs /bin/sh")
        return shell

    @field_validator("capture_container_name")
    @classmethod
    def _no_captures_with_exec(cls, name: str | None, info: ValidationInfo) -> str | None:
        """APTL captures shells through the container's sshd, so without SSH there is nothing to harvest."""
        return name if _is_ssh(info.data.get("exec"), info.data.get("channel")) else None

    @model_validator(mode="after")
    def _try_channel(self) -> Self:
        """Find out now if the channel cannot name its machine, as even a list of the tools needs that."""
        try:
            if self.channel and not any(self._unset_texts("")):
                self.channel.target(self)
        except ToolError as error:
            raise_conflicts([(("channel",), str(error))])
        return self

    @property
    def over_ssh(self) -> bool:
        return _is_ssh(self.exec, self.channel)

    def _exec_conflicts(self) -> Iterator[tuple[Place, str]]:
        yield from super()._exec_conflicts()
        user = self.ssh_user if self._execs_as_ssh_user else ""
        if user and not isinstance(user, Unset) and not _EXEC_USER.fullmatch(user):
            yield ("ssh_user",), _NOT_A_NAME

    @property
    def _execs_as_ssh_user(self) -> bool:
        return bool(self.exec) and self.exec != "kubectl" and not self.exec_user

    def _unset_texts(self, prefix: str) -> Iterator[tuple[str, Unset]]:
        """Leave out the keys of the ways in that are not used."""
        unused = set() if self.over_ssh else {*Login.model_fields, "jump_host"}
        if not self.exec:
            unused |= ExecAccess.model_fields.keys() - {"channel"}
        if self._execs_as_ssh_user:
            unused.discard("ssh_user")
        for key, text in super()._unset_texts(prefix):
            if key.removeprefix(prefix).partition(".")[0] not in unused:
                yield key, text


def unseen_engines(
    label: str, containers: Mapping[str, Container], values: Mapping[str, str]
) -> Iterator[Problem]:
    """Yield a problem for each such variable that the program would not see, as it would go elsewhere."""
    for name, container in containers.items():
        for variable in ENGINE_VARIABLES.get(container.exec or "", ()) if container.enabled else ():
            if values.get(variable, "") not in ("", os.environ.get(variable)):
                fault = (
                    f"{variable} is set in a file or for one caller, where {container.exec} does not see it. "
                    f"Set it in the server's own environment, as with `export {variable}=...`, or remove it."
                )
                yield Problem(label, fault, f"containers.{name}.exec")
