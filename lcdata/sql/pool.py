"""Connections that runs share, and the stopping of their queries.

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
from lcdata.sql.values import plain

Row = dict[str, Any]

SIZE = 10
_PATIENCE = 5  # seconds that a database gets to stop a query, before its connection is cut
_ROWS_AT_ONCE = 100


class Query(Struct):
    """One query and its result."""

    text: str
    params: Sequence[Any] = ()
    # Sees each row in the query's thread, and may raise to stop it. Without it, no rows are kept.
    admit: Callable[[Row], None] | None = None
    rows: list[Row] = []
    affected: int = 0
    sent: bool = False  # from then on it may have changed data, even if it fails or is cancelled


class _Attempt:
    """A query on one connection. The thread only appends rows and sets flags, which the loop reads."""

    def __init__(self, query: Query, connection: Connection, address: Address) -> None:
        self._query, self._connection, self._address = query, connection, address
        self._token = trio.lowlevel.current_trio_token()
        self._news, self._done = trio.Event(), trio.Event()
        self._stopping = self._announced = False
        self.begun = self.clean = False
        self.error: Exception | None = None

    async def follow(self, emit: Callable[[Row], None], stops: trio.CapacityLimiter) -> None:
        rows, sent = self._query.rows, 0
        await trio.lowlevel.checkpoint_if_cancelled()
        trio.lowlevel.start_thread_soon(self._work, lambda _: self._token.run_sync_soon(self._finish))
        try:
            while not self._stopping and (sent < len(rows) or not self._done.is_set()):
                if sent == len(rows):
                    await self._news.wait()
                    self._news, self._announced = trio.Event(), False
                else:
                    await trio.lowlevel.checkpoint()
                for row in rows[sent : sent + _ROWS_AT_ONCE]:
                    emit(row)
                    sent += 1
        finally:
            if not self._done.is_set():
                with trio.CancelScope(shield=True):
                    await self._stop(stops)

    async def _stop(self, stops: trio.CapacityLimiter) -> None:
        self._stopping = True
        with trio.move_on_after(_PATIENCE):
            pause = 0.02
            while not self._done.is_set():  # an interruption that comes before the query is lost
                with suppress(Exception):
                    await trio.to_thread.run_sync(self._connection.interrupt, limiter=stops)
                with trio.move_on_after(pause):
                    await self._done.wait()
                pause *= 1.5
        if not self._done.is_set():
            with suppress(OSError):
                self._connection.sever()
            await self._done.wait()
        self.clean = False

    def _finish(self) -> None:
        self._done.set()
        self._news.set()

    def _work(self) -> None:
        query, connection = self._query, self._connection
        try:
            connection.begin()
            self.begun = True
            sql, values = bind(query.text, self._address.driver, query.params)
            if not self._stopping:
                query.sent = True
                query.affected = connection.execute(sql, values, self._take)
        except Exception as error:
            self.error = self.error or error
        with suppress(Exception):
            self.clean = self.begun and not self._stopping and connection.reset()

    def _take(self, names: Sequence[str], values: Sequence[Any]) -> None:
        # Rows are dropped, not refused, so that the driver reads on until the database says it has stopped.
        if self._stopping or self._query.admit is None:
            return
        try:
            row = dict(zip(names, map(plain, values), strict=True))
            self._query.admit(row)
            self._query.rows.append(row)
        except Exception as error:
            self.error, self._stopping = error, True
        if not self._announced:
            self._announced = True
            self._token.run_sync_soon(lambda: self._news.set())


class Pool:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._mask = Mask(passwords_in(address.target))
        self._idle: list[Connection] = []
        self._closed = False
        self._turns = trio.CapacityLimiter(SIZE)
        # Threads of its own, so that a cancel never waits behind other work.
        self._connects, self._stops = trio.CapacityLimiter(SIZE), trio.CapacityLimiter(SIZE)

    async def run(self, query: Query, emit: Callable[[Row], None] = lambda row: None) -> None:
        async with self._turns:
            while True:
                reused = bool(self._idle)
                connection = self._idle.pop() if reused else await self._connect()
                attempt = _Attempt(query, connection, self._address)
                try:
                    await attempt.follow(emit, self._stops)
                finally:
                    if attempt.clean and not self._closed:
                        self._idle.append(connection)
                    else:
                        await self._close(connection)
                if attempt.error is None:
                    return
                if attempt.begun or not reused:
                    raise self._explained(attempt.error)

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
            # No driver can be stopped here. One that is left behind has sent no query, and closes as garbage.
            return await trio.to_thread.run_sync(connect, limiter=self._connects, abandon_on_cancel=True)
        except Exception as error:
            failure = self._explained(error)
        raise failure  # outside the handler, so that the driver's own error is not attached to it

    async def _close(self, connection: Connection) -> None:
        with trio.CancelScope(shield=True), suppress(Exception):
            await trio.to_thread.run_sync(connection.close, limiter=self._stops)

    def _explained(self, error: Exception) -> StepError:
        if not isinstance(error, StepError):
            error = StepError(f"{self._address.driver}: {error}", "database")
        message = " ".join(self._mask.text(str(error)).split())[:2000]
        return StepError(message, error.code, transient=error.transient)
