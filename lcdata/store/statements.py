"""Single statements on PostgreSQL, sent from the event loop through libpq's non-blocking calls.

psycopg's own async API needs asyncio, and the way to a thread and back takes as long as a short statement.
"""

import selectors
from collections.abc import Sequence
from typing import Any

import psycopg
import trio
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGresult


class AsyncPgConnection:
    """A connection that nothing else uses. Unless a call returns, it must be closed."""

    def __init__(self, connection: psycopg.Connection) -> None:
        self._connection, self._pq, self._types = connection, connection.pgconn, Transformer(connection)
        self._prepared: dict[tuple[str, Any], bytes] = {}

    def close(self) -> None:
        self._connection.close()

    def is_open(self) -> bool:
        """The server says nothing to an idle connection, except that it is closing it."""
        with selectors.PollSelector() as selector:
            selector.register(self._pq.socket, selectors.EVENT_READ)
            return not selector.select(0)

    async def first_row(self, statement: str, values: Sequence[Any]) -> Any:
        dumped = self._types.dump_sequence(values, [PyFormat.AUTO] * len(values))
        if (key := (statement, self._types.types)) not in self._prepared:
            self._prepared[key] = b"s%d" % len(self._prepared)
            self._pq.send_prepare(self._prepared[key], statement.encode(), self._types.types)
            await self._result()
        self._pq.send_query_prepared(self._prepared[key], dumped, self._types.formats)
        self._types.set_pgresult(result := await self._result())
        return self._types.load_row(0, tuple) if result.ntuples else None

    async def _result(self) -> PGresult:
        """Once the statement is committed. A commit that fails adds a result of its own."""
        while self._pq.flush():
            await trio.lowlevel.wait_writable(self._pq.socket)
        results: list[PGresult] = []
        while True:
            while self._pq.is_busy():
                await trio.lowlevel.wait_readable(self._pq.socket)
                self._pq.consume_input()
            if (result := self._pq.get_result()) is None:
                return results[0]
            if result.status == ExecStatus.FATAL_ERROR:
                raise psycopg.DatabaseError(result.get_error_message())
            results.append(result)
