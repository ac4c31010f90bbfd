"""What is known about one call, and its lines in the record."""

import json
import random
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal

from ..redaction.secrets import HIDDEN
from ..tool import CallFacts
from .excerpts import concealed_start, shown_arguments

FORMAT_VERSION = 1
_LONGEST_NAME = 200
_LONGEST_ERROR = 500

Outcome = Literal["started", "ok", "running", "failed", "refused", "cancelled"]

# ASCII alone, so that even `cat` shows a terminal nothing that it would obey.
_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode
# Seeded by the system, and apart from the shared generator, which a host program may seed.
_random = random.Random()


def random_id(digits: int) -> str:
    return _random.randbytes(digits // 2).hex()


@dataclass(kw_only=True)
class RecordedCall:
    caller: str | None
    trace_id: str
    server: str | None = None
    tool: str | None = None
    target: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    session: str | None = None
    outcome: Outcome = "started"
    exit_code: int | None = None
    status: int | None = None
    error: str | None = None
    duration: float | None = None
    began_ns: int = field(default_factory=time.time_ns)

    def __post_init__(self) -> None:
        self.session = _name(self.arguments.get("session_id"))

    def conclude(self, outcome: Outcome, facts: CallFacts, duration: float) -> None:
        """Note how the call ended. A user's tool may have set the facts, so their types are checked."""
        self.outcome = outcome
        self.duration = duration
        self.session = self.session or _name(facts.session)
        self.exit_code = _number(facts.exit_code)
        self.status = _number(facts.status)
        # A target's error message may quote what it was sent.
        if isinstance(facts.error, str) and not (outcome == "failed" and self._may_hold_secret):
            self.error = concealed_start(facts.error, _LONGEST_ERROR)

    def line(self) -> bytes:
        """Each line is whole in itself. The last one of a call replaces the first."""
        duration = "null" if self.duration is None else f"{self.duration * 1000:.3f}"
        return (
            f'{self._opening},"session":{_scalar(self.session)},"outcome":"{self.outcome}",'
            f'"exit_code":{_scalar(self.exit_code)},"status":{_scalar(self.status)},'
            f'"duration_ms":{duration},"error":{_scalar(self.error)},{self._shown_arguments}}}\n'
        ).encode()

    @cached_property
    def _opening(self) -> str:
        seconds, microseconds = divmod(self.began_ns // 1000, 10**6)
        return (
            f'{{"version":{FORMAT_VERSION},"time":"{_second(seconds)}.{microseconds:06}Z",'
            f'"call_id":"{random_id(16)}","trace_id":{_scalar(self.trace_id)},'
            f'"caller":{_scalar(self.caller)},"server":{_scalar(self.server)},'
            f'"tool":{_scalar(self.tool)},"target":{_scalar(self.target)}'
        )

    @cached_property
    def _shown_arguments(self) -> str:
        return _encode(shown_arguments(dict(self.arguments)))[1:-1]

    @property
    def _may_hold_secret(self) -> bool:
        """What was cut has not been searched."""
        return HIDDEN in self._shown_arguments or '"truncated":' in self._shown_arguments


def _name(given: object) -> str | None:
    return short_name(given) if isinstance(given, str) and given else None


def short_name(given: str) -> str:
    """A name that a caller chose, fit for the record."""
    return concealed_start(given, _LONGEST_NAME)


def _number(value: object) -> int | None:
    return value if type(value) is int else None


def _scalar(value: str | int | None) -> str:
    if isinstance(value, str):
        return _encode(value)
    return "null" if value is None else str(value)


@lru_cache(maxsize=1)
def _second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
