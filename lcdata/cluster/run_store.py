"""Takes history's place in a cluster: it holds the claims of this process's runs, and sends their events."""

import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import trio
from msgspec.structs import replace

from lcdata._core.faults import report_fault
from lcdata.cluster import claims, finalization
from lcdata.cluster.broker import Broker, Entry
from lcdata.cluster.claims import Claim
from lcdata.cluster.messages import Events, Order
from lcdata.config.settings import MB, Settings
from lcdata.engine import EventLog, Run
from lcdata.errors import ConflictError, StepError, StoreError
from lcdata.store import Connection, Database, History, StoredRun, runs
from lcdata.store.audio import without_audio
from lcdata.store.database import DamagedStoreError
from lcdata.store.records import outline, prepared

T = TypeVar("T")

RETRY = 0.25
_CLAIM_TIMEOUT = 10.0
_LAST_WORDS = 3.0  # for the store and the broker to take the ends of the last runs

logger = logging.getLogger("lcdata")


@dataclass
class _Carried:
    run: Run
    entry: Entry | None  # none for a run that began here
    sent: int = 0
    claimed: trio.Event = field(default_factory=trio.Event)
    stored: bool = False
    lost: bool = False  # another has ended it, or taken it over


class ClusterRunStore(History):
    def __init__(self, database: Database, broker: Broker, settings: Settings, nursery: trio.Nursery) -> None:
        super().__init__(database, settings.run_history, settings.run_history_mb)
        self.broker, self.lease = broker, float(settings.cluster_lease)
        self.carried: dict[str, _Carried] = {}
        self.give_up_at = math.inf  # on a store that does not answer
        self._writes: set[trio.CancelScope] = set()
        self._nursery, self._log_bytes = nursery, int(settings.event_buffer_mb * MB)

    async def write(self, work: Callable[[Connection], T]) -> T:
        return await self._noting_faults(self._database.write(work, exclusive=False))

    async def execute(self, statement: str, values: Sequence[Any], patience: float = math.inf) -> Any:
        return await self._noting_faults(self._database.execute(statement, values), patience)

    def hurry(self) -> None:
        """The process is stopping, so it waits only briefly for the store and the broker from now on."""
        self.give_up_at = trio.current_time() + _LAST_WORDS
        for scope in self._writes:
            scope.deadline = min(scope.deadline, self.give_up_at)

    async def _noting_faults(self, writing: Awaitable[T], patience: float = math.inf) -> T:
        self._writes.add(
            scope := trio.move_on_after(patience if self.give_up_at == math.inf else _LAST_WORDS)
        )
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

    def carry(self, run: Run, entry: Entry | None = None, sent: int = 0) -> _Carried:
        if run.id not in self.carried or self.carried[run.id].run is not run:
            self.carried[run.id] = carried = _Carried(run, entry, sent)
            self._nursery.start_soon(self._carry, carried)
        return self.carried[run.id]

    def note(self, run: Run) -> None:
        self.carry(run)

    async def flush(self) -> None:
        """Wait until the runs that began here are stored, or that has failed. A job is stored already."""
        with trio.move_on_after(_CLAIM_TIMEOUT):
            for carried in [carried for carried in self.carried.values() if not carried.claimed.is_set()]:
                await carried.claimed.wait()

    async def keep(self, run: Run) -> None:
        """Store the end of a run. After an unexpected fault, its outline is stored instead if that can be."""
        carried, ended = self.carry(run), None
        try:
            await self._finish(carried, ended := await prepared(run))
            return
        except Exception as error:
            report_fault("store", error, run.mask, run_id=run.id)
            reason = f"they could not be written ({type(error).__name__})"
        try:
            if ended is not None:
                await self._finish(carried, outline(ended, reason))
        except Exception as error:
            report_fault("store", error, run.mask, run_id=run.id)
        carried.lost = not carried.stored  # its claim then lapses, and a front end ends the run

    async def _finish(self, carried: _Carried, ended: StoredRun) -> None:
        def unclaimed(db: Connection) -> bool:
            if (there := runs.find(db, ended.id)) is None and carried.entry is None:
                runs.put(db, [ended])  # its claim could not be written
                return True
            # An earlier try may have been committed, and only its answer lost.
            return there is not None and there.ended == 1 and there.record == ended.record

        await carried.claimed.wait()
        while not carried.lost:
            try:
                finished = await self.execute(*claims.finishing(ended, self.broker.name))
                carried.stored = bool(finished) or await self.write(unclaimed)
                carried.lost = not carried.stored
                return
            except StoreError:
                # A person may be waiting for a run that began here, and has its result already.
                carried.lost = carried.entry is None or trio.current_time() > self.give_up_at
                await trio.sleep(0 if carried.lost else RETRY)

    async def end(self, claim: Claim, error: StepError | None, lease: float = 0) -> None:
        """End a run that no process is doing: as failed, or else as cancelled."""
        log = self.new_log()
        if claim.owner:
            with suppress(StoreError):
                for message in await self.broker.follow(claim.id, 0):
                    finalization.extend(log, message)
        known = log.count

        def finish(db: Connection) -> bytes:
            if (stored := runs.find(db, claim.id)) is None or stored.ended:
                db.execute("DELETE FROM claims WHERE id = ? AND ticket = ?", [claim.id, claim.ticket])
                return b""
            stored = finalization.ended(stored, log, error)
            stripped = replace(stored, record=without_audio(stored.record))
            finished = db.execute(*claims.finishing(stripped, claim.owner, lease)).fetchone()
            return stored.record if finished else b""

        if record := await self.write(finish):
            if error is not None:
                logger.warning("run failed", extra={"fields": {"run_id": claim.id, "error": str(error)}})
            finalization.close(log, record)
            with suppress(StoreError):  # its followers then find the end in the store
                await self.broker.follow(claim.id, log.count, seize=True)
                if lease and claim.owner and claim.ticket:  # its worker may be cut off from the store alone
                    await self.broker.send(claim.owner, Order(claim.id, "stop"))
                while 0 <= known < log.count:
                    known = await self._forward(claim.id, log, known, lambda: record)

    async def renew_forever(self) -> None:
        async with trio.open_nursery() as nursery:  # apart, so that neither waits for the other's server
            nursery.start_soon(self._every_beat, self._renew_claims)
            nursery.start_soon(self._every_beat, self._renew_jobs)

    async def maintain_forever(self) -> None:
        """Keep history within its size, and summarize the runs that older processes have written."""
        await self._every_beat(self._maintain, beats=5)

    async def _maintain(self) -> None:
        # The cut is found in one snapshot, so front ends that prune at once do not remove too much.
        position, excess = await self._read(lambda db: runs.oldest(db, runs.measure(db).minus(self._limit)))
        if excess.runs:
            await self.write(partial(runs.delete_through, position=position))
        while await self._noting_faults(self._database.write(runs.summarize_some)):
            pass

    async def _every_beat(self, work: Callable[[], Awaitable[None]], beats: int = 1) -> None:
        while True:
            await trio.sleep(beats * min(1, self.lease / 4))
            try:
                with suppress(StoreError):
                    await work()
            except Exception as error:
                report_fault("store", error)

    async def _renew_jobs(self) -> None:
        await self.broker.renew([carried.entry for carried in self.carried.values() if carried.entry])

    async def _renew_claims(self) -> None:
        going = {id: c for id, c in self.carried.items() if c.claimed.is_set() and not (c.stored or c.lost)}
        ours = await self.write(partial(claims.renew, self.broker.name, list(going))) if going else {}
        for id, carried in going.items():
            # A job whose claim has gone was taken for dead, and may be going elsewhere by now.
            if ours.get(id, carried.entry is not None) and carried.run.record.ended_at is None:
                carried.run.stop()

    async def _carry(self, carried: _Carried) -> None:
        run, entry = carried.run, carried.entry
        try:
            if entry is None:
                await self._claim(run)
            carried.claimed.set()
            await self._send_events(carried)
            await run.finished.wait()
            if entry is not None and carried.stored:
                with suppress(StoreError):
                    await self.broker.done(entry)
        except Exception as error:
            report_fault("store", error, run.mask, run_id=run.id)
            await run.finished.wait()  # its claim is renewed until then
        finally:
            if self.carried.get(run.id) is carried:
                del self.carried[run.id]

    async def _claim(self, run: Run) -> None:
        """Store a run that began here. If that fails, the run goes on, and its end is stored unclaimed."""
        try:
            with suppress(StoreError, ConflictError):
                await claims.accept(self.execute, await prepared(run), "", False, self.broker.name)
        except Exception as error:
            report_fault("store", error, run.mask, run_id=run.id)

    async def _send_events(self, carried: _Carried) -> None:
        run, log, deadline = carried.run, carried.run.log, math.inf
        while carried.sent >= 0 and not (log.closed and carried.sent >= log.count):
            await log.wait(carried.sent)
            if carried.lost or trio.current_time() > min(deadline, self.give_up_at):
                return
            try:
                carried.sent = await self._forward(run.id, log, carried.sent, run.record_json)
            except StoreError:
                if log.closed:
                    deadline = min(deadline, trio.current_time() + self.lease)
                await trio.sleep(RETRY)

    async def _forward(self, id: str, log: EventLog, sent: int, record: Callable[[], bytes]) -> int:
        events = log.take(sent := max(sent, log.dropped))
        final = log.closed and sent + len(events) == log.count
        message = Events(id, self.broker.name, sent + 1, events, record() if final else b"")
        return await self.broker.forward(message, log.dropped)
