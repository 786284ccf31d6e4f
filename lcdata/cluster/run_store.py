"""Run history in a cluster: it also holds the claims of this process's runs, and publishes their events."""

import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import trio
from msgspec import Struct, field
from msgspec.structs import replace

from lcdata._core.faults import report_fault
from lcdata._core.scopes import FaultBarrier
from lcdata.cluster import claims, durable_rows, finalization
from lcdata.cluster.broker import Broker, JobEntry
from lcdata.cluster.claims import Claim
from lcdata.cluster.messages import Command, Events
from lcdata.config.settings import MB, Settings
from lcdata.engine import EventLog, Run
from lcdata.errors import ConflictError, StepError, StoreError
from lcdata.store import Connection, Database, History, StoredRun, runs
from lcdata.store.audio import without_audio
from lcdata.store.database import DamagedStoreError
from lcdata.store.records import encode_for_store, outline

T = TypeVar("T")

RETRY_DELAY = 0.25
_CLAIM_TIMEOUT = 10.0
_SHUTDOWN_TIMEOUT = 3.0  # for the store and the broker to accept the last runs' results

logger = logging.getLogger("lcdata")


class _TrackedRun(Struct):
    """A run that this process executes, and how many of its events have gone to the broker."""

    run: Run
    entry: JobEntry | None  # None for a run that began in this process
    sent: int = 0
    claimed: trio.Event = field(default_factory=trio.Event)
    stored: bool = False
    lost: bool = False  # another process has ended it, or taken it over


class ClusterRunStore(History):
    def __init__(self, database: Database, broker: Broker, settings: Settings, nursery: trio.Nursery) -> None:
        super().__init__(database, settings.run_history, settings.run_history_mb)
        self.broker, self.lease = broker, float(settings.cluster_lease)
        self.tracked: dict[str, _TrackedRun] = {}
        self.shutdown_deadline = math.inf
        self._durable_writes: dict[str, trio.Event] = {}  # each is set when that write of progress is over
        self._unwritten_ids: set[str] = set()  # of durable runs, whose records the journal then keeps
        self._writes: set[trio.CancelScope] = set()
        self._nursery, self._log_bytes = nursery, int(settings.event_buffer_mb * MB)

    async def write(self, work: Callable[[Connection], T]) -> T:
        return await self._recording_faults(self._database.write(work, exclusive=False))

    async def execute(self, statement: str, values: Sequence[Any], timeout: float = math.inf) -> Any:
        return await self._recording_faults(self._database.execute(statement, values), timeout)

    def begin_shutdown(self) -> None:
        """From now on, wait only briefly for the store and the broker, because the process is stopping."""
        self.shutdown_deadline = trio.current_time() + _SHUTDOWN_TIMEOUT
        for scope in self._writes:
            scope.deadline = min(scope.deadline, self.shutdown_deadline)

    async def _recording_faults(self, writing: Awaitable[T], timeout: float = math.inf) -> T:
        scope = trio.move_on_after(timeout if self.shutdown_deadline == math.inf else _SHUTDOWN_TIMEOUT)
        self._writes.add(scope)
        try:
            with scope:
                result = await writing
            if scope.cancelled_caught:
                raise StoreError("PostgreSQL does not answer")
        except StoreError as error:
            if not self._write_fault:
                logger.error("the store cannot be written: %s", error)
            self._write_fault = str(error)
            if isinstance(error, DamagedStoreError):
                self._damage = str(error)
            raise
        finally:
            self._writes.remove(scope)
        self._write_fault = self._read_fault = ""
        return result

    def new_log(self) -> EventLog:
        return EventLog(self._log_bytes)

    def track(self, run: Run, entry: JobEntry | None = None, sent: int = 0) -> _TrackedRun:
        """Start renewing the run's claim and publishing its events, unless that has begun already."""
        if run.id not in self.tracked or self.tracked[run.id].run is not run:
            self.tracked[run.id] = tracked = _TrackedRun(run, entry, sent)
            self._nursery.start_soon(self._claim_and_publish, tracked)
        return self.tracked[run.id]

    def schedule_write(self, run: Run) -> None:
        if run.journal is None:
            self.track(run)
        elif run.id not in self._durable_writes:
            self._durable_writes[run.id] = trio.Event()
            self._nursery.start_soon(self._write_progress, run)

    async def _write_progress(self, run: Run) -> None:
        try:
            with FaultBarrier("store", mask=run.mask, run_id=run.id), suppress(StoreError):
                statement = durable_rows.put_statement(await encode_for_store(run), self.broker.name)
                await self.execute(*statement, _CLAIM_TIMEOUT)
        finally:
            self._durable_writes.pop(run.id).set()

    async def _save_durable(self, run: Run) -> None:
        """Store a suspension or an end, before the run is released. It gives up only at shutdown."""
        if run.id in self._durable_writes:
            await self._durable_writes[run.id].wait()
        statement = durable_rows.put_statement(await encode_for_store(run), self.broker.name)
        while True:
            try:
                await self.execute(*statement)
                return
            except StoreError:
                if trio.current_time() > self.shutdown_deadline:
                    self._unwritten_ids.add(run.id)
                    return
                await trio.sleep(RETRY_DELAY)

    def is_unwritten(self, id: str) -> bool:
        return id in self._unwritten_ids

    async def flush(self) -> None:
        """Wait until the runs that began here are stored, or that has failed. A job is stored already."""
        with trio.move_on_after(_CLAIM_TIMEOUT):
            for tracked in [tracked for tracked in self.tracked.values() if not tracked.claimed.is_set()]:
                await tracked.claimed.wait()
            for written in list(self._durable_writes.values()):
                await written.wait()

    async def save(self, run: Run) -> None:
        """Store the end of a run. After an unexpected fault, its outline is stored instead if that can be."""
        if run.journal is not None and run.journal.storage is not None:
            await self._save_durable(run)
            return
        tracked, ended = self.track(run), None
        with FaultBarrier("store", mask=run.mask, run_id=run.id) as barrier:
            await self._finish(tracked, ended := await encode_for_store(run))
        if barrier.error is None:
            return
        if ended is not None:
            reason = f"they could not be written ({type(barrier.error).__name__})"
            with FaultBarrier("store", mask=run.mask, run_id=run.id):
                await self._finish(tracked, outline(ended, reason))
        tracked.lost = not tracked.stored  # its claim then lapses, and a front end ends the run

    async def _finish(self, tracked: _TrackedRun, ended: StoredRun) -> None:
        def unclaimed(db: Connection) -> bool:
            if (there := runs.find(db, ended.id)) is None and tracked.entry is None:
                runs.put(db, [ended])  # its claim could not be written
                return True
            # An earlier try may have been committed, and only its answer lost.
            return there is not None and there.ended == 1 and there.record == ended.record

        await tracked.claimed.wait()
        while not tracked.lost:
            try:
                finished = await self.execute(*claims.finish_statement(ended, self.broker.name))
                tracked.stored = bool(finished) or await self.write(unclaimed)
                tracked.lost = not tracked.stored
                return
            except StoreError:
                # A person may be waiting for a run that began here, and has its result already.
                tracked.lost = tracked.entry is None or trio.current_time() > self.shutdown_deadline
                await trio.sleep(0 if tracked.lost else RETRY_DELAY)

    async def finalize(self, claim: Claim, error: StepError | None, lease: float = 0) -> None:
        """End a run that no process is executing: as failed with `error`, or as cancelled if that is None."""
        log = self.new_log()
        if claim.owner:
            with suppress(StoreError):
                for message in await self.broker.follow(claim.id, 0):
                    finalization.extend_log(log, message)
        known = log.count

        def finish(db: Connection) -> bytes:
            if (stored := runs.find(db, claim.id)) is None or stored.ended:
                db.execute("DELETE FROM claims WHERE id = ? AND ticket = ?", [claim.id, claim.ticket])
                return b""
            stored = finalization.mark_ended(stored, log, error)
            stripped = replace(stored, record=without_audio(stored.record))
            finished = db.execute(*claims.finish_statement(stripped, claim.owner, lease)).fetchone()
            return stored.record if finished else b""

        if record := await self.write(finish):
            if error is not None:
                logger.warning("run failed", extra={"fields": {"run_id": claim.id, "error": str(error)}})
            finalization.close_log(log, record)
            with suppress(StoreError):  # its followers then find the end in the store
                await self.broker.follow(claim.id, log.count, take_over=True)
                if lease and claim.owner and claim.ticket:  # its worker may be cut off from the store alone
                    await self.broker.send(claim.owner, Command(claim.id, "stop"))
                while 0 <= known < log.count:
                    known = await self._forward(claim.id, log, known, lambda: record)

    def start_background_tasks(self, maintain: bool) -> None:
        # Two tasks, so that neither waits for the other's server.
        self._nursery.start_soon(self._periodically, self._renew_claims)
        self._nursery.start_soon(self._periodically, self._renew_jobs)
        if maintain:
            self._nursery.start_soon(partial(self._periodically, self._maintain, intervals=5))
            self._nursery.start_soon(self.rollup.keep_up_forever)

    async def _maintain(self) -> None:
        """Keep history within its size, and summarize the runs that older processes have written."""
        # The cut is found in one snapshot, so front ends that prune at once do not remove too much.
        position, excess = await self._read(
            lambda db: runs.find_prune_point(db, runs.total_usage(db).minus(self._limit))
        )
        if excess.runs:
            await self.write(partial(runs.delete_through, position=position))
        while await self._recording_faults(self._database.write(runs.summarize_batch)):
            pass

    async def _periodically(self, work: Callable[[], Awaitable[None]], intervals: int = 1) -> None:
        while True:
            await trio.sleep(intervals * min(1, self.lease / 4))
            with FaultBarrier("store"), suppress(StoreError):
                await work()

    async def _renew_jobs(self) -> None:
        await self.broker.renew([tracked.entry for tracked in self.tracked.values() if tracked.entry])

    async def _renew_claims(self) -> None:
        running = {id: c for id, c in self.tracked.items() if c.claimed.is_set() and not (c.stored or c.lost)}
        ours = await self.write(partial(claims.renew, self.broker.name, list(running))) if running else {}
        for id, tracked in running.items():
            # A job whose claim has gone was presumed dead, and may be running elsewhere by now.
            if ours.get(id, tracked.entry is not None) and tracked.run.record.ended_at is None:
                tracked.run.stop()

    async def _claim_and_publish(self, tracked: _TrackedRun) -> None:
        run, entry = tracked.run, tracked.entry
        try:
            if entry is None:
                await self._claim(run)
            tracked.claimed.set()
            await self._send_events(tracked)
            await run.finished.wait()
            if entry is not None and tracked.stored:
                with suppress(StoreError):
                    await self.broker.ack(entry)
        except Exception as error:
            report_fault("store", error, run.mask, run_id=run.id)
            await run.finished.wait()  # its claim is renewed until then
        finally:
            if self.tracked.get(run.id) is tracked:
                del self.tracked[run.id]

    async def _claim(self, run: Run) -> None:
        """Store a run that began here. If that fails, the run goes on, and its end is stored unclaimed."""
        with FaultBarrier("store", mask=run.mask, run_id=run.id), suppress(StoreError, ConflictError):
            await claims.accept(self.execute, await encode_for_store(run), "", False, self.broker.name)

    async def _send_events(self, tracked: _TrackedRun) -> None:
        run, log, deadline = tracked.run, tracked.run.log, math.inf
        while tracked.sent >= 0 and not (log.closed and tracked.sent >= log.count):
            await log.wait(tracked.sent)
            if tracked.lost or trio.current_time() > min(deadline, self.shutdown_deadline):
                return
            try:
                tracked.sent = await self._forward(run.id, log, tracked.sent, run.record_json)
            except StoreError:
                if log.closed:
                    deadline = min(deadline, trio.current_time() + self.lease)
                await trio.sleep(RETRY_DELAY)

    async def _forward(self, id: str, log: EventLog, sent: int, record: Callable[[], bytes]) -> int:
        events = log.take(sent := max(sent, log.dropped))
        final = log.closed and sent + len(events) == log.count
        message = Events(id, self.broker.name, sent + 1, events, record() if final else b"")
        return await self.broker.forward(message, log.dropped)
