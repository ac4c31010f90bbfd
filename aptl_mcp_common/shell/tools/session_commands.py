"""The tools that send a command or input to a session."""

import time
from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import Annotated, Any

from pydantic import Field

from ...errors import ToolError, suggestion
from ...record import switches
from ...redaction.secrets import REDACTED
from ...tool import CallContext, Reply, Tool
from ..job import DEFAULT_TIMEOUT, Job
from ..output.capture import fitting_end
from .context import InSession, LastState, Milliseconds, ShellContext, ShowScreen
from .reports import (
    PROGRESS_INTERVAL,
    draw_screen,
    note_if_timed_out,
    record_result,
    record_when_finished,
    report_job,
    unit_notes,
    wait_for_job,
)
from .state import Offsets, shorten

MAX_WAITING_COMMAND_CHARACTERS = 16 * 2**20
"""Limits the commands that wait in all of a caller's sessions on one server."""
MAX_INPUT_LINE_BYTES = 4000  # a terminal silently drops the rest of a longer line
_QUIET_SECONDS = 0.3
_FIRST_OUTPUT_SECONDS = 1.5
_RAW_BACKGROUND_WAIT_SECONDS = 0.5
_BEHIND_RAW_WAIT_SECONDS = 2
_BEHIND_RAW_NOTE = (
    "This command is queued behind a raw program that is still running. Answer or end that program with "
    'session_input, for example with keys ["ctrl-c"].'
)
_FULL_SCREEN_NOTE = "This program draws on the whole screen. Pass screen to see it as a terminal shows it."
_TIMEOUT_NOTE = "Use keep_running for a long job, or raw for a program that waits for input."
_SENT_AS_INPUT_NOTE = "A command was still running, so this text went to it as input, not to the shell."
_SECRET_INPUT_IS_RECORDED = " This server records all input, even if it is marked secret."
_NOTHING_SENT = {
    "success": False,
    "error": "Nothing was sent, because the running command has ended since the last reply. This reply has "
    "its last output. The next raw command will go to the shell.",
}
_KEYS = {
    "enter": "\r",
    "tab": "\t",
    "escape": "\x1b",
    "space": " ",
    "backspace": "\x7f",
    "delete": "\x1b[3~",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "home": "\x1b[1~",
    "end": "\x1b[4~",
    "page-up": "\x1b[5~",
    "page-down": "\x1b[6~",
    **{f"f{number}": f"\x1b[[{letter}" for number, letter in enumerate("ABCDE", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((17, 18, 19, 20, 21, 23, 24), 6)},
    **{f"ctrl-{letter}": chr(code) for code, letter in enumerate(ascii_lowercase + "[\\]^_", 1)},
}
_ALIASES = {"esc": "escape", "return": "enter", "pageup": "page-up", "pagedown": "page-down"}


class SessionCommand(InSession):
    """The arguments of `session_command`."""

    command: str
    timeout: Milliseconds | None = Field(
        None,
        description="Milliseconds until the command is stopped (a POSIX shell survives). "
        "Default: 30000; none if background.",
    )
    raw: bool | None = Field(
        None,
        description="For programs that prompt: return when output pauses, with exit_code null, and leave it "
        "running. A further raw command is input to it. Default: the session's mode, or true with screen.",
    )
    keep_running: bool = Field(
        False, description="At the timeout, return the output so far and leave it running."
    )
    screen: ShowScreen = False
    last_state: LastState = False


class SessionInput(InSession):
    """The arguments of `session_input`."""

    text: Annotated[str, Field(max_length=2**20)] | None = None
    keys: Annotated[list[str], Field(max_length=1000)] = Field(
        default_factory=list,
        description="Keys to press after the text, such as ctrl-c, enter, tab, escape, up, f1.",
    )
    enter: bool | None = Field(
        None,
        description="Press Enter last. Default: true if text has no final newline and there are no keys.",
    )
    secret: bool = Field(False, description="Keep the text out of the record.")
    screen: ShowScreen = False
    timeout: Milliseconds = Field(int(DEFAULT_TIMEOUT * 1000), description="Maximum wait in milliseconds.")


class RecordedSessionInput(SessionInput):
    """The arguments of `session_input` on a server that records secret input."""

    secret: bool = Field(False, description="Has no effect: this server records all input.")


def session_command_tools(shells: ShellContext) -> list[Tool]:
    records_secrets = switches.is_on(switches.SECRET_INPUT)

    async def session_command(arguments: SessionCommand, context: CallContext) -> Reply:
        call = _SessionCall(shells, arguments, context)
        raw = (call.state.raw or arguments.screen) if arguments.raw is None else arguments.raw
        if raw:
            return await call.run_raw(arguments)
        if call.state.type == "background":
            return await call.run_in_background(arguments)
        return await call.run_and_wait(arguments)

    async def session_input(arguments: SessionInput, context: CallContext) -> Reply:
        return await _SessionCall(shells, arguments, context).send_input(arguments, records_secrets)

    return [
        Tool(
            "session_command",
            "Run a command in a session, after any earlier ones. On a POSIX shell, output includes stderr. "
            "If the reply says running or queued, wait with get_session_output.",
            session_command,
            arguments=SessionCommand,
            action="command",
        ),
        Tool(
            "session_input",
            "Send text or keys to a session's running command, and return its output once that pauses. "
            "PowerShell and cmd accept only ctrl-c." + _SECRET_INPUT_IS_RECORDED * records_secrets,
            session_input,
            arguments=RecordedSessionInput if records_secrets else SessionInput,
            action="input",
            conceal=None if records_secrets else _redact_secret_input,
        ),
    ]


class _SessionCall:
    """One call that sends something to a session. Each public method is one way of sending."""

    def __init__(
        self, shells: ShellContext, arguments: SessionCommand | SessionInput, context: CallContext
    ) -> None:
        self._session, self.state = shells.session(arguments, context)
        self._shells = shells
        self._context = context
        self._deadline = time.monotonic() + min(self.state.max_wait, context.max_wait)
        self._wants_screen = arguments.screen
        self._last_state = arguments.last_state if isinstance(arguments, SessionCommand) else None

    async def run_and_wait(self, arguments: SessionCommand) -> Reply:
        """Run a command, and reply when it ends or when the call may wait no longer."""
        timeout = _timeout_seconds(arguments) or DEFAULT_TIMEOUT
        # With keep_running, the timeout limits the wait, and not the command.
        job = self._submit(Job(arguments.command, None if arguments.keep_running else timeout))
        note_if_timed_out(job, arguments.timeout, _TIMEOUT_NOTE)
        wait = min(timeout, self.state.max_wait) if arguments.keep_running else self.state.max_wait
        reply_at = time.monotonic() + wait
        if self._is_behind_raw_program(job):
            await wait_for_job(job, min(wait, _BEHIND_RAW_WAIT_SECONDS), self._context)
        if not self._is_behind_raw_program(job):
            await wait_for_job(job, reply_at - time.monotonic(), self._context)
        record_result(job, self._context)
        notes = unit_notes(arguments.timeout) if arguments.keep_running and not job.finished else []
        return await self._reply(job, self._command_keys(arguments, "normal"), notes)

    async def run_in_background(self, arguments: SessionCommand) -> Reply:
        """Queue a command, and reply immediately."""
        timeout = None if arguments.keep_running else _timeout_seconds(arguments)
        job = self._submit(Job(arguments.command, timeout))
        note_if_timed_out(job, arguments.timeout)
        record_when_finished(job, self._context)
        return await self._reply(job, self._command_keys(arguments, "normal"))

    async def run_raw(self, arguments: SessionCommand) -> Reply:
        """Start a program, or send a line to the one that is running, and reply when its output pauses."""
        keys = {**self._command_keys(arguments, "raw"), "exit_code": None}
        # If that program printed anything, it may have prompted, and this line may be meant as the answer.
        if (ended := self._job_ended_since_last_reply()) and ended.stdout.size:
            return await self._reply(ended, keys | _NOTHING_SENT)
        notes = []
        if self._session.running:
            job = self._type(arguments.command.removesuffix("\n") + "\r")
            notes.append(_SENT_AS_INPUT_NOTE)
        else:
            job = self._submit(Job(arguments.command, None, full_screen=True))
            record_when_finished(job, self._context)
        longest = _RAW_BACKGROUND_WAIT_SECONDS if self.state.type == "background" else self.state.max_wait
        wait = min(_timeout_seconds(arguments) or DEFAULT_TIMEOUT, longest, self.state.max_wait)
        if not await _wait_for_pause(job, wait, self._context):
            notes += unit_notes(arguments.timeout)
        return await self._reply(job, keys, notes)

    async def send_input(self, arguments: SessionInput, records_secrets: bool) -> Reply:
        """Send text and keys to the running command, and reply when its output pauses."""
        if ended := self._job_ended_since_last_reply():
            self._context.facts.exit_code = ended.exit_code
            return await self._reply(ended, _NOTHING_SENT)
        job = self._type(_input_text(arguments), is_secret=arguments.secret)
        if arguments.secret and self._session.cast and not records_secrets:
            self._session.cast.add_secret_input(arguments.text or "")
        paused = await _wait_for_pause(job, min(arguments.timeout / 1000, self.state.max_wait), self._context)
        self._context.facts.exit_code = job.exit_code
        return await self._reply(job, {}, [] if paused else unit_notes(arguments.timeout))

    def _job_ended_since_last_reply(self) -> Job | None:
        """Return the job that the agent believes to be running, if it has in fact ended."""
        job = self.state.last_seen_running
        return job if job and job.finished and not self._session.running else None

    def _is_behind_raw_program(self, job: Job) -> bool:
        running = self._session.running
        return bool(running and running.full_screen and not job.started and not job.finished)

    def _submit(self, job: Job) -> Job:
        if self._session.jobs:
            self._require_room_in_queue(job)
        else:
            self.state.search_from = self._session.transcript.size
        if not all(earlier.finished for earlier in self._session.jobs):
            self._context.facts.recording = None  # its place is known only once it has begun
        return self._session.submit(job)

    def _require_room_in_queue(self, job: Job) -> None:
        sessions = self._shells.manager.sessions(caller=self._context.caller)
        waiting = sum(len(other.command) for session in sessions for other in session.jobs)
        if waiting + len(job.command) > MAX_WAITING_COMMAND_CHARACTERS:
            refusal = ToolError(
                f"Your queued commands may have {MAX_WAITING_COMMAND_CHARACTERS // 2**20} MiB in all, so "
                "this one was not queued. Wait for them with get_session_output, then send it again."
            )
            job.finish(refusal)
            raise refusal

    def _type(self, text: str, *, is_secret: bool = False) -> Job:
        if not self._session.running:
            raise ToolError(
                f"No command is running in session {self._session.id}, so nothing was sent. "
                "Start one with session_command."
            )
        if max(map(len, text.encode().splitlines())) > MAX_INPUT_LINE_BYTES:
            raise ToolError(
                f"A line of input may have at most {MAX_INPUT_LINE_BYTES} bytes. Nothing was sent. "
                "Send shorter lines, or put the text in a file with write_file."
            )
        if self._session.cast:
            self._session.cast.add_typed_input(text)
        job = self._session.type(text)
        self._session.mirror.typed(text, is_secret=is_secret)
        self.state.search_from = self._session.transcript.size
        return job

    def _command_keys(self, arguments: SessionCommand, mode: str) -> dict[str, Any]:
        return {"command": shorten(arguments.command, self._context.reply_limit // 10), "session_mode": mode}

    async def _reply(self, job: Job, keys: Reply, notes: Sequence[str] = ()) -> Reply:
        """Return a reply with the job's screen or its new output. `keys` override the job's own."""
        reply, notes = {"session_id": self._session.id, **keys}, list(notes)
        if self._is_behind_raw_program(job):
            notes.append(_BEHIND_RAW_NOTE)
        if self._wants_screen:
            reply["screen"], screen_notes = await draw_screen(self._session.screen, self._deadline)
            notes += screen_notes
        elif job is self._session.running and job.full_screen and self._session.screen.cursor_was_moved:
            notes.append(_FULL_SCREEN_NOTE)
        return self._with_new_output(reply, job, notes)

    def _with_new_output(self, reply: dict[str, Any], job: Job, notes: Sequence[str]) -> Reply:
        """Return the reply with the output that the agent has not seen, and mark that output as seen."""
        session, state, context = self._session, self.state, self._context
        late_size = 0
        if session.late_output.data:
            reply["late_output"], late_size = fitting_end(
                session.late_output.take(), context.reply_limit // 10
            )
        reply |= {"output": "", "stderr": ""}
        reply.setdefault("exit_code", job.exit_code)
        unseen = state.reported_offsets(job)
        since = Offsets(job.stdout.size, job.stderr.size) if self._wants_screen else unseen
        report = report_job(
            job, self._shells.store, context, reply, since, notes=notes, last_state=self._last_state
        )
        # The transcript counts as read only if this reply has all that is new in it.
        if state.read_up_to + late_size + sum(report.ends) - sum(unseen) == session.transcript.size:
            state.read_up_to = session.transcript.size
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
    raise ToolError('Give text or keys to send, such as keys ["enter"].')


async def _wait_for_pause(job: Job, timeout: float, context: CallContext) -> bool:
    """Wait until the job ends, or its output pauses or never starts. Return `False` at the timeout."""
    began = time.monotonic()

    def time_left() -> float:
        has_printed = job.last_output_at > began
        paused_at = job.last_output_at + _QUIET_SECONDS if has_printed else began + _FIRST_OUTPUT_SECONDS
        return min(paused_at, began + timeout) - time.monotonic()

    reported_at = began
    with job.waited_for():
        while not job.finished and (left := time_left()) > 0:
            await job.wait(min(left, _QUIET_SECONDS))
            if time.monotonic() - reported_at > PROGRESS_INTERVAL:
                reported_at = time.monotonic()
                await context.progress(f"Still printing after {reported_at - began:.0f} s.")
    return job.finished or time.monotonic() < began + timeout


def _redact_secret_input(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    # The arguments are not validated yet, so the secret may be under a misspelt key.
    if arguments.get("secret") in (None, False, "false"):
        return arguments
    return {key: value if key in ("session_id", "secret") else REDACTED for key, value in arguments.items()}


def key_text(name: str) -> str:
    """Return what a key sends. Common spellings work: `Ctrl-C`, `ctrl+c`, `C-c`, `^C`, `ArrowUp`."""
    normalised = name.strip().lower().replace("+", "-").replace(" ", "-").removeprefix("arrow").lstrip("-")
    for prefix in ("^", "c-", "control-", "ctrl_"):
        if normalised.startswith(prefix) and normalised != prefix:
            normalised = f"ctrl-{normalised.removeprefix(prefix)}"
    if text := _KEYS.get(_ALIASES.get(normalised, normalised)):
        return text
    if len(name) == 1:
        return name
    raise ToolError(
        f"There is no key named {name[:40]}.{suggestion(normalised, _KEYS)} Nothing was sent. "
        "Use a name such as ctrl-c, enter, up or f1, and pass ordinary characters as text."
    )
