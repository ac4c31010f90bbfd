"""What the record knows about one call, and how that becomes a line of JSON."""

import json
import random
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from pydantic_core import PydanticSerializationError, to_json

from ..concurrency.forks import reset_after_fork
from ..payloads.sizes import is_within
from ..redaction.arguments import TOO_DEEP, redact_object
from ..redaction.commands import redact_text
from ..redaction.secrets import REDACTED
from ..tool import Action, CallFacts, RecordingPosition
from .excerpts import argument_fields, bounded_argument_fields, is_plain, redacted_start

FORMAT_VERSION = 2
_MAX_NAME_LENGTH = 200
_MAX_ERROR_LENGTH = 500
_MAX_FOLDER_LENGTH = 4000
_SURROGATE = re.compile("[\ud800-\udfff]")  # stands for a byte that is not text
_DEL = 0x7F

Outcome = Literal["started", "ok", "running", "failed", "refused", "cancelled"]

# A generator of our own, because a host program may give the shared one a fixed seed.
_random = random.Random()
reset_after_fork(_random.seed)


def random_id(digits: int) -> str:
    """Return this many random hexadecimal digits."""
    return _random.randbytes(digits // 2).hex()


@dataclass(kw_only=True, slots=True)
class RecordedCall:
    """One call as the record sees it. It can have several lines, of which the last is the one that counts.

    What the caller sent is redacted with the secrets that are active when a line is made.
    """

    caller: str | None
    trace_id: str
    server: str | None = None
    tool: str | None = None
    action: Action | None = None
    target: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    session: str | None = None
    outcome: Outcome = "started"
    exit_code: int | None = None
    status: int | None = None
    error: str | None = None
    duration: float | None = None
    """In seconds."""
    began_ns: int = field(default_factory=time.time_ns)
    call_id: str = field(default_factory=lambda: random_id(16))
    event: str | None = None
    """Set instead of `tool` if the line is about something other than a tool call."""
    recording: RecordingPosition | None = None
    reply: str | None = None
    """An excerpt that is already redacted."""
    timed_out: bool = False
    cwd: str | None = None
    shell: str | None = None
    after_stop: Sequence[str] = ()
    """The stops of exercises that came before the line was written, although it is dated before them."""
    is_written: bool = False
    """Whether the record has a line for this call."""
    _line: dict[str, Any] | None = None
    _argument_fields: dict[str, Any] | None = None
    _is_plain: bool = False

    def __post_init__(self) -> None:
        self.session = _session_name(self.arguments.get("session_id"))
        self._is_plain = is_plain(self.arguments)

    async def prepare(self) -> None:
        """Cut and redact the arguments now, unless they are tiny. An interruption leaves them out."""
        if not (self._is_plain or is_within(self.arguments, values=20, characters=500)):
            omitted = {"path": "arguments", "keys_kept": 0, "keys_omitted": len(self.arguments)}
            self._argument_fields = {"arguments": {}, "truncated": [omitted]}
            self._argument_fields = await bounded_argument_fields(self.arguments)

    def conclude(self, outcome: Outcome, facts: CallFacts, duration: float) -> None:
        """Note how the call ended. A user's tool may have set the facts, so their types are checked."""
        self.outcome = outcome
        self.duration = duration
        self.session = self.session or _session_name(facts.session)
        self.exit_code = _int_or_none(facts.exit_code)
        self.status = _int_or_none(facts.status)
        self.timed_out = facts.timed_out is True
        if isinstance(facts.cwd, str) and len(facts.cwd) <= _MAX_FOLDER_LENGTH:
            self.cwd = redact_text(_SURROGATE.sub("\ufffd", facts.cwd))
        if isinstance(facts.shell, str):
            self.shell = short_name(facts.shell)
        if isinstance(facts.recording, RecordingPosition):
            self.recording = facts.recording
        if isinstance(facts.error, str) and not self.may_quote_a_secret():
            self.error = redacted_start(facts.error, _MAX_ERROR_LENGTH)

    def seconds_since_start(self) -> float:
        return max(0, time.time_ns() - self.began_ns) / 10**9

    def may_quote_a_secret(self) -> bool:
        """Tell whether the target's error may quote a secret argument, in a form that we do not recognise."""
        return self.outcome == "failed" and self._may_have_sent_a_secret()

    def line(self) -> bytes:
        """Return the call's present state as a line of the record, without the fields of its chain."""
        line = self._line or self._first_line()
        line["session"] = self.session
        line["outcome"] = self.outcome
        line["exit_code"] = self.exit_code
        line["status"] = self.status
        line["duration_ms"] = None if self.duration is None else round(self.duration * 10**6) / 1000
        line["error"] = self.error
        if self.timed_out:
            line["timed_out"] = True
        if self.cwd:
            line["cwd"] = self.cwd
        if self.shell:
            line["shell"] = self.shell
        if self.after_stop:
            line["after_stop"] = self.after_stop
        if self.recording:
            line["recording"] = self.recording._asdict()
        if self.reply is not None:
            line["reply"] = self.reply
        return _encode(line) + b"\n"

    def _first_line(self) -> dict[str, Any]:
        """Build and cache the line's fields. Those that change are `None` here, which fixes their order."""
        seconds, microseconds = divmod(self.began_ns // 1000, 10**6)
        self._line = {
            "version": FORMAT_VERSION,
            "time": f"{_format_second(seconds)}.{microseconds:06}Z",
            "call_id": self.call_id,
            "trace_id": self.trace_id,
            "caller": self.caller,
            "server": self.server,
            "tool": self.tool,
            "target": self.target,
            "session": None,
            "outcome": None,
            "exit_code": None,
            "status": None,
            "duration_ms": None,
            "error": None,
        }
        if self._is_plain:
            self._line["arguments"] = redact_object(self.arguments)
        else:
            self._line |= self._argument_fields or argument_fields(self.arguments)
        if self.action:
            self._line["action"] = self.action
        if self.event:
            self._line["event"] = self.event
        return self._line

    def _may_have_sent_a_secret(self) -> bool:
        """Tell whether an argument was redacted, or was cut and therefore not searched in full."""
        line = self._line or self._first_line()
        arguments = _encode(line["arguments"]).decode()
        return "truncated" in line or REDACTED in arguments or TOO_DEEP in arguments


def short_name(given: str) -> str:
    """Return a name that a caller chose, redacted and cut to a length that suits the record."""
    return redacted_start(given, _MAX_NAME_LENGTH)


def _encode(value: object) -> bytes:
    """Encode JSON as printable ASCII, so that printing a record file cannot control a terminal."""
    # pydantic's encoder is several times faster, but it leaves DEL and non-ASCII text unescaped.
    try:
        encoded = to_json(value)
        if encoded.isascii() and _DEL not in encoded:
            return encoded
    except PydanticSerializationError:
        pass
    return json.dumps(value, separators=(",", ":"), default=str).encode()


def _session_name(given: object) -> str | None:
    return short_name(given) if isinstance(given, str) and given else None


def _int_or_none(value: object) -> int | None:
    return value if type(value) is int else None


@lru_cache(maxsize=1)
def _format_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
