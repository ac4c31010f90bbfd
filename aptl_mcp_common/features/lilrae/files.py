"""Limits the file tools behind the broker, where every byte counts towards the run's room for captures."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

from aptl_mcp_common.channels.base import FileSystem, Sink, Status

MAX_TRANSFER_BYTES = 2**20
"""This much takes about a tenth of a run's capture items. A run that has none left cannot be sealed."""

_TOO_LARGE = (
    f"a call may move at most {MAX_TRANSFER_BYTES // 2**20} MiB through the lab's broker, since the run's "
    "transcript has little room. The operator can use `docker cp` instead"
)


def rationed(files: FileSystem) -> FileSystem:
    """Return the same files, for one call that moves at most `MAX_TRANSFER_BYTES`."""
    return cast(FileSystem, _RationedFiles(files))


class _RationedFiles:
    """A `FileSystem` that refuses too large a transfer before any of it is sent."""

    def __init__(self, files: FileSystem) -> None:
        self._files = files
        self._room = MAX_TRANSFER_BYTES

    def __getattr__(self, name: str) -> Any:
        return getattr(self._files, name)

    async def read(self, path: bytes, offset: int, count: int, sink: Sink) -> None:
        if count > self._room:
            if (await self._files.status(path, follow=True)).size - offset > self._room:
                raise OSError(_TOO_LARGE)
            count = self._room + 1  # the file may grow, or not know its size

        def counted(data: bytes) -> None:
            self._take(data)
            sink(data)

        await self._files.read(path, offset, count, counted)

    async def fill_draft(self, draft: bytes, blocks: Iterable[bytes]) -> Status:
        return await self._files.fill_draft(draft, list(self._counted(blocks)))

    def _counted(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._take(block)
            yield block

    def _take(self, data: bytes) -> None:
        self._room -= len(data)
        if self._room < 0:
            raise OSError(_TOO_LARGE)
