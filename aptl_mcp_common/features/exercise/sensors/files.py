"""The source of alerts that reads a file."""

import gzip
import io
import json
import math
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, ClassVar

import msgspec

from aptl_mcp_common.config.alerts import AlertReading, AlertSource
from aptl_mcp_common.config.base import LocalPath
from aptl_mcp_common.errors import ConfigError
from aptl_mcp_common.files.lines import MAX_BLANK_SPACE, LimitError, expanded

from .damage import span_of, times_shown
from .events import SURICATA_SENSOR
from .finishing import MAX_TEXT_LENGTH, bounded
from .formats import direct_reader
from .parts import WHOLE, FilePart
from .records import MAX_RECORD_LENGTH, Broken, Hit, Response, Stream, is_by_line, pieces_of_line
from .searches import SavedSearches
from .sources import Reading

MAX_FILE_BYTES = 16 * 2**30
"""The most that a file may hold, once it is decompressed."""
MAX_BAD_LINES = 50_000
"""A file is read no further once its unreadable lines outnumber the others by this many."""

_BLOCK_BYTES = 2**16
_BLANK_LINES_PER_RECORD = 16
_BROKEN = "is cut short, or is no JSON object"
_UNFINISHED = "is unfinished, and the file ends there"
_UNKNOWN = "is in no format that a map describes, or has no time"
_ZEROED = "starts with NUL bytes, as after a crash"


class FileAlerts(AlertSource):
    """A file of alerts as JSON Lines, a JSON array or a saved search, plain or gzipped."""

    path: LocalPath
    """The file. A relative path starts at the config's folder."""

    is_live: ClassVar[bool] = False

    def read(self, reading: AlertReading) -> None:
        assert isinstance(reading, Reading)
        reader = _Reader(self.path, reading)
        try:
            with self.path.open("rb") as file:
                reader.read(file, reading.source.part)
        except _TooManyBadLinesError as error:
            reading.incomplete(f"It was not read beyond line {error.args[0]:,}, as most lines are no alerts.")
        except LimitError as error:
            raise ConfigError(
                f"Cannot read {self.path}: {error}. Give a plain file with only the exercise's days."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            reading.incomplete("Its compressed data is cut short or damaged.")
        except OSError as error:
            raise ConfigError(f"Cannot read {self.path}: {error.strerror}.") from None
        reader.finish()


class _TooManyBadLinesError(Exception):
    """Its argument is the number of the line at which the reading stopped."""


class _Reader:
    """Hands the records of a file to a reading, and places in time what it cannot read."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self._reading = path, reading
        # Rotated files, such as eve.json and eve.json.1.gz, are from one sensor and share its clock.
        self._sensor = f"{SURICATA_SENSOR}{path.parent.name}/{path.name.partition('.')[0]}".replace(" /", " ")
        self._good = self._bad = self._blank = 0
        self._first_fault = ""
        self._previous: Any = None
        """The latest record that was read, or its line."""
        self._unplaced: list[str] = []
        """The damage since that record which shows no time of its own."""
        self._searches = SavedSearches()

    def read(self, raw: io.BufferedReader, part: FilePart) -> None:
        if part != WHOLE:
            raw.seek(part.start)
            self._read_lines(_lines(raw, part.end - part.start), part.first_line)
            return
        file = expanded(raw, MAX_FILE_BYTES)
        start = file.peek(_BLOCK_BYTES)
        encoding = json.detect_encoding(start[:4]) if not start.startswith(b"\0\0\0") else "utf-8"
        if not is_by_line(start.decode(encoding, "replace")):
            self._read_pieces(Stream(io.TextIOWrapper(file, encoding, "replace", newline="")))
        elif encoding.startswith("utf-8"):
            self._read_lines(_lines(file, math.inf), 1)
        else:
            self._read_lines(_lines(_Utf8(io.TextIOWrapper(file, encoding, "replace")), math.inf), 1)

    def finish(self) -> None:
        if self._bad and not self._good:
            raise ConfigError(
                f"{self._path} holds no Wazuh alert or Suricata EVE record, and no ECS document. "
                f"{self._first_fault} For another format of JSON, give a field map with --map."
            )
        self._place(None)
        for fault in self._searches.faults:
            self._reading.incomplete(fault)
        for damage in self._searches.damage():
            self._reading.damaged(*damage)

    def _read_lines(self, blocks: Iterable[tuple[list[bytes], bool]], first: int) -> None:
        for lines, is_unfinished in blocks:
            numbered = enumerate(lines, first)
            while odd := self._read_usual_lines(numbered):
                self._read_odd_line(*odd, is_unfinished)
            first += len(lines)
            if self._blank > MAX_BLANK_SPACE + _BLANK_LINES_PER_RECORD * self._good:
                raise LimitError(
                    f"its blank lines take more than the limit of {MAX_BLANK_SPACE:,} characters"
                )

    def _read_usual_lines(self, lines: Iterator[tuple[int, bytes]]) -> tuple[int, bytes] | None:
        """Read lines until one needs more care, and return that one. Most of a debrief's time goes here."""
        reading, sensor, name = self._reading, self._sensor, self._path.name
        if self._unplaced or reading.source.maps:
            return next(lines, None)
        (decode, read), (since, until), take = direct_reader(), reading.period, reading.take
        keep, good, taken = reading.keep, 0, 0
        previous, odd = self._previous, None
        for number, line in lines:
            try:
                event = read(decode(line), line, f"{name}:{number}", sensor)
                document = keep and msgspec.json.decode(line)
            except (ValueError, RecursionError, msgspec.DecodeError):
                odd = number, line
                break
            good, previous = good + 1, line
            if event and since <= event.time <= until:
                taken += 1
                if keep:
                    keep(document, f"{name}:{number}", sensor)
                take(event if len(line) <= MAX_TEXT_LENGTH else bounded(event))
        self._good, self._previous = self._good + good, previous
        reading.events += taken
        return odd

    def _read_odd_line(self, number: int, line: bytes, is_unfinished: bool) -> None:
        if not line.strip():
            self._blank += len(line) + 1
            return
        # A file that was rotated in place starts with NUL bytes. Later ones have replaced something.
        if line.startswith(b"\0") and self._previous is not None:
            self._damaged(number, _ZEROED, b"")
        self._read_pieces((number, one) for one in pieces_of_line(line, is_unfinished))

    def _read_pieces(self, pieces: Iterable[tuple[int, Any]]) -> None:
        line, on_line = 0, 0
        for number, piece in pieces:
            if isinstance(piece, Hit):
                self._searches.add_hit(piece := piece.piece)
            if isinstance(piece, Response):
                self._searches.end_page(piece.rest)
            elif isinstance(piece, Broken):
                self._damaged(number, _UNFINISHED if piece.is_last else _BROKEN, piece.text, piece.is_last)
            else:
                line, on_line = number, on_line + 1 if number == line else 1
                self._add(piece, number, f"{self._path.name}:{number}" + f".{on_line}" * (on_line > 1))
            if self._bad - self._good > MAX_BAD_LINES:
                raise _TooManyBadLinesError(number)

    def _add(self, document: Any, number: int, fallback_id: str) -> None:
        try:
            event = self._reading.formats.read(document, fallback_id, self._sensor)
        except (ValueError, RecursionError):
            self._damaged(number, _UNKNOWN, document)
        else:
            self._good += 1
            self._place(document)
            self._reading.deliver(event, document, fallback_id, self._sensor)

    def _damaged(self, number: int, fault: str, piece: Any, is_last: bool = False) -> None:
        self._bad += 1
        reason = f"Line {number} {fault}."
        self._first_fault = self._first_fault or reason
        if times := times_shown(piece):
            self._reading.damaged(min(times), math.inf if is_last else max(times), reason)
        else:
            self._unplaced.append(reason)

    def _place(self, following: Any) -> None:
        """Put the damage that shows no time between the records before and after it."""
        if self._unplaced:
            before, after = (self._times_of(one) for one in (self._previous, following))
            since, until = span_of(before + after)
            for reason in self._unplaced:
                self._reading.damaged(since if before else -math.inf, until if after else math.inf, reason)
            self._unplaced.clear()
        self._previous = following

    def _times_of(self, record: Any) -> list[float]:
        """Return when a record that was read was written, and the time of its event."""
        document = next(pieces_of_line(record)) if isinstance(record, bytes) else record
        event = self._reading.formats.read(document, "", "") if isinstance(document, dict) else None
        return [*times_shown(record), *([event.time] if event else [])]


class _Utf8:
    """A text file, read as UTF-8."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file

    def read1(self, size: int) -> bytes:
        return self._file.read(size).encode()


def _lines(file: io.BufferedReader | _Utf8, size: float) -> Iterator[tuple[list[bytes], bool]]:
    """Yield the lines of so many bytes in lists, each with whether it is a last line that has no end.

    Of a line that is too long, only the start is kept. A long run of NUL bytes before it is shortened.
    """
    rest = b""
    while size > 0 and (block := file.read1(int(min(size, _BLOCK_BYTES)))):
        size -= len(block)
        lines = block.split(b"\n")
        if rest.startswith(b"\0\0"):
            rest = b"\0" + rest.lstrip(b"\0")
        lines[0] = rest + lines[0] if len(rest) <= MAX_RECORD_LENGTH else rest
        rest = lines.pop()
        yield lines, False
    if rest:
        yield [rest], True
