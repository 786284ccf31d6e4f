"""Conversation history: records and recordings, their retention, and the end of those whose server died.

- With SQLite it has a file of its own, so that no run waits for a recording to be written or deleted.
- A process renews its conversations. In a cluster, one that is not renewed for a lease has crashed.
- An ended conversation that cannot be written stays in memory, and is retried.
"""

import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import msgspec
import trio

from lcdata._core.scopes import FaultBarrier, unwrapping_nursery
from lcdata.config.settings import MB, Settings, is_postgres
from lcdata.errors import StoreError
from lcdata.store import fingerprints
from lcdata.store.conversations import tables
from lcdata.store.conversations.records import Belongings, StoredConversation
from lcdata.store.conversations.tables import ConversationQuery, Found, RecordingPart
from lcdata.store.database import Connection, Database
from lcdata.store.figures import Period, Sums, read_sums
from lcdata.store.listing import RunQuery
from lcdata.store.opening import open_database
from lcdata.store.stats.call_facts import CALLS
from lcdata.store.stats.rollups import Rollup

T = TypeVar("T")

_FLUSH_TIMEOUT = 1.0  # so that a reader sees what this process's conversations have only just done
_MAINTENANCE_INTERVAL = 1.0
_PRUNE_INTERVAL = 60.0  # and soon after each conversation that ends in this process
_WRITE_TIMEOUT = 10.0
_LAST_WRITE_TIMEOUT = 3.0  # a client, or a shutdown, waits for this one
_MAX_UNWRITTEN, _MAX_RETRIED_PARTS = 1000, 2

logger = logging.getLogger("lcdata")


class ConversationHistory:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.live: dict[str, Callable[[], Awaitable[None]]] = {}  # by id: what writes its current record
        self.max_count, self.max_size = (
            settings.conversation_history,
            int(settings.conversation_history_mb * MB),
        )
        self.lapsed: set[str] = set()  # live ones that another process has ended; a write corrects that
        self.rollup = Rollup(database, CALLS)
        self._database = database
        self._lease = float(settings.cluster_lease) if settings.cluster_url else None
        self._fault = ""
        self._unwritten: dict[str, Callable[[Connection], None]] = {}
        self._unchanged_since: dict[tuple[str, str], float] = {}  # by id and `seen_at`
        self._prune_at = 0.0

    @property
    def problem(self) -> str:
        """Why writes fail, as a sentence for the health check, or ""."""
        return self._fault and f"conversations cannot be recorded: {self._fault}"

    async def save(
        self, stored: StoredConversation, recording_size: int, parts: Sequence[RecordingPart]
    ) -> None:
        """Write the record, and add to the recording. Raises StoreError."""
        put = partial(tables.put, stored=stored, recording_size=recording_size, parts=parts)
        if stored.status != "ended":
            await self._write(put, _WRITE_TIMEOUT)
            return
        try:
            await self._write(put, _LAST_WRITE_TIMEOUT)
        except StoreError:
            self._unwritten[stored.id] = partial(put, parts=parts[-_MAX_RETRIED_PARTS:])
            if len(self._unwritten) > _MAX_UNWRITTEN:
                del self._unwritten[next(iter(self._unwritten))]
            raise
        self._prune_at = 0

    async def find(self, id: str) -> Found | None:
        await self._flush([id])
        return await self._database.read(partial(tables.find, id=id))

    async def record(self, id: str) -> bytes | None:
        return await self._database.read(partial(tables.read_record, id=id))

    async def search(self, query: ConversationQuery) -> tuple[list[bytes], str | None]:
        """Return a page of encoded summaries, newest first, and the cursor of the next page."""
        await self._flush(list(self.live))
        return await self._database.read(partial(tables.search, query=query))

    async def fingerprint(self, query: RunQuery) -> object:
        """Return a value that changes when one of these conversations does."""
        return await self._database.read(partial(fingerprints.of_conversations, query=query))

    async def sums(self, period: Period, query: RunQuery) -> Sums:
        """Return the counts behind the figures of a period. Raises StoreError."""
        await self._flush(list(self.live))
        await self.rollup.catch_up()
        return await self._database.read(partial(read_sums, CALLS, period, query))

    async def read_recording(self, id: str, start: int, stop: int) -> bytes:
        return await self._database.read(partial(tables.read_recording, id=id, start=start, stop=stop))

    @staticmethod
    def belongings(found: Found) -> Belongings:
        return msgspec.json.decode(found.belongings, type=Belongings)

    async def delete(self, id: str) -> None:
        await self._write(partial(tables.delete, id=id))

    async def recover(self) -> None:
        """End every conversation that has not ended. Only for a server that has the store to itself."""
        for id, seen_at in (await self._database.read(tables.last_seen)).items():
            await self._write(partial(tables.mark_crashed, id=id, seen_at=seen_at))

    async def maintain_forever(self) -> None:
        while True:
            await trio.sleep(min(_MAINTENANCE_INTERVAL, (self._lease or 4) / 4))
            with FaultBarrier("store"):
                try:
                    await self._maintain()
                except StoreError:
                    self._unchanged_since = {}  # the others may not have been able to renew either

    async def renew_forever(self) -> None:
        while True:
            await trio.sleep((self._lease or 15) / 4)
            if self.live:
                with FaultBarrier("store"), suppress(StoreError):
                    self.lapsed = await self._write(partial(tables.renew, ids=list(self.live)))

    async def _maintain(self) -> None:
        for id, put in list(self._unwritten.items()):
            await self._write(put)
            self._unwritten.pop(id, None)
        if self._lease is not None:
            await self._end_lapsed(self._lease)
        if trio.current_time() >= self._prune_at:
            self._prune_at = trio.current_time() + _PRUNE_INTERVAL
            excess = partial(tables.excess, max_count=self.max_count, max_size=self.max_size)
            for id in await self._database.read(excess):
                await self.delete(id)

    async def _end_lapsed(self, lease: float) -> None:
        """Only this process's clock counts, so the clocks of a cluster need not agree."""
        began = trio.current_time()
        seen = await self._database.read(tables.last_seen)
        now = trio.current_time()
        known = self._unchanged_since if now - began < lease / 2 else {}  # else the store has stalled
        self._unchanged_since = {key: known.get(key, now) for key in seen.items() if key[0] not in self.live}
        for (id, seen_at), since in self._unchanged_since.items():
            if began - since > lease:
                await self._write(partial(tables.mark_crashed, id=id, seen_at=seen_at))

    async def _flush(self, ids: list[str]) -> None:
        with trio.move_on_after(_FLUSH_TIMEOUT):
            for id in ids:
                if id in self.live and not self._fault:
                    await self.live[id]()

    async def _write(self, work: Callable[[Connection], T], timeout: float = math.inf) -> T:
        try:
            with trio.move_on_after(timeout) as waiting:
                result = await self._database.write(work, exclusive=False)
            if waiting.cancelled_caught:
                raise StoreError("the store does not answer")
        except StoreError as error:
            if not self._fault:
                logger.error("conversations cannot be recorded: %s", error)
            self._fault = str(error)
            raise
        if self._fault:
            logger.info("conversations are being recorded again")
        self._fault = ""
        return result


def conversations_file(store_path: str) -> str:
    return f"{store_path}-conversations"


@asynccontextmanager
async def open_conversation_history(settings: Settings) -> AsyncIterator[ConversationHistory]:
    """Open it once run history is open, whose lock keeps a second server out. Raises StoreError."""
    path = (
        settings.store_path if is_postgres(settings.store_path) else conversations_file(settings.store_path)
    )
    async with (
        aclosing(await open_database(path, "conversations", tables.MIGRATIONS)) as database,
        unwrapping_nursery() as nursery,
    ):
        history = ConversationHistory(database, settings)
        if not settings.cluster_url:
            await history.recover()
        nursery.start_soon(history.maintain_forever)
        nursery.start_soon(history.renew_forever)
        nursery.start_soon(history.rollup.keep_up_forever)
        yield history
        nursery.cancel_scope.cancel()
