"""Waits for a job during a tool call, and describes the job in the call's reply."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...concurrency.waiting import ChangeNotifier
from ...payloads.replies import fair_shares, json_size, room_left
from ...tool import CallContext, CallFacts, Reply
from ..job import Job
from ..output.capture import LARGEST_OFFSET, Capture, Excerpt
from ..output.lines import has_many_redraws, last_state_excerpt
from ..output.screen import Screen
from .state import SAMPLE_OUTPUT_ID, Offsets, OutputStore, when_finished

PROGRESS_INTERVAL = 2
"""Seconds between the progress notifications of a call that is waiting."""
MIN_OUTPUT_CHARACTERS = 100
"""How much output a reply is given even if its other keys already fill it."""

REDRAWS_NOTE = "Lines were redrawn with \\r. Pass last_state to get only the last state of each."
LAST_STATE_NOTE = "Lines redrawn with \\r show only their last state."

_MIN_DRAWING_SECONDS = 0.25
_USUAL_LONG_SECONDS = (1200, 1800, 3600)
_LARGEST_GAP = {"offset": LARGEST_OFFSET, "bytes": LARGEST_OFFSET}
_ROOM_FOR_OMISSION_KEYS = json_size(
    {"omitted": {"stdout": _LARGEST_GAP, "stderr": _LARGEST_GAP}, "output_id": SAMPLE_OUTPUT_ID}
)
_LONGEST_ESCAPE = len(r"\u0000")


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
    if math.isfinite(timeout):  # a call that waits without limit has no reply for unfinished work
        timeout = min(timeout, context.max_wait)
    began = time.monotonic()
    while not await changes.wait_until(condition, min(PROGRESS_INTERVAL, began + timeout - time.monotonic())):
        waited = time.monotonic() - began
        if waited >= timeout:
            return False
        await context.progress(f"Still running after {waited:.0f} s.")
    return True


async def wait_for_job(job: Job, timeout: float, context: CallContext) -> None:
    """Wait up to `timeout` seconds for a job, or longer if it is being stopped. Cancelling stops the job."""
    with job.waited_for():
        await wait_with_progress(job.finishing, lambda: job.finished, timeout, context)
        if job.stop_reason:
            await job.wait()


def record_result(job: Job, context: CallContext) -> None:
    """Have the job's result recorded: with this call if the job has finished, and otherwise when it does."""
    if not job.finished:
        record_when_finished(job, context)
    context.facts.exit_code = job.exit_code
    context.facts.cwd, context.facts.shell = job.folder, job.shell
    context.facts.timed_out = job.timed_out and job.started
    context.facts.recording = job.recording or context.facts.recording


def record_when_finished(job: Job, context: CallContext) -> None:
    """Have the job's result recorded when it finishes. Use this if the reply will not have its exit code."""
    result = asyncio.Future[CallFacts]()

    def set_result() -> None:
        error, timed_out = str(job.failure) if job.failure else None, job.timed_out and job.started
        facts = CallFacts(exit_code=job.exit_code, error=error, timed_out=timed_out, recording=job.recording)
        facts.cwd, facts.shell = job.folder, job.shell
        result.set_result(facts)

    when_finished(job, set_result)
    context.ends_later(result)


def unit_notes(timeout: int | None) -> list[str]:
    """Return a note for a `timeout` that has run out, if it is so short that it may be meant as seconds."""
    if timeout and (timeout < 1000 or timeout in _USUAL_LONG_SECONDS):
        return [f"timeout is in milliseconds. For {timeout} seconds, pass {timeout * 1000}."]
    return []


def note_if_timed_out(job: Job, timeout: int | None, *advice: str) -> None:
    """Have the job's notes say what to do next, if it times out."""

    def add_notes() -> None:
        if job.timed_out:
            job.notes += [*unit_notes(timeout), *(advice if job.started else ())]

    when_finished(job, add_notes)


def with_notes(reply: Reply, notes: list[str]) -> dict[str, Any]:
    """Return the reply with further notes after those that it has."""
    return {**reply, "notes": [*reply.get("notes", ()), *notes]} if notes else {**reply}


async def draw_screen(screen: Screen, deadline: float) -> tuple[str, list[str]]:
    """Draw a screen until about `deadline`, a time of `time.monotonic`, and return its text and any notes."""
    text, behind, skipped = await screen.render(max(deadline - time.monotonic(), _MIN_DRAWING_SECONDS))
    notes = []
    if skipped:
        notes.append(f"{skipped} bytes of earlier output were not drawn, so the screen may lack old text.")
    if behind:
        notes.append(
            f"The screen is {behind} bytes behind the output, which is slow to draw. To draw more, call "
            "get_session_output with screen."
        )
    return text, notes


def loss_note(name: str, capture: Capture) -> str:
    """Return a note that says why a part of the stream `name` is not stored, and what to do."""
    return (
        f"{len(capture.lost)} bytes of {name} were not kept, as {capture.loss_reason}. "
        "To get all of it, redirect it to a file."
    )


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
    job: Job,
    store: OutputStore,
    context: CallContext,
    other_keys: Reply,
    since: Offsets,
    *,
    notes: Sequence[str] = (),
    last_state: bool | None = None,
) -> JobReport:
    """Return the job's status, and as much of its output after `since` as fits in the reply.

    A job whose output is not all in the reply is put in `store`, and its status then has an `output_id`.

    Args:
        other_keys: The rest of the reply, with empty texts where the output will go.
        notes: Notes about this call, to follow those about the job.
        last_state: The call's argument of that name, or `None` if its tool has none.
    """
    captures = {"stdout": job.stdout, "stderr": job.stderr}
    status = with_notes(job_status(job), list(notes))
    if job.failure:
        status["success"] = False
    for (name, capture), start in zip(captures.items(), since, strict=True):
        if capture.lost and capture.lost.stop > start:
            status.setdefault("not_kept", {})[name] = gap_keys(capture.lost)
            status = with_notes(status, [loss_note(name, capture)])

    def fitting_excerpts() -> list[Excerpt]:
        room = room_left({**status, **other_keys}, context.reply_limit) - _ROOM_FOR_OMISSION_KEYS
        return _share_room(job, since, max(room, MIN_OUTPUT_CHARACTERS), last_state=bool(last_state))

    excerpts = fitting_excerpts()
    collapsed = any(excerpt.collapsed for excerpt in excerpts)
    if collapsed or (last_state is False and any(has_many_redraws(excerpt.text) for excerpt in excerpts)):
        status = with_notes(status, [LAST_STATE_NOTE if collapsed else REDRAWS_NOTE])
        excerpts = fitting_excerpts()  # the note takes room too
    for name, excerpt in zip(captures, excerpts, strict=True):
        if excerpt.omitted:
            status.setdefault("omitted", {})[name] = gap_keys(excerpt.omitted)
    if "omitted" in status or collapsed or not job.finished:
        status["output_id"] = store.keep(job, context.caller)
    stdout, stderr = excerpts
    return JobReport(stdout.text, stderr.text, Offsets(stdout.end, stderr.end), status)


def gap_keys(gap: range) -> Reply:
    return {"offset": gap.start, "bytes": len(gap)}


def _share_room(job: Job, since: Offsets, room: int, *, last_state: bool) -> list[Excerpt]:
    """Return excerpts of stdout and stderr that fit in `room` characters together."""
    excerpt = last_state_excerpt if last_state else Capture.excerpt
    both = [excerpt(job.stdout, room, since.stdout), excerpt(job.stderr, room, since.stderr)]
    if sum(len(one.text) for one in both) * _LONGEST_ESCAPE <= room:
        return both
    sizes = [json_size(one.text) - len('""') for one in both]
    if sum(sizes) <= room:
        return both
    stdout_room, stderr_room = fair_shares(sizes, room)
    return [excerpt(job.stdout, stdout_room, since.stdout), excerpt(job.stderr, stderr_room, since.stderr)]
