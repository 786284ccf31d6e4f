"""Takes up durable runs again: when they are due, answered or cancelled."""

import logging
import math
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
_ALONE_POLL_SECONDS = 1  # outside a cluster, only the command line and the library change runs unannounced
_MIN_PAUSE = 0.005
_RESUMED_AT_ONCE = 100

logger = logging.getLogger("lcdata")


async def resume(runtime: Runtime, id: str, cancel: bool = False, only_if_due: bool = False) -> Run | None:
    """Go on with a run in this process, or with `cancel` replay it and then cancel it.

    Returns None if another process has it, if it has ended, or if it cannot be read. Raises StoreError.
    """
    durable = runtime.durable
    with trio.CancelScope(shield=True):  # a claim that nobody follows up would cost the run a lease
        if id in runtime.active or not runtime.accepting:
            return None
        if (row := await durable.claim(id, only_if_due)) is None:
            return None
        cancel = cancel or bool(row.cancelled)
        try:
            run = await durable.restore(row)
        except LcdataError as error:
            if isinstance(error, StoreError) and not isinstance(error, UnreadableError):
                raise
            give_up = _cancel_unread if cancel else _set_aside
            await give_up(runtime, row, runtime.services.mask.text(str(error)))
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
    runtime.durable.changed.set()


def cancelled_unread(encoded: bytes, cause: str) -> bytes:
    """Return the final record of a run that cannot be replayed, and so cannot release what its steps held."""
    record = msgspec.json.decode(encoded, type=Record)
    record.status, record.waiting, record.ended_at = "cancelled", [], datetime.now(UTC)
    record.duration_ms = round((record.ended_at - record.started_at).total_seconds() * 1000, 3)
    record.warnings.append(f"the run was cancelled unread, so no on_cancel has run: {cause}")
    for step in record.steps:
        step.status = "cancelled" if step.status == "running" else step.status
    return encode(record)


async def _cancel_unread(runtime: Runtime, row: DurableRow, cause: str) -> None:
    durable, encoded = runtime.durable, cancelled_unread(row.record, cause)
    await durable.store.write(
        lambda db: journal.finish(db, row.id, durable.owner, time.time(), encoded, False)
    )
    durable.changed.set()


async def resume_due_forever(runtime: Runtime) -> None:
    """Take the runs that are due, as far as there is room. The others stay in the store, at no cost here."""
    durable, poll = runtime.durable, POLL_SECONDS if runtime.settings.cluster_url else _ALONE_POLL_SECONDS
    queued: set[str] = set()
    with FaultBarrier("store"), suppress(StoreError):
        if await durable.store.exists():  # this process may have the key, or the plugin, that the last lacked
            due_by = time.time() + UNREADABLE_RETRY_SECONDS
            await durable.store.write(partial(journal.retry_unreadable, due_by=due_by))
    while runtime.accepting:
        durable.changed, pause = trio.Event(), float(poll)
        with FaultBarrier("store"), suppress(StoreError):
            if await durable.store.exists():
                pause = min(pause, await _resume_due(runtime, queued))
        with trio.move_on_after(max(pause, _MIN_PAUSE)):
            await trio.sleep(_MIN_PAUSE)  # so that many changes share one look at the store
            await durable.changed.wait()


async def _resume_due(runtime: Runtime, queued: set[str]) -> float:
    """Resume some runs, and return the seconds until more may be due. `queued` has those with no slot yet."""
    admission, limit, now = runtime.admission, runtime.settings.max_concurrent_runs, time.time()
    # They get a short share of the queue, so that new runs cannot keep them out for ever.
    queued.intersection_update([id for id in queued if id in admission.waiting])
    if (room := min(max(0, limit - admission.running) + limit - len(queued), _RESUMED_AT_ONCE)) <= 0:
        return POLL_SECONDS
    with runtime.durable.allowing_for_outages() as expired_by:
        ids, next_due = await runtime.durable.store.read(
            lambda db: (journal.due_runs(db, now, room, expired_by), journal.next_due(db, now))
        )

    async def take(id: str) -> None:
        with FaultBarrier("store", run_id=id), suppress(StoreError):
            if await resume(runtime, id) is not None:
                queued.add(id)

    async with trio.open_nursery() as nursery:
        for id in ids:
            nursery.start_soon(take, id)
    if len(ids) == room and not queued.isdisjoint(ids):
        return 0
    return math.inf if next_due is None else next_due - time.time()
