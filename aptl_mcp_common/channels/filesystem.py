"""The interface to a target's files: the few basic operations that the file tools are built from."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from .sinks import Sink

MAX_FILE_BYTES = 4 * 2**30
MAX_ENTRIES = 100_000
NO_REASON_GIVEN = "the target gave no reason. Its disk may be full or read-only"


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
