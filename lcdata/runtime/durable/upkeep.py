"""Keeps history in step with the journal, and the journal within its limits. Several processes may do so."""

import time
from contextlib import suppress
from functools import partial

import trio

from lcdata._core.scopes import FaultBarrier
from lcdata.config.settings import Settings
from lcdata.errors import StoreError
from lcdata.runtime.durable.storage import JournalStore
from lcdata.store import Connection, History, StoredRun, journal
from lcdata.store.journal import DurableRow
from lcdata.store.records import status_in, summarized

KEEP_SECONDS = 7 * 86400  # for which the journal of an ended run is kept, so that it can be retried
PRUNE_INTERVAL = 60
_REPORT_INTERVAL = 5
_REPORTED_AT_ONCE = 100


async def report(store: JournalStore, history: History) -> bool:
    """Give history a batch of the records that it lacks. Returns whether there may be more.

    Those are of runs that changed in a process with no history, or without being executed. Raises StoreError.
    """

    def read(db: Connection) -> list[StoredRun]:
        return [_as_stored(row) for row in journal.unreported(db, _REPORTED_AT_ONCE)]

    if not await store.exists() or not (batch := await store.read(read)):
        return False
    await history.merge(batch)
    await store.write(partial(journal.mark_reported, records=[(run.id, run.record) for run in batch]))
    return len(batch) == _REPORTED_AT_ONCE


def _as_stored(row: DurableRow) -> StoredRun:
    state = status_in(row.record), int(row.ended_at is not None)
    return summarized(StoredRun(row.id, row.client, row.node, *state, row.started_at, row.record, row.env))


async def prune(store: JournalStore, keep: int) -> bool:
    """Delete a batch of ended runs that are old, or not among the newest. Returns whether there were any."""
    now = time.time()
    return await store.exists() and await store.write(
        partial(journal.prune, keep=keep, before=now - KEEP_SECONDS, now=now)
    )


async def keep_up_forever(store: JournalStore, history: History, settings: Settings) -> None:
    next_pruning = trio.current_time()
    while True:
        with FaultBarrier("store"), suppress(StoreError):
            while await report(store, history):
                pass
        if trio.current_time() >= next_pruning:
            next_pruning = trio.current_time() + PRUNE_INTERVAL
            with FaultBarrier("store"), suppress(StoreError):
                while await prune(store, settings.run_history):
                    pass
        await trio.sleep(_REPORT_INTERVAL)
