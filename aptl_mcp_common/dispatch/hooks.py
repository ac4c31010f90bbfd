"""Runs a program's `after_call` hook in the background, so that it cannot delay a reply."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from ..concurrency.forks import reset_after_fork
from ..logs import log_fault, logger

MAX_PENDING = 10_000
"""How many calls may wait for the hook. Beyond that, the hook is skipped and a warning is logged."""
_CLOSE_TIMEOUT_SECONDS = 0.3


@dataclass(frozen=True, kw_only=True)
class FinishedCall:
    """A call that has ended, as the `after_call` hook gets it."""

    tool: str
    caller: str
    arguments: Mapping[str, Any]
    success: bool
    reply: str
    """The JSON text that was sent to the client. For a cancelled call, the text that it would have got."""
    duration: float
    """How long the call took, in seconds."""


Hook = Callable[[FinishedCall], object]
_Queue = SimpleQueue[tuple[FinishedCall, Future[object]] | None]


class HookRunner:
    """Runs the hook: a plain function on one thread, a call at a time, and a coroutine as a task."""

    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._reset()
        reset_after_fork(self._reset)  # a forked process has none of its parent's threads

    def _reset(self) -> None:
        self._pending: set[asyncio.Task[None]] = set()
        self._queue: _Queue | None = None

    def notify(self, call: FinishedCall) -> None:
        """Schedule the hook for a call, and return at once."""
        if len(self._pending) >= MAX_PENDING:
            logger.warning(
                "The hook is %d calls behind, so it is skipped for a call to %s.", MAX_PENDING, call.tool
            )
            return
        task = asyncio.create_task(self._run(call))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    async def close(self) -> None:
        """Wait briefly for the pending calls, and cancel those that are left."""
        if self._pending:
            _, late = await asyncio.wait(self._pending, timeout=_CLOSE_TIMEOUT_SECONDS)
            for task in late:
                task.cancel()
        if self._queue:
            self._queue.put(None)
            self._queue = None

    async def _run(self, call: FinishedCall) -> None:
        if not self._queue:
            self._queue = SimpleQueue()
            # A thread pool is not used: Python joins its threads at exit, so a stuck hook would hang it.
            threading.Thread(
                target=_run_queued_calls, args=(self._hook, self._queue), name="hook", daemon=True
            ).start()
        outcome: Future[object] = Future()
        self._queue.put((call, outcome))
        try:
            result = await asyncio.wrap_future(outcome)
            if inspect.isawaitable(result):
                await result
        except (Exception, SystemExit) as error:
            log_fault(f"The hook failed after {call.tool}.", error)


def _run_queued_calls(hook: Hook, queue: _Queue) -> None:
    for call, outcome in iter(queue.get, None):
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(hook(call))
            except (Exception, SystemExit) as error:
                log_fault(f"The hook failed after {call.tool}.", error)
                outcome.set_result(None)
