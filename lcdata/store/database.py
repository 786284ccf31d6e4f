"""The store, in SQLite or PostgreSQL, with a version for each format in it.

SQL is written once, in the dialect that both take, with `?` for a value and SQLite's names for types.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

import trio

from lcdata._core.imports import importing
from lcdata.config.settings import is_postgres
from lcdata.errors import StoreError, missing_extra

T = TypeVar("T")
# Entry n holds the statements that take a format from version n to n + 1. Released entries never change.
Migrations = Sequence[Sequence[str]]


class DamagedStoreError(StoreError):
    """The database has found that its own files are corrupt."""


class Connection(Protocol):
    """Inside a transaction. A result can be iterated, and has `fetchone` and `fetchall`."""

    def execute(self, statement: str, values: Sequence[Any] = (), /) -> Any: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Database(Protocol):
    """`work` runs in a thread. A fault of the database is a `StoreError`."""

    async def read(self, work: Callable[[Connection], T]) -> T:
        """Run `work` on one snapshot. It neither waits for a writer nor keeps one waiting."""

    async def write(self, work: Callable[[Connection], T], exclusive: bool = True) -> T:
        """All of `work` is committed, or none. The writers of a format that are `exclusive` take turns."""

    async def execute(self, statement: str, values: Sequence[Any]) -> Any:
        """Commit one statement, and give its first row or None. If it is cancelled, it may still commit."""

    async def sync(self) -> None:
        """Return once all that was committed would survive a power cut."""

    def try_lock(self, shared: bool) -> bool:
        """Hold the store until it is closed; false if that conflicts with another process. Blocks."""

    async def aclose(self) -> None: ...


def format_version(db: Connection, format: str, latest: int) -> int:
    """Return the version of a format in the store, or 0. Raises StoreError if it is above `latest`."""
    rows = db.execute("SELECT version FROM formats WHERE name = ?", [format]).fetchall()
    version: int = rows[0][0] if rows else 0
    if version > latest:
        raise StoreError(f"a newer lcdata wrote its {format} (format {version}); upgrade lcdata")
    return version


def set_format_version(db: Connection, format: str, version: int) -> None:
    db.execute("DELETE FROM formats WHERE name = ?", [format])
    db.execute("INSERT INTO formats VALUES (?, ?)", [format, version])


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
        raise StoreError(f"cannot use the store {shown(path)} (store_path): {error}") from None


def shown(address: str) -> str:
    """A URL without its user, password and options."""
    return re.sub(r"(?<=://).*@|\?.*", "", address) if "://" in address else address
