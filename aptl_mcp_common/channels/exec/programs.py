"""What differs between docker, podman and kubectl: their arguments, and how they word a failure."""

import re
import secrets
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import ToolError
from ...redaction.secrets import redact
from .target import ExecTarget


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


def locate(target: ExecTarget) -> str:
    """Return the path of the target's local program, or raise `ToolError` if it is not on `PATH`."""
    if path := shutil.which(target.program):
        return path
    raise unreachable(target, f"{target.program} is not on the server's PATH.")


def exec_arguments(target: ExecTarget, command: Sequence[str], *, terminal: bool) -> list[str]:
    """Return the whole local command line that runs `command` in the container."""
    flags = ["-i", "-t"] if terminal else ["-i"]
    if target.program == "kubectl":
        flags += [f"--namespace={target.namespace}"] if target.namespace else []
        flags += [f"--container={target.pod_container}"] if target.pod_container else []
        return [locate(target), "exec", *flags, target.host, "--", *command]
    flags += [f"--user={target.exec_user}"] if target.exec_user else []
    # By default, both programs hold Ctrl-P back, and detach if Ctrl-Q follows.
    if target.program == "podman":
        flags.append("--detach-keys=")
    elif terminal:
        # Docker cannot turn that off. So it gets a rare first key, and a sequence that nobody types.
        flags.append(f"--detach-keys=ctrl-^,{','.join(secrets.token_hex(8))}")
    return [locate(target), "exec", *flags, target.host, *command]


def exec_error(target: ExecTarget, printed: str) -> ToolError:
    """Return the error for an exec that ended before anything ran in the container."""
    quoted = f"It printed: {redact(printed).strip()[-500:] or 'nothing'}"
    for pattern, reason, key in _CAUSES:
        if re.search(pattern, printed, re.IGNORECASE):
            return unreachable(target, f"{reason}, so nothing was run. {quoted}", key)
    return unreachable(target, f"{target.program} exec failed, so nothing was run. {quoted}")


def unreachable(target: ExecTarget, why: str, config_key: str = "exec") -> ToolError:
    return ToolError(f"Cannot connect to {target.address}: {why}", config_key=config_key)


def client_complained(printed: str) -> bool:
    """Return whether the program's own stderr holds more than kubectl's report of an exit code."""
    return not re.fullmatch(r"\s*(command terminated with exit code \d+\s*)?", printed)
