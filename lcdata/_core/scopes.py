"""Context managers that decide where an exception or a cancellation goes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from types import TracebackType
from typing import Any

import trio

from lcdata._core.faults import report_fault

_PASSED_ON = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)


class FaultBarrier:
    """Stops any exception that leaves the block, reports it as a fault of `kind`, and keeps it in `error`.

    That includes a plugin's `SystemExit`. Only cancellation and Ctrl-C pass, also out of a group.
    """

    __slots__ = ("_fields", "_kind", "error")

    def __init__(self, kind: str, **fields: Any) -> None:
        self._kind, self._fields = kind, fields
        self.error: BaseException | None = None

    def __enter__(self) -> "FaultBarrier":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if error is None or isinstance(error, _PASSED_ON):
            return False
        passed_on = None
        if isinstance(error, BaseExceptionGroup):
            passed_on, error = error.split(_PASSED_ON)
            if error is None:
                return False
        report_fault(self._kind, error, **self._fields)
        while isinstance(error, BaseExceptionGroup):  # the log has all of them
            error = error.exceptions[0]
        self.error = error
        if passed_on is not None:
            raise passed_on from None
        return True


@asynccontextmanager
async def unwrapping_nursery() -> AsyncIterator[trio.Nursery]:
    """A lone error leaves as itself and not in a group, so the caller gets its own error back as it was."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
        raise error from error.__cause__


@asynccontextmanager
async def on_cancel(react: Callable[[], None]) -> AsyncIterator[None]:
    """Calls `react` inside the very `cancel()` that reaches the block, before any task has had a turn.

    It must not raise, wait or wake a task.
    """
    inside = True

    def abort(_: object) -> trio.lowlevel.Abort:
        if inside:
            react()
        return trio.lowlevel.Abort.SUCCEEDED

    async def watch() -> None:
        await trio.lowlevel.wait_task_rescheduled(abort)

    async with unwrapping_nursery() as nursery:
        nursery.start_soon(watch)
        try:
            yield
        finally:
            inside = False
            nursery.cancel_scope.cancel()
