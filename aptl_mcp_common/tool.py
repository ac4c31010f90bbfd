"""Tools, and what their handlers are given."""

import math
import re
from asyncio import Future
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from .errors import AptlError, ToolError
from .payloads.replies import DEFAULT_REPLY_LIMIT
from .redaction.secrets import redact

Reply = Mapping[str, Any]
Progress = Callable[[str], Awaitable[None]]
Action = Literal["command", "input", "open_session", "read_file", "write_file"]

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]+")
"""Matches the names that every client takes."""

LOCAL_CALLER = "local"
"""The name of the one caller of a server that checks no token, such as a server on stdio."""


class RecordingPosition(NamedTuple):
    """Where a call begins in the recording of its shell."""

    file: str
    """The recording's path within the state folder."""
    seconds: float


@dataclass(kw_only=True, slots=True)
class CallFacts:
    """What the record keeps about the result of a call. A field stays `None` if it does not apply."""

    session: str | None = None
    """The id of the session that the call opened or used."""
    exit_code: int | None = None
    """The exit code of the command that the call ran."""
    status: int | None = None
    """The HTTP status with which a service answered."""
    error: str | None = None
    """Why the work failed. Set it only for `ends_later`: a call's own error is taken from its reply."""
    recording: RecordingPosition | None = None
    """Set by the shell tools, if sessions are recorded."""
    timed_out: bool = False
    """Whether the command started, and was then stopped at its timeout."""
    cwd: str | None = None
    """The folder in which the command began."""
    shell: str | None = None
    """The kind of shell that ran the command."""

    def fill_from(self, reply: Reply) -> None:
        """Fill each empty field from the reply key that `docs/library.md` gives for it."""
        output = reply.get("output")
        if self.session is None:
            self.session = reply.get("session_id")
        if self.exit_code is None:
            self.exit_code = output.get("code") if isinstance(output, dict) else reply.get("exit_code")
        if self.status is None:
            self.status = reply.get("status")
        if self.error is None:
            self.error = reply.get("error")


LaterEnd = Future[CallFacts] | Future[Reply]
"""The result of work that outlives its call: its facts, or a dict with `exit_code` and `error`."""


async def ignore_progress(message: str) -> None:
    """Discard a progress message, for a caller that cannot show one."""


def _ignore_later_end(end: LaterEnd) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class CallContext:
    """What a handler is told about its call, and how it reports to the client and the record."""

    caller: str = LOCAL_CALLER
    """The caller's name. A tool that keeps state between calls should keep it under this name."""
    reply_limit: int = DEFAULT_REPLY_LIMIT
    """The most characters that the reply may have as JSON. The server truncates a longer reply."""
    max_wait: float = math.inf
    """Seconds after which the client may give up. It is finite only if the call has waited for approval."""
    progress: Progress = ignore_progress
    """Sends the client a message saying that the call is still running."""
    facts: CallFacts = field(default_factory=CallFacts, compare=False)
    """The handler sets these fields, and the record keeps them."""
    ends_later: Callable[[LaterEnd], None] = _ignore_later_end
    """Takes a future for work that may outlive the call. Its result is recorded when it arrives."""


@dataclass(frozen=True)
class Tool:
    """A tool that agents can call. The server puts its own prefix before `name`.

    If `arguments` is a pydantic model, `handler` gets an instance of it. If it is a JSON Schema,
    `handler` gets a dict. The handler returns the reply as a dict, or raises `ToolError`.
    """

    name: str
    description: str
    handler: Callable[[Any, CallContext], Awaitable[Reply]]
    _: KW_ONLY
    arguments: type[BaseModel] | Mapping[str, Any] | None = None
    read_only: bool = False
    """Whether the tool changes nothing."""
    destructive: bool = True
    """Whether the tool may overwrite or delete, rather than only add. Ignored if `read_only`."""
    idempotent: bool = False
    """Whether repeating a call has no further effect. Implied by `read_only`."""
    open_world: bool = True
    """Whether the tool reaches anything outside this process."""
    structured: bool = False
    """Whether a successful reply is also sent as MCP structured content."""
    conceal: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """Redacts a call's arguments for the record and the hook. It gets them before they are validated."""
    sends: Sequence[str] | None = None
    """The requests of a config's Python tool, as `PUT /rules/{id}` or `PUT manager:/rules/{id}`.

    The tool needs approval if another that sends one of them does. If this is not set, it may send any.
    """
    action: Action | None = None
    """What a call does on its target. The record keeps it, so that its readers need not know the tool.

    The call's argument `command`, `text` (for `input`) or `path` says the rest.
    """


def with_facts_from_reply(tool: Tool) -> Tool:
    """Wrap a user's tool, which may give its facts as keys of its reply or of its error's details.

    Its error messages are not our own words, so they are redacted.
    """

    async def run(arguments: Any, context: CallContext) -> Reply:
        try:
            returned: object = await tool.handler(arguments, context)
        except AptlError as error:
            error.args = (redact(str(error)),)
            if isinstance(error, ToolError):
                context.facts.fill_from(error.details)
            raise
        # The work is done, so a handler that returns nothing, or no dict, has still succeeded.
        reply = (
            {**returned}
            if isinstance(returned, Mapping)
            else {}
            if returned is None
            else {"result": returned}
        )
        context.facts.fill_from(reply)
        return reply

    return replace(tool, handler=run)
