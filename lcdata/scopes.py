"""Nurseries for context managers."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio


@asynccontextmanager
async def nursery_for_caller() -> AsyncIterator[trio.Nursery]:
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

    async with nursery_for_caller() as nursery:
        nursery.start_soon(watch)
        try:
            yield
        finally:
            inside = False
            nursery.cancel_scope.cancel()
