"""What differs between docker, podman and kubectl: their arguments, and how they word a failure."""

import re
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from ...config.containers import ExecProgram
from ...errors import ToolError
from ...redaction.secrets import redact


@dataclass(frozen=True)
class ExecLogin:
    """An account in a container that is reached with the `exec` command of a local program."""

    program: ExecProgram
    host: str
    """The name of the container, or with kubectl that of the pod."""
    _: KW_ONLY
    exec_user: str | None = None
    """The account to run as, if not the container's own."""
    namespace: str | None = None
    pod_container: str | None = None

    @property
    def address(self) -> str:
        """`PROGRAM://NAME`, followed by `.NAMESPACE` and `/CONTAINER` if they are given."""
        namespace = f".{self.namespace}" if self.namespace else ""
        container = f"/{self.pod_container}" if self.pod_container else ""
        return f"{self.program}://{self.host}{namespace}{container}"


class _Cause(NamedTuple):
    """A reason why an exec fails, and how to recognise it in what the program printed."""

    pattern: str
    reason: str
    config_key: str


# The programs reserve no exit code for their own failures, so only their words tell the causes apart.
_CAUSES = [
    _Cause(
        r"no such container|no container with name|\(NotFound\): pods",
        "the container does not exist",
        "container_name",
    ),
    _Cause(r"\(NotFound\): namespaces", "the namespace does not exist", "namespace"),
    _Cause("is not valid for pod|not found in pod", "the pod has no such container", "pod_container"),
    _Cause(
        r"container \S+ is (not running|paused|restarting)|container state improper|in a completed pod"
        "|container not found|does not have a host assigned",
        "the container is not running",
        "container_name",
    ),
    _Cause("unable to find (user|group)", "the container has no such user", "exec_user"),
    _Cause("/bin/sh.*no such file", "the container has no /bin/sh", "container_name"),
]


def locate(login: ExecLogin) -> str:
    """Return the path of the target's local program, or raise `ToolError` if it is not on `PATH`."""
    if path := shutil.which(login.program):
        return path
    raise unreachable(login, f"{login.program} is not on the server's PATH.")


def exec_arguments(login: ExecLogin, command: Sequence[str], *, terminal: bool) -> list[str]:
    """Return the whole local command line that runs `command` in the container."""
    flags = ["-i", "-t"] if terminal else ["-i"]
    if login.program == "kubectl":
        flags += [f"--namespace={login.namespace}"] if login.namespace else []
        flags += [f"--container={login.pod_container}"] if login.pod_container else []
        return [locate(login), "exec", *flags, login.host, "--", *command]
    flags += [f"--user={login.exec_user}"] if login.exec_user else []
    # By default, both programs hold Ctrl-P back, and detach if Ctrl-Q follows.
    if login.program == "podman":
        flags.append("--detach-keys=")
    elif terminal:
        # Docker cannot turn that off. So it gets a rare first key, and a sequence that nobody types.
        flags.append(f"--detach-keys=ctrl-^,{','.join(secrets.token_hex(8))}")
    return [locate(login), "exec", *flags, login.host, *command]


def exec_error(login: ExecLogin, printed: str) -> ToolError:
    """Return the error for an exec that ended before anything ran in the container."""
    quoted = f"It printed: {redact(printed).strip()[-500:] or 'nothing'}"
    for pattern, reason, key in _CAUSES:
        if re.search(pattern, printed, re.IGNORECASE):
            return unreachable(login, f"{reason}, so nothing was run. {quoted}", key)
    return unreachable(login, f"{login.program} exec failed, so nothing was run. {quoted}")


def unreachable(login: ExecLogin, why: str, config_key: str = "exec") -> ToolError:
    return ToolError(f"Cannot connect to {login.address}: {why}", config_key=config_key)


def client_complained(printed: str) -> bool:
    """Return whether the program's own stderr holds more than kubectl's report of an exit code."""
    return not re.fullmatch(r"\s*(command terminated with exit code \d+\s*)?", printed)
