"""Runs a file operation on a target, as a job."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress

from ...channels.base import Target
from ...channels.recording_ids import fresh_id
from ...concurrency.budgets import Slots
from ...concurrency.waiting import is_paused
from ...errors import ToolError
from ...logs import logger
from ..job import Job, sit_out_pause
from ..machine import Machine
from ..manager import SSHConnectionManager
from .remote import RemoteFiles, path_to_text
from .shell import open_shell_files

# How many seconds the removal of a temporary file may take: first over the channel that wrote it, and
# then over a new one, which may need a new login on a slow link.
_REMOVAL_SECONDS = 3
_RECONNECTED_REMOVAL_SECONDS = 15


class FileOperation:
    """Work on a target's files, and the temporary files that it has made there.

    It runs as a job. That gives it a single deadline, and time to clean up however it is stopped.
    """

    def __init__(
        self, work: Callable[[RemoteFiles], Awaitable[None]], timeout: float, slots: Slots | None
    ) -> None:
        """With `slots`, the work first waits for one of them, within its `timeout`."""
        self.job = Job("(a file operation)", timeout)
        self._work = work
        self._slots = slots
        self._drafts: set[bytes] = set()
        self._was_interrupted = False

    def start(self, manager: SSHConnectionManager, target: Target, caller: str) -> None:
        manager.start(target, self.job, fresh_id("files"), caller, self._run)

    def explain(self, failure: ToolError) -> ToolError:
        """Return the job's failure, with what it has left on the target."""
        if self._drafts:
            left = f" The temporary file {self._draft_names()} may remain: remove it with a command."
        else:
            left = " No file is left half written." if self._was_interrupted else ""
        timed_out = {"timed_out": True} if self.job.timed_out else {}
        return ToolError(f"{failure}{left}", **failure.details | timed_out)

    async def _run(self, machine: Machine, job: Job, recording_id: str) -> None:
        job.start()
        with job.limit_watch.watching():
            task = asyncio.create_task(self._run_work(machine))
        task.add_done_callback(lambda _: job.changes.notify())
        try:
            await job.changes.wait_until(lambda: task.done() or job.stop_reason)
            task.cancel()
            await asyncio.wait([task])
            if self._drafts:
                async with _at_most(_RECONNECTED_REMOVAL_SECONDS), self._open(machine) as files:
                    await files.remove_drafts()
        finally:
            if self._drafts:  # a cancelled call has no reply that could say so
                logger.warning("%s may remain on %s.", ascii(self._draft_names()), machine.target.address)
        if task.cancelled():
            self._was_interrupted = True
            raise ToolError(f"The file operation on {machine.target.address} was stopped: {job.stop_reason}.")
        task.result()

    async def _run_work(self, machine: Machine) -> None:
        for may_retry in (True, False):
            files = None
            try:
                async with self._turn(), self._open(machine) as files:
                    try:
                        return await self._work(files)
                    finally:
                        async with _at_most(_REMOVAL_SECONDS):
                            await files.remove_drafts()
            except ConnectionError:
                # A channel that stayed open from an earlier call may have broken since.
                if not (may_retry and files and not files.has_responded):
                    break
        self._was_interrupted = True
        raise ToolError(f"The connection to {machine.target.address} was lost. The next call reconnects.")

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Wait for a slot, and for the end of any pause. A paused caller holds no slot."""
        while True:
            async with self._slots.one() if self._slots else nullcontext():
                if not is_paused():
                    yield
                    return
            await sit_out_pause(self.job)

    @asynccontextmanager
    async def _open(self, machine: Machine) -> AsyncIterator[RemoteFiles]:
        async with machine.transport.open_files(fallback=lambda: open_shell_files(machine)) as filesystem:
            yield RemoteFiles(filesystem, await filesystem.home(), self._drafts)

    def _draft_names(self) -> str:
        return ", ".join(map(path_to_text, self._drafts))


@asynccontextmanager
async def _at_most(seconds: float) -> AsyncIterator[None]:
    """Limit the time of a clean-up step, and ignore its failure."""
    with suppress(OSError, ToolError):
        async with asyncio.timeout(seconds):
            yield
