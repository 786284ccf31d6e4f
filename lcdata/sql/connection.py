"""What the pool asks of a driver."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

Take = Callable[[Sequence[str], Sequence[Any]], None]  # gets the columns' names and one row

CONNECT_SECONDS = 10
INTERRUPT_SECONDS = 2


class Connection(Protocol):
    """Made from an `Address`. Every method but `sever` may block, and is called in a thread.

    A `StepError` from a driver is `transient` if its cause may pass; the pool decides if a retry is safe.
    """

    def begin(self) -> None:
        """Prepare the session for one query. Raises if the connection has gone stale."""

    def execute(self, sql: str, values: list[Any], take: Take) -> int:
        """Hands over each row as it arrives, and returns how many rows were changed."""

    def reset(self) -> bool:
        """Undo what the query did to the session. False means that the connection cannot be used again."""

    def interrupt(self) -> None:
        """Ask the database to stop whatever another thread is running. Lost if nothing runs yet."""

    def sever(self) -> None:
        """Make that thread return without the database's help."""

    def close(self) -> None: ...
