"""Waiting for conditions, and work that outlives the call that began it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from .logs import log_fault

T = TypeVar("T")

_tasks: set[asyncio.Task[Any]] = set()


class Changes:
    """Wakes those who wait for a condition, whenever it may have come true."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def announce(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Whether the condition came true in time."""
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        while not condition():
            if deadline is not None and loop.time() >= deadline:
                return False
            waiter = loop.create_future()
            self._waiters.add(waiter)
            timer = None if deadline is None else loop.call_at(deadline, self.announce)
            try:
                await waiter
            finally:
                self._waiters.discard(waiter)
                if timer:
                    timer.cancel()
        return True


def in_background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run in a task of its own, which the caller's cancellation does not reach."""
    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_forget)
    return task


def _forget(task: asyncio.Task[Any]) -> None:
    _tasks.discard(task)
    if not task.cancelled() and (error := task.exception()):
        log_fault("Work in the background failed.", error)
