"""The statements that join the journal's runs to a cluster's history and queue.

A durable run has no claim and no job: its row in the journal says who has it, and when it is due.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple

from lcdata.errors import BusyError, ConflictError
from lcdata.store import Connection, StoredRun
from lcdata.store.runs import COLUMNS

_IS_ACTIVE = "(owner <> '' OR due <= ?)"  # it is running or queued
_INSERT = f"INSERT INTO runs ({COLUMNS}, summarized) SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?"
# A run whose end was stored just before a crash is replayed to that end, and must not seem to run again.
_PUT = f"""WITH owned AS (SELECT FROM durable_runs WHERE id = ? AND owner = ? FOR SHARE)
{_INSERT} FROM owned ON CONFLICT (id) DO UPDATE SET
    position = excluded.position, status = excluded.status, ended = excluded.ended,
    record = excluded.record, summary = excluded.summary, summarized = excluded.summarized
WHERE runs.ended = 0 OR excluded.ended = 1"""


class _Kind(msgspec.Struct):
    durable: bool = False


def is_durable(stored: StoredRun) -> bool:
    return msgspec.json.decode(stored.record, type=_Kind).durable


def accept(db: Connection, stored: StoredRun, now: float, max_runs: int) -> None:
    """Put a new run in history. Raises ConflictError for a used id, and BusyError past `max_runs`."""
    insert = f"{_INSERT} ON CONFLICT DO NOTHING RETURNING 1"
    if not db.execute(insert, [*astuple(stored), stored.status]).fetchall():
        raise ConflictError(f'the run id "{stored.id}" is already in use')
    [(jobs,)] = db.execute("SELECT count(*) FROM claims WHERE ticket <> ''").fetchall()
    if (count := jobs + sum(load(db, now))) >= max_runs:
        raise BusyError(
            f"{count} runs are going or waiting in the cluster (max_queued_runs); try again shortly"
        )


def put_statement(stored: StoredRun, owner: str) -> tuple[str, list[Any]]:
    """Return the statement that writes a run to history, unless another process has taken it over."""
    return _PUT, [stored.id, owner, *astuple(stored), stored.status]


def load(db: Connection, now: float) -> tuple[int, int]:
    """Return how many durable runs are running, and how many are queued."""
    query = f"SELECT count(*) FILTER (WHERE owner <> ''), count(*) FROM durable_runs WHERE {_IS_ACTIVE}"
    [(running, total)] = db.execute(query, [now]).fetchall()
    return running, total - running


def active_among(db: Connection, ids: Sequence[str], now: float) -> set[str]:
    query = f"SELECT id FROM durable_runs WHERE id = ANY(?) AND {_IS_ACTIVE}"
    return {id for (id,) in db.execute(query, [list(ids), now])}
