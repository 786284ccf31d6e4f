"""Propagates the current trace to outbound requests."""

from contextvars import ContextVar

# The current step's W3C traceparent header. It is set only while tracing is on.
TRACEPARENT: ContextVar[str] = ContextVar("traceparent", default="")


def trace_headers() -> dict[str, str]:
    return {"traceparent": value} if (value := TRACEPARENT.get()) else {}
