"""Follows a durable run through its journal, when this process is not executing it."""

import time
from collections.abc import Awaitable, Callable

import msgspec
import trio

from lcdata.engine import Event, EventLog, Record, encode
from lcdata.errors import StoreError
from lcdata.runtime.durable.storage import JournalStore
from lcdata.store.journal import UnreadableError

FOLLOW_SECONDS = 0.1


class StoredLog(EventLog):
    """One reader's copy of the committed events. It stays open while the run is going, or between owners."""

    def __init__(
        self, store: JournalStore, id: str, max_bytes: int, record: Callable[[], Awaitable[bytes]]
    ) -> None:
        super().__init__(max_bytes)
        self._store, self._id, self._record = store, id, record
        self._batches = 0

    async def refresh(self) -> None:
        """Add what has been committed since the last call. Raises StoreError."""
        row, batches = await self._store.batches_from(self._id, self._batches)
        record = None
        if row is not None and row.ended_at is not None:
            encoded = row.record or await self._record()
            record = await trio.to_thread.run_sync(lambda: msgspec.json.decode(encoded, type=Record))
        self._batches += len(batches)
        for batch in batches:
            for event in batch.events:
                self.append(bytes(event))
        if record is not None:
            self.close(_final_event(record, self.count + 1))
        elif row is None or row.is_at_rest(time.time()):
            self.closed = True

    async def wait(self, after: int) -> None:
        while after >= self.count and not self.closed:
            await trio.sleep(FOLLOW_SECONDS)
            try:
                await self.refresh()
            except UnreadableError:
                raise
            except StoreError:  # the run outlasts an outage, and a stream that ended would cancel it
                continue


def _final_event(record: Record, seq: int) -> bytes:
    """The journal has every event but this one, which is sent only after the record is stored."""
    assert record.ended_at is not None
    event = Event(f"run_{record.status}", record.run_id, seq, record.ended_at, node=record.node)
    event.output, event.error, event.error_code = record.output, record.error, record.error_code
    event.duration_ms, event.usage, event.cost = record.duration_ms, record.usage, record.cost
    return encode(event)
