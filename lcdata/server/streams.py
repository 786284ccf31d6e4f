"""A run's log as a response. It only reads: the run is a task of its own, and never waits for it."""

from collections.abc import AsyncIterator

import msgspec
import trio
from quart import Response
from quart_trio.wrappers import TrioResponse

from lcdata.engine import EventLog
from lcdata.errors import EventsLostError, LcdataError

HEARTBEAT_SECONDS = 15.0


def error_event(error: LcdataError, **more: str) -> bytes:
    """How a stream says what a status would have said."""
    return msgspec.json.encode({"event": "error", "error": str(error), "code": error.code, **more})


def event_stream(log: EventLog, run_id: str, after: int = 0, sse: bool = True) -> Response:
    async def messages() -> AsyncIterator[bytes]:
        seq = after
        while True:
            batch = None
            try:
                with trio.move_on_after(HEARTBEAT_SECONDS):
                    batch = await log.read(seq)
            except EventsLostError as error:
                yield (b"data: %b\n\n" if sse else b"%b\n") % error_event(error, run_id=run_id)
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

    return streaming(messages(), "text/event-stream" if sse else "application/x-ndjson", run_id)


def streaming(body: AsyncIterator[bytes], content_type: str, run_id: str) -> Response:
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no", "X-Run-Id": run_id}
    return TrioResponse(body, headers=headers, content_type=content_type)
