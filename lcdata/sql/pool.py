"""A pool of connections that runs share, with cancellation of their queries.

A query has a connection and a thread to itself, and `run` does not return while that thread lives.
A connection goes back to the pool only if it was reset and never interrupted, since an interruption that
arrives late would hit the next query.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import trio
from msgspec import Struct

from lcdata._core.imports import importing
from lcdata._core.masking import Mask
from lcdata.config.credentials import passwords_in
from lcdata.errors import StepError, missing_extra
from lcdata.sql.addresses import Address
from lcdata.sql.connection import Connection
from lcdata.sql.placeholders import bind
from lcdata.sql.values import to_json_value

Row = dict[str, Any]

SIZE = 10
CANCEL_TIMEOUT = 5  # seconds that a database gets to stop a query, before it is disconnected
_ROWS_PER_CHECKPOINT = 100


class Query(Struct):
    """One query and its result."""

    text: str
    params: Sequence[Any] = ()
    # Is called with each row in the query's thread, and may raise to stop it. Without it, no rows are kept.
    check_row: Callable[[Row], None] | None = None
    rows: list[Row] = []
    affected: int = 0
    sent: bool = False  # from then on it may have changed data, even if it fails or is cancelled


class _Attempt:
    """A query on one connection. The thread only appends rows and sets flags, which the loop reads."""

    def __init__(self, query: Query, connection: Connection, address: Address) -> None:
        self._query, self._connection, self._address = query, connection, address
        self._token = trio.lowlevel.current_trio_token()
        self._wakeup, self._done = trio.Event(), trio.Event()
        self._stopping = self._wakeup_pending = False
        self.begun = self.reusable = False
        self.error: Exception | None = None

    async def run(self, emit: Callable[[Row], None], stop_slots: trio.CapacityLimiter) -> None:
        rows, sent = self._query.rows, 0
        await trio.lowlevel.checkpoint_if_cancelled()
        trio.lowlevel.start_thread_soon(self._execute, lambda _: self._token.run_sync_soon(self._finish))
        try:
            while not self._stopping and (sent < len(rows) or not self._done.is_set()):
                if sent == len(rows):
                    await self._wakeup.wait()
                    self._wakeup, self._wakeup_pending = trio.Event(), False
                else:
                    await trio.lowlevel.checkpoint()
                for row in rows[sent : sent + _ROWS_PER_CHECKPOINT]:
                    emit(row)
                    sent += 1
        finally:
            if not self._done.is_set():
                with trio.CancelScope(shield=True):
                    await self._stop(stop_slots)

    async def _stop(self, stop_slots: trio.CapacityLimiter) -> None:
        self._stopping = True
        with trio.move_on_after(CANCEL_TIMEOUT):
            pause = 0.02
            while not self._done.is_set():  # an interruption that comes before the query is lost
                with suppress(Exception):
                    await trio.to_thread.run_sync(self._connection.interrupt, limiter=stop_slots)
                with trio.move_on_after(pause):
                    await self._done.wait()
                pause *= 1.5
        if not self._done.is_set():
            with suppress(OSError):
                self._connection.disconnect()
            await self._done.wait()
        self.reusable = False

    def _finish(self) -> None:
        self._done.set()
        self._wakeup.set()

    def _execute(self) -> None:
        query, connection = self._query, self._connection
        try:
            connection.begin()
            self.begun = True
            sql, values = bind(query.text, self._address.driver, query.params)
            if not self._stopping:
                query.sent = True
                query.affected = connection.execute(sql, values, self._on_row)
        except Exception as error:
            self.error = self.error or error
        with suppress(Exception):
            self.reusable = self.begun and not self._stopping and connection.reset()

    def _on_row(self, names: Sequence[str], values: Sequence[Any]) -> None:
        # Rows are dropped, not refused, so that the driver reads on until the database says it has stopped.
        if self._stopping or self._query.check_row is None:
            return
        try:
            row = dict(zip(names, map(to_json_value, values), strict=True))
            self._query.check_row(row)
            self._query.rows.append(row)
        except Exception as error:
            self.error, self._stopping = error, True
        if not self._wakeup_pending:
            self._wakeup_pending = True
            self._token.run_sync_soon(lambda: self._wakeup.set())


class Pool:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._mask = Mask(passwords_in(address.target))
        self._idle: list[Connection] = []
        self._closed = False
        self._query_slots = trio.CapacityLimiter(SIZE)
        # Separate thread limiters, so that a cancel never waits behind other work.
        self._connect_slots, self._stop_slots = trio.CapacityLimiter(SIZE), trio.CapacityLimiter(SIZE)

    async def run(self, query: Query, emit: Callable[[Row], None] = lambda row: None) -> None:
        async with self._query_slots:
            while True:
                reused = bool(self._idle)
                connection = self._idle.pop() if reused else await self._connect()
                attempt = _Attempt(query, connection, self._address)
                try:
                    await attempt.run(emit, self._stop_slots)
                finally:
                    if attempt.reusable and not self._closed:
                        self._idle.append(connection)
                    else:
                        await self._close(connection)
                if attempt.error is None:
                    return
                if attempt.begun or not reused:
                    raise self._as_step_error(attempt.error)

    async def aclose(self) -> None:
        self._closed = True
        while self._idle:
            await self._close(self._idle.pop())

    async def _connect(self) -> Connection:
        driver = self._address.driver

        def connect() -> Connection:
            try:
                with importing(name := f"{__package__}.{driver}"):
                    module = import_module(name)
            except ImportError as error:
                raise missing_extra(driver, f"A {driver} connection") from error
            connection: Connection = module.Session(self._address)
            return connection

        try:
            # No driver can be stopped here. An abandoned one has sent no query, and is garbage collected.
            return await trio.to_thread.run_sync(connect, limiter=self._connect_slots, abandon_on_cancel=True)
        except Exception as error:
            failure = self._as_step_error(error)
        raise failure  # outside the handler, so that the driver's own error is not attached to it

    async def _close(self, connection: Connection) -> None:
        with trio.CancelScope(shield=True), suppress(Exception):
            await trio.to_thread.run_sync(connection.close, limiter=self._stop_slots)

    def _as_step_error(self, error: Exception) -> StepError:
        if not isinstance(error, StepError):
            error = StepError(f"{self._address.driver}: {error}", "database")
        message = " ".join(self._mask.text(str(error)).split())[:2000]
        return StepError(message, error.code, transient=error.transient)
