"""The tools that read what has been printed."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from ...errors import ToolError
from ...tool import CallContext, Reply, Tool
from ...util.replies import to_json
from ..job import DEFAULT_TIMEOUT
from ..output.capture import MAX_KEPT, Capture, fitting_end
from .context import Arguments, InSession, Milliseconds, Workbench
from .reports import short, state_of, wait_with_progress
from .session_state import Desk

if TYPE_CHECKING:
    from ..session import PersistentSession

SoughtText = Annotated[str, Field(min_length=1, max_length=1000)]

_ROOM_FOR_KEYS = 400
_CONTEXT_BYTES = 200
_MOST_MATCHES = 100


class GetSessionOutput(InSession):
    lines: Annotated[int, Field(ge=1)] | None = None
    """Only this many of the last lines."""
    clear: bool = False
    """Empty the buffer and the list of finished commands afterwards."""
    wait: bool = False
    """First wait until every command has ended."""
    wait_for: SoughtText | None = None
    """First wait until the latest commands print this exact text, or end."""
    timeout: Milliseconds = int(DEFAULT_TIMEOUT * 1000)
    """The longest wait. It ends no command."""
    screen: bool = False
    """Return the rendered screen of a full-screen program, in place of its output."""


class ReadOutput(Arguments):
    output_id: str
    stream: Literal["stdout", "stderr"] = "stdout"
    offset: Annotated[int, Field(ge=0)] = 0
    """In bytes, as omitted and next_offset give it."""
    search: SoughtText | None = None
    """Return the lines that hold this exact text, in place of a page."""
    wait: bool = False
    """First wait until the command has ended."""
    timeout: Milliseconds = int(DEFAULT_TIMEOUT * 1000)
    """The longest wait. It ends no command."""


def output_tools(bench: Workbench) -> list[Tool]:
    async def get_session_output(arguments: GetSessionOutput, context: CallContext) -> Reply:
        session, desk = bench.session(arguments, context)
        reply: dict[str, Any] = {"session_id": session.id, "buffer_cleared": arguments.clear}
        reply |= await _wait_in_session(session, desk, arguments, context)
        if arguments.screen:
            reply["screen"] = await session.screen.text()
        reply |= _jobs_of(session, desk, context.reply_limit // 4)
        room = context.reply_limit - _ROOM_FOR_KEYS - len(to_json(reply))
        reply |= _last_lines(session, 0 if arguments.screen else arguments.lines, room)
        session.late_output.take()
        desk.last_seen_running = session.running
        if job := session.running:
            desk.told = (job, job.stdout.size, job.stderr.size)
        if arguments.clear:
            _clear(session, desk)
        return reply

    async def read_output(arguments: ReadOutput, context: CallContext) -> Reply:
        job = bench.store.find(arguments.output_id, context.caller)
        if arguments.wait:
            patience = min(arguments.timeout / 1000, bench.shortest_max_wait)
            await wait_with_progress(job.changes, lambda: job.finished, patience, context)
        context.facts.exit_code = job.exit_code
        capture = job.stdout if arguments.stream == "stdout" else job.stderr
        reply = {"output_id": arguments.output_id, "exit_code": job.exit_code, **_outcome(state_of(job))}
        reply |= {"total_bytes": capture.size, "stderr_bytes": job.stderr.size}
        room = max(100, context.reply_limit - _ROOM_FOR_KEYS - len(to_json(reply)))
        if capture.lost:
            reply["not_kept"] = {"offset": capture.lost.start, "bytes": len(capture.lost)}
        if arguments.search:
            return {**reply, **_matches(capture, arguments.search.encode(), arguments.offset, room)}
        return {**reply, **_page(capture, arguments.offset, room)}

    return [
        Tool(
            "get_session_output",
            "Read the latest output of a session, and the exit codes of the commands that outlived "
            "their call. It can wait for their end or for a text.",
            get_session_output,
            arguments=GetSessionOutput,
            destructive=False,
        ),
        Tool(
            "read_output",
            "Page through, search or wait for the whole output of one command, by the output_id that a "
            f"reply gave. The first {MAX_KEPT // 2**20} MiB and the end are kept.",
            read_output,
            arguments=ReadOutput,
            read_only=True,
            open_world=False,
        ),
    ]


async def _wait_in_session(
    session: "PersistentSession", desk: Desk, arguments: GetSessionOutput, context: CallContext
) -> Reply:
    wanted, searched, found = (arguments.wait_for or "").encode(), desk.watched_from, False
    # An idle session may still print, through a job in its background.
    until_idle = arguments.wait or not wanted or any(not job.finished for job in session.jobs)

    def is_over() -> bool:
        nonlocal searched, found
        if wanted and not found:
            found = wanted in session.transcript.since(searched)
            searched = max(searched, session.transcript.size - len(wanted) + 1)
        idle = all(job.finished for job in session.jobs)
        return found or bool(session.end_reason) or (until_idle and idle)

    if arguments.wait or wanted:
        await wait_with_progress(
            session.changes, is_over, min(arguments.timeout / 1000, desk.max_wait), context
        )
        session.touch()
    return {"found": found} if wanted else {}


def _jobs_of(session: "PersistentSession", desk: Desk, room: int) -> Reply:
    finished = [
        {"command": short(job.command, 100), "exit_code": job.exit_code, "output_id": output_id}
        | _outcome(state_of(job))
        for output_id, job in desk.left_running
        if job.finished
    ]
    listed = len(finished)
    while len(finished) > 1 and len(to_json(finished)) > room:
        del finished[0]
    unfinished = sum(not job.finished for job in session.jobs)
    counts = {"queued": max(0, unfinished - 1), "earlier_finished": listed - len(finished) + desk.unlisted}
    ended = {"ended": session.end_reason} if session.end_reason else {}
    return {
        "running": bool(unfinished),
        "finished": finished,
        **{k: n for k, n in counts.items() if n},
        **ended,
    }


def _outcome(state: dict[str, Any]) -> dict[str, Any]:
    """A job's failure, told by a call that itself has worked."""
    return {"failure" if key == "error" else key: value for key, value in state.items()}


def _last_lines(session: "PersistentSession", count: int | None, room: int) -> Reply:
    data = bytes(session.transcript.data)
    if count is not None:
        ending = b"\n" if data.endswith(b"\n") else b""
        data = b"\n".join(data.removesuffix(ending).rsplit(b"\n", count)[-count:]) + ending if count else b""
    text, size = fitting_end(data[-4 * max(room, 1) :], room)
    reply = {"output": text, "lines_returned": text.count("\n") + (text[-1:] not in ("", "\n"))}
    omitted = len(data) - size + (session.transcript.dropped if count is None else 0)
    return reply | {"earlier_bytes_omitted": omitted} if omitted else reply


def _clear(session: "PersistentSession", desk: Desk) -> None:
    session.transcript.take()
    unfinished = [(output_id, job) for output_id, job in desk.left_running if not job.finished]
    desk.left_running, desk.unlisted = unfinished, 0


def _page(capture: Capture, offset: int, room: int) -> Reply:
    if offset > capture.size:
        raise ToolError(f"The offset is past the end: there are {capture.size} bytes.")
    offset = capture.lost.stop if offset in capture.lost else offset
    text, size = capture.page(offset, room)
    more = offset + size < capture.size or not capture.complete
    return {"offset": offset, "output": text, "next_offset": offset + size if more else None}


def _matches(capture: Capture, wanted: bytes, offset: int, room: int) -> Reply:
    matches: list[dict[str, object]] = []
    for _ in range(_MOST_MATCHES):
        if (found := capture.find(wanted, offset)) is None:
            return {"matches": matches, "next_offset": None}
        start, line = _line_around(capture, found, len(wanted))
        match = {"offset": start, "line": line.decode(errors="replace")}
        room -= len(to_json(match)) + 1
        if room < 0 and matches:
            break
        matches.append(match)
        offset = start + len(line)
    return {"matches": matches, "next_offset": offset}


def _line_around(capture: Capture, offset: int, length: int) -> tuple[int, bytes]:
    earliest = max(
        offset - _CONTEXT_BYTES, capture.lost.stop if capture.lost and offset >= capture.lost.stop else 0
    )
    before = capture.read(earliest, offset - earliest).rpartition(b"\n")[2]
    after = capture.read(offset + length, _CONTEXT_BYTES).partition(b"\n")[0]
    return offset - len(before), before + capture.read(offset, length) + after
