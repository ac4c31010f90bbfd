"""What the commands and sessions on one target share."""

from ..channels.ssh.pool import ConnectionPool
from ..channels.ssh.target import SSHTarget
from .drivers.processes import RemoteProcesses


class Machine:
    def __init__(self, target: SSHTarget) -> None:
        self.target = target
        self.pool = ConnectionPool(target)
        self.processes = RemoteProcesses(self.pool)

    @property
    def is_posix(self) -> bool:
        return self.target.shell in ("bash", "sh")
