"""What a session needs from the live shell beneath it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...channels.sinks import Sink
from ..job import Job
from ..machine import Machine

START_TIMEOUT = 20


@dataclass(frozen=True)
class Listeners:
    late: Sink
    """Gets what is printed while no command runs."""
    terminal: Sink
    """Gets a command's output as a terminal would, with its escape sequences."""


class Shell(ABC):
    """One shell process. It runs one job at a time, and is not restarted."""

    def __init__(self, machine: Machine, listeners: Listeners) -> None:
        self._machine = machine
        self._listeners = listeners
        self.folder: str | None = None
        """Where the last command left it."""

    @property
    @abstractmethod
    def ended(self) -> bool:
        """It can run no more commands."""

    @abstractmethod
    async def start(self, recording_id: str, folder: str | None) -> None:
        """Return once it is ready. The caller closes it if this fails or is cancelled."""

    @abstractmethod
    async def run(self, job: Job) -> None:
        """Call `job.start`, run it to its end or until it is stopped, and note its output and status.

        A shell that turns out to have ended returns without starting it.
        """

    @abstractmethod
    def type(self, data: bytes) -> None:
        """Send input to the running command."""

    @abstractmethod
    async def close(self) -> bool:
        """End it and its jobs. Whether that is confirmed."""
