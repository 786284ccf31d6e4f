"""The interface that the store's back ends share.

SQL is written once, in the dialect that both accept, with `?` for a value and SQLite's names for types.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, Protocol, TypeVar

from lcdata.errors import StoreError

T = TypeVar("T")
# Entry n holds the statements that take a format from version n to n + 1. Released entries never change.
Migrations = Sequence[Sequence[str]]
LIKE = "LIKE ? ESCAPE '!'"  # its value comes from `containing`
_VALUES_PER_STATEMENT = 1000


class DamagedStoreError(StoreError):
    """The database has found that its own files are corrupt."""


class Connection(Protocol):
    """A connection inside a transaction. A result can be iterated, and has `fetchone` and `fetchall`."""

    def execute(self, statement: str, values: Sequence[Any] = (), /) -> Any: ...

    def executemany(self, statement: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Database(Protocol):
    """A back end of the store. Each `work` runs in a thread, and a database error raises StoreError."""

    is_postgres: bool

    async def read(self, work: Callable[[Connection], T]) -> T:
        """Run `work` on one snapshot. It neither waits for a writer nor keeps one waiting."""

    async def write(self, work: Callable[[Connection], T], exclusive: bool = True) -> T:
        """Run `work` in one transaction. A format's `exclusive` writers run one at a time."""

    async def execute(self, statement: str, values: Sequence[Any]) -> Any:
        """Commit one statement, and return its first row or None. If it is cancelled, it may still commit."""

    async def sync(self) -> None:
        """Return once all that was committed would survive a power cut."""

    def try_lock(self, shared: bool) -> bool:
        """Lock the store until it is closed. Returns False if another process holds the lock. Blocks."""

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


def param_list(values: Sized) -> str:
    return ", ".join("?" * len(values))


def containing(text: str) -> str:
    """Return the value with which `LIKE` matches whatever holds the text."""
    return "%" + re.sub(r"[%_!]", r"!\g<0>", text) + "%"


def chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Split `values` into parts that each fit one statement."""
    return (values[at : at + _VALUES_PER_STATEMENT] for at in range(0, len(values), _VALUES_PER_STATEMENT))


def redact_url(address: str) -> str:
    """Return a URL without its user, password and options. A path is returned as it is."""
    return re.sub(r"(?<=://).*@|\?.*", "", address) if "://" in address else address
