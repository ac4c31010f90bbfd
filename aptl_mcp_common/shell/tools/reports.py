"""Waits for a job on behalf of a call, and turns it into the keys of a reply."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ...tool import CallContext, CallFacts
from ...util.replies import fair_shares, longest_start, to_json
from ...util.waiting import ChangeNotifier
from ..job import Job
from ..output.store import OutputStore

PROGRESS_INTERVAL = 2
_ROOM_FOR_KEYS = 700


class Report(NamedTuple):
    stdout: str
    stderr: str
    ends: tuple[int, int]
    """The offsets at which the two texts stop."""
    state: dict[str, Any]
    """Only what is out of the ordinary."""


async def wait_with_progress(
    changes: ChangeNotifier, condition: Callable[[], object], timeout: float, context: CallContext
) -> bool:
    began = time.monotonic()
    while not await changes.wait_until(condition, min(PROGRESS_INTERVAL, began + timeout - time.monotonic())):
        waited = time.monotonic() - began
        if waited >= timeout:
            return False
        await context.progress(f"Still running after {waited:.0f} s.")
    return True


async def wait_for_job(job: Job, timeout: float, context: CallContext) -> None:
    with job.stopped_if_cancelled():
        await wait_with_progress(job.changes, lambda: job.finished, timeout, context)
        if job.stop_reason:
            await job.wait()


def record_its_end(job: Job, context: CallContext) -> None:
    """For a command whose exit code the reply to this call cannot give."""
    ending = asyncio.Future[CallFacts]()

    def end() -> None:
        ending.set_result(CallFacts(exit_code=job.exit_code, error=str(job.failure) if job.failure else None))

    if job.finished:
        end()
    else:
        job.on_finish.append(end)
    context.ends_later(ending)


def short(text: str, room: int) -> str:
    start = longest_start(text, room)
    return text if start == text else f"{start}… ({len(text)} characters)"


def state_of(job: Job) -> dict[str, Any]:
    state: dict[str, Any] = {}
    if job.failure:
        state |= {"error": str(job.failure), **job.failure.details}
    if not job.finished:
        state["running" if job.started else "queued"] = True
    flags = {"timed_out": job.timed_out, "state_lost": job.state_lost, "notes": job.notes}
    return state | {key: value for key, value in flags.items() if value}


def report(
    job: Job, store: OutputStore, context: CallContext, beside: object, since: tuple[int, int] = (0, 0)
) -> Report:
    """The job's output from `since` on, cut to fit in a reply `beside` its other keys."""
    state = state_of(job)
    if job.failure:
        state["success"] = False
    streams = {"stdout": (job.stdout, since[0]), "stderr": (job.stderr, since[1])}
    room = max(100, context.reply_limit - _ROOM_FOR_KEYS - len(to_json([beside, state])))
    excerpts = [capture.excerpt(room, start) for capture, start in streams.values()]
    sizes = [len(to_json(excerpt.text)) for excerpt in excerpts]
    if sum(sizes) > room:
        shares = fair_shares(sizes, room)
        excerpts = [
            one.excerpt(share, start) for (one, start), share in zip(streams.values(), shares, strict=True)
        ]
    out, err = excerpts
    for name, excerpt in zip(streams, excerpts, strict=True):
        if excerpt.omitted:
            gap = {"offset": excerpt.omitted.start, "bytes": len(excerpt.omitted)}
            state.setdefault("omitted", {})[name] = gap
    if "omitted" in state or not job.finished:
        state["output_id"] = store.keep(job, context.caller)
    return Report(out.text, err.text, (out.end, err.end), state)
