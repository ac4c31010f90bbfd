"""Helpers to wait for a condition, and to run work that outlives its caller."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from ..logs import log_fault

T = TypeVar("T")

_background_tasks: set[asyncio.Task[Any]] = set()  # the event loop holds only weak references to tasks


class ChangeNotifier:
    """Lets tasks wait for a condition on some state. Whoever changes that state calls `notify`.

    It is like `asyncio.Condition`, but has no lock, so that plain callbacks can notify.
    """

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def notify(self) -> None:
        """Make every waiting task check its condition again."""
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait_until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Wait until `condition()` is true. Return `False` if `timeout` seconds pass first."""
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        while not condition():
            if deadline is not None and loop.time() >= deadline:
                return False
            waiter = loop.create_future()
            self._waiters.add(waiter)
            timer = None if deadline is None else loop.call_at(deadline, self.notify)
            try:
                await waiter
            finally:
                self._waiters.discard(waiter)
                if timer:
                    timer.cancel()
        return True


def in_background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Run `work` in a task that keeps going if the caller is cancelled. A failure is logged."""
    task = asyncio.create_task(work)
    _background_tasks.add(task)
    task.add_done_callback(_on_task_done)
    return task


def _on_task_done(task: asyncio.Task[Any]) -> None:
    _background_tasks.discard(task)
    if not task.cancelled() and (error := task.exception()):
        log_fault("A background task failed.", error)
