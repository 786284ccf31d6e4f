"""The interface that each database driver gives the pool."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

RowCallback = Callable[[Sequence[str], Sequence[Any]], None]  # gets the columns' names and one row

CONNECT_TIMEOUT = 10
INTERRUPT_TIMEOUT = 2


class Connection(Protocol):
    """A session, built from an `Address`. Every method but `disconnect` may block, and runs in a thread.

    A driver's StepError is `transient` if its cause may pass; the pool decides whether a retry is safe.
    """

    def begin(self) -> None:
        """Prepare the session for one query. Raises if the connection has gone stale."""

    def execute(self, sql: str, values: list[Any], on_row: RowCallback) -> int:
        """Pass each row to `on_row` as it arrives, and return how many rows were changed."""

    def reset(self) -> bool:
        """Undo what the query did to the session. False means that the connection cannot be used again."""

    def interrupt(self) -> None:
        """Ask the database to stop the query that another thread is running. It is lost if none has begun."""

    def disconnect(self) -> None:
        """Make the query's thread return even if the database does not respond."""

    def close(self) -> None: ...
