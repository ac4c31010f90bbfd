"""Finds the lines of a period in the record, at a cost that depends on the period and not on the record."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from ..files.lines import LimitError
from ..startup import collection_paused
from .blocks import SMALL_BLOCK_BYTES, Block, blocks_of, split
from .reading import (
    Filter,
    LatestLines,
    Line,
    LineParser,
    ParsedLine,
    is_unfinished,
    listed_files,
    raise_unless_gone,
    reading_errors,
)

MARGIN_SECONDS = 3600
"""Lines this far outside a period are searched too, for calls that waited and small steps of the clock."""
SEARCHED_BYTES = 32 * 2**20
"""So are the next nearest, until this much is searched. A smaller record is thus always searched in full."""
SAMPLES = 512
"""About this many lines, spread over the record, are read to find where the clock was set back."""
MIN_STRIDE_BYTES = 2**18

_EPOCH = datetime.fromtimestamp(0, UTC)
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799  # of the years 1 and 9999
_MAX_NEEDLES = 3


class RawLine(NamedTuple):
    """A line as it is stored, and where."""

    data: bytes
    block: Block
    offset: int


FoundLine = tuple[ParsedLine, RawLine]


def period_of(call_filter: Filter) -> tuple[float, float]:
    """Return a filter's `since` and `until` in seconds since the epoch."""
    since, until = call_filter.since, call_filter.until
    return since.timestamp() if since else -math.inf, until.timestamp() if until else math.inf


def moment_at(second: float) -> datetime:
    """Return the whole second in which a time falls, or the nearest that a date can have."""
    return _EPOCH + timedelta(seconds=math.floor(max(_FIRST_SECOND, min(second, _LAST_SECOND))))


def record_size(folder: Path) -> int:
    """Return how many bytes the record has."""
    return sum(status.st_size for _, status in listed_files(folder))


def calls_of_period(folder: Path, call_filter: Filter) -> Iterator[Line]:
    """Yield the last line of each call that matches, in the order in which the calls began."""
    latest = LatestLines(call_filter)
    for parsed, raw in Survey(folder).lines(*period_of(call_filter), warns=True):
        latest.add(parsed, raw.data)
    return latest.in_order()


class Survey:
    """The blocks of a record, as it was when this was made. Times are seconds since the epoch."""

    @collection_paused()
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.blocks: list[Block] = []
        files = listed_files(folder)
        total = sum(status.st_size for _, status in files)
        stride = max(MIN_STRIDE_BYTES, 2 ** (total // SAMPLES).bit_length())
        for path, status in files:
            size = status.st_size
            try:
                self.blocks += blocks_of(path, size, min(stride, size or 1), status.st_ctime_ns)
            except (OSError, LimitError) as error:
                raise_unless_gone(path, error)

    def split(self, is_too_wide: Callable[[Block], bool]) -> None:
        """Halve each block for as long as it is too wide and not yet small."""
        blocks: list[Block] = []
        for block in self.blocks:
            if block.size > SMALL_BLOCK_BYTES and is_too_wide(block):
                with reading_errors(block.path):
                    blocks += split(block, is_too_wide)
            else:
                blocks.append(block)
        self.blocks = blocks

    def split_at(self, one: float, other: float) -> None:
        self.split(
            lambda block: block.earliest < one <= block.latest or block.earliest < other <= block.latest
        )

    def series(self) -> dict[str, list[Block]]:
        """Return the blocks of each process, in the order in which it wrote them."""
        series = defaultdict(list)
        for block in self.blocks:
            series[block.series].append(block)
        for blocks in series.values():
            if len(blocks) > 1:
                blocks.sort(key=lambda block: block.seqs[0])
        return series

    def reach(self, origin: float, direction: int, sizes: Iterable[int]) -> Iterator[float]:
        """Yield the whole seconds that end successive periods, which hold about these numbers of bytes.

        They lead from `origin` into the future if `direction` is 1, and into the past if it is -1. The last
        is infinite if the record ends before the sizes do.
        """
        if origin == math.inf:
            origin = max((block.latest for block in self.blocks), default=0) + 1
        changes: list[tuple[float, float]] = []  # of the bytes per second, by their distance from the origin
        for block in self.blocks:
            near = block.earliest - origin if direction > 0 else origin - block.latest
            length = block.latest - block.earliest + 1
            if near + length > 0:
                changes += (max(near, 0), block.size / length), (near + length, -block.size / length)
        wanted = accumulate(sizes)
        goal, total, reached, rate = next(wanted), 0.0, 0.0, 0.0
        for distance, change in sorted(changes):
            while rate > 0 and total + rate * (distance - reached) >= goal:
                yield direction * math.ceil(direction * origin + reached + (goal - total) / rate)
                if not (goal := next(wanted, 0)):
                    return
            total, reached, rate = total + rate * (distance - reached), distance, rate + change
        yield direction * math.inf

    def blocks_for(self, since: float, until: float) -> list[Block]:
        """Return the blocks in which a call of this period may have its first line."""
        self.split_at(since - MARGIN_SECONDS, until + MARGIN_SECONDS)
        distances = [max(since - block.latest, block.earliest - until) for block in self.blocks]
        furthest, searched = 0.0, 0
        for index in sorted(range(len(distances)), key=distances.__getitem__):
            if searched >= SEARCHED_BYTES and distances[index] > MARGIN_SECONDS:
                break
            furthest, searched = max(furthest, distances[index]), searched + self.blocks[index].size
        blocks, series = [], None
        for block, distance in zip(self.blocks, distances, strict=True):
            is_near = distance <= (furthest if block.is_sampled else 0) or block.steps_back
            # A call that was in progress when the clock stepped has its line among those of another time.
            if is_near or (block.is_sampled and block.series == series):
                blocks.append(block)
            series = block.series if is_near else None
        return blocks

    def lines(
        self,
        since: float,
        until: float,
        *,
        words: Sequence[bytes] = (),
        whole: Collection[Block] = (),
        warns: bool = False,
    ) -> Iterator[FoundLine]:
        """Yield the lines of each call that began in a period, however much later its last one came.

        Args:
            since: The period's start.
            until: Its end, which is not included.
            words: Texts in lower case. A line that lacks one is left out, unless it ends a call that is not.
            whole: Blocks of which every line is wanted, whatever its date.
            warns: Whether to log the damaged lines that are met.
        """
        reader, period = _Reader(), _Period(since, until)
        for block in whole:
            yield from reader.read(block, _Period(-math.inf, math.inf))
        is_read = _covering(whole)
        searched = [block for block in self.blocks_for(since, until) if not is_read(block)]
        for block in searched:
            yield from reader.read(block, period, words)
        if waiting := [name for name, calls in reader.unfinished.items() if calls]:
            # A searched block may still hold a call's last line, if its date or words made it pass unread.
            was_searched = is_read if words or whole else _covering(searched)
            series, scanned = self.series(), [block for block in self.blocks if not block.is_sampled]
            for name in waiting:
                blocks = scanned + [block for block in series.get(name, ()) if block.is_sampled]
                yield from reader.follow(name, [block for block in blocks if not was_searched(block)])
        if warns:
            for parser in reader.parsers.values():
                parser.warn()

    @staticmethod
    def lines_in(blocks: Iterable[Block], since: float, until: float) -> Iterator[FoundLine]:
        """Yield the lines of these blocks that are dated in a period."""
        reader, period = _Reader(), _Period(since, until)
        return (line for block in blocks for line in reader.read(block, period))

    def offsets_before(self, since: float) -> dict[Path, int]:
        """Return how much of each file can be skipped by a reader that wants all calls from a time on."""
        wanted = set(self.blocks_for(since, math.inf))
        offsets: dict[str, int] = {}
        for blocks in self.series().values():
            for block in blocks:
                if block in wanted:
                    break
                offsets[block.path] = block.last.offset
        return {Path(path): offset for path, offset in offsets.items()}


def _covering(blocks: Iterable[Block]) -> Callable[[Block], bool]:
    """Return a test of whether a block is one of these, or was split from one."""
    spans = defaultdict(list)
    for block in blocks:
        spans[block.path].append(range(block.first.offset, block.last.offset))
    return lambda block: any(block.first.offset in span for span in spans.get(block.path, ()))


class _Period:
    """A period, with the means to pass over the lines of other times without parsing them."""

    def __init__(self, since: float, until: float) -> None:
        self.since, self.until = since, until
        first, last = (moment_at(one).isoformat()[:19].encode() for one in (since, until))
        outside = b"%b|%b" % (_beyond(first, b"[\\0-%c]", -1), _beyond(last, b"[%c-~]", 1))
        self.lines = re.compile(rb'\n(?!\{"version":[12],"time":"(?=.{26}Z")(?:%b))(.+)' % outside)
        """Finds each line, after a line break, that is not known to be of another time."""
        self.needles: list[bytes] = []
        """If there are any, each line of the period that is as we write it holds one."""
        for length, unit in (len("2026-01-12T09"), 3600), (len("2026-01-12"), 86_400):
            if not self.needles and until - since <= (_MAX_NEEDLES - 1) * unit:
                starts = {moment_at(one).isoformat()[:length] for one in (since, (since + until) / 2, until)}
                self.needles = [f'"time":"{start}'.encode() for start in starts]


def _beyond(text: bytes, others: bytes, step: int) -> bytes:
    """Return a pattern for the texts that sort before or after one. `others` is for a class of characters."""
    pattern = b"(?!)"
    for byte in reversed(text):
        same = re.escape(bytes([byte])) + pattern
        pattern = b"(?:%b|%b)" % (same, others % (byte + step)) if chr(byte).isdigit() else same
    return pattern


class _Reader:
    """Parses lines, and knows which of their calls have yet to show their end."""

    def __init__(self) -> None:
        self.parsers: dict[str, LineParser] = {}
        self.unfinished: defaultdict[str, dict[str, ParsedLine]] = defaultdict(dict)
        """By their series and id."""

    def read(self, block: Block, period: _Period, words: Sequence[bytes] = ()) -> Iterator[FoundLine]:
        with reading_errors(block.path):
            data = block.read()
            if block.is_sampled and period.needles and not any(map(data.__contains__, period.needles)):
                return
            if words and not all(map(data.lower().__contains__, words)):
                return
            parse = self._parser(block).parse
            for found in period.lines.finditer(b"\n" + data):
                raw = found[1]
                if raw.isspace() or (words and not all(map(raw.lower().__contains__, words))):
                    continue
                if (line := parse(raw)) and period.since <= line.began.timestamp() < period.until:
                    self._note(line, block)
                    yield line, RawLine(raw, block, block.first.offset + found.start())

    def follow(self, series: str, blocks: list[Block]) -> Iterator[FoundLine]:
        """Search blocks for the later lines of a series' unfinished calls, until all have ended."""
        # A command that outlasts all else ends when its server does, so the last block comes first.
        for block in blocks[-1:] + blocks[:-1]:
            calls = [one for one in self.unfinished[series].values() if _may_end_in(one, block)]
            if not calls:
                continue
            with reading_errors(block.path):
                data, ids = block.read(), {call.call_id for call in calls}
                for start, end in _lines_with(data, _needles_for(calls)):
                    if (line := self._parser(block).parse(data[start:end])) and line.call_id in ids:
                        if not is_unfinished(line.fields):
                            self.unfinished[series].pop(line.call_id, None)
                        yield line, RawLine(data[start:end], block, block.first.offset + start)

    def _parser(self, block: Block) -> LineParser:
        if block.path not in self.parsers:
            self.parsers[block.path] = LineParser(Path(block.path))
        return self.parsers[block.path]

    def _note(self, line: ParsedLine, block: Block) -> None:
        calls = self.unfinished[str(line.fields.get("chain") or block.series)]
        if is_unfinished(line.fields):
            calls[line.call_id] = line
        else:
            calls.pop(line.call_id, None)


def _may_end_in(call: ParsedLine, block: Block) -> bool:
    if not block.is_sampled:
        return block.earliest <= call.began.timestamp() <= block.latest
    seq = call.fields.get("seq")
    return not (block.last.chain and isinstance(seq, int)) or block.last.seq > seq


def _needles_for(calls: Iterable[ParsedLine]) -> list[bytes]:
    """Return texts of which each line of these calls holds one: what their dates share, hour by hour."""
    hours = defaultdict(list)
    for call in calls:
        hours[call.fields["time"][:13]].append(call.fields["time"])
    return [os.path.commonprefix(times).encode() for times in hours.values()]  # noqa: RUF071 - not paths


def _lines_with(data: bytes, needles: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each line that holds one of the texts."""
    for needle in needles:
        end = 0
        while (found := data.find(needle, end)) >= 0:
            end = data.find(b"\n", found) % (len(data) + 1)
            yield data.rfind(b"\n", 0, found) + 1, end
