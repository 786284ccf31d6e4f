"""Takes up durable runs again: when they are due, answered or cancelled."""

import logging
import time
from contextlib import suppress
from datetime import UTC, datetime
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
            give_up = _cancel_unread if cancel or row.cancelled else _set_aside
            await give_up(runtime, row, runtime.services.mask.text(str(error)))
            return None
    if cancel or row.cancelled:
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


async def _cancel_unread(runtime: Runtime, row: DurableRow, cause: str) -> None:
    """End a run that cannot be replayed, and so cannot release what its steps held."""
    record = msgspec.json.decode(row.record, type=Record)
    record.status, record.waiting, record.ended_at = "cancelled", [], datetime.now(UTC)
    record.duration_ms = round((record.ended_at - record.started_at).total_seconds() * 1000, 3)
    record.warnings.append(f"the run was cancelled unread, so no on_cancel has run: {cause}")
    for step in record.steps:
        step.status = "cancelled" if step.status == "running" else step.status
    durable, encoded = runtime.durable, encode(record)
    await durable.store.write(
        lambda db: journal.finish(db, row.id, durable.owner, time.time(), encoded, False)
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
