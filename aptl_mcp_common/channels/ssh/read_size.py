"""Keeps output that is slow to handle, such as a flood of escape sequences, from holding the event loop.

Reading is never paused. The drivers wait only briefly for output that follows an exit status, so a pause
could lose it. Smaller reads keep every event in order, and let other calls run between them.
"""

import time
from collections.abc import Callable
from typing import Protocol, runtime_checkable

MIN_READ_BYTES = 16 * 2**10
SECONDS_PER_READ = 0.003


@runtime_checkable
class SizedReader(Protocol):
    """A transport that reads at most `max_size` bytes in each pass of the event loop, as asyncio's do."""

    max_size: int


def with_fitted_reads(reader: SizedReader, receive: Callable[[bytes], None]) -> Callable[[bytes], None]:
    """Wrap `receive`, so that the reader's reads shrink while they are slow to handle, and grow again."""
    largest = reader.max_size

    def receive_and_fit(data: bytes) -> None:
        began = time.thread_time()
        receive(data)
        seconds = time.thread_time() - began
        if seconds > SECONDS_PER_READ:
            reader.max_size = max(MIN_READ_BYTES, int(len(data) * SECONDS_PER_READ / seconds))
        elif seconds < SECONDS_PER_READ / 2 and len(data) == reader.max_size:
            reader.max_size = min(largest, 2 * len(data))

    return receive_and_fit
