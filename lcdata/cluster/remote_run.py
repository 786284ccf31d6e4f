"""A front end's copy of a run that is active in another process."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import trio

from lcdata._core.faults import report_fault
from lcdata.cluster import claims, finalization
from lcdata.cluster.messages import Command, Events, Reply
from lcdata.cluster.run_store import RETRY_DELAY, ClusterRunStore
from lcdata.engine import Record, Status, encode, without_notes
from lcdata.errors import ConflictError, NotFoundError, StoreError
from lcdata.runtime.registry import RunOrigin
from lcdata.store import StoredRun
from lcdata.store.records import status_in

request_numbers = itertools.count(1)


def raise_refusal(reply: Reply) -> None:
    if reply.error:
        raise {"not_found": NotFoundError, "conflict": ConflictError}.get(reply.code, StoreError)(reply.error)


class RemoteRun:
    def __init__(self, stored: StoredRun, store: ClusterRunStore, nursery: trio.Nursery) -> None:
        self.id, self.origin, self._record = stored.id, RunOrigin.of(stored), stored.record
        self.started_at = stored.started_at  # distinguishes it from a later run with the same id
        self.log, self.finished = store.new_log(), trio.Event()
        self.owner = ""
        self.attached = False  # a client of this front end is waiting for it
        self.overdue = 0  # consecutive sweeps that found it ended in the store, with no new events
        self._count_at_last_sweep = 0
        self._store, self._nursery = store, nursery
        self._catch_up_requested, self._stopping = trio.Event(), False
        self._pending_replies: dict[int, trio.MemorySendChannel[Reply]] = {}

    @property
    def status(self) -> Status:
        return status_in(self._record)

    def record_json(self) -> bytes:
        return without_notes(self._record)

    def receive(self, update: Events | Reply, in_order: bool = False) -> None:
        if isinstance(update, Reply):
            if update.number in self._pending_replies:
                self._pending_replies.pop(update.number).send_nowait(update)
        elif update.first > self.log.count + 1 and not in_order:
            self.request_catch_up()
        elif not self.finished.is_set():
            self.owner = update.owner
            finalization.extend_log(self.log, update)
            if update.record:
                complete = update.first + len(update.events) == self.log.count + 2
                self.finish(update.record, update.events[-1] if complete else None)

    def finish(self, record: bytes, final: bytes | None = None) -> None:
        if not self.finished.is_set():
            self._record = record
            if final:
                self.log.close(final)
            else:
                finalization.close_log(self.log, record)
            self.finished.set()
            self._catch_up_requested.set()
            while self._pending_replies:
                self._pending_replies.popitem()[1].close()

    def lost_record(self) -> bytes:
        """Return a final record for an ended run whose result both the broker and history have lost."""
        if self.status not in ("pending", "running"):
            return self._record
        stored = StoredRun(self.id, self.origin.client, "", "", 0, "", self._record)
        return finalization.mark_ended(stored, self.log, finalization.RESULT_LOST).record

    @contextmanager
    def fault_barrier(self) -> Iterator[None]:
        """End this copy of the run as failed if the block raises, so that the front end goes on."""
        try:
            yield
        except Exception as error:
            report_fault("request", error, run_id=self.id)
            record = Record(
                run_id=self.id,
                node=self.origin.node,
                env=self.origin.env,
                input={},
                status="failed",
                started_at=datetime.fromisoformat(self.started_at),
                ended_at=datetime.now(UTC),
                error="the front end cannot follow the run, which may go on; the server's log has the fault",
                error_code="internal",
            )
            why = {"error": record.error, "error_code": record.error_code}
            final = self.log.next_event(self.id, "run_failed", node=record.node, **why)
            self.finish(encode(record), encode(final))

    def mark_overdue(self) -> None:
        self.overdue = self.overdue + 1 if self.log.count == self._count_at_last_sweep else 1
        self._count_at_last_sweep = self.log.count
        self.request_catch_up()

    def request_catch_up(self) -> None:
        self._catch_up_requested.set()

    async def catch_up(self) -> None:
        for message in await self._store.broker.follow(self.id, self.log.count):
            self.receive(message, in_order=True)

    async def follow_until_finished(self) -> None:
        while True:
            await self._catch_up_requested.wait()
            if self.finished.is_set():
                return
            self._catch_up_requested = trio.Event()
            with suppress(StoreError):  # it is requested again when the broker is back
                await self.catch_up()

    def stop(self) -> None:
        if not (self._stopping or self.finished.is_set()):
            self._stopping = True
            self._nursery.start_soon(self._stop)

    async def cancel_step(self, path: str) -> None:
        reply = await self._request("cancel_step", path, self._store.lease)
        if reply is None and not self.owner and not self.finished.is_set():
            raise NotFoundError(f'the run has not started, so it has no step "{path:.200}"')
        if reply is None and not self.finished.is_set():
            raise StoreError("the run's worker does not answer")
        if reply is not None:
            raise_refusal(reply)

    async def refresh(self) -> bytes:
        """Return the worker's current record, or the last known one if the worker does not reply."""
        with suppress(StoreError):
            await self._request("record", "", 2)
        return self._record

    async def _request(self, what: Any, path: str, timeout: float) -> Reply | None:
        broker, number = self._store.broker, next(request_numbers)
        if not self.owner and (claim := await self._store.write(partial(claims.find, self.id))):
            self.owner = claim.owner
        if not self.owner or self.finished.is_set():
            return None
        self._pending_replies[number], replies = trio.open_memory_channel[Reply](1)
        try:
            with trio.move_on_after(timeout), suppress(trio.EndOfChannel):
                await broker.send(self.owner, Command(self.id, what, path, broker.name, number))
                reply = await replies.receive()
                if reply.record and not self.finished.is_set():
                    self._record = reply.record
                return reply
        finally:
            self._pending_replies.pop(number, None)
        return None

    async def _stop(self) -> None:
        """Send a command, which is quick but may be lost. If it is, or the run is queued, mark the claim."""
        marked = False
        with self.fault_barrier():
            while not self.finished.is_set():
                if self.owner:
                    with trio.move_on_after(RETRY_DELAY), suppress(StoreError):
                        await self._store.broker.send(self.owner, Command(self.id, "stop"))
                    with trio.move_on_after(RETRY_DELAY):
                        await self.finished.wait()
                        return
                if marked and self.owner:
                    continue
                try:
                    claim, marked = await self._store.write(partial(claims.cancel, self.id)), True
                    if claim is None:
                        return
                    if claim.owner:
                        self.owner = claim.owner
                    else:
                        await self._store.finalize(claim, None)
                except StoreError:
                    await trio.sleep(RETRY_DELAY)
