"""A nursery for a context manager."""

from collections.abc import AsyncIterator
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
