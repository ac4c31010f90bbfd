"""The interface between the shell engine and the ways to reach a machine.

A `Target` names an account on a machine, and makes the `Transport` that reaches it. The transport
starts programs there. Each program's input, output and exit status pass through a `Channel`, and the file
tools are built from the few operations of a `FileSystem`.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from ..concurrency.waiting import ChangeNotifier
from ..config.containers import ShellName
from ..diagnostics import Report
from ..redaction.secrets import Secrets
from .recording_ids import reserve_recording_id

Sink = Callable[[bytes], None]
"""Receives a stream of bytes, piece by piece."""
MAX_FILE_BYTES = 4 * 2**30
MAX_ENTRIES = 100_000
NO_REASON_GIVEN = "the target gave no reason. Its disk may be full or read-only"
POSIX_SHELLS = ("bash", "sh")


def discard(data: bytes) -> None:
    """A sink that drops everything."""


class Status(NamedTuple):
    """A file's metadata, as `stat` reports it."""

    mode: int
    """The type of the file and its permissions."""
    size: int
    modified: int
    user: int
    group: int


class FileSystem(Protocol):
    """Access to a target's files. Paths are absolute, and a failed operation raises `OSError`.

    Only `FileNotFoundError` and `PermissionError` are raised as subclasses, because SFTP
    distinguishes no other failures.

    A file is written atomically: first to a temporary file, called a draft, which is then renamed.

    Operations may be awaited together, which saves round trips. Only `fill_draft` must run alone.
    """

    async def home(self) -> bytes:
        """Return the account's home folder."""

    async def status(self, path: bytes, *, follow: bool) -> Status:
        """Return a file's metadata. For a symbolic link, `follow` chooses its target over the link."""

    async def link_target(self, path: bytes) -> bytes:
        """Return the path that a symbolic link holds."""

    async def entries(self, folder: bytes) -> dict[bytes, Status]:
        """List a folder, by name. The listing may stop once it has more than `MAX_ENTRIES`."""

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None:
        """Pass up to `count` bytes of a file to `sink`."""

    async def may_write(self, path: bytes) -> bool:
        """Return whether the account has permission to write an existing file."""

    async def make_folder(self, path: bytes) -> None:
        """Create a folder in one that exists."""

    async def create_draft(self, draft: bytes, *, private: bool) -> None:
        """Create an empty draft, which must not exist yet. Only its owner can read a `private` one."""

    async def fill_draft(self, draft: bytes, blocks: Iterable[bytes]) -> Status:
        """Write the content of a new draft, and return a status that has its owner and mode."""

    async def remove_draft(self, draft: bytes) -> None:
        """Remove a draft, even one whose filling was interrupted or that another connection created."""

    async def set_owner(self, path: bytes, user: int, group: int) -> None:
        """Change a file's numeric owner and group."""

    async def set_mode(self, path: bytes, mode: int) -> None:
        """Change a file's permissions."""

    async def rename(self, draft: bytes, path: bytes) -> None:
        """Move a draft into place, replacing any file that is there."""


FileSystemOpener = Callable[[], AbstractAsyncContextManager[FileSystem]]


async def together(*operations: Awaitable[Any]) -> list[Any]:
    """Await operations at once, and return their results.

    All are finished before a failure is raised, and it is that of the first operation in the list that
    failed. So the outcome does not depend on the order of the answers.
    """
    results = await asyncio.gather(*operations, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


class Target(Protocol):
    """An account on a machine, and how to reach it.

    A target is immutable and hashable. Equal targets share one transport.
    """

    @property
    def host(self) -> str:
        """The machine's name or IP address."""

    @property
    def user(self) -> str:
        """The account that programs run as."""

    @property
    def address(self) -> str:
        """How messages and the record refer to the machine, such as `10.0.0.5:22`."""

    @property
    def route(self) -> str:
        """What else decides which machine the address leads to, such as a jump host. It is never shown."""

    @property
    def shell(self) -> ShellName:
        """The language that commands are written in."""

    @property
    def encoding(self) -> str:
        """The text encoding of commands and their output. PowerShell always uses UTF-8."""

    @property
    def columns(self) -> int:
        """The width of a terminal, in characters."""

    @property
    def rows(self) -> int:
        """The height of a terminal, in lines."""

    @property
    def secrets(self) -> Secrets:
        """The credentials that must be redacted in errors, logs and recordings."""

    def describe(self) -> dict[str, str | int]:
        """Return the keys of the info tool's reply that say where this target is."""

    def transport(self) -> "Transport":
        """Make a transport to this target. It connects on first use."""


class ChannelInput(Protocol):
    """The transport's end of a channel. Every method does nothing once the channel has closed."""

    def write(self, data: bytes) -> None:
        """Queue bytes for the program's stdin, without blocking."""

    def write_eof(self) -> None:
        """Close the program's stdin, after the queued bytes."""

    def abort(self) -> None:
        """Close the channel at once. The program need not end."""


class Channel:
    """The input, output and exit status of one program on a target.

    The engine makes a channel and passes it to `Transport.start`. The transport calls `attach`,
    passes output to the `stdout` and `stderr` sinks as it arrives, and reports events through the
    `set_` methods. The exit status may arrive before the last output, or not at all.
    """

    def __init__(self, changes: ChangeNotifier, stdout: Sink, stderr: Sink = discard) -> None:
        self.changes = changes
        self.stdout = stdout
        self.stderr = stderr
        self.exit_code: int | None = None
        self.signal: str | None = None
        """The name of the signal that ended the program, without `SIG`."""
        self.closed = False
        """No more output will arrive."""
        self.lost = False
        """The connection broke before the program ended, so its outcome is unknown."""
        self.input_full = False
        """The program reads more slowly than we send. A sender of much data waits until this clears."""
        self._input: ChannelInput | None = None

    @property
    def exited(self) -> bool:
        return self.exit_code is not None or self.signal is not None

    @property
    def ended(self) -> bool:
        """Whether the program has exited or the channel has closed."""
        return self.closed or self.exited

    def send(self, data: bytes) -> None:
        if self._input:
            self._input.write(data)

    def send_eof(self) -> None:
        if self._input:
            self._input.write_eof()

    def close(self) -> None:
        """Close the channel and drop any further output. The program may keep running."""
        if self._input:
            self.stdout = self.stderr = discard
            self._input.abort()

    # The methods below are for transports.

    def attach(self, channel_input: ChannelInput) -> None:
        """Connect the program's stdin. Call this before passing on any output."""
        self._input = channel_input

    def detach(self) -> None:
        """Undo a start that failed, so that the channel can be started again."""
        self._input = None
        self.closed = self.lost = False

    def set_input_full(self, full: bool) -> None:
        self.input_full = full
        self.changes.notify()

    def set_exit_status(self, *, code: int | None = None, signal: str | None = None) -> None:
        self.exit_code, self.signal = code, signal
        self.changes.notify()

    def set_closed(self, *, connection_broke: bool = False) -> None:
        self.lost = connection_broke and not self.exited
        self.closed = True
        self.changes.notify()


class Transport(ABC):
    """Starts programs on one target. Many can run at once."""

    def __init__(self, target: Target) -> None:
        self.target = target

    @abstractmethod
    async def start(
        self,
        channel: Channel,
        command: str | None,
        *,
        recording_id: str,
        terminal: bool = False,
        urgent: bool = False,
        before_send: Callable[[], None] = lambda: None,
    ) -> None:
        """Start a program and attach `channel` to it. Output may arrive before this returns.

        Args:
            command: A command line for the account's shell, or `None` for that shell itself,
                interactive. A transport with no login of its own chooses the shell by `target.shell`.
            recording_id: The transport puts `recording_variables(recording_id)` into the program's
                environment.
            terminal: Run the program on a terminal instead of pipes. The terminal has the target's
                size and `TERM=dumb`, with echo and flow control (`IXON`) off.
            urgent: The program stops another one, so it must not queue behind ordinary programs.
            before_send: Called at the last moment at which the program certainly has not started.
                If it raises, the program is not started.

        Raises:
            ToolError: The target cannot be reached, or refused to start the program.
        """

    def recording_id_for(self, session_id: str) -> str:
        """Return the id under which a session's new shell is recorded. It never overwrites a recording."""
        return reserve_recording_id(session_id)

    def open_files(self, fallback: FileSystemOpener) -> AbstractAsyncContextManager[FileSystem]:
        """Open the target's files. A transport with a file protocol of its own overrides this.

        `fallback` reaches the files through shell commands. A broken connection raises
        `ConnectionError`, whether on opening or later in the `async with` block.
        """
        return fallback()

    @abstractmethod
    async def diagnose(self, report: Report) -> None:
        """Check each step of reaching the target for `aptl-mcp doctor`, and note it in `report`.

        This leaves nothing open.

        Raises:
            StepFailedError: A step failed.
        """

    async def settle(self) -> None:  # noqa: B027 - few transports have anything to wait for
        """Wait for what must follow the end of the last program, before `close` cuts the connections."""

    @abstractmethod
    async def close(self) -> None:
        """Close every channel and connection. The transport is not used again."""


class LimitWatch:
    """Tells work that waits for a channel which limit it is waiting at, so that its error can name that.

    A transport sets `reason` while the work waits, and refuses it after `patience` seconds.
    """

    def __init__(self, patience: float | None = None) -> None:
        self.patience = patience
        self.reason: str | None = None
        """A sentence without its full stop."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the block, and the tasks that it starts."""
        token = _limit_watch.set(self)
        try:
            yield
        finally:
            _limit_watch.reset(token)


_limit_watch: ContextVar[LimitWatch | None] = ContextVar("limit_watch", default=None)


@contextmanager
def waiting_at_limit(reason: str) -> Iterator[float | None]:
    """Wrap a transport's wait. It gets the seconds after which to refuse, if the work should not wait on."""
    watch = _limit_watch.get() or LimitWatch()
    watch.reason = reason
    try:
        yield watch.patience
    finally:
        watch.reason = None
