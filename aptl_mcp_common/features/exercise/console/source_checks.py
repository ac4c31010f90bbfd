"""Finds out in the background whether the sources of alerts answer, while a page is open."""

import asyncio
import os
import time
from collections.abc import Sequence
from pathlib import Path

from aptl_mcp_common.concurrency.budgets import current_caller
from aptl_mcp_common.concurrency.waiting import in_background
from aptl_mcp_common.concurrency.workers import run_in_worker
from aptl_mcp_common.diagnostics import STEP_SECONDS

from ..sensors.sources import Reading, Source
from .builds import cancel, problem_of
from .checks import REST_SECONDS, Result

_PERIOD_SECONDS = 10


class SourceChecks:
    """Asks each source for its last few seconds, again and again."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._results: list[Result | None] = [None] * len(sources)
        self._task: asyncio.Task[None] | None = None
        self._due_at = 0.0

    def results(self) -> list[tuple[str, Result | None]]:
        """Return at once what is known of each source, and start a check if one is due."""
        if time.monotonic() >= self._due_at:
            self.start()
        return [(one.name, result) for one, result in zip(self._sources, self._results, strict=True)]

    def start(self) -> None:
        if self._sources and (not self._task or self._task.done()):
            self._task = in_background(self._check())

    async def close(self) -> None:
        await cancel([self._task])

    async def _check(self) -> None:
        current_caller.set("console checks")
        try:
            for index, source in enumerate(self._sources):
                self._results[index] = Result(time.time(), await _problem_of(source))
        finally:
            self._due_at = time.monotonic() + REST_SECONDS


async def _problem_of(source: Source) -> str | None:
    from ..sensors.files import FileAlerts  # a console with no exercise needs no reader of alerts

    try:
        if isinstance(source.settings, FileAlerts):  # to find its last seconds, all of it must be read
            return await asyncio.wait_for(asyncio.to_thread(_try_file, source.settings.path), STEP_SECONDS)
        return await run_in_worker(_try_reading, source, seconds=STEP_SECONDS)
    except TimeoutError:
        return f"It gave no answer within {STEP_SECONDS} s."
    except Exception as error:
        return problem_of(error)


def _try_file(path: Path) -> str | None:
    return None if os.access(path, os.R_OK) else "The file is missing, or may not be read."


def _try_reading(source: Source) -> str | None:
    reading, now = Reading(source, lambda event: None), time.time()
    reading.run(now - _PERIOD_SECONDS, now)
    return " ".join(reading.failures) or None
