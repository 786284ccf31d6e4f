"""Takes up durable runs again: when they are due, answered or cancelled."""

import logging
import time
from contextlib import suppress
from functools import partial

import msgspec
import trio

from lcdata._core.scopes import FaultBarrier
from lcdata.engine import Record, Run, Waiting, encode
from lcdata.errors import LcdataError, StoreError
from lcdata.runtime.durable.ownership import POLL_SECONDS
from lcdata.runtime.runtime import Runtime
from lcdata.store import journal
from lcdata.store.journal import DurableRow, UnreadableError

UNREADABLE_RETRY_SECONDS = 60

logger = logging.getLogger("lcdata")


async def resume(runtime: Runtime, id: str, cancel: bool = False) -> Run | None:
    """Go on with a run in this process, or with `cancel` replay it and then cancel it.

    Returns None if another process has it, if it has ended, or if it cannot be read. Raises StoreError.
    """
    durable = runtime.durable
    with trio.CancelScope(shield=True):  # a claim that nobody follows up would cost the run a lease
        if id in runtime.active or not runtime.accepting or (row := await durable.claim(id)) is None:
            return None
        try:
            run = await durable.restore(row)
        except LcdataError as error:
            if isinstance(error, StoreError) and not isinstance(error, UnreadableError):
                raise
            await _set_aside(runtime, row, runtime.services.mask.text(str(error)))
            return None
    if cancel:
        run.stop()
    return runtime.launch_stored(run)


async def _set_aside(runtime: Runtime, row: DurableRow, cause: str) -> None:
    """Suspend a run that this process cannot go on with, and have it tried again later."""
    logger.error("a durable run cannot go on: %s", cause, extra={"fields": {"run_id": row.id}})
    record = msgspec.json.decode(row.record, type=Record)
    record.status, record.waiting = "suspended", [Waiting("", "unreadable", cause)]
    due = time.time() + UNREADABLE_RETRY_SECONDS
    await runtime.durable.store.write(
        partial(journal.set_aside, id=row.id, owner=runtime.durable.owner, due=due, record=encode(record))
    )


async def resume_due_forever(runtime: Runtime) -> None:
    """Take the runs that are due, as far as there is room. The others stay in the store, at no cost here."""
    store, admission = runtime.durable.store, runtime.admission
    while runtime.accepting:
        resumed = 0
        with FaultBarrier("store"), suppress(StoreError):
            # A short queue of its own, so that new runs cannot keep the due ones out for ever.
            room = 2 * runtime.settings.max_concurrent_runs - admission.running - len(admission.waiting)
            if await store.exists():
                for id in await store.read(partial(journal.due_runs, now=time.time(), limit=max(room, 1))):
                    resumed += await resume(runtime, id) is not None
        await trio.sleep(0.01 if resumed and not admission.waiting else POLL_SECONDS)
