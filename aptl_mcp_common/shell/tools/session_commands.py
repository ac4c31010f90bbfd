"""The tools that send a command or input to a session."""

import re
import time
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from ...errors import ToolError
from ...redaction.secrets import REDACTED
from ...tool import CallContext, Reply, Tool
from ..job import DEFAULT_TIMEOUT, Job
from ..keys import key_text
from ..output.capture import fitting_end
from .context import InSession, Milliseconds, ShellContext
from .reports import PROGRESS_INTERVAL, record_when_finished, report_job, shorten, wait_for_job

MAX_INPUT_LINE_BYTES = 4000  # a terminal silently drops the rest of a longer line
_QUIET_SECONDS = 0.3
_FIRST_OUTPUT_SECONDS = 1.5
_RAW_BACKGROUND_WAIT_SECONDS = 0.5
_TIMEOUT_NOTE = "Use keep_running for a long job, or raw for a program that waits for input."
_SENT_AS_INPUT_NOTE = "A command was still running, so this text went to it as input, not to the shell."
_NOTHING_SENT = {
    "success": False,
    "error": "Nothing was sent, because the running command has ended since the last reply. This reply has "
    "its last output. The next raw command will go to the shell.",
}


class SessionCommand(InSession):
    """The arguments of `session_command`."""

    command: str
    timeout: Milliseconds | None = None
    """Milliseconds until the command is stopped (a POSIX shell survives). Default: 30000, or none in a
    background session."""
    raw: bool | None = None
    """For programs that prompt: return when output pauses, with exit_code null, and leave it running.
    While it runs, a raw command is a line of input to it. Default: the session's mode."""
    keep_running: bool = False
    """At the timeout, return the output so far and leave the command running."""


class SessionInput(InSession):
    """The arguments of `session_input`."""

    text: Annotated[str, Field(max_length=2**20)] | None = None
    keys: Annotated[list[str], Field(max_length=1000)] = Field(default_factory=list)
    """Keys to press after the text, such as ctrl-c, ctrl-d, enter, tab, escape, up, down, left, right, f1."""
    enter: bool | None = None
    """Press Enter last. Default: true if text has no final newline and there are no keys."""
    secret: bool = False
    """Keep the text out of this server's records."""
    screen: bool = False
    """Return a full-screen program's screen instead of its output."""
    timeout: Milliseconds = int(DEFAULT_TIMEOUT * 1000)
    """Maximum milliseconds to wait for output to pause."""


def session_command_tools(shells: ShellContext) -> list[Tool]:
    async def session_command(arguments: SessionCommand, context: CallContext) -> Reply:
        call = _SessionCall(shells, arguments, context)
        raw = call.state.raw if arguments.raw is None else arguments.raw
        if raw:
            return await call.run_raw(arguments)
        if call.state.type == "background":
            return call.run_in_background(arguments)
        return await call.run_and_wait(arguments)

    async def session_input(arguments: SessionInput, context: CallContext) -> Reply:
        return await _SessionCall(shells, arguments, context).send_input(arguments)

    return [
        Tool(
            "session_command",
            "Run a command in a session, after any earlier ones. On a POSIX shell, output includes stderr. "
            "If the reply says running or queued, wait with get_session_output.",
            session_command,
            arguments=SessionCommand,
        ),
        Tool(
            "session_input",
            "Send text or keys to a session's running command, and return its output once that pauses. "
            "PowerShell and cmd accept only ctrl-c.",
            session_input,
            arguments=SessionInput,
            conceal=_redact_secret_input,
        ),
    ]


class _SessionCall:
    """One call that sends something to a session. Each public method is one way of sending."""

    def __init__(self, shells: ShellContext, arguments: InSession, context: CallContext) -> None:
        self._session, self.state = shells.session(arguments, context)
        self._store = shells.store
        self._context = context

    async def run_and_wait(self, arguments: SessionCommand) -> Reply:
        """Run a command, and reply when it ends or when the call may wait no longer."""
        timeout = _timeout_seconds(arguments) or DEFAULT_TIMEOUT
        if arguments.keep_running:  # the timeout then limits the wait, and not the command
            job = self._submit(Job(arguments.command, None))
            await wait_for_job(job, min(timeout, self.state.max_wait), self._context)
        else:
            job = self._submit(Job(arguments.command, timeout))
            await wait_for_job(job, self.state.max_wait, self._context)
        if not job.finished:
            record_when_finished(job, self._context)
        if job.timed_out and job.started:
            job.notes.append(_TIMEOUT_NOTE)
        self._context.facts.exit_code = job.exit_code
        return self._reply(job, self._command_keys(arguments, "normal"))

    def run_in_background(self, arguments: SessionCommand) -> Reply:
        """Queue a command, and reply immediately."""
        timeout = None if arguments.keep_running else _timeout_seconds(arguments)
        job = self._submit(Job(arguments.command, timeout))
        record_when_finished(job, self._context)
        return self._reply(job, self._command_keys(arguments, "normal"))

    async def run_raw(self, arguments: SessionCommand) -> Reply:
        """Start a program, or send a line to the one that is running, and reply when its output pauses."""
        keys = {**self._command_keys(arguments, "raw"), "exit_code": None}
        # If that program printed anything, it may have prompted, and this line may be meant as the answer.
        if (ended := self._job_ended_since_last_reply()) and ended.stdout.size:
            return self._reply(ended, keys | _NOTHING_SENT)
        is_input = bool(self._session.running)
        if is_input:
            job = self._type(arguments.command.removesuffix("\n") + "\r")
        else:
            job = self._submit(Job(arguments.command, None, full_screen=True))
            record_when_finished(job, self._context)
        wait = _timeout_seconds(arguments) or DEFAULT_TIMEOUT
        if self.state.type == "background":
            wait = min(wait, _RAW_BACKGROUND_WAIT_SECONDS)
        await _wait_for_pause(job, min(wait, self.state.max_wait), self._context)
        if is_input:
            keys["notes"] = [*job.notes, _SENT_AS_INPUT_NOTE]
        return self._reply(job, keys)

    async def send_input(self, arguments: SessionInput) -> Reply:
        """Send text and keys to the running command, and reply when its output pauses."""
        if ended := self._job_ended_since_last_reply():
            self._context.facts.exit_code = ended.exit_code
            return self._reply(ended, _NOTHING_SENT)
        job = self._type(_input_text(arguments))
        if arguments.secret and self._session.cast:
            self._session.cast.add_secret_input(arguments.text or "")
        await _wait_for_pause(job, min(arguments.timeout / 1000, self.state.max_wait), self._context)
        self._context.facts.exit_code = job.exit_code
        reply = self._reply(job, {})
        if arguments.screen:
            reply |= {"output": "", "screen": await self._session.screen.text()}
        return reply

    def _job_ended_since_last_reply(self) -> Job | None:
        """Return the job that the agent believes to be running, if it has in fact ended."""
        job = self.state.last_seen_running
        return job if job and job.finished and not self._session.running else None

    def _submit(self, job: Job) -> Job:
        if not self._session.jobs:
            self.state.search_from = self._session.transcript.size
        return self._session.submit(job)

    def _type(self, text: str) -> Job:
        if max(map(len, re.split(rb"[\r\n]", text.encode()))) > MAX_INPUT_LINE_BYTES:
            raise ToolError(
                f"A line of input may have at most {MAX_INPUT_LINE_BYTES} bytes. Nothing was sent."
            )
        job = self._session.type(text)
        self.state.search_from = self._session.transcript.size
        return job

    def _command_keys(self, arguments: SessionCommand, mode: str) -> dict[str, Any]:
        return {"command": shorten(arguments.command, self._context.reply_limit // 10), "session_mode": mode}

    def _reply(self, job: Job, keys: Reply) -> dict[str, Any]:
        """Return a reply with the job's new output, and mark that as seen. `keys` override the job's own."""
        session, state = self._session, self.state
        reply = {"session_id": session.id, **keys}
        if session.late_output.data:
            room = self._context.reply_limit // 10
            reply["late_output"] = fitting_end(session.late_output.take(), room).text
        reply |= {"output": "", "stderr": ""}
        reply.setdefault("exit_code", job.exit_code)
        report = report_job(job, self._store, self._context, reply, since=state.reported_offsets(job))
        if job.started:
            state.mark_reported(job, report.ends)
            state.last_seen_running = None if job.finished else job
        if not job.finished:
            state.track(report.status["output_id"], job)
        return {**report.status, **reply, "output": report.stdout, "stderr": report.stderr}


def _timeout_seconds(arguments: SessionCommand) -> float | None:
    return arguments.timeout / 1000 if arguments.timeout else None


def _input_text(arguments: SessionInput) -> str:
    text = arguments.text
    is_unfinished_line = text is not None and not text.endswith(("\n", "\r")) and not arguments.keys
    enter = is_unfinished_line if arguments.enter is None else arguments.enter
    if typed := (text or "") + "".join(map(key_text, arguments.keys)) + "\r" * enter:
        return typed
    raise ToolError("Give text or keys to send.")


async def _wait_for_pause(job: Job, timeout: float, context: CallContext) -> None:
    """Wait until the job ends, its output pauses or never starts, or `timeout` seconds pass."""
    began = time.monotonic()

    def time_left() -> float:
        has_printed = job.last_output_at > began
        paused_at = job.last_output_at + _QUIET_SECONDS if has_printed else began + _FIRST_OUTPUT_SECONDS
        return min(paused_at, began + timeout) - time.monotonic()

    reported_at = began
    with job.stopped_if_cancelled():
        while not job.finished and (left := time_left()) > 0:
            await job.wait(min(left, _QUIET_SECONDS))
            if time.monotonic() - reported_at > PROGRESS_INTERVAL:
                reported_at = time.monotonic()
                await context.progress(f"Still printing after {reported_at - began:.0f} s.")


def _redact_secret_input(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    # The arguments are not validated yet, so the secret may be under a misspelt key.
    if arguments.get("secret") in (None, False, "false"):
        return arguments
    return {key: value if key in ("session_id", "secret") else REDACTED for key, value in arguments.items()}
