"""Puts calls in the record, and in a trace."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from ..errors import ToolError
from ..tool import CallFacts
from ..util.logs import logger
from .calls import RecordedCall, random_id, short_name
from .files import RecordFiles
from .trace_context import Exercise

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from .telemetry import Telemetry


class Recorder:
    def __init__(self, *, keeps_files: bool = True) -> None:
        self._files = RecordFiles() if keeps_files else None
        self._exercise = Exercise()
        self._telemetry = _telemetry()
        self._fault: str | None = None

    def begin(self, traceparent: object = None) -> tuple[str, "Span | None"]:
        """A call's trace id, which is the exercise's if one is running, and its span."""
        exercise = self._exercise.trace_context()
        span = self._telemetry.begin(exercise, traceparent) if self._telemetry else None
        if isinstance(trace_id := exercise.get("trace_id"), str) and trace_id:
            return short_name(trace_id), span
        return f"{span.get_span_context().trace_id:032x}" if span else random_id(32), span

    def write(self, call: RecordedCall) -> None:
        """Raises `ToolError` if the line is not in the record."""
        if self._files:
            try:
                self._files.append(call.line())
            except OSError as error:
                raise self._failure(error) from None
            self._fault = None

    def end(self, call: RecordedCall, span: "Span | None") -> None:
        if self._telemetry and span:
            self._telemetry.end(span, call)

    def refusal(
        self, caller: str | None, reason: str, *, tool: object = None, status: int | None = None
    ) -> None:
        """Note a request that was turned away before it became a call."""
        trace_id, span = self.begin()
        name = short_name(tool) if isinstance(tool, str) else None
        call = RecordedCall(caller=caller, trace_id=trace_id, tool=name)
        call.conclude("refused", CallFacts(error=reason, status=status), 0)
        with suppress(ToolError):  # it is refused either way, and the fault is logged
            self.write(call)
        self.end(call, span)

    def check(self) -> None:
        """Raises `ToolError` if a line could not be written now."""
        if self._files:
            try:
                self._files.check()
            except OSError as error:
                raise self._failure(error) from None

    async def close(self) -> None:
        if self._files:
            self._files.close()
        if self._telemetry:
            await self._telemetry.flush()

    def _failure(self, error: OSError) -> ToolError:
        assert self._files
        if self._fault != error.strerror:
            self._fault = error.strerror
            logger.error("Cannot write the record in %s: %s.", self._files.folder, error.strerror)
        return ToolError(
            f"The record cannot be written ({error.strerror}). The operator frees space, or sets "
            "APTL_STATE_DIR to a folder that the server can write."
        )


def _telemetry() -> "Telemetry | None":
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
        logger.warning("No spans are sent: OTEL_* variables are set, but aptl-mcp lacks its otel extra.")
    except ValueError as error:
        logger.warning("No spans are sent: %s.", error)
    return None
