"""A run's log as a response. It only reads: the run is a task of its own, and never waits for it."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import msgspec
import trio
from quart import Response
from quart_trio.wrappers import TrioResponse

from lcdata._core.faults import report_fault
from lcdata.engine import EventLog
from lcdata.errors import EventsLostError, LcdataError

HEARTBEAT_SECONDS = 15.0
UNEXPECTED = "unexpected fault; the server's log has it"


def error_event(error: LcdataError, **more: str) -> bytes:
    """How a stream says what a status would have said."""
    return msgspec.json.encode({"event": "error", "error": str(error), "code": error.code, **more})


def fault_event(**more: str) -> bytes:
    """Return the event that tells a client of an unexpected exception, without its details."""
    return msgspec.json.encode({"event": "error", "error": UNEXPECTED, "code": "internal", **more})


def event_stream(log: EventLog, run_id: str, after: int = 0, sse: bool = True) -> Response:
    line = b"data: %b\n\n" if sse else b"%b\n"

    async def messages() -> AsyncGenerator[bytes, None]:
        seq = after
        while True:
            batch = None
            try:
                with trio.move_on_after(HEARTBEAT_SECONDS):
                    batch = await log.read(seq)
            except EventsLostError as error:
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
    return streaming(messages(), content_type, run_id, line % fault_event(run_id=run_id))


def streaming(body: AsyncGenerator[bytes, None], content_type: str, run_id: str, on_fault: bytes) -> Response:
    """Return a response that sends `body`. If that raises, the fault is reported and `on_fault` ends it."""

    async def guarded() -> AsyncIterator[bytes]:
        try:
            async with aclosing(body):
                async for piece in body:
                    yield piece
        except Exception as error:
            report_fault("request", error, run_id=run_id)
            yield on_fault

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", "X-Run-Id": run_id}
    return TrioResponse(guarded(), headers=headers, content_type=content_type)
