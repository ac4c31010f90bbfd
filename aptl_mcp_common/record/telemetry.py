"""Sends one OpenTelemetry span for each call. A span holds no arguments, output or error text."""

import threading
from collections.abc import Mapping
from typing import Any

import anyio.to_thread
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..version import __version__
from .calls import RecordedCall

_MAX_FLUSH_SECONDS = 0.5


class Telemetry:
    """The exporter of spans. It has its own tracer provider, so that a host program's is left alone."""

    def __init__(self, protocol: str) -> None:
        if protocol not in ("", "http/protobuf"):
            raise ValueError(f"the OTLP protocol is set to {protocol}, and only http/protobuf is supported")
        defaults = Resource.create({"service.name": "aptl-mcp", "service.version": __version__})
        # The provider's own exit handler would delay the exit if the collector is down.
        self._provider = TracerProvider(
            resource=defaults.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("aptl-mcp", __version__)

    def begin(self, exercise: Mapping[str, Any], traceparent: object) -> Span:
        """Start a call's span. Its parent is the exercise's span if there is one, or else the client's."""
        flags = str(exercise.get("trace_flags", 1)).zfill(2)
        exercise_parent = f"00-{exercise.get('trace_id')}-{exercise.get('span_id')}-{flags}".lower()
        parent = _parse_traceparent(exercise_parent) or _parse_traceparent(traceparent)
        return self._tracer.start_span("tools/call", parent, SpanKind.SERVER)

    def end(self, span: Span, call: RecordedCall) -> None:
        """End the span, with the call's names and outcome as its attributes."""
        attributes = {
            "mcp.method.name": "tools/call",
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool if call.server else None,
            "aptl.caller": call.caller,
            "aptl.server": call.server,
            "aptl.target": call.target,
            "aptl.session": call.session,
            "aptl.outcome": call.outcome,
            "process.exit.code": call.exit_code,
        }
        span.set_attributes({name: value for name, value in attributes.items() if value is not None})
        if call.server:  # only known tools name a span, as a caller could invent any number of others
            span.update_name(f"tools/call {call.tool}")
        if call.outcome not in ("ok", "running"):
            span.set_attribute("error.type", "tool_error")  # as the conventions for MCP name it
            span.set_status(StatusCode.ERROR)
        span.end()

    async def flush(self) -> None:
        """Send the waiting spans, but stop waiting if the collector is slow."""
        sending = threading.Thread(target=self._provider.force_flush, daemon=True)
        sending.start()
        await anyio.to_thread.run_sync(sending.join, _MAX_FLUSH_SECONDS)


def _parse_traceparent(traceparent: object) -> Context:
    """Return the context of a W3C `traceparent` header, or an empty one if it is not valid."""
    carrier = {"traceparent": traceparent} if isinstance(traceparent, str) else {}
    return TraceContextTextMapPropagator().extract(carrier, Context())
