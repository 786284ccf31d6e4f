"""A front end's run registry: it queues runs for workers, and follows any run in the cluster."""

import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import msgspec
import trio

from lcdata._core.faults import report_fault
from lcdata._core.offload import compute
from lcdata.cluster import audio_store, claims, durable_rows, finalization
from lcdata.cluster.digests import DigestCache
from lcdata.cluster.durable_front import DurableFront
from lcdata.cluster.member import Member, open_member
from lcdata.cluster.messages import Events, Job, Reply
from lcdata.cluster.remote_run import RemoteRun
from lcdata.config.documents import encode_json, is_large
from lcdata.engine import EventLog, Run, Waiting
from lcdata.errors import BusyError, ClosingError, ConflictError, EventsLostError, StoreError
from lcdata.runtime import ProjectFiles
from lcdata.runtime.audio_store import AudioLinks, AudioStore
from lcdata.runtime.durable.answering import ResumeRequest
from lcdata.runtime.durable.upkeep import keep_up_forever
from lcdata.runtime.mailboxes import Mailboxes
from lcdata.runtime.registry import (
    RunHandle,
    RunOrigin,
    RunRegistry,
    VisibilityCheck,
    not_committed,
)
from lcdata.store import Connection, StoredRun, runs
from lcdata.store.records import encode_run, status_in

T = TypeVar("T")

_MAX_OVERDUE_SWEEPS = 3  # sweeps for which a run's last events may lag behind its end in the store
_ACCEPT_TIMEOUT = 10


class FrontEnd(RunRegistry):
    def __init__(self, member: Member) -> None:
        super().__init__(member.runtime, member.store)
        self._store, self._broker, self._nursery = member.store, member.store.broker, member.nursery
        self.mailboxes = Mailboxes(self._broker.name, self._broker.send)
        self.durable = DurableFront(member, self)
        self._digests = DigestCache()
        self._durable_load = 0, 0
        self._remotes: dict[str, RemoteRun] = {}
        self._capacity, self._load, self._expire_claims_after = 0, (0, 0), 0.0

    def load(self) -> tuple[int, int]:
        return self._load

    def require_room(self, size: int) -> None:
        """Do nothing: only the store knows whether the cluster's queue is full."""

    def faults(self) -> list[str]:
        no_worker = "" if self._capacity else "no worker is running; start `lcdata worker`"
        fault = self._broker.fault or no_worker
        return super().faults() + ([fault] if fault else [])

    async def drain(self) -> None:
        await super().drain()
        with trio.move_on_at(self._store.shutdown_deadline):
            while waiting := [m for m in self._remotes.values() if m.attached and not m.finished.is_set()]:
                await waiting[0].finished.wait()
            for handle in [handle for handle in self.durable.handles if handle.attached]:
                await handle.finished.wait()

    def close(self) -> None:
        super().close()
        self._store.begin_shutdown()
        self.durable.close()
        for remote in self._remotes.values():
            if remote.attached:
                remote.stop()

    async def submit(
        self, run: Run, chosen_id: bool, detached: bool = False, here: bool = False
    ) -> RunHandle:
        if here:
            return await super().submit(run, chosen_id, detached)
        if not self.runtime.accepting:
            raise ClosingError("lcdata is shutting down, and takes no more runs")
        if chosen_id and await self.runtime.durable.store.find(run.id) is not None:
            raise ConflictError(f'the run id "{run.id}" is already in use')
        self.runtime.durable.prepare(run)
        if run.journal is not None:
            return await self._submit_to_journal(run, detached)
        links, ticket = run.services.clips, uuid.uuid4().hex
        job = Job(
            **msgspec.structs.asdict(run.spec),
            ticket=ticket,
            digest=await self._digests.of(run.catalog, run.node.name),
            origin=links.origin if isinstance(links, AudioLinks) else "",
        )
        if is_large(job.input):  # the run has not started, so a thread may read it
            stored = await trio.to_thread.run_sync(encode_run, run)
            encoded = await compute(encode_json, msgspec.structs.asdict(job))
        else:
            stored, encoded = encode_run(run), msgspec.json.encode(job)
        # A client that leaves now must not leave half a run. Each call here has its own time limit.
        with trio.CancelScope(shield=True):
            execute = partial(self._store.execute, timeout=_ACCEPT_TIMEOUT)
            await self._within_limit(partial(claims.accept, execute, stored, ticket, run.node.idempotent, ""))
            remote = self._get_or_add_remote(stored, fresh=True)
            remote.attached = not detached
            try:
                await self._broker.enqueue(run.id, ticket, encoded)
            except StoreError:
                with suppress(StoreError):
                    if await self._store.execute(claims.WITHDRAW, [run.id, ticket], _ACCEPT_TIMEOUT):
                        remote.finish(remote.lost_record())
                remote.stop()  # in case the job did arrive, and was taken
                raise
        if remote.attached and trio.current_effective_deadline() == -float("inf"):
            remote.stop()
        return remote

    async def _submit_to_journal(self, run: Run, detached: bool) -> RunHandle:
        with trio.CancelScope(shield=True):
            handle = await self._within_limit(partial(self.durable.accept, run))
        handle.attached = not detached
        if handle.attached and trio.current_effective_deadline() == -float("inf"):
            handle.stop()
        return handle

    async def resume(
        self, id: str, request: ResumeRequest, by: str, may_answer: Callable[[Waiting], bool]
    ) -> None:
        await super().resume(id, request, by, may_answer)
        await self.durable.announce(id)

    async def wake(self, id: str, cancel: bool = False) -> RunHandle | None:
        """Leave the run to the workers. Only a cancel is carried out here, since no worker may be free."""
        if not cancel:
            return None
        if (run := await super().wake(id, cancel)) is None:
            await self.durable.hasten_cancel(id)
        return run

    async def _commit(self, run: Run) -> None:
        await self._store.track(run).claimed.wait()
        if await self.history.get(run.id) is None:
            raise not_committed(self.history.fault)

    async def noted_record(self, id: str, may_see: VisibilityCheck) -> bytes:
        if remote := await self._find_remote(id, may_see):
            return await remote.refresh()
        record = await super().noted_record(id, may_see)
        if id in self.runtime.active or status_in(record) != "running":
            return record
        live = await self.durable.live_record(id)
        # A worker that is giving the run up shows a state that is not stored yet.
        return live if live and status_in(live) == "running" else await super().noted_record(id, may_see)

    async def events(self, id: str, may_see: VisibilityCheck) -> EventLog:
        if remote := await self._find_remote(id, may_see):
            return remote.log
        if id in self._ended and self._ended[id].is_deletable:
            await self.record(id, may_see)  # another front end may have deleted it
        try:
            return await super().events(id, may_see)
        except EventsLostError:
            if (stored := await self.history.get(id)) is None or durable_rows.is_durable(stored):
                raise
            await (remote := RemoteRun(stored, self._store, self._nursery)).catch_up()
            if remote.finished.is_set():
                return remote.log
            # An end is stored before it is announced, so the last events may be on their way.
            if not remote.log.count and finalization.seconds_since_end(stored) > self._store.lease:
                raise
        return (await self._follow(stored)).log

    async def cancel(self, id: str, path: str | None, may_see: VisibilityCheck) -> bytes:
        if (remote := await self._find_remote(id, may_see)) is None:
            if path is not None and id not in self.runtime.active:
                await super().noted_record(id, may_see)
                if record := await self.durable.cancel_step(id, path):
                    return record
            return await super().cancel(id, path, may_see)
        if path is None:
            remote.stop()
            await remote.finished.wait()
        else:
            await remote.cancel_step(path)
        return remote.record_json()

    def receive(self, update: Events | Reply) -> None:
        if update.id in self._remotes:
            with (remote := self._remotes[update.id]).fault_barrier():
                remote.receive(update)
        elif isinstance(update, Reply):
            self.durable.receive(update)

    def catch_up(self) -> None:
        for remote in self._remotes.values():
            remote.request_catch_up()

    async def sweep_forever(self) -> None:
        lease = self._store.lease
        self._postpone_expiry()
        while True:
            with suppress(StoreError), trio.move_on_after(1):
                self._capacity = await self._broker.capacity(lease)
            try:
                await self._sweep()
                if await (journal := self.runtime.durable.store).exists():
                    self._durable_load = await journal.read(partial(durable_rows.load, now=time.time()))
            except StoreError:
                if self._store.fault:
                    self._postpone_expiry()
            except Exception as error:
                report_fault("store", error)
            await trio.sleep(min(1, lease / 4))

    def _postpone_expiry(self) -> None:
        """Give workers one lease to renew their claims, after the store was unreachable or stalled."""
        self._expire_claims_after = trio.current_time() + self._store.lease

    async def _sweep(self) -> None:
        def prune_and_list(db: Connection) -> list[claims.Claim]:
            runs.prune(db, self.runtime.settings.run_history)
            return claims.list_all(db)

        remotes, lease = list(self._remotes.values()), self._store.lease
        began = trio.current_time()
        found = {claim.id: claim for claim in await self._store.write(prune_and_list)}
        if trio.current_time() - began > lease / 2:
            self._postpone_expiry()
        may_expire = began > self._expire_claims_after
        running = sum(bool(claim.owner) for claim in found.values())
        self._load = running + self._durable_load[0], len(found) - running + self._durable_load[1]
        for remote in (remote for remote in remotes if remote.id not in found):
            remote.mark_overdue()
            if remote.overdue > _MAX_OVERDUE_SWEEPS and not remote.finished.is_set():
                stored = await self.history.get(remote.id)
                remote.finish(stored.record if stored else remote.lost_record())
        waiting = {}
        for claim in (claim for claim in found.values() if may_expire and claim.age > lease):
            if claim.owner and not claim.repeatable:
                await self._store.finalize(claim, finalization.OWNER_DIED, lease)
            else:
                waiting[claim.ticket] = claim
        for ticket in await self._broker.lost_tickets(list(waiting)) if waiting else ():
            await self._store.finalize(waiting[ticket], finalization.JOB_LOST, lease)

    async def _within_limit(self, accept: Callable[[int], Awaitable[T]]) -> T:
        """Call `accept` with the number of runs that the cluster may have going or waiting."""
        max_queued = self.runtime.settings.max_queued_runs
        try:
            return await accept(self._capacity + max_queued)
        except BusyError:  # a worker may just have started
            known, self._capacity = self._capacity, await self._broker.capacity(self._store.lease)
            if self._capacity <= known:
                raise
        return await accept(self._capacity + max_queued)

    async def _find_remote(self, id: str, may_see: VisibilityCheck) -> RemoteRun | None:
        """Return the run if it is active in another process, is not durable, and the caller may see it."""
        if id in self.runtime.active:
            return None
        if id not in self._remotes:
            stored = await self.history.get(id)
            if stored is None or stored.ended or not may_see(RunOrigin.of(stored)):
                return None
            return None if durable_rows.is_durable(stored) else await self._follow(stored)
        return self._remotes[id] if may_see(self._remotes[id].origin) else None

    async def _follow(self, stored: StoredRun) -> RemoteRun:
        # Later readers share this RemoteRun, so it must be followed even if this one leaves.
        with trio.CancelScope(shield=True), suppress(StoreError):
            await (remote := self._get_or_add_remote(stored)).catch_up()
        return remote

    def _get_or_add_remote(self, stored: StoredRun, fresh: bool = False) -> RemoteRun:
        async def follow() -> None:
            with remote.fault_barrier():
                await remote.follow_until_finished()
            if self._remotes.get(remote.id) is remote:
                del self._remotes[remote.id]

        if fresh and (old := self._remotes.get(stored.id)) and old.started_at != stored.started_at:
            self._remotes.pop(stored.id).finish(old.lost_record())  # history has dropped it
        if stored.id not in self._remotes:
            self._remotes[stored.id] = remote = RemoteRun(stored, self._store, self._nursery)
            self._nursery.start_soon(follow)
        return self._remotes[stored.id]


@asynccontextmanager
async def open_front(files: ProjectFiles) -> AsyncIterator[tuple[RunRegistry, AudioStore]]:
    async with open_member(files, 0) as member:
        await audio_store.create_tables(files.settings.store_path)
        front = FrontEnd(member)
        # A server that had this store alone may have died with runs active.
        await member.store.write(
            partial(runs.recover, extra_condition="AND id NOT IN (SELECT id FROM claims)")
        )
        member.nursery.start_soon(member.read_inbox, front, front.receive, front.catch_up)
        member.nursery.start_soon(front.sweep_forever)
        member.nursery.start_soon(front.durable.watch_forever)
        member.nursery.start_soon(keep_up_forever, member.runtime.durable.store, member.store, files.settings)
        yield front, member.audio_store
