"""The interface between a session and the shell process that runs its commands.

The engine works in UTF-8, and each driver converts from and to the encoding of its target.
"""

import asyncio
import codecs
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

from ...channels.base import Sink
from ...concurrency.waiting import in_background
from ...errors import ToolError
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


class Transcoder:
    """Passes a target's output on to a sink in UTF-8. Bytes that are not valid pass unchanged."""

    def __init__(self, encoding: str, sink: Sink) -> None:
        self._sink = sink
        try:
            decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        except LookupError:
            raise ToolError(f"The encoding {encoding!r} is not known.", config_key="encoding") from None
        self._decoder = None if encoding == "utf-8" else decoder

    def write(self, data: bytes) -> None:
        self._sink(self._decoder.decode(data).encode(errors="surrogateescape") if self._decoder else data)

    def flush(self) -> None:
        """Pass on the bytes of an incomplete last character."""
        if self._decoder:
            self._sink(self._decoder.decode(b"", final=True).encode(errors="surrogateescape"))


def encode_for_target(text: str, encoding: str) -> bytes:
    """Encode text that is about to be sent. Raise `ToolError` if the encoding lacks one of its characters."""
    try:
        return text.encode(encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        reason = f"the config's encoding, {encoding}, has no {text[error.start]!r}"
        raise ToolError(f"Nothing was sent: {reason}.") from None


def as_target_bytes(text: str, encoding: str) -> str:
    """Return text that a POSIX formatter quotes as the bytes that `text` has in the target's encoding.

    Quoting must see bytes, not characters: in GBK or Shift JIS, a character's second byte can be a backslash.
    """
    if encoding == "utf-8":
        return text
    return encode_for_target(text, encoding).decode("ascii", "surrogateescape")
