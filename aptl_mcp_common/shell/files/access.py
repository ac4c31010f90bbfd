"""Runs a file operation on a target, as a job."""

import asyncio
from collections.abc import Awaitable, Callable

from ...channels.base import Target
from ...channels.recording_ids import fresh_id
from ...errors import ToolError
from ..job import Job
from ..machine import Machine
from ..manager import ShellManager
from .remote import RemoteFiles
from .shell import open_shell_files

_NO_PARTIAL_FILE = "No file is left half written."

FileOperation = Callable[[RemoteFiles], Awaitable[None]]


def start_on_files(
    manager: ShellManager, target: Target, operation: FileOperation, timeout: float, caller: str
) -> Job:
    """Start a file operation, and return its job.

    Being a job gives the operation a single deadline, and time to clean up however it is stopped.
    """

    async def run(machine: Machine, job: Job, recording_id: str) -> None:
        job.start()
        task = asyncio.create_task(_run_operation(machine, operation))
        task.add_done_callback(lambda _: job.changes.notify())
        await job.changes.wait_until(lambda: task.done() or job.stop_reason)
        task.cancel()
        await asyncio.wait([task])
        if task.cancelled():
            message = f"The file operation on {target.address} was stopped: {job.stop_reason}."
            raise ToolError(f"{message} {_NO_PARTIAL_FILE}", **({"timed_out": True} if job.timed_out else {}))
        task.result()

    return manager.start(target, Job("(a file operation)", timeout), fresh_id("files"), caller, run)


async def _run_operation(machine: Machine, operation: FileOperation) -> None:
    try:
        async with machine.transport.open_files(fallback=lambda: open_shell_files(machine)) as files:
            await operation(RemoteFiles(files, await files.home()))
    except ConnectionError:
        raise ToolError(
            f"The connection to {machine.target.address} was lost. {_NO_PARTIAL_FILE} "
            "The next call reconnects."
        ) from None
