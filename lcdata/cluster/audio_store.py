"""Audio in the store, so that any front end can serve a link."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio

from lcdata.config.settings import MB, Settings
from lcdata.errors import StoreError
from lcdata.runtime.audio_store import PIN_OVERDRAFT, new_name, require_room
from lcdata.store import Connection, Database, journal, journal_clips, open_database

# The format "audio_pins". A pin holds while its run has a claim, so one whose process dies holds nothing.
# Until an upload's run is accepted there is no claim, and `pending_until` holds the clip instead.
MIGRATIONS = [
    [
        """CREATE TABLE audio_pins (
            name TEXT NOT NULL REFERENCES clips ON DELETE CASCADE, run_id TEXT NOT NULL,
            pending_until TIMESTAMPTZ, PRIMARY KEY (name, run_id)
        )"""
    ]
]

_CLEANUP_TIMEOUT = 10
_PENDING = "SELECT name FROM audio_pins WHERE pending_until > now()"
_PINNED = f"""{_PENDING} OR run_id IN (SELECT id FROM claims)
    OR run_id IN (SELECT id FROM durable_runs WHERE owner <> '') UNION {journal_clips.ALL_HELD}"""
_PINNED_SIZE = f"SELECT coalesce(sum(length(audio)), 0) FROM clips WHERE name IN ({_PINNED})"
_EXPIRED = f"(extract(epoch FROM now() - made)::float > ? AND name NOT IN ({_PINNED}))"
# The pinned clips are counted first, and then the others from the newest.
_OVER_CAPACITY = f"""SELECT name FROM (
    SELECT name, pinned, sum(size) OVER (ORDER BY pinned DESC, made DESC, name) AS total,
        row_number() OVER (ORDER BY made DESC, name) AS rank
    FROM (
        SELECT name, made, length(audio) AS size, name IN ({_PINNED}) AS pinned
        FROM clips WHERE name NOT IN ({_PENDING})
    ) AS accepted
) AS sums WHERE total > ? AND rank > 1 AND NOT pinned"""
_INSERT = "INSERT INTO clips VALUES (?, now(), ?)"
_PIN = """INSERT INTO audio_pins SELECT name, ?, NULL FROM clips WHERE name = ANY(?) FOR KEY SHARE
ON CONFLICT DO NOTHING"""


async def create_tables(store_path: str) -> None:
    """Create the pins' table, and the journal's, which say what durable runs hold."""
    await (await open_database(store_path, "audio_pins", MIGRATIONS)).aclose()
    await (await open_database(store_path, journal.FORMAT, journal.MIGRATIONS)).aclose()


class ClusterAudioStore:
    fault = ""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings, self._limit = database, settings, int(settings.audio_store_mb * MB)
        self._ttl = float(settings.audio_ttl or "inf")

    async def put(self, audio: bytes, suffix: str, run_id: str = "") -> str:
        name = new_name(suffix)

        def insert(db: Connection) -> None:
            db.execute(_INSERT, [name, audio])
            if run_id and db.execute(_PINNED_SIZE).fetchone()[0] + len(audio) <= PIN_OVERDRAFT * self._limit:
                db.execute(_PIN, [run_id, [name]])

        await self._database.write(insert, exclusive=False)
        return name

    @asynccontextmanager
    async def upload(
        self, name: str, audio: bytes, run_id: str, durable: bool = False
    ) -> AsyncIterator[None]:
        def insert(db: Connection) -> None:
            db.execute("SELECT pg_advisory_xact_lock(hashtext('lcdata uploads'))")  # one front end at a time
            require_room(len(audio), db.execute(_PINNED_SIZE).fetchone()[0], self._settings)
            db.execute(_INSERT, [name, audio])
            pin = "INSERT INTO audio_pins VALUES (?, ?, clock_timestamp() + interval '2 minutes')"
            db.execute(pin, [name, run_id])

        await self._database.write(insert, exclusive=False)
        cleanup = "DELETE FROM clips WHERE name = ?"
        try:
            yield
            cleanup = "UPDATE audio_pins SET pending_until = NULL WHERE name = ?"
        finally:
            # If this fails, `pending_until` expires by itself.
            with trio.move_on_after(_CLEANUP_TIMEOUT, shield=True), suppress(StoreError):
                await self._database.execute(cleanup, [name])

    async def pin(self, names: list[str], run_id: str) -> None:
        with trio.move_on_after(_CLEANUP_TIMEOUT), suppress(StoreError):  # the run is accepted either way
            await self._database.write(lambda db: db.execute(_PIN, [run_id, names]), exclusive=False)

    async def size(self, name: str) -> int | None:
        size: int | None = await self._select("length(audio)", name)
        return size

    async def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes | None:
        length = (stop or 2**30) - start
        audio: bytes | None = await self._select(f"substr(audio, {start + 1:d}, {length:d})", name)
        return audio

    async def delete(self, names: list[str]) -> None:
        delete = "DELETE FROM clips WHERE name = ANY(?)"
        await self._database.write(lambda db: db.execute(delete, [names]), exclusive=False)

    async def sweep(self) -> None:
        delete = f"DELETE FROM clips WHERE {_EXPIRED} OR name IN ({_OVER_CAPACITY})"
        await self._database.write(lambda db: db.execute(delete, [self._ttl, self._limit]), exclusive=False)

    async def sweep_forever(self) -> None:
        while True:
            with suppress(StoreError):
                await self.sweep()
            await trio.sleep(10)

    async def _select(self, what: str, name: str) -> Any:
        query = f"SELECT {what} FROM clips WHERE name = ? AND NOT {_EXPIRED}"
        row = await self._database.read(lambda db: db.execute(query, [name, self._ttl]).fetchone())
        return row and row[0]
