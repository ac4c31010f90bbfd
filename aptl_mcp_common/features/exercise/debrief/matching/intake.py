"""Reads the sources of alerts into a store, a large file on several cores."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection

from aptl_mcp_common.errors import AptlError, ConfigError
from aptl_mcp_common.startup import collection_paused

from ...sensors.damage import Outcome
from ...sensors.events import Event
from ...sensors.sources import Reading, Source
from .sorting import Kind, Sorted, Sorter, SortingRules
from .store import Series, Spool, Store, without_repeats

PART_BYTES = 8 * 2**20
_MAX_PROCESSES = 4

_Share = tuple[Sorted, list[Outcome]]


class Intake:
    """The events of some sources. Close it to free their store."""

    def __init__(self, sources: Sequence[Source], rules: SortingRules) -> None:
        self._rules = rules
        # A forked process has the commands already, but only a program with one thread can fork safely.
        can_fork = sys.platform == "linux" and threading.active_count() == 1
        self.store = Store(min(len(os.sched_getaffinity(0)), _MAX_PROCESSES) if can_fork else 1)
        self._sorted: list[Sorted] = []
        self.readings = [Reading(source, lambda event: None) for source in sources]
        self.latest: dict[str, float] = {}
        """The time of each sensor's last event."""
        self.originals: dict[int, int] = {}
        """For a cited event that repeats another, the place of that one. `series` fills it."""

    def close(self) -> None:
        self.store.close()

    def read(self, since: float, until: float, *, archives: bool = False) -> None:
        for reading in self.readings:
            parts = reading.source.parts(PART_BYTES) if len(self.store.spools) > 1 and not archives else []
            if len(parts) > 1:
                result = self._read_parts(reading, parts, since, until)
            else:
                sorter = Sorter(self._rules, self.store.spools[0])
                reading.take, result = sorter.take, sorter.result
                reading.run(since, until, archives=archives)
                self.store.spools[0].flush()
            self._sorted.append(result)
            for sensor, time in result.last_times():
                self.latest[sensor] = max(time, self.latest.get(sensor, time))

    @property
    def cited(self) -> dict[int, list[str]]:
        return {place: ids for one in self._sorted for place, ids in one.cited.items()}

    def series(self, by_own_time: Callable[[Event], bool], *, only_singles: bool = False) -> Iterator[Series]:
        """Yield each series. `by_own_time` tells whether to order an event by the time in its log line."""
        copies: dict[Kind, tuple[Event, list[bytes]]] = {}
        # Of two copies of an alert, blue saw the one in the source that holds little else.
        for one in sorted(self._sorted, key=_count_of_records):
            for kind, (event, rows) in one.series.items():
                if not (only_singles and kind.is_uniform):
                    copies.setdefault(kind, (event, []))[1].append(bytes(rows))
        cited = self.cited
        while copies:
            kind, (event, all_rows) = copies.popitem()
            joined = without_repeats(all_rows, self.originals, cited)
            yield Series.of(event, kind.is_uniform, joined, by_own_time=by_own_time(event))

    def _read_parts(self, whole: Reading, parts: list[Source], since: float, until: float) -> Sorted:
        spools = self.store.spools[: len(parts)]

        def read_share(number: int) -> _Share:
            return _read(parts[number :: len(spools)], since, until, self._rules, spools[number])

        with collection_paused(), ExitStack() as stack:
            pipes = [_start(read_share, number, stack) for number in range(1, len(spools))]
            shares = [read_share(0), *map(_receive, pipes)]
        for number in range(len(parts)):
            whole.merge(shares[number % len(spools)][1][number // len(spools)])
        for other, _ in shares[1:]:
            shares[0][0].add(other)
        return shares[0][0]


def _read(parts: Sequence[Source], since: float, until: float, rules: SortingRules, spool: Spool) -> _Share:
    spool.resume()
    sorter = Sorter(rules, spool)
    readings = [Reading(part, sorter.take) for part in parts]
    for reading in readings:
        reading.run(since, until)
    spool.flush()
    return sorter.result, [reading.outcome for reading in readings]


def _start(read_share: Callable[[int], _Share], number: int, stack: ExitStack) -> Connection:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def work() -> None:
        ours.close()  # so that it ends with an error, and does not wait, if its parent was killed
        try:
            theirs.send(read_share(number))
        except AptlError as error:
            theirs.send(str(error))
        except (KeyboardInterrupt, BrokenPipeError):
            pass

    process = context.Process(target=work, daemon=True)
    with theirs:
        process.start()
    stack.callback(process.join)
    stack.callback(process.kill)
    return stack.enter_context(ours)


def _receive(pipe: Connection) -> _Share:
    try:
        share: _Share | str = pipe.recv()
    except EOFError:
        share = "A process that read the alerts ended unexpectedly. It may have run out of memory."
    if isinstance(share, str):
        raise ConfigError(share)
    return share


def _count_of_records(one: Sorted) -> int:
    return sum(len(rows) for event, rows in one.series.values() if not event.is_alert)
