"""The tools that read the output of sessions and commands."""

import time
from bisect import bisect_left
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from ...concurrency.workers import run_on_loop
from ...errors import ToolError
from ...payloads.replies import fit_items, room_left
from ...tool import CallContext, Reply, Tool
from ..job import DEFAULT_TIMEOUT, Job
from ..output.capture import LARGEST_OFFSET, MAX_CHARACTER_BYTES, Capture, fitting_end, without_incomplete_end
from ..output.lines import Match, find_lines, has_many_redraws, last_states
from ..output.storage import MAX_START_BYTES
from .context import Arguments, InSession, LastState, Milliseconds, ShellContext, ShowScreen
from .reports import (
    LAST_STATE_NOTE,
    MIN_OUTPUT_CHARACTERS,
    REDRAWS_NOTE,
    draw_screen,
    gap_keys,
    job_status,
    loss_note,
    unit_notes,
    wait_with_progress,
    with_notes,
)
from .state import Offsets, SessionState

if TYPE_CHECKING:
    from ..session import PersistentSession

SearchText = Annotated[str, Field(min_length=1, max_length=1000)]

_MAX_MATCHES = 100
_MAX_UNSEARCHED_BYTES = 32 * 2**10
_UNSEARCHED_NOTE = (
    "{} bytes of earlier output were no longer in the session's buffer, so they were not searched. "
    "To search all of a command's output, pass search to read_output."
)


class GetSessionOutput(InSession):
    """The arguments of `get_session_output`."""

    lines: Annotated[int, Field(ge=1)] | None = Field(None, description="Only the last N lines.")
    clear: bool = Field(False, description="Then clear the output and the finished list.")
    wait: bool = Field(False, description="Wait for all commands to end.")
    wait_for: SearchText | None = Field(
        None, description="Wait until the latest commands print this exact text, or end."
    )
    timeout: Milliseconds = Field(
        int(DEFAULT_TIMEOUT * 1000), description="Maximum wait in milliseconds. No command is stopped."
    )
    screen: ShowScreen = False
    only_new: bool = Field(False, description="Skip output already returned, in wait_for too.")
    last_state: LastState = False


class ReadOutput(Arguments):
    """The arguments of `read_output`."""

    output_id: str
    stream: Literal["stdout", "stderr"] = "stdout"
    offset: Annotated[int, Field(ge=0)] = Field(0, description="Byte offset, from omitted or next_offset.")
    search: SearchText | None = Field(None, description="Only lines with this exact text.")
    wait: bool = Field(False, description="Wait for the command to end.")
    timeout: Milliseconds = Field(
        int(DEFAULT_TIMEOUT * 1000), description="Maximum wait in milliseconds. No command is stopped."
    )


def output_tools(shells: ShellContext) -> list[Tool]:
    async def get_session_output(arguments: GetSessionOutput, context: CallContext) -> Reply:
        session, state = shells.session(arguments, context)
        deadline = time.monotonic() + min(state.max_wait, context.max_wait)
        reply: dict[str, Any] = {"session_id": session.id, "buffer_cleared": arguments.clear}
        reply |= await _wait_in_session(session, state, arguments, context)
        if arguments.screen:
            reply["screen"], notes = await draw_screen(session.screen, deadline)
            reply = with_notes(reply, notes)
        # Many waits can end at once, and each reply searches the whole transcript.
        return await run_on_loop(finish_reply, reply, session, state, arguments, context.reply_limit)

    def finish_reply(
        reply: dict[str, Any],
        session: "PersistentSession",
        state: SessionState,
        arguments: GetSessionOutput,
        limit: int,
    ) -> Reply:
        """Add the session's commands and output to the reply, and note that the agent has seen them."""
        reply |= _describe_jobs(session, state, limit // 4, only_new=arguments.only_new)
        if arguments.screen:
            reply |= {"output": "", "lines_returned": 0}
        else:
            reply = _with_transcript(reply, session, state, arguments, limit)
        session.late_output.take()  # the transcript includes it
        state.last_seen_running = session.running
        if job := session.running:
            state.mark_reported(job, Offsets(job.stdout.size, job.stderr.size))
        if arguments.clear:
            session.transcript.take()
            state.read_up_to = session.transcript.size
            state.forget_finished_jobs()
        return reply

    async def read_output(arguments: ReadOutput, context: CallContext) -> Reply:
        job = shells.store.find(arguments.output_id, context.caller)
        with job.output_reserved():
            notes = []
            if arguments.wait:
                timeout = min(arguments.timeout / 1000, shells.shortest_max_wait)
                if not await wait_with_progress(job.finishing, lambda: job.finished, timeout, context):
                    notes += unit_notes(arguments.timeout)
            capture = job.stdout if arguments.stream == "stdout" else job.stderr
            # These keys are taken before a search, so that they describe the output that it covers.
            context.facts.exit_code = job.exit_code
            keys = {
                "output_id": arguments.output_id,
                "exit_code": job.exit_code,
                **_status_without_error(job),
            }
            keys |= {"total_bytes": capture.size, "stderr_bytes": job.stderr.size}
            matches = None
            if arguments.search:
                matches = await find_lines(capture, arguments.search.encode(), arguments.offset, _MAX_MATCHES)
        if capture.lost:
            keys["not_kept"] = gap_keys(capture.lost)
            notes.append(loss_note(arguments.stream, capture))
        keys = with_notes(keys, notes)
        if matches is not None:
            return _search_reply(matches, keys, context.reply_limit)
        return _page_reply(capture, arguments.offset, keys, context.reply_limit)

    return [
        Tool(
            "get_session_output",
            "Read a session's recent output, and the exit codes of commands that outlasted their call.",
            get_session_output,
            arguments=GetSessionOutput,
            destructive=False,
        ),
        Tool(
            "read_output",
            "Page through, search or wait for one command's full output, by a reply's output_id. The first "
            f"{MAX_START_BYTES // 2**20} MiB and the end are kept.",
            read_output,
            arguments=ReadOutput,
            read_only=True,
            open_world=False,
        ),
    ]


async def _wait_in_session(
    session: "PersistentSession", state: SessionState, arguments: GetSessionOutput, context: CallContext
) -> Reply:
    """Wait as `wait` and `wait_for` ask, and return the reply's keys about that wait."""
    wanted, search_from, found = (arguments.wait_for or "").encode(), state.search_from, False
    if arguments.only_new:  # a match may begin in old output, as long as it ends in new output
        search_from = max(search_from, max(state.read_up_to, state.found_up_to) - len(wanted) + 1)
    unsearched = session.transcript.start - max(
        search_from, session.transcript.start - session.transcript.dropped
    )
    # If the session is idle from the start, the text can still come from a job in its background.
    stop_when_idle = arguments.wait or not wanted or any(not job.finished for job in session.jobs)

    def search() -> None:
        nonlocal search_from, found
        if wanted and not found:
            found = wanted in session.transcript.since(search_from)
            search_from = max(search_from, session.transcript.size - len(wanted) + 1)

    def search_if_behind() -> None:
        # This runs as output arrives, so a connection counts its time, and reads less for many waits.
        if session.transcript.size - search_from > _MAX_UNSEARCHED_BYTES:
            search()

    def is_done() -> bool:
        search()
        idle = all(job.finished for job in session.jobs)
        return found or bool(session.end_reason) or (stop_when_idle and idle)

    notes = []
    if arguments.wait or wanted:
        timeout = min(arguments.timeout / 1000, state.max_wait)
        session.on_transcript.append(search_if_behind)
        try:
            if not await wait_with_progress(session.changes, is_done, timeout, context):
                notes = unit_notes(arguments.timeout)
        finally:
            session.on_transcript.remove(search_if_behind)
        session.touch()
    if found:
        state.found_up_to = session.transcript.size
    elif wanted and unsearched > 0:
        notes.append(_UNSEARCHED_NOTE.format(unsearched))
    return with_notes({"found": found} if wanted else {}, notes)


def _describe_jobs(session: "PersistentSession", state: SessionState, limit: int, *, only_new: bool) -> Reply:
    """Return the reply keys about the session's commands, listing the newest finished ones that fit."""
    newest_first = [
        {"command": job.command, "exit_code": job.exit_code, "output_id": output_id}
        | _status_without_error(job)
        for output_id, job in reversed(state.tracked_jobs)
        if job.finished and not (only_new and output_id in state.listed_ids)
    ]
    unfinished = sum(not job.finished for job in session.jobs)

    def other_keys(listed: int) -> Reply:
        optional = {
            "queued": max(0, unfinished - 1),
            "earlier_finished": len(newest_first) - listed + state.dropped_jobs,
            "ended": session.end_reason,
        }
        return {"running": bool(unfinished), **{key: value for key, value in optional.items() if value}}

    keys = fit_items("finished", newest_first, other_keys, limit)
    state.listed_ids.update(job["output_id"] for job in keys["finished"])
    return keys | {"finished": keys["finished"][::-1]}


def _status_without_error(job: Job) -> dict[str, Any]:
    """Return the job's status with `error` renamed to `failure`, since the call that reads it succeeded."""
    return {"failure" if key == "error" else key: value for key, value in job_status(job).items()}


def _with_transcript(
    reply: Reply, session: "PersistentSession", state: SessionState, arguments: GetSessionOutput, limit: int
) -> dict[str, Any]:
    """Return the reply with as much of the end of the wanted output as fits, and mark that output as read."""
    transcript = session.transcript
    start = state.read_up_to if arguments.only_new else transcript.start - transcript.dropped
    data = transcript.since(start)
    omitted = 0 if arguments.lines else max(0, transcript.start - start)
    whole_characters = without_incomplete_end(data) if session.running else data
    state.read_up_to = transcript.size - (len(data) - len(whole_characters))
    data = _last_lines(whole_characters, arguments.lines) if arguments.lines else whole_characters
    if arguments.last_state:
        collapsed = last_states(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        reply, data = with_notes(reply, [LAST_STATE_NOTE] if collapsed != data else []), collapsed
    elif has_many_redraws(data[-limit:].decode(errors="replace")):
        reply = with_notes(reply, [REDRAWS_NOTE])
    largest = {"output": "", "lines_returned": transcript.size, "earlier_bytes_omitted": transcript.size}
    room = room_left({**reply, **largest}, limit)
    text, size = fitting_end(data[-MAX_CHARACTER_BYTES * max(room, 1) :], room)
    keys = {**reply, "output": text, "lines_returned": text.count("\n") + (text[-1:] not in ("", "\n"))}
    omitted += len(data) - size
    return keys | {"earlier_bytes_omitted": omitted} if omitted else keys


def _last_lines(data: bytes, count: int) -> bytes:
    """Return the last `count` lines. It counts newlines instead of splitting, as there may be a million."""
    end = len(data) - data.endswith(b"\n")
    start = bisect_left(range(end), True, key=lambda offset: data.count(b"\n", offset, end) < count)
    return data[start:]


def _page_reply(capture: Capture, offset: int, other_keys: Reply, limit: int) -> Reply:
    if offset > capture.size:
        raise ToolError(
            f"The offset is past the end of the output, which has {capture.size} bytes. "
            "Pass 0, or the next_offset of the last page."
        )
    offset = capture.lost.stop if offset in capture.lost else offset
    reply = {**other_keys, "offset": offset, "output": "", "next_offset": LARGEST_OFFSET}
    text, size = capture.page(offset, max(room_left(reply, limit), MIN_OUTPUT_CHARACTERS))
    has_more = offset + size < capture.size or not capture.complete
    return reply | {"output": text, "next_offset": offset + size if has_more else None}


def _search_reply(matches: list[Match], other_keys: Reply, limit: int) -> Reply:
    def envelope(count: int) -> Reply:
        if count == len(matches) < _MAX_MATCHES:
            return {**other_keys, "next_offset": None}
        last = matches[count - 1]
        return {**other_keys, "next_offset": last.offset + len(last.line)}

    lines = [{"offset": offset, "line": line.decode(errors="replace")} for offset, line in matches]
    return fit_items("matches", lines, envelope, limit)
