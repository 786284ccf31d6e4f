"""A front end's copy of a run that is going in another process."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
import trio

from lcdata._core.faults import report_fault
from lcdata.cluster import claims, finalization
from lcdata.cluster.messages import Events, Order, Reply
from lcdata.cluster.run_store import RETRY, ClusterRunStore
from lcdata.engine import Record, Status
from lcdata.errors import ConflictError, NotFoundError, StoreError
from lcdata.runtime.registry import RunOrigin, status_in
from lcdata.store import StoredRun

_numbers = itertools.count(1)


class RemoteRun:
    def __init__(self, stored: StoredRun, carrier: ClusterRunStore, nursery: trio.Nursery) -> None:
        self.id, self.origin, self._record = stored.id, RunOrigin.of(stored), stored.record
        self.started_at = stored.started_at  # tells it from a later run with its id
        self.log, self.finished = carrier.new_log(), trio.Event()
        self.owner = ""
        self.attached = False  # a client of this front end is waiting for it
        self.overdue = 0  # how often the store has said that it has ended, with no news between
        self._count_then = 0
        self._carrier, self._nursery = carrier, nursery
        self._behind, self._stopping = trio.Event(), False
        self._asked: dict[int, trio.MemorySendChannel[Reply]] = {}

    @property
    def status(self) -> Status:
        return status_in(self._record)

    def record_json(self) -> bytes:
        return self._record

    def receive(self, news: Events | Reply, in_order: bool = False) -> None:
        if isinstance(news, Reply):
            if news.number in self._asked:
                self._asked.pop(news.number).send_nowait(news)
        elif news.first > self.log.count + 1 and not in_order:
            self.fall_behind()
        elif not self.finished.is_set():
            self.owner = news.owner
            finalization.extend(self.log, news)
            if news.record:
                whole = news.first + len(news.events) == self.log.count + 2
                self.finish(news.record, news.events[-1] if whole else None)

    def finish(self, record: bytes, final: bytes | None = None) -> None:
        if not self.finished.is_set():
            self._record = record
            if final:
                self.log.close(final)
            else:
                finalization.close(self.log, record)
            self.finished.set()
            self._behind.set()
            while self._asked:
                self._asked.popitem()[1].close()

    def untold(self) -> bytes:
        """For a run that has ended, whose result neither the broker nor history has any more."""
        if self.status not in ("pending", "running"):
            return self._record
        stored = StoredRun(self.id, self.origin.client, "", "", 0, "", self._record)
        return finalization.ended(stored, self.log, finalization.UNTOLD).record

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
            final = finalization.event_for(self.log, self.id, "run_failed", node=record.node, **why)
            self.finish(msgspec.json.encode(record), final)

    def note_overdue(self) -> None:
        self.overdue = self.overdue + 1 if self.log.count == self._count_then else 1
        self._count_then = self.log.count
        self.fall_behind()

    def fall_behind(self) -> None:
        self._behind.set()

    async def catch_up(self) -> None:
        for message in await self._carrier.broker.follow(self.id, self.log.count):
            self.receive(message, in_order=True)

    async def keep_up(self) -> None:
        """Until it has finished."""
        while True:
            await self._behind.wait()
            if self.finished.is_set():
                return
            self._behind = trio.Event()
            with suppress(StoreError):  # it is asked again when the broker is back
                await self.catch_up()

    def stop(self) -> None:
        async def stop() -> None:
            with self.fault_barrier():
                await self._stop()

        if not (self._stopping or self.finished.is_set()):
            self._stopping = True
            self._nursery.start_soon(stop)

    async def cancel_step(self, path: str) -> None:
        reply = await self._ask("cancel_step", path, self._carrier.lease)
        if reply is None and not self.owner and not self.finished.is_set():
            raise NotFoundError(f'the run has not started, so it has no step "{path:.200}"')
        if reply is None and not self.finished.is_set():
            raise StoreError("the run's worker does not answer")
        if reply is not None and reply.error:
            raise {"not_found": NotFoundError, "conflict": ConflictError}.get(reply.code, StoreError)(
                reply.error
            )

    async def refresh(self) -> bytes:
        """The record as its worker has it, if that answers."""
        with suppress(StoreError):
            await self._ask("record", "", 2)
        return self._record

    async def _ask(self, what: Any, path: str, patience: float) -> Reply | None:
        broker, number = self._carrier.broker, next(_numbers)
        if not self.owner and (claim := await self._carrier.write(partial(claims.find, self.id))):
            self.owner = claim.owner
        if not self.owner or self.finished.is_set():
            return None
        self._asked[number], replies = trio.open_memory_channel[Reply](1)
        try:
            with trio.move_on_after(patience), suppress(trio.EndOfChannel):
                await broker.send(self.owner, Order(self.id, what, path, broker.name, number))
                reply = await replies.receive()
                if reply.record and not self.finished.is_set():
                    self._record = reply.record
                return reply
        finally:
            self._asked.pop(number, None)
        return None

    async def _stop(self) -> None:
        """An order is quick, but can be lost. A mark in the store cannot, and also ends a run that waits."""
        marked = False
        while not self.finished.is_set():
            if self.owner:
                with trio.move_on_after(RETRY), suppress(StoreError):
                    await self._carrier.broker.send(self.owner, Order(self.id, "stop"))
                with trio.move_on_after(RETRY):
                    await self.finished.wait()
                    return
            try:
                if marked and self.owner:
                    continue
                claim, marked = await self._carrier.write(partial(claims.cancel, self.id)), True
                if claim is None:
                    return
                if claim.owner:
                    self.owner = claim.owner
                else:
                    await self._carrier.end(claim, None)
            except StoreError:
                await trio.sleep(RETRY)
