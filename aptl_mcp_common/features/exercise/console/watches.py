"""Asks the watches of checked targets, again and again, whether one has gone down or come back."""

import asyncio
import time
from collections.abc import Mapping

from aptl_mcp_common.concurrency.waiting import in_background
from aptl_mcp_common.diagnostics import Watch
from aptl_mcp_common.serving.access.targets import MAX_LOGINS_AT_ONE_PORT

from .builds import cancel

REST_SECONDS = 30


class Watches:
    """The watches that are in use, with what each last said."""

    def __init__(self) -> None:
        self.confirmed_at: dict[Watch, float] = {}
        """When each watch last agreed with its check."""
        self.changed: set[Watch] = set()
        """The watches that have disagreed. They are not asked again."""
        self._held: set[Watch] = set()
        self._slots = asyncio.Semaphore(MAX_LOGINS_AT_ONE_PORT)
        self._task: asyncio.Task[None] | None = None
        self._rests_since = 0.0

    def follow(self, was_up: Mapping[Watch, bool]) -> None:
        """Close the watches that are not among these, and start to ask these if that is due."""
        if self._task and not self._task.done():
            return
        is_due = bool(was_up.keys() - self._held) or time.monotonic() >= self._rests_since + REST_SECONDS
        self._hold(set(was_up))
        if is_due and was_up:
            self._task = in_background(self._ask_all(was_up))

    async def close(self) -> None:
        await cancel([self._task])
        self._hold(set())

    def _hold(self, watches: set[Watch]) -> None:
        for watch in self._held - watches:
            watch.close()
            self.confirmed_at.pop(watch, None)
        self.changed &= watches
        self._held = watches

    async def _ask_all(self, was_up: Mapping[Watch, bool]) -> None:
        try:
            await asyncio.gather(*(self._ask(one, was_up[one]) for one in was_up.keys() - self.changed))
        finally:
            self._rests_since = time.monotonic()

    async def _ask(self, watch: Watch, was_up: bool) -> None:
        async with self._slots:
            if await watch.is_up() is was_up:
                self.confirmed_at[watch] = time.time()
            else:
                self.changed.add(watch)
