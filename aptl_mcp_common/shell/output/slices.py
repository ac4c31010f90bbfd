"""Runs long work on the event loop in short slices, so that other calls are answered meanwhile.

This is for work on state that cannot move to a worker process, such as a screen or stored output. A
thread would not help, since the work holds the GIL. Work in slices also ends as soon as it is cancelled.
"""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from anyio.lowlevel import RunVar

from ...concurrency.budgets import Slots

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_turns: RunVar[Slots] = RunVar("slice_turns")


async def run_slice(function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Return `function(*arguments)`, which should take a few milliseconds at most.

    Callers take turns, and each slice is followed by a pause of the same length. So all slices together
    take at most half of the event loop's time, however many calls ask for them.
    """
    if not (turns := _turns.get(None)):
        _turns.set(turns := Slots(per_caller=1, total=1))
    async with turns.one():
        began = time.thread_time()
        result = function(*arguments)
        await asyncio.sleep(time.thread_time() - began)
    return result
