"""The table of runs: its formats, and the statements that change it.

`position` is the order in which runs ended, by which they are pruned. `summarized` is the status that a run
had when its summary was made: a process of format 1 that is still in the cluster changes a row without
changing its summary, and then the two statuses differ.
"""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from lcdata.store.database import Connection, chunks, param_list
from lcdata.store.records import StoredRun, summarized

_INDEXES = [
    "CREATE INDEX runs_by_start ON runs (started_at, id)",
    "CREATE INDEX runs_by_client ON runs (client, started_at, id, node, env)",
    "CREATE INDEX runs_by_node ON runs (node, started_at, id, client, env, status)",
    "CREATE INDEX runs_by_status ON runs (status, started_at, id, node, env)",
    "CREATE INDEX runs_by_client_status ON runs (client, status, started_at, id, node, env)",
    "CREATE INDEX runs_to_summarize ON runs (position) WHERE summarized <> status",
]
# For PostgreSQL. Each new column has a default, so that the statements of format 1 still work.
MIGRATIONS = [
    [
        """CREATE TABLE runs (
            position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, client TEXT NOT NULL, node TEXT NOT NULL,
            status TEXT NOT NULL, ended INTEGER NOT NULL, started_at TEXT NOT NULL, record BLOB NOT NULL
        )""",
        "CREATE INDEX runs_by_end ON runs (ended, position)",
        "CREATE INDEX runs_by_start ON runs (started_at)",
    ],
    [
        """ALTER TABLE runs ADD env TEXT NOT NULL DEFAULT '', ADD summary BLOB NOT NULL DEFAULT '',
            ADD summarized TEXT NOT NULL DEFAULT ''""",
        "DROP INDEX runs_by_start",
        *_INDEXES,
    ],
]
# For SQLite's history file, which format 1 did not have. The record comes last, because SQLite reads through
# a long value to reach any column after it.
FILE_MIGRATIONS = [
    [],
    [
        """CREATE TABLE runs (
            position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, client TEXT NOT NULL, node TEXT NOT NULL,
            status TEXT NOT NULL, ended INTEGER NOT NULL, started_at TEXT NOT NULL, env TEXT NOT NULL,
            summarized TEXT NOT NULL, summary BLOB NOT NULL, record BLOB NOT NULL
        )""",
        "CREATE INDEX runs_by_end ON runs (ended, position)",
        *_INDEXES,
    ],
]
COLUMNS = ", ".join(StoredRun.__struct_fields__)
_SIZE = "length(record) + length(summary)"
_BATCH_ROWS, _BATCH_BYTES = 500, 32_000_000
_INTERRUPTED = {"status": "failed", "error": "the server stopped during the run", "error_code": "interrupted"}

logger = logging.getLogger("lcdata")


class Usage(NamedTuple):
    """A number of ended runs, and their size."""

    runs: int
    size: int

    def minus(self, other: "Usage") -> "Usage":
        return Usage(self.runs - other.runs, self.size - other.size)

    def plus(self, other: "Usage") -> "Usage":
        return Usage(self.runs + other.runs, self.size + other.size)


class _Kind(msgspec.Struct):
    durable: bool = False


def put(db: Connection, batch: list[StoredRun]) -> Usage:
    """Write each run as a new row in the place of its old one. Return by how much the ended runs grew."""
    growth = Usage(0, 0)
    delete = f"DELETE FROM runs WHERE id = ? RETURNING ended, {_SIZE}"
    insert = f"INSERT INTO runs ({COLUMNS}, summarized) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    for stored in batch:
        for ended, size in db.execute(delete, [stored.id]).fetchall():
            if ended == 1:
                growth = growth.minus(Usage(1, size))
        db.execute(insert, [*astuple(stored), stored.status])
        if stored.ended:
            growth = growth.plus(Usage(1, len(stored.record) + len(stored.summary)))
    return growth


def merge(db: Connection, batch: list[StoredRun]) -> None:
    """Write runs from the journal, which may be behind. An ended run stays, unless it is an earlier one."""
    delete = "DELETE FROM runs WHERE id = ? AND (started_at < ? OR (ended = 0 AND ? <> 'pending'))"
    insert = (
        f"INSERT INTO runs ({COLUMNS}, summarized) VALUES ({param_list(range(10))}) ON CONFLICT DO NOTHING"
    )
    for stored in batch:
        db.execute(delete, [stored.id, stored.started_at, stored.status])
        db.execute(insert, [*astuple(stored), stored.status])


def find(db: Connection, id: str) -> StoredRun | None:
    """Return the run as it is stored. Its summary may be out of date, and its record may be damaged."""
    row = db.execute(f"SELECT {COLUMNS} FROM runs WHERE id = ?", [id]).fetchone()
    return StoredRun(*row) if row else None


def total_usage(db: Connection) -> Usage:
    query = f"SELECT count(*), coalesce(sum({_SIZE}), 0) FROM runs WHERE ended = 1"
    [(runs, size)] = db.execute(query).fetchall()
    return Usage(runs, int(size))


def find_prune_point(db: Connection, wanted: Usage) -> tuple[int, Usage]:
    """Find the fewest of the oldest runs that make up `wanted`. Return their last position and usage."""
    position, found = -1, Usage(0, 0)
    query = f"SELECT position, {_SIZE} FROM runs WHERE ended = 1 AND position > ? ORDER BY position LIMIT ?"
    while found.runs < wanted.runs or found.size < wanted.size:
        count = min(max(wanted.runs - found.runs, found.runs, 1), _BATCH_ROWS)
        if not (rows := db.execute(query, [position, count]).fetchall()):
            break
        for at, size in rows:
            if found.runs < wanted.runs or found.size < wanted.size:
                position, found = at, found.plus(Usage(1, size))
    return position, found


def delete_through(db: Connection, position: int) -> None:
    db.execute("DELETE FROM runs WHERE ended = 1 AND position <= ?", [position])


def delete(db: Connection, ids: Sequence[str]) -> None:
    for some in chunks(ids):
        db.execute(f"DELETE FROM runs WHERE id IN ({param_list(some)})", some)


def prune(db: Connection, size: int) -> None:
    """Keep the `size` runs that ended last."""
    cut = "SELECT position FROM runs WHERE ended = 1 ORDER BY position DESC LIMIT 1 OFFSET ?"
    db.execute(f"DELETE FROM runs WHERE ended = 1 AND position <= ({cut})", [size])


def summarize_batch(db: Connection) -> bool:
    """Make a batch of the summaries that are missing or out of date. Return whether there were any."""
    query = f"SELECT id FROM runs WHERE summarized <> status ORDER BY position LIMIT {_BATCH_ROWS}"
    update = "UPDATE runs SET env = ?, summary = ?, summarized = status WHERE id = ? AND status = ?"
    ids, size = db.execute(query).fetchall(), 0
    for (id,) in ids:
        if size < _BATCH_BYTES and (stored := find(db, id)):
            stored, size = summarized(stored), size + len(stored.record)
            db.execute(update, [stored.env, stored.summary, id, stored.status])
    return bool(ids)


def recover(db: Connection, extra_condition: str = "") -> None:
    """Mark the active runs as `interrupted`, except durable ones. `extra_condition` narrows the SQL."""
    update = """UPDATE runs SET status = 'failed', summarized = 'failed', ended = 1,
        record = ?, env = ?, summary = ? WHERE id = ? AND ended = 0"""
    active = (
        "SELECT id FROM runs WHERE status IN ('pending', 'running') AND ended + 0 = 0"  # by the status index
    )
    for (id,) in db.execute(f"{active} {extra_condition}").fetchall():
        if (stored := find(db, id)) is None:
            continue
        try:
            if msgspec.json.decode(stored.record, type=_Kind).durable:
                continue
            stored = replace(stored, record=_interrupted(stored.record))
        except (msgspec.MsgspecError, ValueError, TypeError, KeyError, RecursionError):
            log_damaged(id)
        stored = summarized(replace(stored, status="failed"))
        db.execute(update, [stored.record, stored.env, stored.summary, id])


def log_damaged(id: str) -> None:
    logger.warning("a run's record in history is damaged, and is skipped", extra={"fields": {"run_id": id}})


def _interrupted(encoded: bytes) -> bytes:
    record: dict[str, Any] = msgspec.json.decode(encoded) | _INTERRUPTED | {"ended_at": datetime.now(UTC)}
    if "cost" in record:
        record["cost"] = None  # the run may have spent more after this was stored
    record["steps"] = [s | _INTERRUPTED if s["status"] == "running" else s for s in record["steps"]]
    return msgspec.json.encode(record)
