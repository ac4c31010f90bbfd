"""Waits for a condition or for the end of a caller's pause, and runs work that outlives its caller."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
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


class Pause:
    """Whether one caller's queued work must wait. `refresh` brings that up to date before work starts."""

    def __init__(self, refresh: Callable[[], None]) -> None:
        self.refresh = refresh
        self.is_on = False
        self.changes = ChangeNotifier()

    def switch(self, is_on: bool) -> None:
        if is_on != self.is_on:
            self.is_on = is_on
            self.changes.notify()


current_pause: ContextVar[Pause | None] = ContextVar("current_pause", default=None)
"""The pause of the caller whose call is running. A task that the call starts keeps it."""


def is_paused() -> bool:
    """Return whether the current caller is paused now."""
    if pause := current_pause.get():
        pause.refresh()
    return bool(pause and pause.is_on)


async def wait_while_paused() -> None:
    """Return once the current caller is not paused. If it is not, no other task runs in between."""
    if pause := current_pause.get():
        await pause.changes.wait_until(lambda: not is_paused())
