"""Runs the operator's hook after each call, out of the reply's way."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from ..util.logs import log_fault, logger

MAX_PENDING = 10_000
_GRACE_SECONDS = 0.3


@dataclass(frozen=True, kw_only=True)
class FinishedCall:
    """What the hook learns about a call."""

    tool: str
    caller: str
    arguments: Mapping[str, Any]
    success: bool
    reply: str
    """The JSON text that the client got; for a cancelled call, what it would have got."""
    duration: float
    """In seconds."""


Hook = Callable[[FinishedCall], object]
_Queue = SimpleQueue[tuple[FinishedCall, Future[object]] | None]


class HookRunner:
    """A plain function runs on a thread, one call at a time; a coroutine runs as a task."""

    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._pending: set[asyncio.Task[None]] = set()
        self._queue: _Queue | None = None

    def notify(self, call: FinishedCall) -> None:
        if len(self._pending) >= MAX_PENDING:
            logger.warning("The hook is %d calls behind, and misses one of %s.", MAX_PENDING, call.tool)
            return
        task = asyncio.create_task(self._run(call))
        self._pending.add(task)
        task.add_done_callback(self._pending.discard)

    async def close(self) -> None:
        if self._pending:
            _, late = await asyncio.wait(self._pending, timeout=_GRACE_SECONDS)
            for task in late:
                task.cancel()
        if self._queue:
            self._queue.put(None)
            self._queue = None

    async def _run(self, call: FinishedCall) -> None:
        if not self._queue:
            self._queue = SimpleQueue()
            # A pool's thread is joined at exit, so a stuck hook would keep the process alive.
            threading.Thread(target=_work, args=(self._hook, self._queue), name="hook", daemon=True).start()
        outcome: Future[object] = Future()
        self._queue.put((call, outcome))
        try:
            result = await asyncio.wrap_future(outcome)
            if inspect.isawaitable(result):
                await result
        except (Exception, SystemExit) as error:
            log_fault(f"The hook failed after {call.tool}.", error)


def _work(hook: Hook, queue: _Queue) -> None:
    for call, outcome in iter(queue.get, None):
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(hook(call))
            except (Exception, SystemExit) as error:
                log_fault(f"The hook failed after {call.tool}.", error)
                outcome.set_result(None)
