"""The tools that send a command or input to a session."""

import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from ...errors import ToolError
from ...redaction.secrets import REDACTED
from ...tool import CallContext, Reply, Tool
from ..job import DEFAULT_TIMEOUT, Job
from ..keys import key_text
from ..output.capture import fitting_end
from .context import InSession, Milliseconds, Workbench
from .reports import PROGRESS_INTERVAL, record_its_end, report, short, wait_for_job
from .session_state import Desk

if TYPE_CHECKING:
    from ..session import PersistentSession

MAX_INPUT_LINE = 4000  # a terminal silently drops the rest
_QUIET = 0.3
_FIRST_OUTPUT = 1.5
_BACKGROUND_GLANCE = 0.5
_AFTER_TIMEOUT = "A long job needs keep_running, and a program that waits for input needs raw."
_NOT_SENT = {
    "success": False,
    "error": "Nothing was sent, as the running command has ended since the last reply. This is its last "
    "output. A raw command now goes to the shell.",
}
_AS_INPUT = "A command was still running, so this went to it as input, and not to the shell."


class SessionCommand(InSession):
    command: str
    timeout: Milliseconds | None = None
    """30000 by default, and none in a background session. Then it is ended; a POSIX shell is kept."""
    raw: bool | None = None
    """For a program that prompts: return once output goes quiet, with exit_code null, and leave it
    running. While one runs, a raw command is a line of input to it. By default, the session's mode."""
    keep_running: bool = False
    """At the timeout, return the output so far and leave the command running."""


class SessionInput(InSession):
    text: Annotated[str, Field(max_length=2**20)] | None = None
    keys: Annotated[list[str], Field(max_length=1000)] = Field(default_factory=list)
    """Pressed after the text: ctrl-c, ctrl-d, enter, tab, escape, up, down, left, right, f1 and so on."""
    enter: bool | None = None
    """Press Enter last. By default, when there is text with no final newline, and no keys."""
    secret: bool = False
    """Keep the text out of this server's records."""
    screen: bool = False
    """Return the rendered screen of a full-screen program, in place of its output."""
    timeout: Milliseconds = int(DEFAULT_TIMEOUT * 1000)
    """The longest wait for output to go quiet."""


def session_command_tools(bench: Workbench) -> list[Tool]:
    def outcome(
        session: "PersistentSession", desk: Desk, job: Job, context: CallContext, reply: dict[str, Any]
    ) -> dict[str, Any]:
        if session.late_output.data:
            reply["late_output"] = fitting_end(session.late_output.take(), context.reply_limit // 10).text
        told = report(job, bench.store, context, reply, since=desk.already_told(job))
        if job.started:
            desk.told = (job, *told.ends)
            desk.last_seen_running = None if job.finished else job
        if not job.finished:
            desk.leave_running(told.state["output_id"], job)
        return {
            **told.state,
            **reply,
            "output": told.stdout,
            "stderr": told.stderr,
            "exit_code": job.exit_code,
        }

    async def session_command(arguments: SessionCommand, context: CallContext) -> Reply:
        session, desk = bench.session(arguments, context)
        raw = desk.raw if arguments.raw is None else arguments.raw
        given = arguments.timeout / 1000 if arguments.timeout else None
        patience = min(given or DEFAULT_TIMEOUT, desk.max_wait)
        background = desk.type == "background"
        reply = {
            "session_id": session.id,
            "command": short(arguments.command, context.reply_limit // 10),
            "session_mode": "raw" if raw else "normal",
        }
        if raw and (ended := _ended_unseen(session, desk)) and ended.stdout.size:  # it may have prompted
            return outcome(session, desk, ended, context, reply) | _NOT_SENT | {"exit_code": None}
        if raw:
            as_input = bool(session.running)
            if as_input:
                job = _type(session, desk, arguments.command.removesuffix("\n") + "\r")
            else:
                job = _submit(session, desk, Job(arguments.command, None, full_screen=True))
                record_its_end(job, context)
            await _wait_for_quiet(job, min(patience, _BACKGROUND_GLANCE) if background else patience, context)
            told = outcome(session, desk, job, context, reply) | {"exit_code": None}
            return told | {"notes": [*job.notes, _AS_INPUT]} if as_input else told
        limit = None if arguments.keep_running else given or (None if background else DEFAULT_TIMEOUT)
        job = _submit(session, desk, Job(arguments.command, limit))
        if not background:
            await wait_for_job(job, patience if arguments.keep_running else desk.max_wait, context)
        if not job.finished:
            record_its_end(job, context)
        if job.timed_out and job.started:
            job.notes.append(_AFTER_TIMEOUT)
        context.facts.exit_code = job.exit_code
        return outcome(session, desk, job, context, reply)

    async def session_input(arguments: SessionInput, context: CallContext) -> Reply:
        session, desk = bench.session(arguments, context)
        if ended := _ended_unseen(session, desk):
            context.facts.exit_code = ended.exit_code
            return outcome(session, desk, ended, context, {"session_id": session.id}) | _NOT_SENT
        job = _type(session, desk, _input_text(arguments))
        if arguments.secret and session.cast:
            session.cast.add_secret_input(arguments.text or "")
        await _wait_for_quiet(job, min(arguments.timeout / 1000, desk.max_wait), context)
        context.facts.exit_code = job.exit_code
        reply = outcome(session, desk, job, context, {"session_id": session.id})
        return reply | {"output": "", "screen": await session.screen.text()} if arguments.screen else reply

    return [
        Tool(
            "session_command",
            "Run a command in a session, after those before it. On a POSIX shell, output holds both "
            "streams. If the reply says running or queued, wait with get_session_output.",
            session_command,
            arguments=SessionCommand,
        ),
        Tool(
            "session_input",
            "Send text or keys to the command that is running in a session, and return what it prints "
            "until it goes quiet. PowerShell and cmd take only ctrl-c.",
            session_input,
            arguments=SessionInput,
            conceal=_without_secret_input,
        ),
    ]


def _ended_unseen(session: "PersistentSession", desk: Desk) -> Job | None:
    """The program that the agent believes it is talking to, if that has ended."""
    job = desk.last_seen_running
    return job if job and job.finished and not session.running else None


def _submit(session: "PersistentSession", desk: Desk, job: Job) -> Job:
    if not session.jobs:
        desk.watched_from = session.transcript.size
    return session.submit(job)


def _type(session: "PersistentSession", desk: Desk, text: str) -> Job:
    if max(map(len, re.split(rb"[\r\n]", text.encode()))) > MAX_INPUT_LINE:
        raise ToolError(f"A line of input may have at most {MAX_INPUT_LINE} bytes. Nothing was sent.")
    job = session.type(text)
    desk.watched_from = session.transcript.size
    return job


def _input_text(arguments: SessionInput) -> str:
    text = arguments.text
    unended_line = text is not None and not text.endswith(("\n", "\r")) and not arguments.keys
    enter = unended_line if arguments.enter is None else arguments.enter
    if typed := (text or "") + "".join(map(key_text, arguments.keys)) + "\r" * enter:
        return typed
    raise ToolError("Give text or keys to send.")


async def _wait_for_quiet(job: Job, timeout: float, context: CallContext) -> None:
    began = time.monotonic()

    def time_left() -> float:
        answered = job.last_output_at > began
        quiet_at = job.last_output_at + _QUIET if answered else began + _FIRST_OUTPUT
        return min(quiet_at, began + timeout) - time.monotonic()

    reported_at = began
    with job.stopped_if_cancelled():
        while not job.finished and (left := time_left()) > 0:
            await job.wait(min(left, _QUIET))
            if time.monotonic() - reported_at > PROGRESS_INTERVAL:
                reported_at = time.monotonic()
                await context.progress(f"Still printing after {reported_at - began:.0f} s.")


def _without_secret_input(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    # These are as the client sent them, so a misspelt key may hold the secret.
    if arguments.get("secret") in (None, False, "false"):
        return arguments
    return {key: value if key in ("session_id", "secret") else REDACTED for key, value in arguments.items()}
