"""The state that all commands and sessions on one target share."""

from ..channels.base import POSIX_SHELLS, Target
from .drivers.processes import RemoteProcesses


class Machine:
    """A target, with its transport and the means to list and signal its processes."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.transport = target.transport()
        self.processes = RemoteProcesses(self.transport)

    @property
    def is_posix(self) -> bool:
        return self.target.shell in POSIX_SHELLS
