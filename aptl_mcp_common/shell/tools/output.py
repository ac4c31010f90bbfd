"""The tools that read the output of sessions and commands."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from ...errors import ToolError
from ...tool import CallContext, Reply, Tool
from ...util.replies import fit_items, room_left
from ..job import DEFAULT_TIMEOUT, Job
from ..output.capture import LARGEST_OFFSET, MAX_CHARACTER_BYTES, MAX_KEPT, Capture, Tail, fitting_end
from .context import Arguments, InSession, Milliseconds, ShellContext
from .reports import MIN_OUTPUT_CHARACTERS, job_status, shorten, wait_with_progress
from .session_state import Offsets, SessionState

if TYPE_CHECKING:
    from ..session import PersistentSession

SearchText = Annotated[str, Field(min_length=1, max_length=1000)]

_MATCH_CONTEXT_BYTES = 200
_MAX_MATCHES = 100


class GetSessionOutput(InSession):
    """The arguments of `get_session_output`."""

    lines: Annotated[int, Field(ge=1)] | None = None
    """Return only the last N lines."""
    clear: bool = False
    """After reading, clear the output and the list of finished commands."""
    wait: bool = False
    """Wait for all commands to end."""
    wait_for: SearchText | None = None
    """Wait until the latest commands print this exact text, or end."""
    timeout: Milliseconds = int(DEFAULT_TIMEOUT * 1000)
    """Maximum wait in milliseconds. No command is stopped."""
    screen: bool = False
    """Return a full-screen program's screen instead of its output."""


class ReadOutput(Arguments):
    """The arguments of `read_output`."""

    output_id: str
    stream: Literal["stdout", "stderr"] = "stdout"
    offset: Annotated[int, Field(ge=0)] = 0
    """Byte offset, from omitted or next_offset."""
    search: SearchText | None = None
    """Return only lines containing this exact text."""
    wait: bool = False
    """Wait for the command to end."""
    timeout: Milliseconds = int(DEFAULT_TIMEOUT * 1000)
    """Maximum wait in milliseconds. No command is stopped."""


def output_tools(shells: ShellContext) -> list[Tool]:
    async def get_session_output(arguments: GetSessionOutput, context: CallContext) -> Reply:
        session, state = shells.session(arguments, context)
        reply: dict[str, Any] = {"session_id": session.id, "buffer_cleared": arguments.clear}
        reply |= await _wait_in_session(session, state, arguments, context)
        if arguments.screen:
            reply["screen"] = await session.screen.text()
        reply |= _describe_jobs(session, state, context.reply_limit // 4)
        lines = 0 if arguments.screen else arguments.lines
        reply |= _last_lines(session.transcript, lines, reply, context.reply_limit)
        session.late_output.take()  # the transcript includes it
        state.last_seen_running = session.running
        if job := session.running:
            state.mark_reported(job, Offsets(job.stdout.size, job.stderr.size))
        if arguments.clear:
            session.transcript.take()
            state.forget_finished_jobs()
        return reply

    async def read_output(arguments: ReadOutput, context: CallContext) -> Reply:
        job = shells.store.find(arguments.output_id, context.caller)
        if arguments.wait:
            timeout = min(arguments.timeout / 1000, shells.shortest_max_wait)
            await wait_with_progress(job.changes, lambda: job.finished, timeout, context)
        context.facts.exit_code = job.exit_code
        capture = job.stdout if arguments.stream == "stdout" else job.stderr
        keys = {"output_id": arguments.output_id, "exit_code": job.exit_code, **_status_without_error(job)}
        keys |= {"total_bytes": capture.size, "stderr_bytes": job.stderr.size}
        if capture.lost:
            keys["not_kept"] = {"offset": capture.lost.start, "bytes": len(capture.lost)}
        if arguments.search:
            return _search_reply(
                capture, arguments.search.encode(), arguments.offset, keys, context.reply_limit
            )
        return _page_reply(capture, arguments.offset, keys, context.reply_limit)

    return [
        Tool(
            "get_session_output",
            "Read a session's recent output, and the exit codes of commands that ended after their call "
            "returned. Can wait first.",
            get_session_output,
            arguments=GetSessionOutput,
            destructive=False,
        ),
        Tool(
            "read_output",
            "Page through, search or wait for one command's full output, by a reply's output_id. The first "
            f"{MAX_KEPT // 2**20} MiB and the end are kept.",
            read_output,
            arguments=ReadOutput,
            read_only=True,
            open_world=False,
        ),
    ]


async def _wait_in_session(
    session: "PersistentSession", state: SessionState, arguments: GetSessionOutput, context: CallContext
) -> Reply:
    """Wait as `wait` and `wait_for` ask, and return the reply's `found` key if there is one."""
    wanted, search_from, found = (arguments.wait_for or "").encode(), state.search_from, False
    # If the session is idle from the start, the text can still come from a job in its background.
    stop_when_idle = arguments.wait or not wanted or any(not job.finished for job in session.jobs)

    def is_done() -> bool:
        nonlocal search_from, found
        if wanted and not found:
            found = wanted in session.transcript.since(search_from)
            search_from = max(search_from, session.transcript.size - len(wanted) + 1)
        idle = all(job.finished for job in session.jobs)
        return found or bool(session.end_reason) or (stop_when_idle and idle)

    if arguments.wait or wanted:
        timeout = min(arguments.timeout / 1000, state.max_wait)
        await wait_with_progress(session.changes, is_done, timeout, context)
        session.touch()
    return {"found": found} if wanted else {}


def _describe_jobs(session: "PersistentSession", state: SessionState, limit: int) -> Reply:
    """Return the reply keys about the session's commands, listing the newest finished ones that fit."""
    newest_first = [
        {"command": shorten(job.command, 100), "exit_code": job.exit_code, "output_id": output_id}
        | _status_without_error(job)
        for output_id, job in reversed(state.tracked_jobs)
        if job.finished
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
    return keys | {"finished": keys["finished"][::-1]}


def _status_without_error(job: Job) -> dict[str, Any]:
    """Return the job's status with `error` renamed to `failure`, since the call that reads it succeeded."""
    return {"failure" if key == "error" else key: value for key, value in job_status(job).items()}


def _last_lines(transcript: Tail, count: int | None, other_keys: Reply, limit: int) -> Reply:
    """Return the reply keys for the transcript's last `count` lines, or as much of its end as fits."""
    data = bytes(transcript.data)
    if count is not None:
        ending = b"\n" if data.endswith(b"\n") else b""
        data = b"\n".join(data.removesuffix(ending).rsplit(b"\n", count)[-count:]) + ending if count else b""
    largest = {"output": "", "lines_returned": transcript.size, "earlier_bytes_omitted": transcript.size}
    room = room_left({**other_keys, **largest}, limit)
    text, size = fitting_end(data[-MAX_CHARACTER_BYTES * max(room, 1) :], room)
    keys = {"output": text, "lines_returned": text.count("\n") + (text[-1:] not in ("", "\n"))}
    omitted = len(data) - size + (transcript.dropped if count is None else 0)
    return keys | {"earlier_bytes_omitted": omitted} if omitted else keys


def _page_reply(capture: Capture, offset: int, other_keys: Reply, limit: int) -> Reply:
    if offset > capture.size:
        raise ToolError(f"The offset is past the end of the output, which has {capture.size} bytes.")
    offset = capture.lost.stop if offset in capture.lost else offset
    reply = {**other_keys, "offset": offset, "output": "", "next_offset": LARGEST_OFFSET}
    text, size = capture.page(offset, max(room_left(reply, limit), MIN_OUTPUT_CHARACTERS))
    has_more = offset + size < capture.size or not capture.complete
    return reply | {"output": text, "next_offset": offset + size if has_more else None}


def _search_reply(capture: Capture, wanted: bytes, offset: int, other_keys: Reply, limit: int) -> Reply:
    matches: list[dict[str, object]] = []
    resume_at: list[int | None] = [offset]  # indexed by the number of matches that the reply has
    while len(matches) < _MAX_MATCHES:
        if (found := capture.find(wanted, offset)) is None:
            resume_at[-1] = None
            break
        start, line = _line_around(capture, found, len(wanted))
        matches.append({"offset": start, "line": line.decode(errors="replace")})
        offset = start + len(line)
        resume_at.append(offset)
    return fit_items("matches", matches, lambda count: {**other_keys, "next_offset": resume_at[count]}, limit)


def _line_around(capture: Capture, offset: int, length: int) -> tuple[int, bytes]:
    """Return the offset and the bytes of the line around a match. A long line is cut at both ends."""
    first_stored = capture.lost.stop if capture.lost and offset >= capture.lost.stop else 0
    earliest = max(offset - _MATCH_CONTEXT_BYTES, first_stored)
    before = capture.read(earliest, offset - earliest).rpartition(b"\n")[2]
    after = capture.read(offset + length, _MATCH_CONTEXT_BYTES).partition(b"\n")[0]
    return offset - len(before), before + capture.read(offset, length) + after
