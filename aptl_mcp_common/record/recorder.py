"""Writes calls to the record, and sends their OpenTelemetry spans."""

import asyncio
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from ..errors import AptlError, ToolError
from ..logs import logger
from ..redaction.secrets import Secrets
from ..tool import LOCAL_CALLER, CallFacts
from . import switches
from .backlog import backlog_of
from .budget import RecordBudget
from .calls import Outcome, RecordedCall, random_id, short_name
from .excerpts import ReplyExcerpts
from .files import RecordFiles, record_folder
from .stops import Stops
from .trace_context import TraceContextFile

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from .telemetry import Telemetry

COUNT_SECONDS = 10
"""How often the refusals that got no line of their own are recorded as a count."""
RETRY_SECONDS = 1.0
"""How often a server tries to write the lines that are waiting."""


class Recorder:
    """Records the calls of one runtime. Without `keeps_files` it writes nothing, but still sends spans."""

    def __init__(self, secrets: Secrets, *, keeps_files: bool = True) -> None:
        self._secrets = secrets
        self._files = RecordFiles() if keeps_files else None
        self._budget = RecordBudget(record_folder())
        self._backlog = backlog_of(record_folder())
        self._retry: asyncio.TimerHandle | None = None
        self._unrecorded_refusals: Counter[str] = Counter()
        self.replies = ReplyExcerpts() if keeps_files and switches.is_on(switches.REPLIES) else None
        """Makes the excerpts of replies, if they are recorded."""
        self.trace_context = TraceContextFile()
        self.listeners: list[Callable[[bytes], None]] = []
        """Each is given every line once that is written, without the fields of its chain."""
        self._stops = Stops(record_folder())
        self._telemetry = _telemetry_from_environment()
        self._last_write_error: str | None = None

    def begin(self, traceparent: object = None) -> tuple[str, "Span | None"]:
        """Return a new call's trace id and span. While an exercise runs, the trace id is the exercise's."""
        exercise = self.trace_context.read()
        span = self._telemetry.begin(exercise, traceparent) if self._telemetry else None
        return _trace_id(exercise, span), span

    def require_budget(self, call: RecordedCall) -> None:
        """Raise `ToolError` if the call's lines would take more of a budget that its caller has used up."""
        wait = self._budget.seconds_until_allowed(call.caller) if call.caller else 0
        if wait and self._budget.cost(len(call.line())):
            raise ToolError(
                "You have used up your share of the record, in which every call's arguments are kept. "
                f"Send shorter arguments, or wait {math.ceil(wait)} s.",
                retry_after_ms=math.ceil(wait * 1000),
            )

    def write(self, call: RecordedCall, *, essential: bool = False) -> None:
        """Append a line with the call's present state.

        If that fails, the line of an essential call, or of one that is already in the record, is written
        as soon as it can be. A refused call is only counted once its caller's refusals are over their budget.

        Raises:
            ToolError: The line cannot be written, and is not kept for later.
        """
        if not self._files:
            return
        is_refusal = call.outcome == "refused" and not call.is_written
        if call.caller and is_refusal and not self._budget.allows_refusal(call.caller):
            if not self._unrecorded_refusals:
                asyncio.get_running_loop().call_later(COUNT_SECONDS, self._write_refusal_counts)
            self._unrecorded_refusals[call.caller] += 1
            return
        size = self._append_or_keep(call, essential=essential)
        if call.caller:
            self._budget.charge(call.caller, size, is_refusal=is_refusal)

    def end(self, call: RecordedCall, span: "Span | None") -> None:
        """End the call's span, if it has one."""
        if self._telemetry and span:
            self._telemetry.end(span, call)

    def refusal(
        self, caller: str | None, reason: str, *, tool: object = None, status: int | None = None
    ) -> None:
        """Record a request that was refused before it reached the dispatcher."""
        with self._secrets.activate():
            trace_id, span = self.begin()
            name = short_name(tool) if isinstance(tool, str) else None
            call = RecordedCall(caller=caller, trace_id=trace_id, tool=name)
            call.conclude("refused", CallFacts(error=reason, status=status), 0)
        with suppress(ToolError):  # the request is refused either way, and the error is logged
            self.write(call)
        self.end(call, span)

    def event(
        self,
        name: str,
        caller: str | None,
        details: Mapping[str, Any],
        *,
        outcome: Outcome = "ok",
        essential: bool = False,
    ) -> None:
        """Record something that has happened, and is not a tool call.

        Args:
            name: What happened, such as `access.expire`.
            caller: Who did it.
            details: The line's `arguments`, which are cut and redacted as a call's are.
            outcome: How it ended.
            essential: If the line cannot be written now, write it later instead of raising `ToolError`.
        """
        with self._secrets.activate():
            line = self._new_event(name, caller, details)
            line.conclude(outcome, CallFacts(), 0)
            self._append_or_keep(line, essential=essential)

    @contextmanager
    def action(
        self, name: str, caller: str | None, details: Mapping[str, Any], *, essential: bool = False
    ) -> Iterator[None]:
        """Record an event as started, run the `with` block that does it, and record how that ended.

        If the first line cannot be written, `ToolError` is raised and the block is not run, unless the
        action is essential. The other arguments are those of `event`.
        """
        with self._secrets.activate():
            line = self._new_event(name, caller, details)
            self._append_or_keep(line, essential=essential)
        outcome: Outcome = "cancelled"
        facts = CallFacts()
        try:
            yield
            outcome = "ok"
        except Exception as error:
            outcome, facts.error = "failed", _reason(error)
            raise
        finally:
            with self._secrets.activate():
                line.conclude(outcome, facts, line.seconds_since_start())
                self._append_or_keep(line, essential=True)

    def check(self) -> None:
        """Raise `ToolError` if a line could not be written now. This takes a few system calls."""
        if self._files:
            try:
                self._backlog.write_with(self._append_line)
                self._files.check()
            except OSError as error:
                raise self._write_error(error) from None

    def close_files(self) -> None:
        """Flush the record. A later line opens a new file."""
        if self._files:
            self._write_refusal_counts()
            self._write_backlog()
            self._cancel_retry()
            self._files.close()

    async def close(self) -> None:
        """Flush the record and the spans. The recorder can still be used afterwards."""
        self.close_files()
        if self._telemetry:
            await self._telemetry.flush()

    def _new_event(self, name: str, caller: str | None, details: Mapping[str, Any]) -> RecordedCall:
        trace_id = _trace_id(self.trace_context.read(), None)
        return RecordedCall(caller=caller, trace_id=trace_id, event=name, arguments=details)

    def _append_or_keep(self, call: RecordedCall, *, essential: bool) -> int:
        """Append the call's line after those that are waiting, and return the size that was written."""
        if not self._files:
            return 0
        try:
            if self._backlog:
                self._backlog.write_with(self._append_line)
            return self._append_line(call)
        except OSError as error:
            refusal = self._write_error(error)
        self._retry_later()
        if not (essential or call.is_written):
            if call.outcome != "started":  # such a call is refused, and that is counted
                self._backlog.count_lost()
            raise refusal
        self._backlog.keep(call)
        if essential and call.outcome != "started":  # the process may end before there is room
            logger.warning("This line is not yet in the record: %s", call.line().decode().rstrip())
        return 0

    def _append_line(self, call: RecordedCall) -> int:
        assert self._files
        ended = call.began_ns / 10**9 + (call.duration or 0)
        call.after_stop = call.after_stop or self._stops.later_than(ended)
        line = call.line()
        self._files.append(line, ended, has_ended=call.duration is not None)
        self._last_write_error = None
        call.is_written = True
        for listener in self.listeners:
            listener(line)
        return len(line)

    def _retry_later(self) -> None:
        with suppress(RuntimeError):  # without a loop, the next line or `close_files` tries again
            loop = asyncio.get_running_loop()
            self._retry = self._retry or loop.call_later(RETRY_SECONDS, self._write_backlog)

    def _cancel_retry(self) -> None:
        if self._retry:
            self._retry.cancel()
            self._retry = None

    def _write_backlog(self) -> None:
        self._cancel_retry()
        try:
            self._backlog.write_with(self._append_line)
        except OSError:
            self._retry_later()

    def _write_refusal_counts(self) -> None:
        counts, self._unrecorded_refusals = self._unrecorded_refusals, Counter()
        for caller, count in counts.items():
            call = RecordedCall(caller=caller, trace_id=random_id(32))
            reason = (
                f"{count} more refused calls were not recorded, as this caller's refusals are over budget."
            )
            call.conclude("refused", CallFacts(error=reason), 0)
            self._append_or_keep(call, essential=True)

    def _write_error(self, error: OSError) -> ToolError:
        """Return the error for the caller. The cause is logged once, and not again for each call."""
        assert self._files
        if self._last_write_error != error.strerror:
            self._last_write_error = error.strerror
            logger.error("Cannot write the record in %s: %s.", self._files.folder, error.strerror)
        return ToolError(
            f"The record cannot be written ({error.strerror}). The operator must free space, or set "
            "APTL_STATE_DIR to a folder that the server can write to."
        )


def record_event(
    name: str, details: Mapping[str, Any], *, caller: str | None = LOCAL_CALLER, essential: bool = False
) -> None:
    """Do what `Recorder.event` does, where there is no runtime."""
    with _own_recorder() as recorder:
        recorder.event(name, caller, details, essential=essential)


@contextmanager
def recorded_action(
    name: str, details: Mapping[str, Any], *, caller: str | None = LOCAL_CALLER, essential: bool = False
) -> Iterator[None]:
    """Do what `Recorder.action` does, where there is no runtime."""
    with _own_recorder() as recorder, recorder.action(name, caller, details, essential=essential):
        yield


@contextmanager
def _own_recorder() -> Iterator[Recorder]:
    recorder = Recorder(Secrets())
    try:
        yield recorder
    finally:
        recorder.close_files()


def _reason(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    return str(error) if isinstance(error, AptlError) else f"{type(error).__name__}: {error}"


def _trace_id(exercise: Mapping[str, Any], span: "Span | None") -> str:
    if isinstance(trace_id := exercise.get("trace_id"), str) and trace_id:
        return short_name(trace_id)
    return f"{span.get_span_context().trace_id:032x}" if span else random_id(32)


def _telemetry_from_environment() -> "Telemetry | None":
    """Set up the export of spans, if the `OTEL_*` variables ask for it."""

    def setting(name: str) -> str:
        return os.environ.get(f"OTEL_{name}", "").strip().lower()

    exporters = setting("TRACES_EXPORTER")
    has_endpoint = setting("EXPORTER_OTLP_ENDPOINT") or setting("EXPORTER_OTLP_TRACES_ENDPOINT")
    if setting("SDK_DISABLED") == "true" or not ("otlp" in exporters if exporters else has_endpoint):
        return None
    try:
        from .telemetry import Telemetry

        return Telemetry(setting("EXPORTER_OTLP_TRACES_PROTOCOL") or setting("EXPORTER_OTLP_PROTOCOL"))
    except ImportError:
        logger.warning("No spans are sent: OTEL_* variables are set, but the otel extra is not installed.")
    except ValueError as error:
        logger.warning("No spans are sent: %s.", error)
    return None
