"""What a full-screen program shows."""

import asyncio
from typing import TYPE_CHECKING

from .capture import Tail

if TYPE_CHECKING:
    from .emulator import Emulator

_MOST_UNDRAWN = 256 * 2**10


class Screen:
    """Drawing is slow and seldom wanted, so output waits here until someone looks."""

    def __init__(self, columns: int, rows: int) -> None:
        self._size = (columns, rows)
        self._drawing = asyncio.Lock()
        self._undrawn = Tail(_MOST_UNDRAWN)
        self._emulator: Emulator | None = None

    def write(self, data: bytes) -> None:
        self._undrawn.write(data)

    def clear(self) -> None:
        self._undrawn.data.clear()
        self._emulator = None

    async def text(self) -> str:
        from .emulator import Emulator  # pyte is slow to import

        async with self._drawing:
            self._emulator = self._emulator or Emulator(*self._size)
            return await asyncio.to_thread(self._emulator.text_after, self._undrawn.take())
