"""Run history, and the task that writes it.

- `save` returns once the run is committed, or once that has failed. Runs that end together share a commit.
- An active run is written after a short delay, so that a short run costs one write. `postpone` extends that.
- A run that cannot be written stays in memory, where `get` finds it, and is retried with each later write.
- Any other error costs one run its input, output and steps, and the writer continues.
"""

import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from math import inf
from time import perf_counter
from typing import TypeVar

import trio

from lcdata._core.faults import report_fault
from lcdata._core.scopes import FaultBarrier, unwrapping_nursery
from lcdata.config.settings import MB
from lcdata.engine import Run
from lcdata.errors import StoreError
from lcdata.store import fingerprints, listing, runs
from lcdata.store.database import Connection, DamagedStoreError, Database
from lcdata.store.figures import Period, Sums, read_sums
from lcdata.store.listing import Retention, RunPage, RunQuery
from lcdata.store.opening import open_runs
from lcdata.store.records import StoredRun, encode_for_store, outline, summarized, timestamp
from lcdata.store.runs import Usage
from lcdata.store.stats.rollups import Rollup
from lcdata.store.stats.run_facts import RUNS

T = TypeVar("T")

_WRITE_DELAY = 0.02
_RETRY_DELAY = 1.0
_LISTING_FLUSH_TIMEOUT = 1.0  # so that a listing includes the runs that have only just started
_TIME_SLICE = 0.005
# While the store fails, memory holds this much of whole records, and this many outlines of older ones.
_MAX_UNWRITTEN_BYTES = 64_000_000
_MAX_UNWRITTEN_RUNS = 20_000
_OUTLINE_BYTES = 2000  # a record that is no larger gains little from being cut

logger = logging.getLogger("lcdata")


class History:
    def __init__(self, database: Database, max_runs: int, max_mb: float = 1000) -> None:
        self._database, self._limit = database, Usage(max_runs, int(max_mb * MB))
        self.rollup = Rollup(database, RUNS)
        self._write_fault = self._read_fault = self._damage = ""
        self._usage: Usage | None = None  # None until it has been measured
        self._deletions = self._deletions_measured = 0
        self._recovered = False
        self._changed: dict[str, Run] = {}
        self._postponed: dict[str, Run] = {}
        self._unwritten: dict[str, StoredRun] = {}
        self._written_as_active: set[str] = set()
        self._unconfirmed: set[tuple[str, str]] = set()
        self._reported_damaged: set[str] = set()
        self._writing = False
        self._flush_requested, self._written = trio.Event(), trio.Event()
        self._delay = trio.CancelScope()  # its deadline is that of the next write; setting it wakes no task

    @property
    def fault(self) -> str:
        """Why history is not working, or "". Damage to the store stays a fault until the next start."""
        return self._write_fault or self._damage or self._read_fault

    @property
    def problem(self) -> str:
        """The fault as a sentence for the health check, or ""."""
        state = (
            "cannot be written" if self._write_fault else "is damaged" if self._damage else "cannot be read"
        )
        return self.fault and f"run history {state}: {self.fault}"

    def schedule_write(self, run: Run) -> None:
        """Schedule a write of the run's current state."""
        if run.id in self._postponed and run.record.ended_at is None:
            return
        self._changed.pop(run.id, None)
        self._changed[run.id] = run
        self._write_soon()

    def postpone(self, run: Run) -> None:
        """Do not write the run while it is active, until `resume` or a listing."""
        self._postponed[run.id] = run

    def resume(self, id: str) -> None:
        run = self._postponed.pop(id, None)
        if run is not None and not run.provisional and run.record.ended_at is None:
            self.schedule_write(run)

    async def save(self, run: Run) -> None:
        """Write the run's current state, and wait until that is committed or has failed."""
        self.schedule_write(run)
        await self.flush()

    async def save_confirmed(self, run: Run) -> bool:
        """Do as `save`, and return whether the run was committed."""
        key = run.id, timestamp(run.record.started_at)  # a refused run with its id may still be written
        self._unconfirmed.add(key)
        try:
            await self.save(run)
            return key not in self._unconfirmed
        finally:
            self._unconfirmed.discard(key)

    def is_unwritten(self, id: str) -> bool:
        """Whether the run's last write has failed, so that only memory has it."""
        return id in self._unwritten

    async def merge(self, batch: list[StoredRun]) -> None:
        """Write durable runs that this process has not executed. Raises StoreError."""
        try:
            await self._database.write(lambda db: runs.merge(db, batch))
        finally:
            self._deletions += 1  # so that the usage is measured again

    async def flush(self) -> None:
        """Wait until every scheduled write is committed or has failed."""
        if self._changed or self._unwritten or self._writing:
            self._flush_requested.set()
            await self._written.wait()

    async def get(self, id: str) -> StoredRun | None:
        """Return the run, or its outline if its record is damaged. Raises StoreError."""

        def read(db: Connection) -> StoredRun | None:
            if (stored := runs.find(db, id)) is None:
                return None
            if (checked := summarized(stored)).summary:
                return checked
            self._report_damaged(stored)
            return outline(stored, "its record is damaged")

        if id in self._unwritten:
            return self._unwritten[id]
        return await self._read(read)

    async def search(self, query: RunQuery) -> RunPage:
        """Return a page of runs, newest first. Raises StoreError, or InputError for a wrong cursor."""

        def read(db: Connection) -> RunPage:
            page = listing.search(db, query)
            for id in page.damaged:
                if id not in self._reported_damaged and (stored := runs.find(db, id)):
                    self._report_damaged(stored)
            return page

        await self._write_active()
        if query.needs_facts:
            await self.rollup.catch_up()
        return await self._read(read)

    async def sums(self, period: Period, query: RunQuery) -> Sums:
        """Return the counts behind the figures of a period. Raises StoreError."""
        await self._write_active()
        await self.rollup.catch_up()
        return await self._read(partial(read_sums, RUNS, period, query))

    async def _write_active(self) -> None:
        for id in list(self._postponed):
            self.resume(id)
        if not self._write_fault:
            with trio.move_on_after(_LISTING_FLUSH_TIMEOUT):
                await self.flush()

    async def retention(self) -> Retention:
        """Return the limits of history, and how far back it reaches. Raises StoreError."""
        oldest = await self._read(listing.oldest_start)
        return Retention(max_runs=self._limit.runs, max_mb=self._limit.size / MB, oldest=oldest)

    async def fingerprint(self, query: RunQuery) -> object:
        """Return a value that changes when one of these runs starts or changes status. Raises StoreError."""
        return await self._read(lambda db: fingerprints.of_runs(db, query))

    async def delete(self, ids: Sequence[str]) -> None:
        """Delete runs that have ended. Raises StoreError."""
        for id in ids:
            self._unwritten.pop(id, None)
        try:
            await self._database.write(lambda db: runs.delete(db, ids))
        finally:
            self._deletions += 1

    async def write_forever(self) -> None:
        while True:
            with self._delay:
                await self._flush_requested.wait()
            await self.write_once()

    async def write_once(self) -> None:
        """Write all that is waiting, and wake those who wait for it. Only a cancellation is raised."""
        written, self._writing = self._written, True
        self._delay, self._flush_requested, self._written = trio.CancelScope(), trio.Event(), trio.Event()
        try:
            await self._encode_changed()
            if self._unwritten or not self._recovered:
                await self._write_all()
                if self._write_fault:
                    logger.info("run history is being written again")
                self._write_fault = self._read_fault = ""
        except Exception as error:
            if not isinstance(error, StoreError):
                report_fault("store", error)
            elif not self._write_fault:
                logger.error("run history cannot be written: %s", error)
            self._write_fault = str(error) if isinstance(error, StoreError) else type(error).__name__
            self._limit_unwritten()
            self._delay.deadline = trio.current_time() + _RETRY_DELAY
        finally:
            self._writing = False
            written.set()

    def _write_soon(self) -> None:
        if self._delay.deadline == inf:
            self._delay.deadline = trio.current_time() + (_RETRY_DELAY if self._write_fault else _WRITE_DELAY)

    async def _encode_changed(self) -> None:
        slice_end = perf_counter() + _TIME_SLICE
        for id in list(self._changed):
            run = self._changed.pop(id)
            # Shielded, so that a shutdown does not lose the run between the two dictionaries.
            with FaultBarrier("store", mask=run.mask, run_id=id), trio.CancelScope(shield=True):
                stored = await encode_for_store(run)
                self._unwritten.pop(id, None)
                self._unwritten[id] = stored
            if perf_counter() > slice_end:
                await trio.lowlevel.checkpoint()
                slice_end = perf_counter() + _TIME_SLICE

    async def _write_all(self) -> None:
        batch = list(self._unwritten.values())
        try:
            await self._commit(batch)
        except Exception as error:
            if not batch or (len(batch) == 1 and isinstance(error, StoreError)):
                raise
        else:
            return
        # One row may be the cause, or there may be room for the small ones only.
        for stored in sorted(batch, key=lambda stored: len(stored.record)):
            if reason := await self._commit_one(stored):
                await self._commit_one(outline(stored, f"they could not be written ({reason})"))

    async def _commit_one(self, stored: StoredRun) -> str:
        """Commit one run. If the fault is the run's own, drop it and return the exception's name."""
        try:
            await self._commit([stored])
        except StoreError:
            raise
        except Exception as error:
            report_fault("store", error, run_id=stored.id)
            self._unwritten.pop(stored.id, None)
            return type(error).__name__
        return ""

    async def _commit(self, batch: list[StoredRun]) -> None:
        # After a fault it is not known what was committed, so the usage is measured again.
        usage, self._usage = self._usage, None
        if self._deletions != self._deletions_measured:
            usage, self._deletions_measured = None, self._deletions

        def write(db: Connection) -> Usage | None:
            if self._damage:  # old rows may be unreadable, which must not keep new ones out
                runs.put(db, batch)
                return None
            if not self._recovered:
                runs.recover(db)
            growth = runs.put(db, batch)
            total = runs.total_usage(db) if usage is None else usage.plus(growth)
            position, pruned = runs.find_prune_point(db, total.minus(self._limit))
            if pruned.runs:
                runs.delete_through(db, position)
            return total.minus(pruned)

        try:
            self._usage, self._recovered = await self._database.write(write), True
        except DamagedStoreError as error:
            if self._damage:
                raise
            logger.error("run history is damaged: %s", error)
            self._damage = str(error)
            if not self._recovered:
                with suppress(DamagedStoreError):
                    await self._database.write(runs.recover)
            await self._commit(batch)
        for stored in batch:
            self._unwritten.pop(stored.id, None)
            self._unconfirmed.discard((stored.id, stored.started_at))
            is_active = not stored.ended and stored.status != "suspended"
            (self._written_as_active.add if is_active else self._written_as_active.discard)(stored.id)

    def _limit_unwritten(self) -> None:
        """Reduce older records to outlines, and drop the oldest unless the store still has them as active."""
        count, size, max_count = 0, 0, min(self._limit.runs, _MAX_UNWRITTEN_RUNS)
        for stored in reversed(list(self._unwritten.values())):
            count, size = count + stored.ended, size + len(stored.record)
            if stored.ended and count > max_count + 1 and stored.id not in self._written_as_active:
                del self._unwritten[stored.id]
            elif size > _MAX_UNWRITTEN_BYTES and len(stored.record) > _OUTLINE_BYTES:
                size -= len(stored.record)
                self._unwritten[stored.id] = outline(stored, "the store could not be written when it ended")

    async def _read(self, work: Callable[[Connection], T]) -> T:
        try:
            result = await self._database.read(work)
        except StoreError as error:
            if not self.fault:
                logger.error("run history cannot be read: %s", error)
            self._read_fault = str(error)
            if isinstance(error, DamagedStoreError):
                self._damage = str(error)
            raise
        self._read_fault = ""
        return result

    def _report_damaged(self, stored: StoredRun) -> None:
        if stored.id not in self._reported_damaged:
            self._reported_damaged.add(stored.id)
            runs.log_damaged(stored.id)
        # lcdata writes no zero byte in JSON, and SQLite does not notice them at the end of a long value.
        if isinstance(stored.record, bytes) and b"\0" in stored.record:
            self._damage = "the store is damaged: part of a record has become zeros"


@asynccontextmanager
async def open_history(path: str, max_runs: int, max_mb: float = 1000) -> AsyncIterator[History]:
    """Open the history in the store at `path`, which keeps `max_runs` ended runs within `max_mb`.

    Runs that were active when the last server died are marked `interrupted`. Raises StoreError.
    """
    async with open_runs(path, shared=False) as database:
        history = History(database, max_runs, max_mb)
        await history.write_once()
        try:
            async with unwrapping_nursery() as nursery:
                nursery.start_soon(history.write_forever)
                nursery.start_soon(history.rollup.keep_up_forever)
                yield history
                nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                await history.write_once()
