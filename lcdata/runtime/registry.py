"""Finds runs by id, whether they are active, have just ended, or are in history."""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Protocol

import msgspec
import trio
from msgspec.structs import replace
from prometheus_client import CollectorRegistry

from lcdata._core.offload import compute
from lcdata.config.settings import MB
from lcdata.engine import EventLog, Record, Run, Status, Waiting, without_notes
from lcdata.errors import ConflictError, EventsLostError, NotFoundError, StepError, StoreError
from lcdata.runtime.admission import memory_of
from lcdata.runtime.durable.answering import ResumeRequest, answer_wait
from lcdata.runtime.durable.following import FOLLOW_SECONDS, StoredLog
from lcdata.runtime.durable.upkeep import report
from lcdata.runtime.mailboxes import Mailboxes
from lcdata.runtime.resuming import cancelled_unread, resume
from lcdata.runtime.runtime import Runtime
from lcdata.runtime.telemetry.metrics import Metrics
from lcdata.store import History, RunPage, RunQuery, StoredRun, journal, summary_of
from lcdata.store.conversations import ConversationHistory
from lcdata.store.journal import DurableRow
from lcdata.store.records import has_large_record, status_in, summarized

REPLAY_SECONDS = 300
_NOT_ENDED = ("pending", "running", "suspended")
_NOT_ACCEPTED = "not_accepted"
_EVENT_OVERHEAD_BYTES = 80  # bytes that Python adds to each event

logger = logging.getLogger("lcdata")


class RunOrigin(NamedTuple):
    """Who started a run, on which node and in which environment. Rights to the run follow from these."""

    client: str
    node: str
    env: str

    @classmethod
    def of(cls, run: Run | StoredRun | DurableRow) -> "RunOrigin":
        source = run.spec if isinstance(run, Run) else run
        return cls(source.client, source.node, source.env)


# Whether the caller may see a run. Any other run is reported as not found.
VisibilityCheck = Callable[[RunOrigin], bool]


class RunHandle(Protocol):
    """A run that has been submitted. It may be running in another process."""

    id: str
    log: EventLog
    finished: trio.Event

    @property
    def status(self) -> Status: ...

    def record_json(self) -> bytes:
        """Return the masked record, which is final once `finished` is set."""

    def stop(self) -> None: ...

    async def cancel_step(self, path: str) -> None: ...


async def committed_record(run: RunHandle) -> bytes:
    """Return the run's record as it stands. If that has a result, wait until the result is stored."""
    return without_notes(await _encode_when_stored(run, run.record_json))


async def _encode_when_stored(run: RunHandle, encode: Callable[[], bytes]) -> bytes:
    await _wait_until_stored(run)
    if isinstance(run, Run) and run.finished.is_set() and has_large_record(run):
        return await trio.to_thread.run_sync(encode)  # nothing changes it any more
    return await compute(encode)


async def _wait_until_stored(run: RunHandle) -> None:
    if run.status not in ("pending", "running") and not run.finished.is_set():
        await run.finished.wait()


def not_committed(fault: str) -> StoreError:
    cause = fault or "the server's log has the fault"  # one run's own fault is not a fault of the store
    return StoreError(
        f"the run cannot be stored, so it was not accepted: {cause}; try again later, or without detach"
    )


def no_such_run(id: str) -> NotFoundError:
    return NotFoundError(
        f'there is no run "{id:.128}"; history keeps the newest (run_history, run_history_mb)'
    )


def suspension_message(id: str) -> str:
    """Return the error for a protocol that has no way to wait for a suspended run."""
    return (
        f'run "{id}" is suspended, and has no result yet: its record shows what it waits for, '
        "and `lcdata resume` or POST /api/runs/{id}/resume answers a wait"
    )


def _is_retry(run: Run, stored: StoredRun) -> bool:
    """Return whether `run` repeats a request that was refused because it could not be stored."""
    refused = msgspec.json.decode(stored.summary or b"{}").get("error_code") == _NOT_ACCEPTED
    return bool(refused) and RunOrigin.of(run) == RunOrigin.of(stored)


def _as_it_stands(row: DurableRow) -> bytes:
    """Return the journal's record. A suspended run that is due, or has been taken, waits no longer."""
    if row.is_at_rest(time.time()) or status_in(row.record) != "suspended":
        return row.record
    fields = msgspec.json.decode(row.record, type=dict[str, msgspec.Raw])
    return msgspec.json.encode(fields | {"status": "running" if row.owner else "pending", "waiting": []})


class _ReplayEntry(NamedTuple):
    origin: RunOrigin
    log: EventLog
    expires: float
    size: int
    is_deletable: bool  # with its conversation


class RunRegistry:
    def __init__(self, runtime: Runtime, history: History) -> None:
        self.runtime, self.history = runtime, history
        runtime.recorder = self
        self.conversations: ConversationHistory | None = None  # a server sets it
        self.mailboxes = Mailboxes()
        self._ended: OrderedDict[str, _ReplayEntry] = OrderedDict()
        self._size = 0
        self._claimed: set[str] = set()

    def load(self) -> tuple[int, int]:
        """Return how many runs are running, and how many are queued."""
        return self.runtime.admission.running, len(self.runtime.admission.waiting)

    def collect_metrics(self) -> CollectorRegistry:
        """Start collecting the metrics, once, and return their registry, which any thread may read."""
        if (runtime := self.runtime).metrics is None:
            runtime.metrics = Metrics(
                runtime.workspace, runtime.stalls, runtime.admission, self.load, runtime.conversations
            )
        return runtime.metrics.registry

    def faults(self) -> list[str]:
        problems = [store.problem for store in (self.history, self.conversations) if store]
        return [*filter(None, (*problems, self.runtime.durable.store.fault))]

    def require_room(self, size: int) -> None:
        """Raise BusyError if a run with an input of `size` bytes would surely be refused."""
        self.runtime.admission.require_room(size)

    async def drain(self) -> None:
        """Reject new runs, and wait for those that a client of this process is waiting for."""
        await self.runtime.drain()

    def close(self) -> None:
        """Reject new runs, and cancel this process's active ones."""
        self.runtime.close()

    async def submit(
        self, run: Run, chosen_id: bool, detached: bool = False, here: bool = False
    ) -> RunHandle:
        """Start a prepared run. An id that the client chose must be new. With `here`, no worker gets it.

        A detached run has been committed when this returns. If it cannot be, this raises StoreError, and the
        run has been discarded before its first side effect.
        """
        if chosen_id:
            taken = ConflictError(f'the run id "{run.id}" is already in use')
            self._expire_logs()
            if run.id in self._claimed or run.id in self.runtime.active or run.id in self._ended:
                raise taken
            self._claimed.add(run.id)
            try:
                if (stored := await self.history.get(run.id)) is not None and not _is_retry(run, stored):
                    raise taken
                if await self.runtime.durable.store.find(run.id) is not None:
                    raise taken
            finally:
                self._claimed.remove(run.id)
        self.runtime.durable.prepare(run)
        if run.journal is not None:
            return await self._submit_durable(run)
        if not detached:
            return await self.runtime.submit(run)
        run.hold(trio.Event())
        await self.runtime.submit(run)
        # A client that leaves now must not leave a stored run that is held for ever.
        with trio.CancelScope(shield=True):
            try:
                await self._commit(run)
            except BaseException:
                run.stop()
                await run.finished.wait()
                raise
            if run.finished.is_set():  # it was cancelled while it was held
                await self.save(run)
            else:
                self.runtime.confirm(run)
        return run

    async def _submit_durable(self, run: Run) -> Run:
        self.runtime.require_accepting()
        self.runtime.admission.require_room(await compute(memory_of, run.record.input))
        with trio.CancelScope(shield=True):
            await self.runtime.durable.create(run)
        return self.runtime.launch_stored(run)

    async def resume(
        self, id: str, request: ResumeRequest, by: str, may_answer: Callable[[Waiting], bool]
    ) -> None:
        """Answer a wait, and have the run go on. Raises an LcdataError if the answer is refused."""
        await answer_wait(self.runtime.durable, id, request, by, may_answer)
        await self.wake(id)

    async def settled(self, id: str) -> bytes:
        """Return a durable run's record once it has ended or has only waiting left, whoever executes it.

        If this server stops before that, the record is returned as it stands.
        """
        while True:
            if (run := self.runtime.active.get(id)) is not None:
                await run.finished.wait()
                if run.status != "suspended":
                    return await committed_record(run)
            row = await self.runtime.durable.store.find(id)
            if row is None or row.is_at_rest(time.time()) or not self.runtime.accepting:
                return await self.record(id, lambda _: True)
            if row.owner or await self.wake(id) is None:
                await trio.sleep(0 if id in self.runtime.active else FOLLOW_SECONDS)

    async def wake(self, id: str, cancel: bool = False) -> RunHandle | None:
        """Have a suspended run go on, or be cancelled. Returns it, unless another process has it."""
        while (run := self.runtime.active.get(id)) is not None and run.journal and run.journal.is_frozen:
            await run.finished.wait()  # it is being suspended
        if run is not None and cancel:
            run.stop()
            self.runtime.admission.admit_now(id)  # it has to be replayed before it can be cancelled
        return run or await resume(self.runtime, id, cancel)

    async def _commit(self, run: Run) -> None:
        """Wait until a held run is in the store. Raises StoreError if it is not."""
        if await self.history.save_confirmed(run):
            return
        error = not_committed(self.history.fault)
        # History goes on trying to write it, so it must not stay `running` there.
        run.stop()
        await run.finished.wait()
        run.conclude("failed", error=StepError(str(error), _NOT_ACCEPTED))
        await self.history.save(run)
        raise error

    def schedule_write(self, run: Run) -> None:
        self.history.schedule_write(run)

    async def save(self, run: Run) -> bool:
        await self.history.save(run)
        if run.status == "suspended":  # the journal has its events
            logger.info("run suspended", extra={"fields": {"run_id": run.id, "node": run.record.node}})
        else:
            self._note_end(run)
        return not self.history.is_unwritten(run.id)

    def _note_end(self, run: Run) -> None:
        # The final event is still to come, with the run's output.
        size = run.log.size + run.output_size + _EVENT_OVERHEAD_BYTES * (run.log.count + 15)
        self._ended[run.id] = _ReplayEntry(
            RunOrigin.of(run),
            run.log,
            trio.current_time() + REPLAY_SECONDS,
            size,
            bool(run.spec.conversation_id),
        )
        self._size += size
        self._expire_logs()
        record, client = run.record, run.spec.client
        fields = {"run_id": run.id, "node": record.node, "client": client, "ms": record.duration_ms}
        if record.error is not None:
            fields |= {"error": run.mask.text(record.error), "error_code": record.error_code}
        logger.info("run %s", record.status, extra={"fields": fields})

    async def record(self, id: str, may_see: VisibilityCheck) -> bytes:
        return without_notes(await self.noted_record(id, may_see))

    async def noted_record(self, id: str, may_see: VisibilityCheck) -> bytes:
        """Return the record with the notes of its steps, whose prompts not every reader may see."""
        if (run := self._active(id, may_see)) is not None:
            return await _encode_when_stored(run, run.noted_record_json)
        stored = await self.history.get(id)
        if stored is None or not stored.ended:  # the journal may be ahead of history
            row = await self.runtime.durable.store.find(id)
            if (run := self._active(id, may_see)) is not None:
                return await _encode_when_stored(run, run.noted_record_json)
            if row is not None and may_see(RunOrigin.of(row)):
                if not row.record:  # it has ended, and history has that
                    stored = await self.history.get(id)
                elif stored is None or stored.status == "suspended" or not row.owner:
                    return _as_it_stands(row)
        if stored is None or not may_see(RunOrigin.of(stored)):
            raise no_such_run(id)
        return stored.record

    async def events(self, id: str, may_see: VisibilityCheck) -> EventLog:
        self._expire_logs()
        if (run := self._active(id, may_see)) is not None:
            return run.log
        if (ended := self._ended.get(id)) is not None and may_see(ended.origin):
            return ended.log
        await self.record(id, may_see)
        store, max_bytes = self.runtime.durable.store, int(self.runtime.settings.event_buffer_mb * MB)
        if (row := await store.find(id)) is None or not may_see(RunOrigin.of(row)):
            raise EventsLostError(f'the events of run "{id}" are no longer kept; its record is')
        await (log := StoredLog(store, id, max_bytes, partial(self.record, id, may_see))).refresh()
        return run.log if (run := self._active(id, may_see)) is not None else log

    async def cancel(self, id: str, path: str | None, may_see: VisibilityCheck) -> bytes:
        """Stop the run or one step, unless the run has ended. Return the record once that has stopped."""
        run = self._active(id, may_see)
        if run is None or (path is None and run.journal is not None):
            record = await self.record(id, may_see)
            if status_in(record) in _NOT_ENDED:
                if path is not None:
                    raise ConflictError(
                        f'run "{id}" is not running here, so only the whole run can be cancelled'
                    )
                return await self._cancel_durable(id)
            if path is not None:
                raise ConflictError(f'run "{id}" has already ended')
            return record
        if path is None:
            run.stop()
            await run.finished.wait()
        else:
            await run.cancel_step(path)
        return await committed_record(run)

    async def _cancel_durable(self, id: str) -> bytes:
        """Store the request, which then outlives this process, and wait for whoever carries it out."""
        store = self.runtime.durable.store
        if (run := self.runtime.active.get(id)) is not None:
            run.stop()  # at once, even if the store does not answer
        if await store.exists() and await store.write(partial(journal.request_cancel, id=id)):
            await self.wake(id, cancel=True)
        if status_in(record := await self.settled(id)) in _NOT_ENDED:
            self.runtime.require_accepting()
            return await self._cancel_orphan(id) or record
        return record

    async def _cancel_orphan(self, id: str) -> bytes | None:
        """End a durable run that only history has, as after the journal was lost. Nothing else ever would."""
        if await self.runtime.durable.store.find(id) is not None:
            return None
        stored = await self.history.get(id)
        if stored is None or stored.ended or not msgspec.json.decode(stored.record, type=Record).durable:
            return None
        record = cancelled_unread(stored.record, "the journal no longer has it")
        await self.history.merge([summarized(replace(stored, status="cancelled", ended=1, record=record))])
        return record

    async def delete(self, ids: list[str]) -> None:
        """Delete runs that have ended, with their journals and events. Raises StoreError or ConflictError."""
        if await (store := self.runtime.durable.store).exists():
            for id in await store.read(partial(journal.unended, ids=ids)):
                raise ConflictError(f'the durable run "{id}" has not ended; answer or cancel it first')
            await store.write(partial(journal.delete, ids=ids))
        await self.history.delete(ids)
        for id in self._ended.keys() & ids:
            self._size -= self._ended.pop(id).size

    async def report_durable_runs(self) -> None:
        """Give history the durable runs that have changed elsewhere, if the journal can be read."""
        with suppress(StoreError):
            await report(self.runtime.durable.store, self.history)

    async def page(self, query: RunQuery) -> RunPage:
        """Return a page of history, with the runs that are active here as they now stand."""
        await self.report_durable_runs()
        room = int(self.runtime.settings.max_output_mb * MB)
        page, rows = await self.history.search(replace(query, max_bytes=room)), list[tuple[str, bytes]]()
        for id, encoded in page.rows:
            if room < 0:  # a run has outgrown its row, so a shorter page needs its own cursor
                return await self.page(replace(query, limit=len(rows)))
            if (run := self.runtime.active.get(id)) is not None:
                await _wait_until_stored(run)
                encoded = summary_of(run) if query.summary else await committed_record(run)
            rows.append((id, without_notes(encoded)))
            room -= 0 if query.summary else len(encoded)
        return replace(page, rows=rows)

    def _active(self, id: str, may_see: VisibilityCheck) -> Run | None:
        run = self.runtime.active.get(id)
        return run if run is not None and may_see(RunOrigin.of(run)) else None

    def _expire_logs(self) -> None:
        now, max_bytes = trio.current_time(), self.runtime.settings.replay_buffer_mb * MB
        while self._ended:
            id = next(iter(self._ended))
            if self._ended[id].expires > now and self._size <= max_bytes:
                break
            self._size -= self._ended.pop(id).size
