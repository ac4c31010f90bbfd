"""Copies the captures that APTL's sidecar container made of our shells into APTL's run folders."""

import asyncio
import os
import shutil
import subprocess
from collections import deque
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..channels.recording_ids import Recording
from ..concurrency.waiting import in_background
from ..files.writing import make_private_folder
from ..logs import logger
from ..record.trace_context import trace_context_path

COPY_SECONDS = 60.0
EXIT_SECONDS = 10.0
MAX_WAITING = 1000
_SHELL_CLOSE_SECONDS = 1.0
_CAPTURES = "/var/log/aptl/captures"
_WHOLE_CONTAINER_CAPTURES = {"_audit": "audit", "_proc-acct": "proc-acct"}
RUN_WITHOUT_TRACE = "_unbound"
NOT_HARVESTED = "The capture %s was not harvested from %s: %r"


class Harvester:
    """Harvests captures with `docker cp`, one at a time and in the background. A failure is only logged."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[str, Recording]] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._watchers: set[asyncio.Task[None]] = set()

    def add(self, container: str, recordings: Iterable[Recording]) -> None:
        """Queue the captures of shells that have ended."""
        for recording in recordings:
            if len(self._waiting) < MAX_WAITING:
                self._waiting.append((container, recording))
            else:
                logger.warning("The capture %s stays in %s: too many are waiting.", recording.id, container)
        if self._waiting and (not self._worker or self._worker.done()):
            self._worker = in_background(self._run())

    def add_after(self, end: Awaitable[None], container: str, recordings: list[Recording]) -> None:
        """Queue the captures that are in the list once `end` is done."""

        async def watch() -> None:
            await end
            self.add(container, recordings)

        watcher = in_background(watch())
        self._watchers.add(watcher)
        watcher.add_done_callback(self._watchers.discard)

    async def close(self) -> None:
        """Give the harvests of the shells that have ended `EXIT_SECONDS` to finish, and then stop them."""
        if self._watchers:
            await asyncio.wait(self._watchers, timeout=_SHELL_CLOSE_SECONDS)
        if not self._worker:
            return
        await asyncio.wait([self._worker], timeout=EXIT_SECONDS)
        if self._worker.cancel():
            await asyncio.wait([self._worker])
            logger.warning("%d captures were not harvested before the exit.", len(self._waiting))
            self._waiting.clear()

    async def _run(self) -> None:
        while self._waiting:
            container, recording = self._waiting[0]
            try:
                await self._harvest(container, recording)
            except OSError as error:
                logger.warning(NOT_HARVESTED, recording.id, container, str(error))
            self._waiting.popleft()

    async def _harvest(self, container: str, recording: Recording) -> None:
        run = recording.run_id or RUN_WITHOUT_TRACE
        folder = trace_context_path().absolute().parent / "runs" / run / "kali-side" / recording.id
        make_private_folder(folder)
        try:
            failure = await copy_captures(container, f"{run}/{recording.id}", folder)
            # Later versions of APTL keep the captures one folder deeper.
            if failure and await copy_captures(container, f"{run}/sessions/{recording.id}", folder):
                logger.warning(NOT_HARVESTED, recording.id, container, failure.complaint)
            whole_container = folder / "_global"
            if not _holds_link(whole_container):
                make_private_folder(whole_container)
                for source, name in _WHOLE_CONTAINER_CAPTURES.items():
                    await copy_captures(container, source, whole_container / name)  # a lab may lack these
        finally:
            await asyncio.to_thread(make_private, folder)


class DockerFailure(NamedTuple):
    """How a command of `docker` failed."""

    exit_code: int
    complaint: str


async def copy_captures(container: str, source: str, destination: Path) -> DockerFailure | None:
    """Copy the content of a folder of captures, as `run_docker` does it."""
    return await run_docker("cp", f"{container}:{_CAPTURES}/{source}/.", destination)


async def run_docker(*arguments: str | Path) -> DockerFailure | None:
    """Run a command of `docker`, and return the failure if there is one.

    Raises:
        OSError: Docker cannot be started, or takes too long.
    """
    docker = os.environ.get("APTL_DOCKER_BIN") or shutil.which("docker") or "docker"
    process = await asyncio.create_subprocess_exec(
        *(docker, *arguments),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,  # a signal that asks our process group to stop must not cut a copy short
    )
    try:
        _, errors = await asyncio.wait_for(process.communicate(), COPY_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"docker took more than {COPY_SECONDS:g} s") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if not process.returncode:
        return None
    complaint = errors.decode(errors="replace").strip()[:500]
    return DockerFailure(process.returncode, complaint or f"exit code {process.returncode}")


def _holds_link(folder: Path) -> bool:
    """Tell whether a capture put a symbolic link where the next copies go, which could lead anywhere."""
    return any(
        one.is_symlink() for one in (folder, *map(folder.joinpath, _WHOLE_CONTAINER_CAPTURES.values()))
    )


def make_private(folder: Path) -> None:
    """Let only the owner read a folder and all that it holds."""
    folder.chmod(0o700)
    for parent, folders, files in os.walk(folder):
        for mode, names in ((0o700, folders), (0o600, files)):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():  # chmod would change the file that it points to
                    path.chmod(mode)
