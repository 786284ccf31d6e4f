"""Audio in the store, so that any front end can serve a link."""

from contextlib import suppress
from typing import Any

import trio

from lcdata.errors import StoreError
from lcdata.runtime.links import new_name
from lcdata.settings import MB, Settings
from lcdata.store import Database

_EXPIRED = "extract(epoch FROM now() - made)::float > ?"
_CROWDED_OUT = """SELECT name FROM (
    SELECT name, sum(length(audio)) OVER newest AS total, row_number() OVER newest AS rank FROM clips
    WINDOW newest AS (ORDER BY made DESC, name)
) AS sums WHERE total > ? AND rank > 1"""


class StoredShelf:
    fault = ""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._most = database, int(settings.audio_store_mb * MB)
        self._ttl = float(settings.audio_ttl or "inf")

    async def put(self, audio: bytes, suffix: str) -> str:
        name, insert = new_name(suffix), "INSERT INTO clips VALUES (?, now(), ?)"
        await self._database.write(lambda db: db.execute(insert, [name, audio]), alone=False)
        return name

    async def size(self, name: str) -> int | None:
        size: int | None = await self._select("length(audio)", name)
        return size

    async def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes | None:
        audio: bytes | None = await self._select(
            f"substr(audio, {start + 1:d}, {(stop or 2**30) - start:d})", name
        )
        return audio

    async def sweep(self) -> None:
        delete = f"DELETE FROM clips WHERE {_EXPIRED} OR name IN ({_CROWDED_OUT})"
        await self._database.write(lambda db: db.execute(delete, [self._ttl, self._most]), alone=False)

    async def sweep_forever(self) -> None:
        while True:
            with suppress(StoreError):
                await self.sweep()
            await trio.sleep(10)

    async def _select(self, what: str, name: str) -> Any:
        query = f"SELECT {what} FROM clips WHERE name = ? AND NOT {_EXPIRED}"
        row = await self._database.read(lambda db: db.execute(query, [name, self._ttl]).fetchone())
        return row and row[0]
