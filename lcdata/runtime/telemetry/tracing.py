"""OpenTelemetry spans for runs and their steps. This is imported only if an endpoint is set.

- A span holds names, times, counts and codes. An error's message can quote an input, so it is left out.
- Ending a span only queues it: the SDK's own thread exports.
"""

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

import lcdata
from lcdata._core.scopes import FaultBarrier
from lcdata.engine import Frame, Record, Run, StepRecord
from lcdata.net.trace import TRACEPARENT

_W3C = TraceContextTextMapPropagator()


class Tracing:
    """One runtime's own provider, so that a program which embeds lcdata keeps the global one."""

    def __init__(self) -> None:
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "lcdata"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("lcdata", lcdata.__version__)

    def follow(self, run: Run) -> "RunSpans":
        run.observe(spans := RunSpans(self._tracer, run))
        return spans

    def flush(self) -> None:
        """Export what is left, and stop. Blocks."""
        self._provider.shutdown()


class RunSpans:
    def __init__(self, tracer: trace.Tracer, run: Run) -> None:
        self._tracer, self._record = tracer, run.record
        self._steps: dict[Frame, trace.Span] = {}
        self._root = tracer.start_span(
            f"run {run.node.name}",
            _W3C.extract({"traceparent": run.spec.traceparent}, Context()),
            trace.SpanKind.SERVER,
            {"lcdata.run_id": run.id, "lcdata.node": run.node.name, "lcdata.env": run.record.env},
        )
        if run.journal is not None and run.journal.is_replaying:
            self._root.set_attribute("lcdata.resumed", True)

    def step_started(self, frame: Frame) -> None:
        with FaultBarrier("telemetry"):
            step, parent = frame.record, trace.set_span_in_context(self._above(frame), Context())
            about = {"lcdata.path": step.path} | ({"lcdata.node": step.node} if step.node else {})
            self._steps[frame] = span = self._tracer.start_span(step.id, parent, attributes=about)
            _make_current(span)

    def step_ended(self, frame: Frame) -> None:
        if (span := self._steps.pop(frame, None)) is None:
            return
        with FaultBarrier("telemetry"):
            if frame.record.first_chunk_ms is not None:
                span.set_attribute("lcdata.first_chunk_ms", frame.record.first_chunk_ms)
            if frame.record.provider is not None:
                span.set_attribute("gen_ai.provider.name", frame.record.provider)
            if frame.record.model is not None:
                span.set_attribute("gen_ai.request.model", frame.record.model)
            _end(span, frame.record)
            _make_current(self._above(frame))

    def end(self) -> None:
        if self._record.status == "suspended":  # usage and cost are totals, so only the last span has them
            for span in (*reversed(self._steps.values()), self._root):
                span.set_attribute("lcdata.status", "suspended")
                span.end()
            return
        self._root.set_attribute("gen_ai.usage.input_tokens", self._record.input_tokens)
        self._root.set_attribute("gen_ai.usage.output_tokens", self._record.output_tokens)
        _end(self._root, self._record)

    def _above(self, frame: Frame) -> trace.Span:
        return next((self._steps[outer] for outer in frame.lineage() if outer in self._steps), self._root)


def _make_current(span: trace.Span) -> None:
    ids = span.get_span_context()
    TRACEPARENT.set(
        f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}" if ids.is_valid else ""
    )


def _end(span: trace.Span, record: Record | StepRecord) -> None:
    span.set_attribute("lcdata.status", record.status)
    if isinstance(record.cost, float) and record.cost:
        span.set_attribute("lcdata.cost", record.cost)
    if record.error_code is not None:
        span.set_attribute("error.type", record.error_code)
        span.set_status(trace.StatusCode.ERROR, record.error_code)
    span.end()
