"""Builds the debrief of each round in a worker, and keeps it in a file that the pages are cut from.

So a filter costs no new debrief, and the server's own process never holds a large report.
"""

import asyncio
import math
import pickle
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from aptl_mcp_common.concurrency.waiting import in_background
from aptl_mcp_common.errors import AptlError, ConfigError
from aptl_mcp_common.features.classroom.console.state import Queue, in_worker
from aptl_mcp_common.logs import log_fault
from aptl_mcp_common.startup import collection_paused

from ..debrief.report import Report
from ..material import Material
from ..model import Exercise
from ..sensors.sources import Source

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

MIN_REST_SECONDS = 3
_REST_PER_SECOND_OF_WORK = 4
_UNWATCHED_SECONDS = 5
"""An open page starts a build as soon as one is due. One that is this late shows that no page was open."""


class Order(NamedTuple):
    """Which debrief is wanted: a round of an exercise in a lab, or the one that a pack holds."""

    exercise: Exercise
    round: int
    record: Path
    sources: Sequence[Source]
    roster: Sequence[str]
    packed: Material | None

    def material(self) -> Material:
        """This may read the record, so it is for a worker."""
        return self.packed or Material.in_lab(
            self.exercise, self.round, self.record, self.sources, self.roster
        )


class Built(NamedTuple):
    """A debrief in a file, which a later build replaces."""

    path: Path
    version: float

    async def read(self, queue: Queue, function: Callable[[Report, *Arguments], T], *more: *Arguments) -> T:
        """Return `function(report, *more)` from a worker."""
        return await in_worker(queue, _with_report, self, function, more)


@dataclass
class _Round:
    ordered: Order | None = None
    """What the latest build was started with."""
    result: Built | str | None = None
    """A text says why the build failed."""
    building: asyncio.Task[None] | None = None
    due_at: float = 0
    is_outdated: bool = True
    """Whether the result is known to be behind, by more than the rest between two builds."""


class Builds:
    """The latest debrief of each round that was asked for. All viewers share them."""

    def __init__(self) -> None:
        self._rounds: dict[int, _Round] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    async def latest(self, order: Order, seconds: float | None) -> tuple[Built | None, bool]:
        """Return a round's debrief, if there is one yet, and whether it is outdated.

        A build is started if one is due. It is waited for, for up to `seconds`, only if the last is outdated.
        """
        kept = self._rounds.setdefault(order.round, _Round())
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if kept.building and kept.ordered != order:
                    await asyncio.wait([kept.building])
                if (building := self._start_if_due(kept, order)) and kept.is_outdated:
                    await asyncio.wait([building])
        if isinstance(kept.result, str):
            raise ConfigError(kept.result)
        return kept.result, kept.is_outdated or kept.ordered != order

    async def close(self) -> None:
        await cancel([kept.building for kept in self._rounds.values()])
        if self._folder:
            self._folder.cleanup()

    def _start_if_due(self, kept: _Round, order: Order) -> asyncio.Task[None] | None:
        late, has_changed = time.monotonic() - kept.due_at, kept.ordered != order
        if not kept.building and (has_changed or late > 0):
            kept.is_outdated = has_changed or late > _UNWATCHED_SECONDS
            kept.ordered, kept.building = order, in_background(self._build(kept, order))
        return kept.building

    async def _build(self, kept: _Round, order: Order) -> None:
        began, rest = time.monotonic(), float(MIN_REST_SECONDS)
        try:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="aptl-debrief-")
            built = Built(Path(self._folder.name, f"{order.round}.pickle"), began)
            await in_worker("reports", _store, order, built.path)
            kept.result = built
            if order.packed:  # it never changes
                rest = math.inf
        except OSError as error:
            kept.result = f"Cannot keep the debrief in a file: {error.strerror}. Give TMPDIR more room."
        except Exception as error:
            kept.result = problem_of(error)
        finally:
            now = time.monotonic()
            kept.due_at = now + max(rest, (now - began) * _REST_PER_SECOND_OF_WORK)
            kept.building, kept.is_outdated = None, False


def problem_of(error: Exception) -> str:
    """Return what a page says of work that failed in the background, which it would otherwise wait for."""
    if isinstance(error, AptlError):
        return str(error)
    log_fault("The console's work in the background failed.", error)
    return "That failed unexpectedly. The server's log says why."


async def cancel(tasks: Sequence[asyncio.Task[Any] | None]) -> None:
    """Cancel those of the tasks that exist, and wait until they have ended."""
    running = [task for task in tasks if task]
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)


def _store(order: Order, path: Path) -> None:
    report, unfinished = order.material().report(), path.with_suffix(".new")
    with unfinished.open("wb") as file:
        pickle.dump(report, file)
    unfinished.replace(path)


def _with_report(built: Built, function: Callable[..., T], more: tuple[object, ...]) -> T:
    return function(_load(built), *more)


@lru_cache(maxsize=1)
@collection_paused()
def _load(built: Built) -> Report:
    report: Report = pickle.loads(built.path.read_bytes())  # only we can write in its folder
    return report
