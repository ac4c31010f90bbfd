"""What differs between docker, podman and kubectl: their arguments, and how they word a failure."""

import re
import secrets
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from ...errors import ToolError
from ...redaction.secrets import redact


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


@dataclass(frozen=True)
class ExecLogin:
    """An account in a container that is reached with the `exec` command of a local program.

    A subclass for another program overrides `title`, `has_engine`, `locate`, `command_line`,
    `environment` and `config_key`.
    """

    program: str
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

    @property
    def title(self) -> str:
        """How messages refer to the local command."""
        return f"{self.program} exec"

    @property
    def has_engine(self) -> bool:
        """Whether the program can `inspect` the container."""
        return self.program != "kubectl"

    def locate(self) -> str:
        """Return the path of the local program, or raise `ToolError` if it is not on `PATH`."""
        if path := shutil.which(self.program):
            return path
        raise self.unreachable(f"{self.program} is not on the server's PATH.")

    def command_line(self, command: Sequence[str], *, terminal: bool) -> list[str]:
        """Return the whole local command line that runs `command` in the container."""
        flags = ["-i", "-t"] if terminal else ["-i"]
        if self.program == "kubectl":
            flags += [f"--namespace={self.namespace}"] if self.namespace else []
            flags += [f"--container={self.pod_container}"] if self.pod_container else []
            return [self.locate(), "exec", *flags, self.host, "--", *command]
        flags += [f"--user={self.exec_user}"] if self.exec_user else []
        # By default, both programs hold Ctrl-P back, and detach if Ctrl-Q follows.
        if self.program == "podman":
            flags.append("--detach-keys=")
        elif terminal:
            # Docker cannot turn that off. So it gets a rare first key, and a sequence that nobody types.
            flags.append(f"--detach-keys=ctrl-^,{','.join(secrets.token_hex(8))}")
        return [self.locate(), "exec", *flags, self.host, *command]

    def environment(self) -> Mapping[str, str] | None:
        """Return the variables to add to the local program's own."""
        return None

    def config_key(self, key: str) -> str:
        """Return the key that an error names, for a cause that lies in a container's `key`."""
        return key

    def failure(self, printed: str) -> ToolError:
        """Return the error for an exec that ended before anything ran in the container."""
        quoted = f"It printed: {redact(printed).strip()[-500:] or 'nothing'}"
        for pattern, reason, key in _CAUSES:
            if re.search(pattern, printed, re.IGNORECASE):
                return self.unreachable(f"{reason}, so nothing was run. {quoted}", key)
        return self.unreachable(f"{self.title} failed, so nothing was run. {quoted}")

    def unreachable(self, why: str, key: str = "exec") -> ToolError:
        return ToolError(f"Cannot connect to {self.address}: {why}", config_key=self.config_key(key))


def client_complained(printed: str) -> bool:
    """Return whether the program's own stderr holds more than kubectl's report of an exit code."""
    return not re.fullmatch(r"\s*(command terminated with exit code \d+\s*)?", printed)
