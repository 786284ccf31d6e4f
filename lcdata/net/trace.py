"""The trace that an outbound request belongs to."""

from contextvars import ContextVar

# The current step's, in W3C's form. It is set only while tracing is on.
TRACEPARENT: ContextVar[str] = ContextVar("traceparent", default="")


def trace_headers() -> dict[str, str]:
    return {"traceparent": value} if (value := TRACEPARENT.get()) else {}
