"""The few steps that every file operation is made of."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from .sinks import Sink

MAX_FILE_BYTES = 4 * 2**30
MAX_ENTRIES = 100_000
CLEANUP_SECONDS = 1.5
NO_REASON_GIVEN = "the target failed at it. Its disk may be full or read-only"


class Status(NamedTuple):
    mode: int
    """The kind of file and its permissions, as `stat` has them."""
    size: int
    modified: int
    user: int
    group: int


class Disk(Protocol):
    """A way to a target's files. Paths are absolute, and a step that is refused raises `OSError`.

    The only errors told apart are those that SFTP tells apart: `FileNotFoundError` and
    `PermissionError`. A draft that is not renamed is removed when the disk is closed.
    """

    async def home(self) -> bytes: ...

    async def status(self, path: bytes, *, follow: bool) -> Status: ...

    async def link_target(self, path: bytes) -> bytes: ...

    async def entries(self, folder: bytes) -> dict[bytes, Status]:
        """It may stop once there are more than `MAX_ENTRIES`."""

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None: ...

    async def may_write(self, path: bytes) -> bool: ...

    async def write_draft(self, draft: bytes, blocks: Iterable[bytes], *, private: bool) -> None: ...

    async def set_owner(self, path: bytes, user: int, group: int) -> None: ...

    async def set_mode(self, path: bytes, mode: int) -> None: ...

    async def rename(self, draft: bytes, path: bytes) -> None: ...
