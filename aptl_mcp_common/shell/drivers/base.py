"""The interface between a session and the shell process that runs its commands."""

import asyncio
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...channels.sinks import Sink
from ...concurrency.waiting import in_background
from ..job import Job
from ..machine import Machine

NO_BASH_NOTE = "bash is not installed there, so commands must be written for sh."
START_TIMEOUT = 20


@dataclass(frozen=True)
class OutputSinks:
    """Where a shell sends output, besides the job that it is running."""

    late: Sink
    """Receives what is printed while no command is running, for example by a background job."""
    terminal: Sink
    """Receives a command's output as a terminal would, with its escape sequences."""


class Shell(ABC):
    """One shell process. It runs one job at a time, and is never restarted."""

    def __init__(self, machine: Machine, sinks: OutputSinks) -> None:
        self._machine = machine
        self._sinks = sinks
        self.folder: str | None = None
        """The working folder after the last command."""
        self.notes: list[str] = []
        """What the caller should know about how the shell was started."""
        self._closing: asyncio.Task[bool] | None = None
        self._closed_at = 0.0

    @property
    @abstractmethod
    def ended(self) -> bool:
        """Whether the shell can run no more commands."""

    @abstractmethod
    async def start(self, recording_id: str, folder: str | None) -> None:
        """Start the shell in `folder`, and wait until it is ready.

        If this fails or is cancelled, the caller must close the shell.
        """

    @abstractmethod
    async def run(self, job: Job) -> None:
        """Run a job until it ends or is stopped, and store its output and exit status in it.

        This calls `job.start`, unless the shell turns out to have ended: then the job is left unstarted.
        """

    @abstractmethod
    def send_input(self, text: str) -> None:
        """Send input to the running command."""

    async def close(self) -> bool:
        """End the shell and its jobs. Return whether they are confirmed to have ended.

        If they are not, a later call tries again.
        """
        self._closed_at = self._closed_at or time.monotonic()
        if not self._closing or (self._closing.done() and not self._closing.result()):
            self._closing = in_background(self._close())
        return await asyncio.shield(self._closing)

    @abstractmethod
    async def _close(self) -> bool:
        """Make one attempt at what `close` does."""
