"""Divides a file of the record into blocks, and learns from a few of its lines when their calls began.

A process appends its lines as time passes, so the lines at a block's two ends bound the rest. Any other file,
such as several that were joined, is read through instead.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import IO

from msgspec import Struct

from .chain import Link, link_of
from .reading import MAX_FILE_BYTES, MAX_LINE_BYTES, LineParser, lines_from_start

SMALL_BLOCK_BYTES = 2**15
"""A block of this size is read sooner than halved."""
BRIEF_SECONDS = 660
"""A line is dated when its call began. A brief call has it written this soon, even if it awaited approval."""

_BUFFER_BYTES = 2048
_LINES_TRIED = 200
_SCANNED_BLOCK_BYTES = 2**18
_REMEMBERED_FILES = 50_000
_FORMAT_1_NAME = re.compile(r"(calls-\d{8}T\d{6}Z-[0-9a-f]{8})-\d{6,}\.jsonl")
_FIRST_FIELDS = re.compile(rb'\{"version":[12],"time":"(.{26}Z)","call_id":"[^"]*+","trace_id":"([^"]*+)"')
_DURATION = b'"duration_ms":'
_BRIEF_DURATION = re.compile(_DURATION + rb"(?:null|\d{1,5}[.,}])")
_CHAINED_LINE = re.compile(
    _FIRST_FIELDS.pattern
    + rb'.*,"chain":"([0-9a-f]{16})","seq":([1-9][0-9]{0,17}),"hash":"([0-9a-f]{64})"}\n'
)
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)


# There are some for each of thousands of files, so they are kept from the garbage collector.
class Mark(Struct, frozen=True, gc=False):
    """What is known of the file at one end of a block."""

    offset: int
    clock: float
    """What the clock showed there, to within `BRIEF_SECONDS`."""
    time: float
    """The same, or at an end of the file a time further out, at which a long call began."""
    trace_id: bytes
    chain: str = ""
    """This and the next two are the line's link, if it has one."""
    seq: int = 0
    hash: str = ""

    @property
    def link(self) -> Link | None:
        return Link(self.chain, self.seq, self.hash) if self.chain else None


class Block(Struct, frozen=True, gc=False):
    """Whole lines of one file. `last` is the line that follows them, or else the file's last."""

    path: str
    series: str
    """The id of its chain, or else another name that only the files of its process share."""
    is_sampled: bool
    """Whether only its ends were read. If not, `earliest` and `latest` are exact."""
    first: Mark
    last: Mark
    earliest: float
    latest: float
    size: int

    @classmethod
    def between(cls, path: str, series: str, first: Mark, last: Mark) -> "Block":
        earliest, latest = (first.time, last.time) if first.time < last.time else (last.time, first.time)
        return cls(path, series, True, first, last, earliest, latest, last.offset - first.offset)

    @property
    def steps_back(self) -> bool:
        """Whether the clock was set back in it, so that its lines may have any date."""
        return self.is_sampled and self.last.clock < self.first.clock - BRIEF_SECONDS

    @property
    def seqs(self) -> tuple[int, int]:
        """The numbers in its chain of `first` and `last`, or zeros if it has no chain."""
        return (self.first.seq, self.last.seq) if self.first.chain and self.last.chain else (0, 0)

    def overlaps(self, since: float, until: float) -> bool:
        return self.earliest < until and self.latest >= since

    def read(self) -> bytes:
        with Path(self.path).open("rb", buffering=0) as file:
            file.seek(self.first.offset)
            return file.read(self.size)


@lru_cache(maxsize=_REMEMBERED_FILES)
def blocks_of(path: str, size: int, stride: int, version: object) -> tuple[Block, ...]:
    """Return the blocks of a file's first `size` bytes. `version` changes whenever the file does.

    Raises:
        OSError, LimitError: The file cannot be read, or is past a limit.
    """
    if size <= stride and (block := _single_block(path, size)):
        return (block,)
    with Path(path).open("rb", _BUFFER_BYTES) as file:
        return tuple(_sampled(file, path, size, stride) or _scanned(file, path))


def _single_block(path: str, size: int) -> Block | None:
    """Return a small file as one block, if one read at each end is enough. A record may have thousands."""
    descriptor = os.open(path, _READ_FLAGS)
    try:
        head = os.read(descriptor, _BUFFER_BYTES)
        start = os.lseek(descriptor, max(0, size - _BUFFER_BYTES), os.SEEK_SET)
        tail = os.read(descriptor, size - start)
    finally:
        os.close(descriptor)
    first, last_line = _usual_mark(head, 0, 0), tail.rfind(b"\n", 0, -1) + 1
    last = _usual_mark(tail, last_line, size) if last_line or not start else None
    last = last or _outer_mark((b"\n" * (not start) + tail).rstrip().rsplit(b"\n", 3)[:0:-1], size, max)
    if first and last and first.chain == last.chain:
        block = Block.between(path, first.chain, first, last)
        return None if block.steps_back else block
    return None


def _usual_mark(data: bytes, start: int, offset: int) -> Mark | None:
    """Return the mark of the line at `start` if it is chained and brief, sooner than `_outer_mark` can."""
    line = _CHAINED_LINE.match(data, start)
    if not (line and _BRIEF_DURATION.match(data, data.find(_DURATION, start), line.end())):
        return None
    time, trace_id, chain, seq, digest = line.groups()
    try:
        began = datetime.fromisoformat(time.decode()).timestamp()
        return Mark(offset, began, began, trace_id, chain.decode(), int(seq), digest.decode())
    except ValueError:
        return None


def split(block: Block, is_too_wide: Callable[[Block], bool]) -> list[Block]:
    """Halve a block, and its halves, for as long as they are too wide and not yet small."""
    with Path(block.path).open("rb", _BUFFER_BYTES) as file:
        return list(_halves(file, block, is_too_wide))


def _halves(file: IO[bytes], block: Block, is_too_wide: Callable[[Block], bool]) -> Iterator[Block]:
    if block.is_sampled and block.size > SMALL_BLOCK_BYTES and is_too_wide(block):
        middle = _mark_after(file, block.first.offset + block.size // 2)
        if middle and middle.offset < block.last.offset and middle.chain == block.first.chain:
            for ends in (block.first, middle), (middle, block.last):
                yield from _halves(file, Block.between(block.path, block.series, *ends), is_too_wide)
            return
    yield block


def _sampled(file: IO[bytes], path: str, size: int, stride: int) -> list[Block] | None:
    """Return a file's blocks from a line in each stride, or `None` unless one process wrote it."""
    first = _outer_mark(_lines_on(file), 0, min)
    last = first and _outer_mark(_lines_back(file, size), size, max)
    if not (first and last) or size > MAX_FILE_BYTES:
        return None
    if not (series := first.chain):
        if not (name := _FORMAT_1_NAME.fullmatch(Path(path).name)):
            return None
        series = name[1]
    marks = [first]
    for offset in range(stride, size, stride):
        if (mark := _mark_after(file, offset)) and marks[-1].offset < mark.offset < size:
            marks.append(mark)
    blocks: list[Block] = []
    for one, other in pairwise([*marks, last]):
        if one.chain != other.chain:
            return None
        block = Block.between(path, series, one, other)
        blocks += _halves(file, block, lambda half: half.steps_back) if block.steps_back else [block]
    return blocks


def _dated(line: bytes) -> tuple[float, bool, bytes] | None:
    """Return when a line's call began, whether it was brief, and its trace id, if the line is as we write."""
    if not (fields := _FIRST_FIELDS.match(line)) or (duration := line.find(_DURATION)) < 0:
        return None
    try:
        began = datetime.fromisoformat(fields[1].decode()).timestamp()
    except ValueError:
        return None
    return began, _BRIEF_DURATION.match(line, duration) is not None, fields[2]


def _mark_after(file: IO[bytes], offset: int) -> Mark | None:
    """Return the mark of the first whole line of a brief call that begins after an offset."""
    offset = file.seek(offset) + len(file.readline(MAX_LINE_BYTES))
    for line in _lines_on(file):
        if (dated := _dated(line)) and dated[1] and line.endswith((b"}\n", b"}\r\n")):
            return Mark(offset, dated[0], dated[0], dated[2], *(link_of(line) or ()))
        offset += len(line)
    return None


def _outer_mark(lines: Iterable[bytes], offset: int, outer: Callable[[list[float]], float]) -> Mark | None:
    """Return the mark of one end of a file, from the lines there, outermost first."""
    times: list[float] = []
    link = None
    for line in lines:
        if dated := _dated(line):
            times.append(dated[0])
            link = link or link_of(line)
            if dated[1] and (link or line.startswith(b'{"version":1')):
                return Mark(offset, dated[0], outer(times), dated[2], *(link or ()))
        elif line.startswith(b"{") and line.rstrip().endswith(b"}"):  # it is whole, and not as we write
            return None
    return None


def _lines_on(file: IO[bytes]) -> Iterator[bytes]:
    for _ in range(_LINES_TRIED):
        if not (line := file.readline(MAX_LINE_BYTES)):
            return
        yield line


def _lines_back(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield a file's last lines, last first. They begin again each time that more of the file is needed."""
    for length in _BUFFER_BYTES, 2**16, MAX_LINE_BYTES:
        start = file.seek(max(0, size - length))
        lines = file.read(size - start).rsplit(b"\n", _LINES_TRIED)
        yield from reversed(lines[1:] if start or len(lines) > _LINES_TRIED else lines)


def _scanned(file: IO[bytes], path: str) -> Iterator[Block]:
    """Yield the blocks of a file whose lines may be in any order."""
    parser = LineParser(Path(path))
    start = end = file.seek(0)
    dated: list[tuple[float, object]] = []

    def block() -> Block:
        times = [time for time, _ in dated]
        first, last = (
            Mark(offset, time, time, str(trace_id).encode(errors="replace"))
            for offset, (time, trace_id) in ((start, dated[0]), (end, dated[-1]))
        )
        return Block(path, path, False, first, last, min(times), max(times), end - start)

    for _, raw in lines_from_start(file):
        if line := parser.parse(raw):
            if dated and end - start > _SCANNED_BLOCK_BYTES:
                yield block()
                start, dated = end, []
            dated.append((line.began.timestamp(), line.fields.get("trace_id")))
        end = file.tell()
    if dated:
        yield block()
