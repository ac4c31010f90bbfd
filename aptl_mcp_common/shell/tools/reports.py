"""Waits for a job during a tool call, and describes the job in the call's reply."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ...tool import CallContext, CallFacts, Reply
from ...util.replies import fair_shares, json_size, longest_start, room_left
from ...util.waiting import ChangeNotifier
from ..job import Job
from ..output.capture import LARGEST_OFFSET
from ..output.store import SAMPLE_OUTPUT_ID, OutputStore
from .session_state import Offsets

PROGRESS_INTERVAL = 2
"""Seconds between the progress notifications of a call that is waiting."""
MIN_OUTPUT_CHARACTERS = 100
"""How much output a reply is given even if its other keys already fill it."""

_LARGEST_GAP = {"offset": LARGEST_OFFSET, "bytes": LARGEST_OFFSET}
_LARGEST_OMISSION_KEYS = {
    "omitted": {"stdout": _LARGEST_GAP, "stderr": _LARGEST_GAP},
    "output_id": SAMPLE_OUTPUT_ID,
}


class JobReport(NamedTuple):
    """A job's output, cut to fit a reply, and its status."""

    stdout: str
    stderr: str
    ends: Offsets
    """The offsets just after the two texts."""
    status: dict[str, Any]
    """Reply keys such as `running` and `omitted`. It is empty for a job that ended normally and fits."""


async def wait_with_progress(
    changes: ChangeNotifier, condition: Callable[[], object], timeout: float, context: CallContext
) -> bool:
    """Wait up to `timeout` seconds for `condition`, sending progress meanwhile. Return whether it held."""
    began = time.monotonic()
    while not await changes.wait_until(condition, min(PROGRESS_INTERVAL, began + timeout - time.monotonic())):
        waited = time.monotonic() - began
        if waited >= timeout:
            return False
        await context.progress(f"Still running after {waited:.0f} s.")
    return True


async def wait_for_job(job: Job, timeout: float, context: CallContext) -> None:
    """Wait up to `timeout` seconds for a job, or longer if it is being stopped. Cancelling stops the job."""
    with job.stopped_if_cancelled():
        await wait_with_progress(job.changes, lambda: job.finished, timeout, context)
        if job.stop_reason:
            await job.wait()


def record_when_finished(job: Job, context: CallContext) -> None:
    """Have the job's result recorded when it finishes. Use this if the reply will not have its exit code."""
    result = asyncio.Future[CallFacts]()

    def set_result() -> None:
        result.set_result(CallFacts(exit_code=job.exit_code, error=str(job.failure) if job.failure else None))

    if job.finished:
        set_result()
    else:
        job.on_finish.append(set_result)
    context.ends_later(result)


def shorten(text: str, room: int) -> str:
    """Return `text`, or its first `room` characters and its length if it is longer."""
    start = longest_start(text, room)
    return text if start == text else f"{start}… ({len(text)} characters)"


def job_status(job: Job) -> dict[str, Any]:
    """Return the reply keys for a job that failed, has not finished, or has notes."""
    status: dict[str, Any] = {}
    if job.failure:
        status |= {"error": str(job.failure), **job.failure.details}
    if not job.finished:
        status["running" if job.started else "queued"] = True
    flags = {"timed_out": job.timed_out, "state_lost": job.state_lost, "notes": job.notes}
    return status | {key: value for key, value in flags.items() if value}


def report_job(
    job: Job, store: OutputStore, context: CallContext, other_keys: Reply, since: Offsets
) -> JobReport:
    """Return the job's status, and as much of its output after `since` as fits in the reply.

    `other_keys` is the rest of the reply, with empty texts where the output will go. A job that is
    unfinished or does not fit is put in `store`, and its status then has an `output_id`.
    """
    status = job_status(job)
    if job.failure:
        status["success"] = False
    room = room_left({**status, **_LARGEST_OMISSION_KEYS, **other_keys}, context.reply_limit)
    room = max(room, MIN_OUTPUT_CHARACTERS)
    stdout, stderr = job.stdout.excerpt(room, since.stdout), job.stderr.excerpt(room, since.stderr)
    sizes = [json_size(excerpt.text) - len('""') for excerpt in (stdout, stderr)]
    if sum(sizes) > room:
        stdout_room, stderr_room = fair_shares(sizes, room)
        stdout = job.stdout.excerpt(stdout_room, since.stdout)
        stderr = job.stderr.excerpt(stderr_room, since.stderr)
    for name, gap in (("stdout", stdout.omitted), ("stderr", stderr.omitted)):
        if gap:
            status.setdefault("omitted", {})[name] = {"offset": gap.start, "bytes": len(gap)}
    if "omitted" in status or not job.finished:
        status["output_id"] = store.keep(job, context.caller)
    return JobReport(stdout.text, stderr.text, Offsets(stdout.end, stderr.end), status)
