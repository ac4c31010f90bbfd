"""Chooses the driver for a target's kind of shell."""

from abc import ABC, abstractmethod

from ...channels.base import discard
from ..job import Job
from ..machine import Machine
from .base import OutputSinks, Shell
from .oneshot import OneShot
from .pipe_shell import CmdOnPipes, PipeShell, PowerShellOnPipes
from .terminal_shell import TerminalShell

_PIPE_DRIVERS: dict[str, type[PipeShell]] = {"powershell": PowerShellOnPipes, "cmd": CmdOnPipes}


class OwnDrivers(ABC):
    """A mixin for a transport that runs POSIX shells in a way of its own."""

    @abstractmethod
    def new_shell(self, machine: Machine, sinks: OutputSinks) -> Shell:
        """Return a shell for a session. It is not yet started."""

    @abstractmethod
    async def run_once(self, machine: Machine, job: Job, recording_id: str) -> None:
        """Run a job in a shell of its own."""


def new_shell(machine: Machine, sinks: OutputSinks) -> Shell:
    """Return a shell for a session. It is not yet started."""
    if machine.is_posix and isinstance(machine.transport, OwnDrivers):
        return machine.transport.new_shell(machine, sinks)
    return _PIPE_DRIVERS.get(machine.target.shell, TerminalShell)(machine, sinks)


async def run_once(machine: Machine, job: Job, recording_id: str) -> None:
    """Run a job in a shell of its own. The caller then calls `job.finish`."""
    if driver := _PIPE_DRIVERS.get(machine.target.shell):
        await driver(machine, OutputSinks(late=discard, terminal=discard)).run_once(job, recording_id)
    elif isinstance(machine.transport, OwnDrivers):
        await machine.transport.run_once(machine, job, recording_id)
    else:
        await OneShot(machine, job, recording_id, through_sh=not machine.login_is_posix).run()
