"""Holds the output of all commands in the process, within budgets of memory and of temporary disk.

The start of each stream goes to disk in blocks, and its newest bytes stay in memory. All blocks share
one temporary file that has no name. So stored output takes one descriptor, and a crash leaves nothing.
"""

import tempfile
import threading
from bisect import insort
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO

MIB = 2**20
BLOCK_BYTES = 64 * 2**10
MAX_START_BYTES = 64 * MIB
"""How many bytes are stored from the start of a stream."""
MAX_END_BYTES = MIB
"""How many bytes are stored from the end of a stream, once no more of its start can be."""


@dataclass(eq=False)
class Stream:
    """The stored parts of one stream: its start in `blocks`, and its end in `end`."""

    caller: str
    size: int = 0
    """How many bytes were ever written."""
    blocks: list[int] = field(default_factory=list)
    """The position of each block in the temporary file."""
    end: bytearray = field(default_factory=bytearray)
    complete: bool = False
    readers: int = 0
    """How many calls are about to read the stream."""
    loss_reason: str | None = None
    """Why no more blocks are stored, as a clause."""


@dataclass
class Usage:
    """The bytes of one resource that each caller's streams hold, and the limits on them."""

    name: str
    per_caller: int
    total: int
    by_caller: Counter[str] = field(default_factory=Counter)
    by_all: int = 0

    def add(self, caller: str, size: int) -> None:
        self.by_all += size
        self.by_caller[caller] += size
        if not self.by_caller[caller]:
            del self.by_caller[caller]

    def excess(self, caller: str, more: int) -> str | None:
        """Return a clause that names the limit which `more` bytes would exceed, if there is one."""
        if self.by_caller[caller] + more > self.per_caller:
            return f"your output reached its limit of {self.per_caller // MIB} MiB of {self.name}"
        if self.by_all + more > self.total:
            return f"all callers' output reached the server's limit of {self.total // MIB} MiB of {self.name}"
        return None


class BlockFile:
    """A temporary file of equal blocks. It shrinks as they are freed, and is closed when none is in use."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._size = 0
        self._free: list[int] = []  # sorted, so that the start of the file is used first

    def add(self, block: bytes | bytearray) -> int:
        """Store a block and return its position, or raise `OSError`."""
        position = self._free[0] if self._free else self._size
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - see `_shrink`
            self._file.seek(position)
            while block:  # a disk that is filling up takes a part, and fails at the next write
                block = block[self._file.write(block) :]
        except OSError:
            self._shrink()
            raise
        del self._free[:1]
        self._size = max(self._size, position + BLOCK_BYTES)
        return position

    def read(self, position: int, count: int) -> bytes:
        assert self._file
        self._file.seek(position)
        return self._file.read(count)

    def free(self, positions: list[int]) -> None:
        for position in positions:
            insort(self._free, position)
        self._shrink()

    def _shrink(self) -> None:
        while self._free and self._free[-1] == self._size - BLOCK_BYTES:
            self._size = self._free.pop()
        if self._file and self._size:
            with suppress(OSError):
                self._file.truncate(self._size)
        elif self._file:
            self._file.close()
            self._file = None


class Storage:
    """Stores streams within the budgets.

    Room is made by dropping the oldest output of finished commands. A caller at its own limit drops only
    its own output. At the limit for the process, the caller that holds the most gives way.
    """

    def __init__(self) -> None:
        self.disk = Usage("temporary disk", per_caller=512 * MIB, total=2048 * MIB)
        self.memory = Usage("memory", per_caller=64 * MIB, total=256 * MIB)
        self._file = BlockFile()
        self._streams: defaultdict[str, dict[Stream, None]] = defaultdict(dict)  # oldest first
        self._lock = threading.Lock()  # a program may run servers in several threads
        self._released: deque[Stream] = deque()

    def write(self, stream: Stream, data: bytes) -> None:
        with self._lock:
            self._streams[stream.caller][stream] = None
            stream.size += len(data)
            stream.end += data
            self.memory.add(stream.caller, len(data))
            while len(stream.end) > BLOCK_BYTES and not stream.loss_reason:
                stream.loss_reason = self._move_block_to_disk(stream)
            self._cut_end(stream, MAX_END_BYTES)
            if self._make_room(self.memory, stream, 0, lambda other: len(other.end), self._drop_end):
                self._cut_end(stream, BLOCK_BYTES)  # a running command can always keep this much
        self._free_released()

    def read(self, stream: Stream, offset: int, count: int) -> bytes:
        """Return up to `count` bytes from `offset`, stopping at the first byte that is not stored."""
        parts = []
        with self._lock:
            while count > 0 and offset < len(stream.blocks) * BLOCK_BYTES:
                index, start = divmod(offset, BLOCK_BYTES)
                size = min(count, BLOCK_BYTES - start)
                parts.append(self._file.read(stream.blocks[index] + start, size))
                offset, count = offset + size, count - size
            if (start := offset - (stream.size - len(stream.end))) >= 0:
                parts.append(bytes(stream.end[start : start + count]))
        self._free_released()
        return b"".join(parts)

    def release(self, stream: Stream) -> None:
        """Free all that a stream holds. The garbage collector may call this, even while the lock is held."""
        self._released.append(stream)
        self._free_released()

    def _free_released(self) -> None:
        while self._released and self._lock.acquire(blocking=False):
            try:
                while self._released:
                    self._forget(self._released.popleft())
            finally:
                self._lock.release()

    def _forget(self, stream: Stream) -> None:
        reason = "newer output took its place"
        self._drop_blocks(stream, reason)
        self._drop_end(stream, reason)
        self._streams[stream.caller].pop(stream, None)

    def _move_block_to_disk(self, stream: Stream) -> str | None:
        """Move the oldest block of the stream's end to disk. If that is not possible, return the reason."""
        if len(stream.blocks) * BLOCK_BYTES >= MAX_START_BYTES:
            return f"only the first {MAX_START_BYTES // MIB} MiB of a stream and its end are kept"
        if excess := self._make_room(
            self.disk, stream, BLOCK_BYTES, lambda other: len(other.blocks), self._drop_blocks
        ):
            return excess
        try:
            stream.blocks.append(self._file.add(stream.end[:BLOCK_BYTES]))
        except OSError as error:
            return f"the server cannot write to its temporary folder ({error.strerror})"
        self.disk.add(stream.caller, BLOCK_BYTES)
        self._cut_end(stream, len(stream.end) - BLOCK_BYTES)
        return None

    def _make_room(
        self,
        usage: Usage,
        stream: Stream,
        size: int,
        held: Callable[[Stream], int],
        drop: Callable[[Stream, str], None],
    ) -> str | None:
        """Drop other output until `size` more bytes fit. If they cannot, return the reason."""
        while excess := usage.excess(stream.caller, size):
            if not (victim := self._stream_to_drop(usage, stream.caller, size, held)):
                return excess
            drop(victim, excess)
        return None

    def _stream_to_drop(
        self, usage: Usage, caller: str, size: int, held: Callable[[Stream], int]
    ) -> Stream | None:
        own_size = usage.by_caller[caller] + size
        larger = [other for other, used in usage.by_caller.most_common() if used > own_size]
        for holder in [caller] if own_size > usage.per_caller else [*larger, caller]:
            for stream in self._streams[holder]:
                if stream.complete and not stream.readers and held(stream):
                    return stream
            # Running commands must not keep the whole disk from others. The margin stops two callers of
            # about the same size from dropping each other's output in turn.
            if usage is self.disk and usage.by_caller[holder] > own_size + MAX_START_BYTES:
                return max(self._streams[holder], key=held)
        return None

    def _drop_blocks(self, stream: Stream, reason: str) -> None:
        if stream.blocks:
            self.disk.add(stream.caller, -len(stream.blocks) * BLOCK_BYTES)
            self._file.free(stream.blocks)
            stream.blocks, stream.loss_reason = [], reason

    def _drop_end(self, stream: Stream, reason: str) -> None:
        self._cut_end(stream, 0)
        stream.loss_reason = reason

    def _cut_end(self, stream: Stream, size: int) -> None:
        if (surplus := len(stream.end) - size) > 0:
            del stream.end[:surplus]
            self.memory.add(stream.caller, -surplus)


STORAGE = Storage()
"""The one storage that all servers of the process share."""
