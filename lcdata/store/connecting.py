"""Chooses the store's back end, and migrates one of its formats."""

import trio

from lcdata._core.imports import importing
from lcdata.config.settings import is_postgres
from lcdata.errors import StoreError, missing_extra
from lcdata.store.database import (
    Connection,
    Database,
    Migrations,
    format_version,
    redact_url,
    set_format_version,
)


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
