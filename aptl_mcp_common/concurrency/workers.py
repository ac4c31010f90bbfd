"""Runs work whose cost depends on outside input in processes that can be stopped.

A thread would not do: it holds the GIL while it parses or matches, and nothing can stop it. The pools of
`multiprocessing` and anyio import the program's main module again, which would start a second server.
"""

import asyncio
import atexit
import os
import pickle
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypeVar, TypeVarTuple, cast

import anyio
import anyio.from_thread
import anyio.to_thread
from anyio.lowlevel import RunVar

from ..errors import ToolError
from ..redaction.secrets import active_secrets
from .budgets import RateLimit, Slots, current_caller

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

Lane = Literal["quick", "usual", "long"]
"""Each lane has workers of its own, so that no work waits behind work of a slower kind.

`quick` is for work that never takes more than a moment, whatever its input, and that small calls need.
`long` is for work that reads a whole record or catalogue.
"""

MAX_WORKERS = 4
WORKERS_BY_LANE: dict[Lane, int] = {"quick": 2, "usual": MAX_WORKERS, "long": 2}
MAX_THREADS = 3
DEFAULT_SECONDS = 60
IDLE_SECONDS = 120
"""A worker that has had no work for this long is stopped, which returns its memory."""

_START_SECONDS = 60
_SECONDS_BETWEEN_PAUSES = 0.001
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.worker_process import serve; serve()"

_slots: dict[Lane, RunVar[Slots]] = {lane: RunVar(f"{lane}_worker_slots") for lane in WORKERS_BY_LANE}
_thread_slots: RunVar[Slots] = RunVar("thread_slots")
_idle: dict[Lane, list["_Worker"]] = {lane: [] for lane in WORKERS_BY_LANE}
# These threads only move pickles through pipes. Pickle releases the GIL after each 64 KiB that it moves.
_new_threads = partial(ThreadPoolExecutor, sum(WORKERS_BY_LANE.values()), thread_name_prefix="worker-pipe")
_threads = _new_threads()
_loop_time: defaultdict[str, RateLimit] = defaultdict(lambda: RateLimit(per_second=0.5, burst=0.02))


async def run_in_worker(
    function: Callable[[*Arguments], T],
    *arguments: *Arguments,
    seconds: float = DEFAULT_SECONDS,
    lane: Lane = "usual",
) -> T:
    """Return `function(*arguments)` from a worker process, or raise what it raised.

    The function must be importable, and its arguments and result must suit pickle. The active secrets
    are active there too. A caller has one worker of a lane at a time. It is killed if this task is cancelled.

    Raises:
        TimeoutError: The function ran for more than `seconds`. Waiting for a worker does not count.
        ToolError: No worker could be started, or it died.
    """
    if not (slots := _slots[lane].get(None)):
        _slots[lane].set(slots := Slots(per_caller=1, total=WORKERS_BY_LANE[lane]))
    async with slots.one():
        worker = _take_worker(lane)
        try:
            result, error = await worker.run((function, arguments, active_secrets(), seconds), seconds)
        except BaseException:
            worker.stop()
            raise
        worker.idle_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, _stop_if_idle, worker, lane)
        _idle[lane].append(worker)
    if error:
        raise error
    return cast(T, result)


async def run_on_loop(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Return `function(*arguments)`, for work that is too small to be worth a worker.

    Many small pieces add up, so a caller waits here while it has had over half of the event loop's time.
    """
    if (caller := current_caller.get()) is None:
        return function(*arguments)
    share = _loop_time[caller]
    while wait := share.seconds_until():  # noqa: ASYNC110 - the share refills with time, not on an event
        await asyncio.sleep(wait)
    started = time.perf_counter()
    try:
        return function(*arguments)
    finally:
        share.spend(time.perf_counter() - started)


async def run_in_thread(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Return `function(*arguments)` from a thread, for a search of data that only this process has.

    Every busy thread makes the event loop wait longer for the GIL, so few run at a time. The function
    can be stopped only if it loops over `with_pauses(items)`, or calls `from_thread.check_cancelled`.
    """
    if not (slots := _thread_slots.get(None)):
        _thread_slots.set(slots := Slots(per_caller=1, total=MAX_THREADS))
    async with slots.one():
        return await anyio.to_thread.run_sync(function, *arguments)


def with_pauses(items: Iterable[T]) -> Iterator[T]:
    """Yield the items to a function of `run_in_thread`, and stop it if its call is cancelled.

    It also gives up the GIL often. The event loop would otherwise wait 5 ms for it after each system call.
    """
    next_pause = time.perf_counter() + _SECONDS_BETWEEN_PAUSES
    for item in items:
        if time.perf_counter() > next_pause:
            with suppress(RuntimeError):  # raised outside such a thread
                anyio.from_thread.check_cancelled()
            time.sleep(_SECONDS_BETWEEN_PAUSES / 100)
            next_pause = time.perf_counter() + _SECONDS_BETWEEN_PAUSES
        yield item


def _forget_workers() -> None:
    """Leave the workers to the process that started them. A forked one has their pipes, but no threads."""
    global _threads
    _threads = _new_threads()
    for idle in _idle.values():
        idle.clear()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_forget_workers)


@atexit.register
def stop_idle_workers() -> None:
    """Stop the workers that have nothing to do. Later work starts new ones."""
    for idle in _idle.values():
        while idle:
            idle.pop().stop()


class _Worker:
    """One worker process. `worker_process.py` is the other end of its pipes."""

    def __init__(self) -> None:
        # In a session of its own, it does not get the Ctrl-C that is meant for the server.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.idle_timer: asyncio.TimerHandle | None = None

    async def run(self, job: object, seconds: float) -> tuple[Any, Exception | None]:
        """Send a job, and return its result and its error."""
        loop = asyncio.get_running_loop()
        try:
            with anyio.fail_after(_START_SECONDS):  # loading a job imports its modules
                await loop.run_in_executor(_threads, self._send, job)
            with anyio.fail_after(seconds):
                outcome: tuple[Any, Exception | None] = await loop.run_in_executor(_threads, self._receive)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise ToolError("A worker process ended unexpectedly. It may have run out of memory.") from None
        return outcome

    def stop(self) -> None:
        self.process.kill()
        try:
            _threads.submit(self._clean_up)  # a process with much memory takes a while to end
        except RuntimeError:  # the interpreter is exiting
            self._clean_up()

    def _send(self, job: object) -> None:
        assert self.process.stdin
        pickle.dump(job, self.process.stdin)
        self.process.stdin.flush()
        self._receive()  # the worker says that it has loaded the job

    def _receive(self) -> Any:
        assert self.process.stdout
        return pickle.load(self.process.stdout)

    def _clean_up(self) -> None:
        with suppress(BrokenPipeError), self.process:  # leaving the block closes the pipes and waits
            pass


def _take_worker(lane: Lane) -> _Worker:
    while _idle[lane]:
        worker = _idle[lane].pop()
        if worker.idle_timer:
            worker.idle_timer.cancel()
        if worker.process.poll() is None:
            return worker
        worker.stop()
    try:
        return _Worker()
    except OSError as error:
        raise ToolError(f"The server cannot start a worker process ({error.strerror}).") from None


def _stop_if_idle(worker: _Worker, lane: Lane) -> None:
    if worker in _idle[lane]:
        _idle[lane].remove(worker)
        worker.stop()
