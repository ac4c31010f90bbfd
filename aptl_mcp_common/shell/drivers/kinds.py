"""Chooses how to drive a target, by its kind of shell."""

from ...channels.sinks import discard
from ..job import Job
from ..machine import Machine
from .oneshot import OneShot
from .pipe_shell import PipeShell
from .shell import Listeners, Shell
from .terminal_shell import TerminalShell
from .windows_shells import CmdOnPipes, PowerShellOnPipes

_ON_PIPES: dict[str, type[PipeShell]] = {"powershell": PowerShellOnPipes, "cmd": CmdOnPipes}


def new_shell(machine: Machine, listeners: Listeners) -> Shell:
    return _ON_PIPES.get(machine.target.shell, TerminalShell)(machine, listeners)


async def run_once(machine: Machine, job: Job, recording_id: str) -> None:
    """Run a job outside any session. The caller finishes it."""
    if kind := _ON_PIPES.get(machine.target.shell):
        await kind(machine, Listeners(late=discard, terminal=discard)).run_once(job, recording_id)
    else:
        await OneShot(machine, job, recording_id).run()
