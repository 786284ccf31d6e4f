"""Runs that live no longer than the task that waits for them."""

import trio

from lcdata.engine import Run
from lcdata.runtime.runtime import Runtime


async def run_to_end(runtime: Runtime, run: Run) -> None:
    """Launch a prepared run and wait for it. If the caller is cancelled, the run is stopped first."""
    runtime.launch(run)
    try:
        await run.finished.wait()
    except trio.Cancelled:
        run.stop()
        with trio.CancelScope(shield=True):
            await run.finished.wait()
        raise
