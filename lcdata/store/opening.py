"""Opens the store with the right back end, and brings its formats up to date.

SQLite lets one writer into a file at a time, so from format 2 on history has a file of its own, where no
knowledge or vector write can keep it waiting. Format 1 had the runs in the store's main file.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial

import trio

from lcdata._core.imports import importing
from lcdata.config.settings import is_postgres
from lcdata.errors import StoreError, missing_extra
from lcdata.store import runs
from lcdata.store.database import (
    Connection,
    DamagedStoreError,
    Database,
    Migrations,
    format_version,
    redact_url,
    set_format_version,
)
from lcdata.store.records import StoredRun, summarized

_MOVED_ROWS, _MOVED_BYTES = 2000, 32_000_000  # in one transaction

logger = logging.getLogger("lcdata")


async def open_database(
    path: str, format: str, migrations: Migrations | None, vectors: bool = False
) -> Database:
    """Open the store, and bring one of its formats up to date unless `migrations` is None."""

    def migrate(db: Connection) -> None:
        db.execute("CREATE TABLE IF NOT EXISTS formats (name TEXT PRIMARY KEY, version INTEGER NOT NULL)")
        if migrations is None:
            return
        version = format_version(db, format, len(migrations))
        for reached, statements in enumerate(migrations[version:], version + 1):
            for statement in statements:
                db.execute(statement)
            set_format_version(db, format, reached)

    def connect() -> Database:
        if not is_postgres(path):
            with importing("lcdata.store.sqlite"):
                from lcdata.store.sqlite import Sqlite

            return Sqlite(path, migrate, vectors)
        try:
            with importing("lcdata.store.postgres"):
                from lcdata.store.postgres import Postgres
        except ImportError:
            raise missing_extra("postgres", "a store in PostgreSQL") from None
        return Postgres(path, format, migrate)

    try:
        return await trio.to_thread.run_sync(connect)
    except StoreError as error:
        raise StoreError(f"cannot use the store {redact_url(path)} (store_path): {error}") from None


def history_file(store_path: str) -> str:
    return f"{store_path}-history"


@asynccontextmanager
async def open_runs(path: str, shared: bool) -> AsyncIterator[Database]:
    """Open the table of runs in the store at `path`.

    Unless `shared`, the store is locked, since a second server would mark the first's runs as interrupted.
    Raises StoreError if another process has the lock, before anything is migrated.
    """
    async with aclosing(await open_database(path, "history", None)) as store:
        if not await trio.to_thread.run_sync(store.try_lock, shared):
            raise StoreError(
                f"another server is using {redact_url(path)}; stop it, or set another store_path"
            )
        if is_postgres(path):
            async with aclosing(await open_database(path, "history", runs.MIGRATIONS)) as database:
                while await database.write(runs.summarize_batch):
                    pass
            yield store
            return
        history_db = await open_database(history_file(path), "history", runs.FILE_MIGRATIONS)
        async with aclosing(history_db):
            try:
                await _move_runs(store, history_db)
            except StoreError as error:
                raise StoreError(f"cannot move the history in {path} to a file of its own: {error}") from None
            yield history_db


async def _move_runs(store: Database, history_db: Database) -> None:
    """Move the runs of format 1 out of the main file. If this is cut short, the next start does it again."""
    latest = len(runs.FILE_MIGRATIONS)
    version = await store.read(partial(format_version, format="history", latest=latest))
    if version == latest:
        return
    complete = version == 0 or await _copy_runs(store, history_db)

    def finish(db: Connection) -> None:
        if version and complete:  # without a version, a table of that name is the user's own
            db.execute("DROP TABLE IF EXISTS runs")
        set_format_version(db, "history", latest)

    if version:
        # The copy must be on the disk before the original goes, even if the power fails.
        await history_db.sync()
    try:
        await store.write(finish)
    except DamagedStoreError:
        complete = False
        await store.write(finish)
    if not complete:
        logger.error("the store's old table of runs is damaged: what could be read was copied, and it stays")


async def _copy_runs(store: Database, history_db: Database) -> bool:
    """Copy each run that can be read, in the order of ending. Return whether all could."""
    positions = await _positions(store)
    complete, done, count = positions is not None, 0, _MOVED_ROWS
    while positions and done < len(positions):
        try:
            batch = await store.read(partial(_read_old_runs, positions[done : done + count]))
        except DamagedStoreError:
            # Go on one row at a time, so that only the damaged ones are left out.
            complete, done, count = False, done + (count == 1), 1
            continue
        await history_db.write(partial(runs.put, batch=batch))
        done += len(batch)
    return complete


async def _positions(store: Database) -> list[int] | None:
    """Return the positions in the old table, from whichever of its indexes is intact."""
    for source in ("INDEXED BY runs_by_end", "INDEXED BY runs_by_start", "NOT INDEXED"):
        with suppress(DamagedStoreError):
            return await store.read(partial(_read_positions, source))
    return None


def _read_positions(source: str, db: Connection) -> list[int]:
    return sorted(position for (position,) in db.execute(f"SELECT position FROM runs {source}").fetchall())


def _read_old_runs(positions: list[int], db: Connection) -> list[StoredRun]:
    select = """SELECT id, client, node, status, ended, started_at, CAST(record AS BLOB) FROM runs
        WHERE position = ?"""
    batch, size = [], 0
    for position in positions:
        rows = db.execute(select, [position]).fetchall()
        if not rows or None in rows[0]:
            raise DamagedStoreError("a row is missing")
        batch.append(stored := summarized(StoredRun(*rows[0])))
        if (size := size + len(stored.record)) > _MOVED_BYTES:
            break
    return batch
