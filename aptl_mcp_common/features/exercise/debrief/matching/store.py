"""Keeps a million events in little memory, as series of those that differ only in time."""

import os
import struct
import tempfile
from array import array
from bisect import bisect_left
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Self

from msgspec import msgpack

from aptl_mcp_common.errors import ConfigError

from ...sensors.events import Event

ROW = struct.Struct("ddQQ")
"""An event's time, the time that its log line gives, its place in the store, and a hash of its subject."""

_LENGTH_BITS = 24
_FILE_SHIFT = 60
_BUFFER_BYTES = 2**20
_SAME_SECONDS = 1.0
_encode_into = msgpack.Encoder().encode_into
_decode = msgpack.Decoder(Event).decode


class Spool:
    """A nameless temporary file to which one process adds events."""

    def __init__(self, number: int) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - the store closes it
        self._position = self._first = number << (_FILE_SHIFT - _LENGTH_BITS)
        self._buffer = bytearray()

    def resume(self) -> None:
        """Go on after what a process that has ended added."""
        self._position = self._first + self.file.seek(0, os.SEEK_END)

    def add(self, event: Event) -> int:
        """Keep an event, and return its place: the number of this file, an offset and a length."""
        buffer = self._buffer
        start = len(buffer)
        _encode_into(event, buffer, -1)
        place = (self._position + start) << _LENGTH_BITS | len(buffer) - start
        if start > _BUFFER_BYTES:
            self.flush()
        return place

    def flush(self) -> None:
        try:
            self.file.seek(0, os.SEEK_END)
            self._position += len(self._buffer)
            while self._buffer:
                del self._buffer[: self.file.write(self._buffer)]
        except OSError as error:
            raise ConfigError(
                f"Cannot keep the alerts in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a "
                "folder with more room."
            ) from None


class Store:
    """The spools of all the processes that read events."""

    def __init__(self, processes: int) -> None:
        self.spools = [Spool(number) for number in range(processes)]

    def __getitem__(self, place: int) -> Event:
        file = self.spools[place >> _FILE_SHIFT].file
        offset, length = divmod(place % 2**_FILE_SHIFT, 2**_LENGTH_BITS)
        file.seek(offset)
        return _decode(file.read(length))

    def close(self) -> None:
        for spool in self.spools:
            spool.file.close()


@dataclass(eq=False, slots=True)
class Series:
    """Events of one sensor and rule, in order of time."""

    event: Event
    """One of them."""
    is_uniform: bool
    """Whether every action weighs all of them as it does `event`, so that they can be matched in bulk."""
    times: "array[float]"
    places: "array[int]"
    subjects: "array[int]"

    @classmethod
    def of(cls, event: Event, is_uniform: bool, rows: bytes, *, by_own_time: bool) -> Self:
        floats, integers = array("d", rows), array("Q", rows)
        series = cls(event, is_uniform, floats[by_own_time::4], integers[2::4], integers[3::4])
        times = series.times.tolist()
        return (
            series
            if times == sorted(times)
            else series.only(sorted(range(len(times)), key=times.__getitem__))
        )

    def only(self, positions: Sequence[int]) -> Self:
        """Return a series of the events at these positions."""
        times, places, subjects = self.times, self.places, self.subjects
        return type(self)(
            self.event,
            self.is_uniform,
            array("d", map(times.__getitem__, positions)),
            array("Q", map(places.__getitem__, positions)),
            array("Q", map(subjects.__getitem__, positions)),
        )


def without_repeats(copies: Iterable[bytes], originals: dict[int, int], watched: Container[int]) -> bytes:
    """Join the rows that several sources hold for one series, and leave out what an earlier one has too.

    Wazuh's archives repeat each alert under another id. `originals` gets the place of the event that is
    kept, for each watched one that is left out.
    """
    kept, *later = copies
    for rows in later:
        earlier = sorted((subject, time, place) for time, _, place, subject in ROW.iter_unpack(kept))
        position, new = 0, bytearray()
        for row in sorted(ROW.iter_unpack(rows), key=lambda row: (row[3], row[0])):
            time, _, place, subject = row
            position = bisect_left(earlier, (subject, time - _SAME_SECONDS), position)
            if position < len(earlier) and earlier[position][:2] <= (subject, time + _SAME_SECONDS):
                if place in watched:
                    originals[place] = earlier[position][2]
                position += 1
            else:
                new += ROW.pack(*row)
        kept += new
    return kept
