"""Streams a run's event log as SSE or NDJSON. The run has its own task and never waits for a reader."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import msgspec
import trio
from quart import Response
from quart_trio.wrappers import TrioResponse

from lcdata._core.faults import report_fault
from lcdata.engine import EventLog
from lcdata.errors import LcdataError, StepError

HEARTBEAT_SECONDS = 15.0
FAULT_MESSAGE = "unexpected fault; the server's log has it"
FAULT = StepError(FAULT_MESSAGE, "internal")  # tells a client of an unexpected exception, without its details


def error_event(error: LcdataError, **more: str) -> bytes:
    """Return the event that reports an error on a stream, where no HTTP status can be sent any more."""
    return msgspec.json.encode({"event": "error", "error": str(error), "code": error.code, **more})


def event_stream(log: EventLog, run_id: str, after: int = 0, sse: bool = True) -> Response:
    """Return a response that sends the events after number `after`, as SSE or else as NDJSON."""
    line = b"data: %b\n\n" if sse else b"%b\n"

    async def messages() -> AsyncGenerator[bytes, None]:
        seq = after
        while True:
            batch = None
            try:
                with trio.move_on_after(HEARTBEAT_SECONDS):
                    batch = await log.read(seq)
            except LcdataError as error:
                yield line % error_event(error, run_id=run_id)
                return
            if batch is None:
                yield b": still running\n\n" if sse else b" "  # a space before a line of JSON changes nothing
            elif not batch:
                return
            elif sse:
                yield b"".join([b"id: %d\ndata: %b\n\n" % pair for pair in enumerate(batch, seq + 1)])
            else:
                yield b"\n".join(batch) + b"\n"
            seq += len(batch or ())

    content_type = "text/event-stream" if sse else "application/x-ndjson"
    return streaming_response(messages(), content_type, run_id, line % error_event(FAULT, run_id=run_id))


def streaming_response(
    body: AsyncGenerator[bytes, None], content_type: str, run_id: str, on_fault: bytes
) -> Response:
    """Return a response that sends `body`. If that raises, the fault is reported and `on_fault` ends it."""

    async def report_faults() -> AsyncIterator[bytes]:
        try:
            async with aclosing(body):
                async for chunk in body:
                    yield chunk
        except Exception as error:
            report_fault("request", error, run_id=run_id)
            yield on_fault

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", "X-Run-Id": run_id}
    return TrioResponse(report_faults(), headers=headers, content_type=content_type)
