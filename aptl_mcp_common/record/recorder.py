"""Writes calls to the record, and sends their OpenTelemetry spans."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from ..errors import ToolError
from ..redaction.secrets import Secrets
from ..tool import CallFacts
from ..util.logs import logger
from .calls import RecordedCall, random_id, short_name
from .files import RecordFiles
from .trace_context import TraceContextFile

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from .telemetry import Telemetry


class Recorder:
    """Records the calls of one runtime. Without `keeps_files` it writes nothing, but still sends spans."""

    def __init__(self, secrets: Secrets, *, keeps_files: bool = True) -> None:
        self._secrets = secrets
        self._files = RecordFiles() if keeps_files else None
        self._trace_context = TraceContextFile()
        self._telemetry = _telemetry_from_environment()
        self._last_write_error: str | None = None

    def begin(self, traceparent: object = None) -> tuple[str, "Span | None"]:
        """Return a new call's trace id and span. While an exercise runs, the trace id is the exercise's."""
        exercise = self._trace_context.read()
        span = self._telemetry.begin(exercise, traceparent) if self._telemetry else None
        if isinstance(trace_id := exercise.get("trace_id"), str) and trace_id:
            return short_name(trace_id), span
        return f"{span.get_span_context().trace_id:032x}" if span else random_id(32), span

    def write(self, call: RecordedCall) -> None:
        """Append a line with the call's present state. Raise `ToolError` if it cannot be written."""
        if self._files:
            try:
                self._files.append(call.line())
            except OSError as error:
                raise self._write_error(error) from None
            self._last_write_error = None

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

    def check(self) -> None:
        """Raise `ToolError` if a line could not be written now."""
        if self._files:
            try:
                self._files.check()
            except OSError as error:
                raise self._write_error(error) from None

    async def close(self) -> None:
        """Flush the record and the spans. The recorder can still be used afterwards."""
        if self._files:
            self._files.close()
        if self._telemetry:
            await self._telemetry.flush()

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
