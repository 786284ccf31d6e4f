"""A front end's part in durable runs: it stores them as due, and reaches the workers that have them."""

import time
from contextlib import suppress
from functools import partial
from typing import Literal

import trio

from lcdata._core.scopes import FaultBarrier
from lcdata.cluster import durable_rows, finalization
from lcdata.cluster.member import Member
from lcdata.cluster.messages import Command, Reply
from lcdata.cluster.remote_run import raise_refusal, request_numbers
from lcdata.cluster.run_store import RETRY_DELAY
from lcdata.config.settings import MB
from lcdata.engine import EventLog, Run, Status, without_notes
from lcdata.errors import NotFoundError, StoreError
from lcdata.runtime.durable.following import StoredLog
from lcdata.runtime.registry import RunRegistry
from lcdata.store import StoredRun
from lcdata.store.records import encode_for_store, status_in

_WATCH_SECONDS = 0.025
_BROKER_TIMEOUT = 1  # a durable run goes on without the broker


class DurableHandle:
    """A durable run that this front end accepted. It is finished when the run ends or is suspended."""

    def __init__(
        self, id: str, record: bytes, log: EventLog, registry: RunRegistry, nursery: trio.Nursery
    ) -> None:
        self.id, self.log, self.finished = id, log, trio.Event()
        self.attached = False  # a client of this front end is waiting for it
        self._record, self._registry, self._nursery, self._stopping = record, registry, nursery, False

    @property
    def status(self) -> Status:
        return status_in(self._record)

    def record_json(self) -> bytes:
        return self._record

    def finish(self, record: bytes) -> None:
        if not self.finished.is_set():
            self._record = record
            self.finished.set()

    def stop(self) -> None:
        # A stream that ends with a suspension may be closed before this is finished.
        if not (self._stopping or self.finished.is_set() or self.log.closed):
            self._stopping = True
            self._nursery.start_soon(self._stop)

    async def _stop(self) -> None:
        with FaultBarrier("request", run_id=self.id):
            while self._registry.runtime.accepting:
                with suppress(StoreError, NotFoundError):
                    await self._registry.cancel(self.id, None, lambda _: True)
                    return
                await trio.sleep(RETRY_DELAY)

    async def cancel_step(self, path: str) -> None:
        await self._registry.cancel(self.id, path, lambda _: True)


class DurableFront:
    def __init__(self, member: Member, registry: RunRegistry) -> None:
        self.handles: set[DurableHandle] = set()
        self._registry, self._runtime, self._nursery = registry, member.runtime, member.nursery
        self._store, self._broker = member.store, member.store.broker
        self._has_handles = trio.Event()
        self._pending_replies: dict[int, trio.MemorySendChannel[Reply]] = {}

    async def accept(self, run: Run, max_runs: int) -> DurableHandle:
        """Store a prepared run as due. Raises ConflictError, BusyError or StoreError."""
        durable, stored = self._runtime.durable, await encode_for_store(run)
        await durable.create(
            run, lambda db: durable_rows.accept(db, stored, time.time(), max_runs), owned=False
        )
        max_bytes = int(self._runtime.settings.event_buffer_mb * MB)
        log = StoredLog(durable.store, run.id, max_bytes, partial(self._stored_record, run.id))
        self.handles.add(handle := DurableHandle(run.id, stored.record, log, self._registry, self._nursery))
        self._has_handles.set()
        await self.announce(run.id)
        return handle

    async def announce(self, id: str) -> None:
        """Tell a free worker that the run is due. If that is lost, the workers find it in the store."""
        with trio.move_on_after(_BROKER_TIMEOUT), suppress(StoreError):
            await self._broker.announce_due(id)

    async def hasten_cancel(self, id: str) -> None:
        """Tell the run's owner of a cancel, which it would otherwise find in the store a little later."""
        if owner := await self._owner(id):
            with trio.move_on_after(_BROKER_TIMEOUT), suppress(StoreError):
                await self._broker.send(owner, Command(id, "stop"))

    async def live_record(self, id: str) -> bytes:
        """Return the record that the run's owner has, or nothing if no owner replies."""
        with suppress(StoreError):
            if (owner := await self._owner(id)) and (reply := await self._request(owner, id, "record", 2)):
                return reply.record
        return b""

    async def cancel_step(self, id: str, path: str) -> bytes:
        """Return the record once the step has stopped, or nothing if no process has the run."""
        if not (owner := await self._owner(id)):
            return b""
        if (reply := await self._request(owner, id, "cancel_step", self._store.lease, path)) is None:
            raise StoreError("the run's worker does not answer")
        raise_refusal(reply)
        return reply.record

    def receive(self, reply: Reply) -> None:
        if reply.number in self._pending_replies:
            self._pending_replies.pop(reply.number).send_nowait(reply)

    def close(self) -> None:
        """Stop waiting for the runs, which go on."""
        while self.handles:
            (handle := self.handles.pop()).finish(handle.record_json())
            handle.log.closed = True

    async def watch_forever(self) -> None:
        """Finish the handles whose runs have come to rest. One query covers them all."""
        while True:
            if not self.handles:
                self._has_handles = trio.Event()
                await self._has_handles.wait()
            # Only a waiting client makes it urgent.
            await trio.sleep(_WATCH_SECONDS if any(h.attached for h in self.handles) else RETRY_DELAY)
            with FaultBarrier("store"), suppress(StoreError):
                handles = list(self.handles)
                query = partial(durable_rows.active_among, ids=[h.id for h in handles], now=time.time())
                active = await self._runtime.durable.store.read(query)
                for handle in (handle for handle in handles if handle.id not in active):
                    await self._settle(handle)

    async def _settle(self, handle: DurableHandle) -> None:
        try:
            record = await self._stored_record(handle.id)
            if status_in(record) in ("pending", "running"):  # it is due again
                return
        except NotFoundError:  # history has dropped it already
            stored = StoredRun(handle.id, "", "", "", 0, "", handle.record_json())
            record = finalization.mark_ended(stored, self._store.new_log(), finalization.RESULT_LOST).record
        self.handles.discard(handle)
        handle.finish(record)

    async def _stored_record(self, id: str) -> bytes:
        return without_notes(await RunRegistry.noted_record(self._registry, id, lambda _: True))

    async def _owner(self, id: str) -> str:
        row = await self._runtime.durable.store.find(id)
        return row.owner if row is not None else ""

    async def _request(
        self, owner: str, id: str, what: Literal["record", "cancel_step"], timeout: float, path: str = ""
    ) -> Reply | None:
        number = next(request_numbers)
        self._pending_replies[number], replies = trio.open_memory_channel[Reply](1)
        try:
            with trio.move_on_after(timeout):
                await self._broker.send(owner, Command(id, what, path, self._broker.name, number))
                return await replies.receive()
        finally:
            self._pending_replies.pop(number, None)
        return None
