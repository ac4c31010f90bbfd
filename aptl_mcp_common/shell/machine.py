"""The state that all commands and sessions on one target share."""

from ..channels.base import POSIX_SHELLS, Target
from .processes.ending import Leftovers, RemoteProcesses
from .processes.recovery import Recovery, Report


class Machine:
    """A target, with its transport and the means to list and signal its processes."""

    def __init__(self, target: Target, report: Report = lambda outcome: None) -> None:
        self.target = target
        self.transport = target.transport()
        self.processes = RemoteProcesses(self.transport)
        self.leftovers = Leftovers(self.processes)
        self.journal = self.processes.journal
        self.recovery = Recovery(target, self.processes, report)
        self.login_is_posix = True
        """Whether the login shell understands POSIX command lines. We assume so until one fails."""

    async def close(self) -> None:
        self.processes.close()
        await self.transport.close()

    @property
    def is_posix(self) -> bool:
        return self.target.shell in POSIX_SHELLS
