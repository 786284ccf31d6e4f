"""Past runs.

- `keep` returns once the run is committed, or once that has failed. Runs that end together share a commit.
- A run that is still going is written a moment late, so that a short run costs one write.
- What cannot be written stays in memory, where `get` finds it, and is tried again.
"""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
import trio
from msgspec import Struct

from lcdata.engine import Run
from lcdata.errors import StoreError
from lcdata.scopes import nursery_for_caller
from lcdata.store.database import Connection, Database, open_database, shown

MIGRATIONS = [
    [
        """CREATE TABLE runs (
            position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, client TEXT NOT NULL, node TEXT NOT NULL,
            status TEXT NOT NULL, ended INTEGER NOT NULL, started_at TEXT NOT NULL, record BLOB NOT NULL
        )""",
        "CREATE INDEX runs_by_end ON runs (ended, position)",
        "CREATE INDEX runs_by_start ON runs (started_at)",
    ]
]

_LATE = 0.02
_RETRY = 1.0
_MOST_UNWRITTEN = 64_000_000
# A data: URL of audio, and a WAV file in base64.
_AUDIO = re.compile(
    rb'(?:[dD]ata:(?:(?:audio|video)/[^,"\\]*|(?:application/(?:ogg|octet-stream))?;base64),'
    rb"|UklGR[\w+/]{6}XQVZF)(?:[\w+/=%.~-]++|\\[rn])*+"
)

logger = logging.getLogger("lcdata")


class Stored(Struct, frozen=True):
    id: str
    client: str
    node: str
    status: str
    ended: int
    started_at: str
    record: bytes


class History:
    def __init__(self, database: Database, size: int) -> None:
        self.fault = ""  # why the last write failed
        self._database, self._size = database, size
        self._unwritten: dict[str, Stored] = {}
        self._going: dict[str, Run] = {}
        self._since_pruning = 0
        self._news, self._urgent, self._written = trio.Event(), trio.Event(), trio.Event()

    def note(self, run: Run) -> None:
        """A run was accepted, or has started."""
        self._going[run.id] = run
        self._news.set()

    async def keep(self, run: Run) -> None:
        self._going.pop(run.id, None)
        self._unwritten[run.id] = stored_of(run)
        await self.flush()

    async def flush(self) -> None:
        """Wait for the commit of all that came before. A store that is failing is not waited for."""
        self._news.set()
        if not self.fault:
            self._urgent.set()
            await self._written.wait()

    async def get(self, id: str) -> Stored | None:
        if id in self._unwritten:
            return self._unwritten[id]
        return await self._database.read(partial(find, id=id))

    async def page(
        self, filters: dict[str, str], limit: int, offset: int, max_bytes: int
    ) -> tuple[int, list[tuple[str, bytes]]]:
        """How many runs have these column values, and the ids and records of a page of them, newest first."""
        where = " AND ".join(["1 = 1", *(f"{column} = ?" for column in filters)])

        def read(db: Connection) -> tuple[int, list[tuple[str, bytes]]]:
            [(total,)] = db.execute(f"SELECT count(*) FROM runs WHERE {where}", [*filters.values()])
            query = (
                f"SELECT id, length(record) FROM runs WHERE {where} ORDER BY started_at DESC LIMIT ? OFFSET ?"
            )
            ids, size = [], 0
            for id, length in db.execute(query, [*filters.values(), limit, offset]).fetchall():
                ids.append(id)
                if (size := size + length) > max_bytes:
                    break
            query = f"SELECT id, record FROM runs WHERE id IN ({', '.join('?' * len(ids))})"
            records = dict(db.execute(query, ids).fetchall()) if ids else {}
            return total, [(id, records[id]) for id in ids]

        await self.flush()
        return await self._database.read(read)

    async def write_forever(self) -> None:
        while True:
            await self._news.wait()
            if not self._urgent.is_set():
                with trio.move_on_after(_RETRY if self.fault else _LATE):
                    await self._urgent.wait()
            await self.write_once()

    async def write_once(self) -> None:
        written, ended = self._written, list(self._unwritten.values())
        going = [stored_of(run) for run in self._going.values()]
        self._news, self._urgent, self._written = trio.Event(), trio.Event(), trio.Event()
        self._going = {}
        try:
            if going or ended:
                await self._database.write(partial(self._write, going + ended))
        except StoreError as error:
            if not self.fault:
                logger.error("run history cannot be written: %s", error)
            self.fault = str(error)
            self._forget_oldest()
            self._news.set()
            self._written.set()  # for those who came during this write
            self._written = trio.Event()
        else:
            if self.fault and (going or ended):
                logger.info("run history is being written again")
                self.fault = ""
            for stored in ended:
                del self._unwritten[stored.id]
        finally:
            written.set()

    def _write(self, batch: list[Stored], db: Connection) -> None:
        put(db, batch)
        self._since_pruning += len(batch)
        if self._since_pruning > self._size // 1000:  # finding the cut takes longer in a longer history
            self._since_pruning = 0
            prune(db, self._size)

    def _forget_oldest(self) -> None:
        size = 0
        for count, stored in enumerate(reversed(list(self._unwritten.values()))):
            size += len(stored.record)
            if count > self._size or size > _MOST_UNWRITTEN:
                del self._unwritten[stored.id]


@asynccontextmanager
async def open_history(path: str, size: int) -> AsyncIterator[History]:
    """Runs that were going when the last server died are marked `interrupted`."""
    async with open_runs(path, shared=False) as database:
        history = History(database, size)
        try:
            await database.write(recover)
        except StoreError as error:
            history.fault = str(error)
        try:
            async with nursery_for_caller() as nursery:
                nursery.start_soon(history.write_forever)
                yield history
                nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                await history.write_once()


@asynccontextmanager
async def open_runs(path: str, shared: bool) -> AsyncIterator[Database]:
    """A lone server has the store to itself, since it would take another's runs for interrupted ones."""
    async with aclosing(await open_database(path, "history", MIGRATIONS)) as database:
        if not await trio.to_thread.run_sync(database.claim, shared):
            raise StoreError(f"another server is using {shown(path)}; stop it, or set another store_path")
        yield database


def put(db: Connection, batch: list[Stored]) -> None:
    # A new row each time, so that `position` is the order of ending, by which the oldest are pruned.
    rows = {s.id: (*msgspec.structs.astuple(s)[:-1], without_audio(s.record)) for s in batch}
    columns = ", ".join(Stored.__struct_fields__)
    for id, row in rows.items():
        db.execute("DELETE FROM runs WHERE id = ?", [id])
        db.execute(f"INSERT INTO runs ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def find(db: Connection, id: str) -> Stored | None:
    row = db.execute(f"SELECT {', '.join(Stored.__struct_fields__)} FROM runs WHERE id = ?", [id]).fetchone()
    return Stored(*row) if row else None


def prune(db: Connection, size: int) -> None:
    cut = "SELECT position FROM runs WHERE ended = 1 ORDER BY position DESC LIMIT 1 OFFSET ?"
    db.execute(f"DELETE FROM runs WHERE ended = 1 AND position <= ({cut})", [size])


def stored_of(run: Run) -> Stored:
    record = run.record
    ended, started_at = int(record.ended_at is not None), record.started_at.isoformat("T", "microseconds")
    return Stored(run.id, run.client, record.node, record.status, ended, started_at, run.record_json())


def without_audio(record: bytes) -> bytes:
    if b"ata:" in record or b"UklGR" in record:
        return _AUDIO.sub(b"(audio is not stored)", record)
    return record


def recover(db: Connection, but: str = "") -> None:
    fault = {"status": "failed", "error": "the server stopped during the run", "error_code": "interrupted"}
    going: list[Any] = db.execute(f"SELECT id, record FROM runs WHERE ended = 0 {but}").fetchall()
    for id, encoded in going:
        record: dict[str, Any] = msgspec.json.decode(encoded) | fault | {"ended_at": datetime.now(UTC)}
        record["steps"] = [step | fault if step["status"] == "running" else step for step in record["steps"]]
        update = "UPDATE runs SET status = 'failed', ended = 1, record = ? WHERE id = ?"
        db.execute(update, [msgspec.json.encode(record), id])
