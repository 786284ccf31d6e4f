"""Runs by id, whether they are going, have just ended, or are in history."""

import logging
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple, Protocol

import trio

from lcdata.engine import EventLog, Run
from lcdata.engine.records import Status
from lcdata.errors import ConflictError, EventsLostError, NotFoundError
from lcdata.runtime.runtime import Runtime
from lcdata.settings import MB
from lcdata.store import History

REPLAY_SECONDS = 300
_OVERHEAD = 80  # bytes that Python adds to each event

# Whether the caller may see the runs of a client. Any other run is, to them, not there.
MaySee = Callable[[str], bool]

logger = logging.getLogger("lcdata")


class Handle(Protocol):
    """A run that has been submitted. It may be going in another process."""

    id: str
    log: EventLog
    finished: trio.Event

    @property
    def status(self) -> Status: ...

    def record_json(self) -> bytes:
        """Masked. Once `finished` is set, it is final."""

    def stop(self) -> None: ...

    async def cancel_step(self, path: str) -> None: ...


class _Ended(NamedTuple):
    client: str
    log: EventLog
    expires: float
    size: int


class Ledger:
    def __init__(self, runtime: Runtime, history: History) -> None:
        self.runtime, self.history = runtime, history
        runtime.keeper = self
        self._ended: OrderedDict[str, _Ended] = OrderedDict()
        self._size = 0
        self._claimed: set[str] = set()

    def load(self) -> tuple[int, int]:
        """How many runs are going, and how many are waiting."""
        return self.runtime.admission.running, len(self.runtime.admission.waiting)

    def faults(self) -> list[str]:
        return [f"run history cannot be written: {self.history.fault}"] * bool(self.history.fault)

    async def drain(self) -> None:
        """Take no more runs, and wait for those that a client is waiting for here."""
        await self.runtime.drain()

    def close(self) -> None:
        """Cancel those."""
        self.runtime.close()

    async def submit(self, run: Run, chosen_id: bool, detached: bool = False, here: bool = False) -> Handle:
        """Start a prepared run. An id that the client chose must be new. With `here`, no worker gets it."""
        if chosen_id:
            taken = ConflictError(f'the run id "{run.id}" is already in use')
            self._forget()
            if run.id in self._claimed or run.id in self.runtime.active or run.id in self._ended:
                raise taken
            self._claimed.add(run.id)
            try:
                if await self.history.get(run.id) is not None:
                    raise taken
            finally:
                self._claimed.remove(run.id)
        return self.runtime.launch(run)

    def note(self, run: Run) -> None:
        self.history.note(run)

    async def keep(self, run: Run) -> None:
        await self.history.keep(run)
        # The final event is still to come, with the run's output.
        size = run.log.size + run.output_size + _OVERHEAD * (run.log.count + 15)
        self._ended[run.id] = _Ended(run.client, run.log, trio.current_time() + REPLAY_SECONDS, size)
        self._size += size
        self._forget()
        record = run.record
        fields = {"run_id": run.id, "node": record.node, "client": run.client, "ms": record.duration_ms}
        if record.error is not None:
            fields |= {"error": run.mask.text(record.error), "error_code": record.error_code}
        logger.info("run %s", record.status, extra={"fields": fields})

    async def record(self, id: str, may_see: MaySee) -> bytes:
        if (run := self._going(id, may_see)) is not None:
            if run.record.ended_at is not None:
                await run.finished.wait()  # no result is told before it is stored
            return run.record_json()
        stored = await self.history.get(id)
        if stored is None or not may_see(stored.client):
            raise NotFoundError(f'there is no run "{id:.128}"; history keeps the newest (run_history)')
        return stored.record

    async def events(self, id: str, may_see: MaySee) -> EventLog:
        self._forget()
        if (found := self._going(id, may_see) or self._ended.get(id)) and may_see(found.client):
            return found.log
        await self.record(id, may_see)
        raise EventsLostError(f'the events of run "{id}" are no longer kept; its record is')

    async def cancel(self, id: str, path: str | None, may_see: MaySee) -> bytes:
        """Stop the run or one step, unless the run has ended. Gives the record once that work has stopped."""
        run = self._going(id, may_see)
        if run is None:
            record = await self.record(id, may_see)
            if path is not None:
                raise ConflictError(f'run "{id}" has already ended')
            return record
        if path is None:
            run.stop()
            await run.finished.wait()
        else:
            await run.cancel_step(path)
        return run.record_json()

    async def page(self, filters: dict[str, str], limit: int, offset: int) -> tuple[int, list[bytes]]:
        most = int(self.runtime.settings.max_output_mb * MB)
        total, rows = await self.history.page(filters, limit, offset, most)
        active, records = self.runtime.active, []
        for id, stored in rows:
            records.append(active[id].record_json() if id in active else stored)
            if (most := most - len(records[-1])) < 0:  # a run that is going may have outgrown its row
                break
        return total, records

    def _going(self, id: str, may_see: MaySee) -> Run | None:
        run = self.runtime.active.get(id)
        return run if run is not None and may_see(run.client) else None

    def _forget(self) -> None:
        now, most = trio.current_time(), self.runtime.settings.replay_buffer_mb * MB
        while self._ended:
            id = next(iter(self._ended))
            if self._ended[id].expires > now and self._size <= most:
                break
            self._size -= self._ended.pop(id).size
