"""The store's SQLite file: one connection, used from a thread, and a version for each format in it.

It goes through apsw, because some Pythons' own sqlite3 cannot load extensions. Two SQLite libraries in one
process would break each other's locks, so nothing else here may open this file.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeVar

import apsw
import trio

from lcdata.errors import StoreError

_BUSY_MS = 10_000

T = TypeVar("T")
# Entry n holds the statements that take a format from version n to n + 1. Released entries never change.
Migrations = Sequence[Sequence[str]]


class Connection(Protocol):
    """Inside a transaction. A result can be iterated, and has `fetchone` and `fetchall`."""

    def execute(self, statement: str, values: Sequence[Any] = (), /) -> Any: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Database:
    def __init__(self, connection: apsw.Connection) -> None:
        self._connection = connection
        self._turn = trio.CapacityLimiter(1)

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await trio.to_thread.run_sync(_transact, self._connection, "BEGIN", work, limiter=self._turn)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """All of `work` is committed, or none of it."""
        begin = "BEGIN IMMEDIATE"
        return await trio.to_thread.run_sync(_transact, self._connection, begin, work, limiter=self._turn)

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._connection.close, limiter=self._turn)


async def open_database(path: str, format: str, migrations: Migrations, vectors: bool = False) -> Database:
    """Open the store, and bring one of its formats up to date. `vectors` adds the SQL functions for them."""

    def migrate(db: apsw.Connection) -> None:
        db.execute("CREATE TABLE IF NOT EXISTS formats (name TEXT PRIMARY KEY, version INTEGER NOT NULL)")
        [version] = db.execute("SELECT version FROM formats WHERE name = ?", [format]).fetchone() or [0]
        if version > len(migrations):
            raise StoreError(f"a newer lcdata wrote its {format} (format {version}); upgrade lcdata")
        for reached, statements in enumerate(migrations[version:], version + 1):
            for statement in statements:
                db.execute(statement)
            db.execute("DELETE FROM formats WHERE name = ?", [format])
            db.execute("INSERT INTO formats VALUES (?, ?)", [format, reached])

    def connect() -> apsw.Connection:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if not Path(path).exists():
            Path(path).touch(0o600)
        db = apsw.Connection(path)
        try:
            db.set_busy_timeout(_BUSY_MS)
            _use_wal(db)
            _transact(db, "BEGIN IMMEDIATE", migrate)
            if vectors:
                _add_vector_functions(db)
        except BaseException:
            db.close()
            raise
        return db

    try:
        return Database(await trio.to_thread.run_sync(connect))
    except (OSError, apsw.Error, StoreError) as error:
        cause = getattr(error, "strerror", None) or error
        raise StoreError(f"cannot use the store {path} (store_path): {cause}") from None


def _use_wal(db: apsw.Connection) -> None:
    """A commit then survives the process's death without waiting for the disk."""
    for _ in range(_BUSY_MS // 10):
        # If two make this change at once, one is refused without the usual wait.
        with suppress(apsw.BusyError):
            db.pragma("journal_mode", "wal")
            break
        time.sleep(0.01)
    db.pragma("synchronous", "normal")


def _add_vector_functions(db: apsw.Connection) -> None:
    import sqlite_vec

    db.enable_load_extension(True)
    db.load_extension(sqlite_vec.loadable_path())
    db.enable_load_extension(False)


def _stop_if_cancelled() -> bool:
    trio.from_thread.check_cancelled()
    return False


def _transact(db: apsw.Connection, begin: str, work: Callable[[apsw.Connection], T]) -> T:
    try:
        db.execute(begin)
        db.set_progress_handler(_stop_if_cancelled, 20_000)
        try:
            result = work(db)
        finally:
            db.set_progress_handler(None)
        db.execute("COMMIT")
    except apsw.Error as error:
        raise StoreError(str(error)) from None
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")
    return result
