"""The store as a SQLite file: one connection that writes and a few that read, each used from a thread.

It goes through apsw, because some Pythons' own sqlite3 cannot load extensions. Two SQLite libraries in one
process would break each other's locks, so nothing else here may open this file.
"""

import fcntl
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import apsw
import trio

from lcdata._core.imports import importing
from lcdata.errors import StoreError
from lcdata.store.database import Connection, DamagedStoreError

READERS = 4
_BUSY_TIMEOUT_MS = 10_000

T = TypeVar("T")


class Sqlite:
    is_postgres = False

    def __init__(self, path: str, migrate: Callable[[Connection], None], vectors: bool) -> None:
        """Open and migrate the file, which blocks. `vectors` loads the SQL functions of sqlite-vec."""
        self._path, self._write_limiter, self._resources = path, trio.CapacityLimiter(1), ExitStack()
        self._vectors, self._closed = vectors, False
        self._read_limiter = trio.CapacityLimiter(READERS)
        self._idle_readers: list[apsw.Connection] = []
        self._readers_lock = threading.Lock()
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            if not Path(path).exists():
                Path(path).touch(0o600)
            with ExitStack() as resources:
                self._connection = db = self._connect()
                resources.callback(db.close)
                _use_wal(db)
                _transact(db, "BEGIN IMMEDIATE", migrate)
                self._resources = resources.pop_all()
        except (OSError, apsw.Error) as error:
            raise StoreError((isinstance(error, OSError) and error.strerror) or str(error)) from None

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await trio.to_thread.run_sync(self._read, work, limiter=self._read_limiter)

    async def write(self, work: Callable[[Connection], T], exclusive: bool = True) -> T:
        return await trio.to_thread.run_sync(
            _transact, self._connection, "BEGIN IMMEDIATE", work, limiter=self._write_limiter
        )

    async def execute(self, statement: str, values: Sequence[Any]) -> Any:
        return await self.write(lambda db: next(iter(db.execute(statement, values).fetchall()), None))

    async def sync(self) -> None:
        checkpoint = partial(self._connection.wal_checkpoint, mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
        with _as_store_error():
            await trio.to_thread.run_sync(checkpoint, limiter=self._write_limiter)

    def try_lock(self, shared: bool) -> bool:
        try:
            lock = self._resources.enter_context(open(f"{self._path}.lock", "w"))  # noqa: SIM115
            fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            raise StoreError(f"cannot write beside the store {self._path}: {error.strerror}") from None
        return True

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._close, limiter=self._write_limiter)

    def _close(self) -> None:
        with self._readers_lock:
            self._closed = True
            while self._idle_readers:
                self._idle_readers.pop().close()
        self._resources.close()

    def _read(self, work: Callable[[Connection], T]) -> T:
        with self._readers_lock, _as_store_error():
            if self._closed:
                raise StoreError("the store is closed")
            reader = self._idle_readers.pop() if self._idle_readers else self._connect()
        try:
            return _transact(reader, "BEGIN", work)
        finally:
            with self._readers_lock:
                if self._closed:
                    reader.close()
                else:
                    self._idle_readers.append(reader)

    def _connect(self) -> apsw.Connection:
        db = apsw.Connection(self._path, apsw.SQLITE_OPEN_READWRITE)
        db.set_busy_timeout(_BUSY_TIMEOUT_MS)
        if self._vectors:
            with importing("sqlite_vec"):
                import sqlite_vec

            db.enable_load_extension(True)
            db.load_extension(sqlite_vec.loadable_path())
            db.enable_load_extension(False)
        return db


@contextmanager
def _as_store_error() -> Iterator[None]:
    try:
        yield
    except apsw.Error as error:
        damaged = isinstance(error, apsw.CorruptError | apsw.NotADBError)
        raise (DamagedStoreError if damaged else StoreError)(str(error)) from None


def _use_wal(db: apsw.Connection) -> None:
    """Switch to a write-ahead log, so that a commit survives a crash without waiting for the disk."""
    for _ in range(_BUSY_TIMEOUT_MS // 10):
        # If two make this change at once, one is refused without the usual wait.
        with suppress(apsw.BusyError):
            db.pragma("journal_mode", "wal")
            break
        time.sleep(0.01)
    db.pragma("synchronous", "normal")


def _stop_if_cancelled() -> bool:
    trio.from_thread.check_cancelled()
    return False


@_as_store_error()
def _transact(db: apsw.Connection, begin: str, work: Callable[[apsw.Connection], T]) -> T:
    try:
        db.execute(begin)
        db.set_progress_handler(_stop_if_cancelled, 20_000)
        try:
            result = work(db)
        finally:
            db.set_progress_handler(None)
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")
    return result
