"""Follows a run to its end, and reports it.

It knows the run only by its events, a way to cancel it and a way to get its final record, so the run may be
in this process or on a server. A stream that is full or paused holds up neither the run nor its cancelling.
"""

import os
import signal
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Literal

import trio
from msgspec import Struct

from lcdata._core.scopes import unwrapping_nursery
from lcdata.cli import output
from lcdata.engine import Event, Record
from lcdata.errors import LcdataError

# How long an interrupted command waits for its reader, and how long before another signal ends it at once.
_PATIENCE = 2.0
_QUEUED_LINES = 256


class Outcome(Struct, frozen=True):
    record: Record
    interrupted: bool


def interrupts() -> AbstractContextManager[AsyncIterator[int]]:
    """The signals that cancel a run. A hang-up is one, except under `nohup`."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hangup)


@asynccontextmanager
async def on_interrupt(action: Callable[[], None]) -> AsyncIterator[None]:
    """Call `action` at the first of the `interrupts` that arrives during the block."""

    async def watch() -> None:
        await anext(signals)
        action()

    with interrupts() as signals:
        async with unwrapping_nursery() as nursery:
            nursery.start_soon(watch)
            yield
            nursery.cancel_scope.cancel()


async def follow(
    events: AsyncIterable[Event],
    cancel: Callable[[], Awaitable[object]],
    final_record: Callable[[], Awaitable[Record]],
    signals: AsyncIterator[int],
    *,
    ndjson: bool = False,
) -> Outcome:
    """If the events cannot be printed, the run is cancelled and the cause is raised."""
    showing, interrupted = trio.CancelScope(), trio.Event()
    fault = None

    async def watch_signals() -> None:
        await anext(signals)
        interrupted.set()
        insistent = trio.current_time() + _PATIENCE
        nursery.start_soon(stop)
        async for _ in signals:
            if trio.current_time() > insistent:
                os._exit(output.INTERRUPTED)

    async def stop() -> None:
        await cancel()
        showing.deadline = trio.current_time() + _PATIENCE

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch_signals)
        with showing:
            if ndjson:
                fault = await _print_events(events)
            elif os.isatty(output.STDERR) and os.environ.get("TERM") != "dumb":
                from lcdata.cli.progress import show_progress  # only a terminal pays for rich

                await show_progress(events)
        if fault is not None:
            await cancel()
        record = await final_record()
        nursery.cancel_scope.cancel()
    if fault is not None and not interrupted.is_set():
        raise fault
    return Outcome(record, interrupted.is_set())


def report(outcome: Outcome, printed: Literal["output", "record", "nothing"]) -> int:
    """Blocks. Returns the exit status."""
    record = outcome.record
    for warning in record.warnings:
        output.note(f"lcdata: warning: {warning}")
    if printed == "record":
        output.json_result(record)
    elif printed == "output" and record.status == "completed":
        output.json_result(record.output)
    if record.status == "completed":
        return 0
    output.note(f"lcdata: {record.node} " + (f"failed: {record.error}" if record.error else "was cancelled"))
    return output.INTERRUPTED if outcome.interrupted else output.FAILED


async def _print_events(events: AsyncIterable[Event]) -> BaseException | None:
    # Lines gather while the last write is under way, so that each does not cost a trip to a thread.
    send, receive = trio.open_memory_channel[str](_QUEUED_LINES)
    fault: BaseException | None = None

    async def encode() -> None:
        nonlocal fault
        with send:
            try:
                async for event in events:
                    await send.send(output.json_text(event))
            except LcdataError as error:
                fault = error

    async with trio.open_nursery() as nursery:
        nursery.start_soon(encode)
        try:
            async for line in receive:
                more = [receive.receive_nowait() for _ in range(receive.statistics().current_buffer_used)]
                await trio.to_thread.run_sync(output.result, line, *more, abandon_on_cancel=True)
        except (BrokenPipeError, LcdataError) as error:
            fault = error
            nursery.cancel_scope.cancel()
    return fault
