"""Renders the screen of a full-screen program as text."""

import asyncio
from typing import TYPE_CHECKING

from .capture import Tail

if TYPE_CHECKING:
    from .emulator import Emulator

_MAX_PENDING_BYTES = 256 * 2**10


class Screen:
    """The screen of a session's terminal.

    Rendering is slow and seldom needed, so output is only buffered until `text` is called.
    """

    def __init__(self, columns: int, rows: int) -> None:
        self._size = (columns, rows)
        self._render_lock = asyncio.Lock()
        self._pending = Tail(_MAX_PENDING_BYTES)
        self._emulator: Emulator | None = None

    def write(self, data: bytes) -> None:
        self._pending.write(data)

    def clear(self) -> None:
        self._pending.data.clear()
        self._emulator = None

    async def text(self) -> str:
        from .emulator import Emulator  # pyte is slow to import

        async with self._render_lock:
            self._emulator = self._emulator or Emulator(*self._size)
            return await asyncio.to_thread(self._emulator.text_after, self._pending.take())
