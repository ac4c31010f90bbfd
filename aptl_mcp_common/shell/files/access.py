"""Runs work on a target's files, by the way that the target allows."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from weakref import WeakKeyDictionary

import asyncssh

from ...channels.filesystem import Disk
from ...channels.ssh.recording_ids import fresh_id
from ...channels.ssh.sftp import sftp_disk, speaks_sftp
from ...channels.ssh.target import SSHTarget
from ...errors import ToolError
from ..job import Job
from ..machine import Machine
from ..manager import SSHConnectionManager
from .remote import RemoteFiles
from .shell import shell_disk

_SFTP_PATIENCE = 2  # a slow server then merely gets the shell's way
_WHOLE = "No file is left half written."

Work = Callable[[RemoteFiles], Awaitable[None]]

_has_sftp: WeakKeyDictionary[Machine, bool] = WeakKeyDictionary()
_asking: WeakKeyDictionary[Machine, asyncio.Lock] = WeakKeyDictionary()


def start_on_files(
    manager: SSHConnectionManager, target: SSHTarget, work: Work, timeout: float, caller: str
) -> Job:
    """As a job, the work has one deadline, and gets to tidy up however it is stopped."""

    async def run(machine: Machine, job: Job, recording_id: str) -> None:
        job.start()
        working = asyncio.create_task(_work_on(machine, work))
        working.add_done_callback(lambda _: job.changes.announce())
        await job.changes.until(lambda: working.done() or job.stop_reason)
        working.cancel()
        await asyncio.wait([working])
        if working.cancelled():
            reason = f"The work on {target.address} was stopped: {job.stop_reason}. {_WHOLE}"
            raise ToolError(reason, **({"timed_out": True} if job.timed_out else {}))
        working.result()

    return manager.start(target, Job("(a file operation)", timeout), fresh_id("files"), caller, run)


async def _work_on(machine: Machine, work: Work) -> None:
    try:
        async with AsyncExitStack() as stack:
            disk = await _open(machine, stack)
            await work(RemoteFiles(disk, await disk.home()))
    except asyncssh.ChannelOpenError as refusal:
        raise ToolError(f"{machine.target.address} refused a channel for SFTP: {refusal.reason}.") from None
    except (ConnectionError, asyncssh.Error):
        raise ToolError(
            f"The connection to {machine.target.address} was lost. {_WHOLE} The next call reconnects."
        ) from None


async def _open(machine: Machine, stack: AsyncExitStack) -> Disk:
    try:
        disk = await _over_sftp(machine, stack)
        if not (disk or machine.is_posix):
            raise ToolError(
                f"{machine.target.address} offers no SFTP, which files on a {machine.target.shell} target "
                "need. The operator enables the sftp subsystem in its sshd_config."
            )
        return disk or await stack.enter_async_context(shell_disk(machine.pool))
    except BaseException:
        _has_sftp.pop(machine, None)  # the machine may have been rebuilt
        raise


async def _over_sftp(machine: Machine, stack: AsyncExitStack) -> Disk | None:
    try:
        async with _asking.setdefault(machine, asyncio.Lock()):
            if machine not in _has_sftp:
                patience = _SFTP_PATIENCE if machine.is_posix else None
                _has_sftp[machine] = await speaks_sftp(machine.pool, patience)
        return await stack.enter_async_context(sftp_disk(machine.pool)) if _has_sftp[machine] else None
    except (asyncssh.Error, ConnectionError):
        # The connection is full or stale, or SFTP is gone. The pool finds room for a shell in any case.
        _has_sftp.pop(machine, None)
        if machine.is_posix:
            return None
        raise
