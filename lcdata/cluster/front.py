"""A front end's ledger: it hands runs to workers, and follows any run of the cluster."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import msgspec
import trio

from lcdata._core.faults import report_fault
from lcdata._core.offload import compute
from lcdata.cluster import audio_store, claims, finalization
from lcdata.cluster.digests import Digests
from lcdata.cluster.member import Member, open_member
from lcdata.cluster.messages import Events, Job, Reply
from lcdata.cluster.remote_run import RemoteRun
from lcdata.config.documents import encode_json, is_large
from lcdata.engine import EventLog, Run
from lcdata.errors import BusyError, ClosingError, EventsLostError, StoreError
from lcdata.runtime import ProjectFiles
from lcdata.runtime.audio_store import AudioLinks, AudioStore
from lcdata.runtime.registry import RunHandle, RunOrigin, RunRegistry, VisibilityCheck, not_committed
from lcdata.store import Connection, StoredRun, history, open_database

_OVERDUE = 3  # sweeps for which a run's last events may lag behind its end in the store
_PATIENCE = 10  # of a client, for the store to accept its run


class FrontEnd(RunRegistry):
    def __init__(self, member: Member) -> None:
        super().__init__(member.runtime, member.carrier)
        self._carrier, self._broker, self._nursery = member.carrier, member.carrier.broker, member.nursery
        self._digests = Digests()
        self._mirrors: dict[str, RemoteRun] = {}
        self._capacity, self._load, self._judge_from = 0, (0, 0), 0.0

    def load(self) -> tuple[int, int]:
        return self._load

    def require_room(self, size: int) -> None:
        """Do nothing: only the store knows whether the cluster's queue is full."""

    def faults(self) -> list[str]:
        workers = (
            "" if self._capacity or self._broker.fault else "no worker is running; start `lcdata worker`"
        )
        return super().faults() + [fault for fault in (self._broker.fault, workers) if fault]

    async def drain(self) -> None:
        await super().drain()
        with trio.move_on_at(self._carrier.give_up_at):
            while waiting := [m for m in self._mirrors.values() if m.attached and not m.finished.is_set()]:
                await waiting[0].finished.wait()

    def close(self) -> None:
        super().close()
        self._carrier.hurry()
        for mirror in self._mirrors.values():
            if mirror.attached:
                mirror.stop()

    async def submit(
        self, run: Run, chosen_id: bool, detached: bool = False, here: bool = False
    ) -> RunHandle:
        if here:
            return await super().submit(run, chosen_id, detached)
        if not self.runtime.accepting:
            raise ClosingError("lcdata is shutting down, and takes no more runs")
        links, ticket = run.services.clips, uuid.uuid4().hex
        job = Job(
            **msgspec.structs.asdict(run.spec),
            ticket=ticket,
            digest=await self._digests.of(run.catalog, run.node.name),
            origin=links.origin if isinstance(links, AudioLinks) else "",
        )
        if is_large(job.input):  # the run has not started, so a thread may read it
            stored = await trio.to_thread.run_sync(history.stored_of, run)
            encoded = await compute(encode_json, msgspec.structs.asdict(job))
        else:
            stored, encoded = history.stored_of(run), msgspec.json.encode(job)
        # A client that leaves now must not leave half a run. Each call here has its own time limit.
        with trio.CancelScope(shield=True):
            await self._accept(stored, ticket, run.node.idempotent)
            mirror = self._mirror(stored, fresh=True)
            mirror.attached = not detached
            try:
                await self._broker.enqueue(run.id, ticket, encoded)
            except StoreError:
                with suppress(StoreError):
                    if await self._carrier.execute(claims.WITHDRAW, [run.id, ticket], _PATIENCE):
                        mirror.finish(mirror.untold())
                mirror.stop()  # in case the job did arrive, and was taken
                raise
        if mirror.attached and trio.current_effective_deadline() == -float("inf"):
            mirror.stop()
        return mirror

    async def _commit(self, run: Run) -> None:
        await self._carrier.carry(run).claimed.wait()
        if await self.history.get(run.id) is None:
            raise not_committed(self.history.fault)

    async def record(self, id: str, may_see: VisibilityCheck) -> bytes:
        mirror = await self._elsewhere(id, may_see)
        return await (mirror.refresh() if mirror else super().record(id, may_see))

    async def events(self, id: str, may_see: VisibilityCheck) -> EventLog:
        if mirror := await self._elsewhere(id, may_see):
            return mirror.log
        try:
            return await super().events(id, may_see)
        except EventsLostError:
            if (stored := await self.history.get(id)) is None:
                raise
            await (mirror := RemoteRun(stored, self._carrier, self._nursery)).catch_up()
            if mirror.finished.is_set():
                return mirror.log
            # An end is stored before it is announced, so the last events may be on their way.
            if not mirror.log.count and finalization.seconds_since(stored) > self._carrier.lease:
                raise
        return (await self._follow(stored)).log

    async def cancel(self, id: str, path: str | None, may_see: VisibilityCheck) -> bytes:
        if (mirror := await self._elsewhere(id, may_see)) is None:
            return await super().cancel(id, path, may_see)
        if path is None:
            mirror.stop()
            await mirror.finished.wait()
        else:
            await mirror.cancel_step(path)
        return mirror.record_json()

    def receive(self, news: Events | Reply) -> None:
        if news.id in self._mirrors:
            with (mirror := self._mirrors[news.id]).fault_barrier():
                mirror.receive(news)

    def catch_up(self) -> None:
        for mirror in self._mirrors.values():
            mirror.fall_behind()

    async def sweep_forever(self) -> None:
        lease = self._carrier.lease
        self._spare_claims()
        while True:
            with suppress(StoreError), trio.move_on_after(1):
                self._capacity = await self._broker.capacity(lease)
            try:
                await self._sweep()
            except StoreError:
                if self._carrier.fault:
                    self._spare_claims()
            except Exception as error:
                report_fault("store", error)
            await trio.sleep(min(1, lease / 4))

    def _spare_claims(self) -> None:
        """After the store has been away, or has stalled, workers need a lease to renew their claims."""
        self._judge_from = trio.current_time() + self._carrier.lease

    async def _sweep(self) -> None:
        def look(db: Connection) -> list[claims.Claim]:
            history.prune(db, self.runtime.settings.run_history)
            return claims.every(db)

        mirrors, lease = list(self._mirrors.values()), self._carrier.lease
        asked = trio.current_time()
        found = {claim.id: claim for claim in await self._carrier.write(look)}
        if trio.current_time() - asked > lease / 2:
            self._spare_claims()
        judging = asked > self._judge_from
        going = sum(bool(claim.owner) for claim in found.values())
        self._load = going, len(found) - going
        for mirror in (mirror for mirror in mirrors if mirror.id not in found):
            mirror.note_overdue()
            if mirror.overdue > _OVERDUE and not mirror.finished.is_set():
                stored = await self.history.get(mirror.id)
                mirror.finish(stored.record if stored else mirror.untold())
        waiting = {}
        for claim in (claim for claim in found.values() if judging and claim.age > lease):
            if claim.owner and not claim.repeatable:
                await self._carrier.end(claim, finalization.DIED, lease)
            else:
                waiting[claim.ticket] = claim
        for ticket in await self._broker.lost(list(waiting)) if waiting else ():
            await self._carrier.end(waiting[ticket], finalization.DROPPED, lease)

    async def _accept(self, stored: StoredRun, ticket: str, idempotent: bool) -> None:
        execute = partial(self._carrier.execute, patience=_PATIENCE)
        for again in (False, True):
            most = self._capacity + self.runtime.settings.max_queued_runs
            try:
                await claims.accept(execute, stored, ticket, idempotent, "", most)
                return
            except BusyError:  # a worker may just have started
                known, self._capacity = self._capacity, await self._broker.capacity(self._carrier.lease)
                if again or self._capacity <= known:
                    raise

    async def _elsewhere(self, id: str, may_see: VisibilityCheck) -> RemoteRun | None:
        """The run, if it is going in another process."""
        if id in self.runtime.active:
            return None
        if id not in self._mirrors:
            stored = await self.history.get(id)
            if stored is None or stored.ended or not may_see(RunOrigin.of(stored)):
                return None
            return await self._follow(stored)
        return self._mirrors[id] if may_see(self._mirrors[id].origin) else None

    async def _follow(self, stored: StoredRun) -> RemoteRun:
        # Later readers share the mirror, so it must be followed even if this one leaves.
        with trio.CancelScope(shield=True), suppress(StoreError):
            await (mirror := self._mirror(stored)).catch_up()
        return mirror

    def _mirror(self, stored: StoredRun, fresh: bool = False) -> RemoteRun:
        async def follow() -> None:
            with mirror.fault_barrier():
                await mirror.keep_up()
            if self._mirrors.get(mirror.id) is mirror:
                del self._mirrors[mirror.id]

        if fresh and (old := self._mirrors.get(stored.id)) and old.started_at != stored.started_at:
            self._mirrors.pop(stored.id).finish(old.untold())  # history has dropped it
        if stored.id not in self._mirrors:
            self._mirrors[stored.id] = mirror = RemoteRun(stored, self._carrier, self._nursery)
            self._nursery.start_soon(follow)
        return self._mirrors[stored.id]


@asynccontextmanager
async def open_front(files: ProjectFiles) -> AsyncIterator[tuple[RunRegistry, AudioStore]]:
    async with open_member(files, 0) as member:
        await (await open_database(files.settings.store_path, "audio_pins", audio_store.MIGRATIONS)).aclose()
        front = FrontEnd(member)
        # A server that had this store alone may have died with runs going.
        await member.carrier.write(partial(history.recover, but="AND id NOT IN (SELECT id FROM claims)"))
        member.nursery.start_soon(member.read_inbox, front, front.receive, front.catch_up)
        member.nursery.start_soon(front.sweep_forever)
        yield front, member.shelf
