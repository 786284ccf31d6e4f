"""Follows a run to its end, and reports it.

It knows the run only by its events, a way to cancel it and a way to get its final record, so the run may be
in this process or on a server. A stream that is full or paused holds up neither the run nor its cancelling.
"""

import os
import shlex
import signal
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Literal

import trio
from msgspec import Struct

from lcdata._core.scopes import unwrapping_nursery
from lcdata.cli import output
from lcdata.engine import Event, Record, Usage, Waiting
from lcdata.errors import InputError, LcdataError

# Seconds that an interrupted command waits for its reader. After them, another signal ends it at once.
_INTERRUPT_GRACE = 2.0
_QUEUED_LINES = 256
_LISTED_WAITS = 20

Printed = Literal["output", "record", "nothing"]


class Outcome(Struct, frozen=True):
    record: Record
    interrupted: bool
    last_seq: int = 0  # of the events that were shown


def interrupts() -> AbstractContextManager[AsyncIterator[int]]:
    """Open a receiver for the signals that cancel a run: SIGINT, SIGTERM, and SIGHUP unless it is ignored."""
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
    """Show a run's events until it ends. If they cannot be printed, cancel the run and raise the cause."""
    display_scope, interrupted = trio.CancelScope(), trio.Event()
    output_error, shown = None, _Counted(events)

    async def watch_signals() -> None:
        await anext(signals)
        interrupted.set()
        force_after = trio.current_time() + _INTERRUPT_GRACE
        nursery.start_soon(stop)
        async for _ in signals:
            if trio.current_time() > force_after:
                os._exit(output.INTERRUPTED)

    async def stop() -> None:
        await cancel()
        display_scope.deadline = trio.current_time() + _INTERRUPT_GRACE

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch_signals)
        with display_scope:
            if ndjson:
                output_error = await _print_events(shown)
            elif os.isatty(output.STDERR) and os.environ.get("TERM") != "dumb":
                from lcdata.cli.progress import show_progress  # only a terminal pays for rich

                await show_progress(shown)
        if output_error is not None:
            await cancel()
        record = await final_record()
        nursery.cancel_scope.cancel()
    if output_error is not None and not interrupted.is_set():
        raise output_error
    return Outcome(record, interrupted.is_set(), shown.last_seq)


class _Counted:
    def __init__(self, events: AsyncIterable[Event]) -> None:
        self._events, self.last_seq = aiter(events), 0

    def __aiter__(self) -> "_Counted":
        return self

    async def __anext__(self) -> Event:
        self.last_seq = (event := await anext(self._events)).seq
        return event


def printed_part(json: bool, events: bool) -> Printed:
    if json and events:
        raise InputError("choose --json or --events, not both")
    return "record" if json else "nothing" if events else "output"


def report(outcome: Outcome, printed: Printed, server: str | None = None) -> int:
    """Print a run's warnings, cost and result, and return the exit status. Blocks."""
    record = outcome.record
    for warning in record.warnings:
        output.note(f"lcdata: warning: {warning}")
    if printed == "record":
        output.json_result(record)
    elif printed == "output" and record.status == "completed":
        output.json_result(record.output)
    elif printed == "output" and record.status == "suspended":
        output.result(record.run_id)
    if printed != "record" and record.cost != 0 and record.usage != Usage():
        known = record.known_cost
        least = f", but at least {output.dollars(known)}" if isinstance(known, float) else ""
        output.note(f"Cost: {output.dollars(record.cost)}{least}")
    if record.status == "completed":
        return 0
    target = shlex.join([record.run_id, *(["--server", server] if server else [])])
    if record.status == "suspended":
        _report_suspension(record, target)
        return output.INTERRUPTED if outcome.interrupted else output.SUSPENDED
    output.note(f"lcdata: {record.node} " + (f"failed: {record.error}" if record.error else "was cancelled"))
    if record.durable and record.status == "failed":
        output.note(f"To start again from the failed step: lcdata retry {target}")
    return output.INTERRUPTED if outcome.interrupted else output.FAILED


def describe_wait(waiting: Waiting) -> str:
    until = f"until {waiting.deadline:%Y-%m-%d %H:%M:%S} UTC" if waiting.deadline else ""
    if waiting.reason == "sleep":
        return f"{waiting.path} sleeps {until}"
    if not waiting.path:
        return waiting.prompt
    return f"{waiting.path}: {output.one_line(waiting.prompt)}" + (f" ({until})" if until else "")


def _report_suspension(record: Record, target: str) -> None:
    output.note(f"lcdata: {record.node} is suspended, as the run {record.run_id}")
    for waiting in record.waiting[:_LISTED_WAITS]:
        options = [
            part for name, f in waiting.input.items() if f.required for part in ("-i", f"{name}=VALUE")
        ]
        if waiting.reason in ("wait", "approval", "in_doubt"):
            options = ["--repeat"] if waiting.reason == "in_doubt" else options or ["--input-json", "{}"]
            options += ["--path", waiting.path] if len(record.waiting) > 1 else []
        output.note(f"  {describe_wait(waiting)}\n    lcdata resume {target} {shlex.join(options)}".rstrip())
    if (more := len(record.waiting) - _LISTED_WAITS) > 0:
        output.note(f"  and {more} more, which --json lists")


async def _print_events(events: AsyncIterable[Event]) -> BaseException | None:
    # Lines gather while the last write is under way, so that each does not cost a trip to a thread.
    send, receive = trio.open_memory_channel[str](_QUEUED_LINES)
    output_error: BaseException | None = None

    async def encode() -> None:
        nonlocal output_error
        with send:
            try:
                async for event in events:
                    await send.send(output.json_text(event))
            except LcdataError as error:
                output_error = error

    async with trio.open_nursery() as nursery:
        nursery.start_soon(encode)
        try:
            async for line in receive:
                more = [receive.receive_nowait() for _ in range(receive.statistics().current_buffer_used)]
                await trio.to_thread.run_sync(output.result, line, *more, abandon_on_cancel=True)
        except (BrokenPipeError, LcdataError) as error:
            output_error = error
            nursery.cancel_scope.cancel()
    return output_error
