"""The tables of durable runs, and the statements that change them. Several processes may share them.

A run has an `owner` while a process executes it. `due` is when any process should take it: the end of the
owner's lease, or of a suspension. `record` is the masked record as of the last suspension or the end, and
`reported` says whether history has that. An ended run's `record` is empty if history had it first. The other
blobs are sealed. Times are seconds since the epoch.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from lcdata.config.settings import is_postgres
from lcdata.errors import ConflictError, StoreError
from lcdata.store import journal_clips
from lcdata.store.database import Connection, chunks, param_list

FORMAT = "journal"
IS_OPEN = "answer IS NULL AND reason IN ('wait', 'approval', 'in_doubt')"  # a person can answer the wait
MIGRATIONS = [
    [
        """CREATE TABLE durable_runs (
            id TEXT PRIMARY KEY, client TEXT NOT NULL, node TEXT NOT NULL, env TEXT NOT NULL,
            started_at TEXT NOT NULL, owner TEXT NOT NULL, due REAL, ended_at REAL, reported INTEGER NOT NULL,
            cancelled INTEGER NOT NULL DEFAULT 0, unreadable INTEGER NOT NULL DEFAULT 0, nodes TEXT NOT NULL,
            header BLOB NOT NULL, record BLOB NOT NULL
        )""",
        "CREATE INDEX durable_runs_by_due ON durable_runs (due) WHERE due IS NOT NULL",
        "CREATE INDEX durable_runs_by_owner ON durable_runs (owner) WHERE owner <> ''",
        "CREATE INDEX durable_runs_by_end ON durable_runs (ended_at) WHERE ended_at IS NOT NULL",
        "CREATE INDEX durable_runs_by_nodes ON durable_runs (nodes)",
        "CREATE INDEX durable_runs_to_report ON durable_runs (id) WHERE reported = 0",
        """CREATE TABLE journal (
            run_id TEXT NOT NULL, number INTEGER NOT NULL, batch BLOB NOT NULL, PRIMARY KEY (run_id, number)
        )""",
        """CREATE TABLE waits (
            run_id TEXT NOT NULL, id TEXT NOT NULL, reason TEXT NOT NULL, since REAL NOT NULL,
            waiting BLOB NOT NULL, answer BLOB, PRIMARY KEY (run_id, id)
        )""",
        """CREATE INDEX waits_open ON waits (since, run_id, id)
            WHERE answer IS NULL AND reason IN ('wait', 'approval', 'in_doubt')""",
        """CREATE TABLE approvers (
            run_id TEXT NOT NULL, wait_id TEXT NOT NULL, client TEXT NOT NULL,
            PRIMARY KEY (run_id, wait_id, client)
        )""",
        """CREATE TABLE node_snapshots (
            digest TEXT PRIMARY KEY, used_at REAL NOT NULL, snapshot BLOB NOT NULL
        )""",
        *journal_clips.TABLES,
    ]
]


class UnreadableError(StoreError):
    """The journal was written under another key, or is damaged."""


class DurableRow(NamedTuple):
    id: str
    client: str
    node: str
    env: str
    started_at: str
    owner: str
    due: float | None
    ended_at: float | None
    reported: int
    nodes: str  # the digest of its snapshot
    header: bytes
    record: bytes
    cancelled: int = 0  # a cancel has been asked for, which whoever has the run carries out

    def is_at_rest(self, now: float) -> bool:
        """Whether the run has ended, or is suspended with nothing to do yet."""
        return not self.owner and (self.due is None or self.due > now)


class WaitRow(NamedTuple):
    id: str
    waiting: bytes  # masked, and not sealed
    answer: bytes | None


_PRUNED_AT_ONCE = 200
# `create` marks a snapshot as used if the mark is older than this, and `prune` spares it for twice as long.
# So the two never miss each other, and yet runs of one node do not queue for its snapshot's row.
_SNAPSHOT_MARK_SECONDS = 3600
_COLUMNS = ", ".join(DurableRow._fields)
_IS_OWNER = "EXISTS (SELECT 1 FROM durable_runs WHERE id = ? AND owner = ?)"
# Its values are now, and the time by which an owner's lease must have run out.
_IS_DUE = "due <= ? AND (owner = '' OR due <= ?)"
_GIVE_UP = """UPDATE durable_runs SET owner = '', record = ?, reported = ?, unreadable = ?,
    due = CASE WHEN cancelled = 1 THEN 0.0 ELSE CAST(? AS DOUBLE PRECISION) END WHERE id = ? AND owner = ?"""


def journal_path(store_path: str) -> str:
    """In SQLite the journal has a file of its own, so that no other writer delays a step."""
    return store_path if is_postgres(store_path) else f"{store_path}-durable"


def create(db: Connection, row: DurableRow, snapshot: bytes) -> None:
    """Raises ConflictError if a run that has not ended has the id."""
    delete(db, [row.id])
    insert = (
        f"INSERT INTO durable_runs ({_COLUMNS}) VALUES ({param_list(row)}) ON CONFLICT DO NOTHING RETURNING 1"
    )
    if not db.execute(insert, row).fetchall():
        raise ConflictError(f'the run id "{row.id}" is already in use')
    now, marked = time.time(), "SELECT 1 FROM node_snapshots WHERE digest = ? AND used_at > ?"
    if not db.execute(marked, [row.nodes, now - _SNAPSHOT_MARK_SECONDS]).fetchall():
        upsert = "INSERT INTO node_snapshots VALUES (?, ?, ?) ON CONFLICT (digest) DO UPDATE SET used_at = ?"
        db.execute(upsert, [row.nodes, now, snapshot, now])


def find(db: Connection, id: str) -> DurableRow | None:
    rows = db.execute(f"SELECT {_COLUMNS} FROM durable_runs WHERE id = ?", [id]).fetchall()
    return DurableRow(*rows[0]) if rows else None


def append(db: Connection, id: str, owner: str, number: int, batch: bytes) -> bool:
    """Return False unless the run is still the owner's. The same call may be made again."""
    insert = f"INSERT INTO journal SELECT ?, ?, ? WHERE {_IS_OWNER} ON CONFLICT DO NOTHING RETURNING 1"
    if db.execute(insert, [id, number, batch, id, owner]).fetchall():
        return True
    same = f"SELECT 1 FROM journal WHERE run_id = ? AND number = ? AND batch = ? AND {_IS_OWNER}"
    return bool(db.execute(same, [id, number, batch, id, owner]).fetchall())


def batches(db: Connection, id: str, first: int = 0) -> list[bytes]:
    query = "SELECT batch FROM journal WHERE run_id = ? AND number >= ? ORDER BY number"
    return [batch for (batch,) in db.execute(query, [id, first])]


def snapshot(db: Connection, digest: str) -> bytes:
    rows = db.execute("SELECT snapshot FROM node_snapshots WHERE digest = ?", [digest]).fetchall()
    return rows[0][0] if rows else b""


def open_wait(
    db: Connection,
    id: str,
    wait_id: str,
    reason: str,
    now: float,
    waiting: bytes,
    approvers: Sequence[str] = (),
) -> None:
    insert = "INSERT INTO waits VALUES (?, ?, ?, ?, ?, NULL) ON CONFLICT DO NOTHING"
    db.execute(insert, [id, wait_id, reason, now, waiting])
    for client in approvers:
        db.execute("INSERT INTO approvers VALUES (?, ?, ?) ON CONFLICT DO NOTHING", [id, wait_id, client])


def close_wait(db: Connection, id: str, wait_id: str) -> None:
    db.execute("DELETE FROM waits WHERE run_id = ? AND id = ?", [id, wait_id])


def waits(db: Connection, id: str) -> list[WaitRow]:
    query = "SELECT id, waiting, answer FROM waits WHERE run_id = ? ORDER BY since, id"
    return [WaitRow(*row) for row in db.execute(query, [id])]


def answer(db: Connection, id: str, wait_id: str, sealed: bytes, now: float) -> bool:
    """Store the wait's first answer, and make a suspended run due. Returns False for any later answer."""
    _lock(db, id)
    update = "UPDATE waits SET answer = ? WHERE run_id = ? AND id = ? AND answer IS NULL RETURNING 1"
    if not db.execute(update, [sealed, id, wait_id]).fetchall():
        return False
    db.execute("UPDATE durable_runs SET due = ? WHERE id = ? AND owner = '' AND ended_at IS NULL", [now, id])
    return True


def answers(db: Connection, ids: Sequence[str]) -> list[tuple[str, str, bytes]]:
    """Return the run, the wait and the answer for each answer that these runs have not used yet."""
    query = "SELECT run_id, id, answer FROM waits WHERE answer IS NOT NULL AND run_id IN ({})"
    return [
        row for some in chunks(ids) for row in db.execute(query.format(param_list(some)), some).fetchall()
    ]


def request_cancel(db: Connection, id: str) -> bool:
    """Have the run cancelled by its owner, or else by the next. Returns False if it has ended."""
    update = """UPDATE durable_runs SET cancelled = 1, due = CASE WHEN owner = '' THEN 0 ELSE due END
        WHERE id = ? AND ended_at IS NULL RETURNING 1"""
    return bool(db.execute(update, [id]).fetchall())


def cancelled_runs(db: Connection, owner: str) -> list[str]:
    query = "SELECT id FROM durable_runs WHERE owner <> '' AND owner = ? AND cancelled = 1"
    return [id for (id,) in db.execute(query, [owner])]


def due_runs(db: Connection, now: float, limit: int, expired_by: float) -> list[str]:
    query = f"SELECT id FROM durable_runs WHERE {_IS_DUE} ORDER BY due LIMIT ?"
    return [id for (id,) in db.execute(query, [now, expired_by, limit])]


def next_due(db: Connection, now: float) -> float | None:
    due: float | None = db.execute("SELECT min(due) FROM durable_runs WHERE due > ?", [now]).fetchall()[0][0]
    return due


def claim(
    db: Connection, id: str, owner: str, now: float, lease: float, expired_by: float, only_if_due: bool
) -> DurableRow | None:
    """Take a run that is suspended, or whose owner's lease had run out at `expired_by`."""
    is_free = _IS_DUE if only_if_due else f"(owner = '' OR {_IS_DUE})"
    update = f"""UPDATE durable_runs SET owner = ?, due = ?
        WHERE id = ? AND ended_at IS NULL AND {is_free} RETURNING {_COLUMNS}"""
    rows = db.execute(update, [owner, now + lease, id, now, expired_by]).fetchall()
    return DurableRow(*rows[0]) if rows else None


def renew(db: Connection, owner: str, ids: Sequence[str], due: float) -> None:
    for some in chunks(ids):
        update = f"UPDATE durable_runs SET due = ? WHERE owner = ? AND id IN ({param_list(some)})"
        db.execute(update, [due, owner, *some])


def expire_leases(db: Connection, owner_prefix: str) -> None:
    """Make the runs of owners that are known to be dead due at once."""
    db.execute("UPDATE durable_runs SET due = 0 WHERE owner <> '' AND owner LIKE ?", [f"{owner_prefix}%"])


def suspend(db: Connection, id: str, owner: str, due: float | None, record: bytes, reported: bool) -> None:
    """Give the run up until `due`, or at once if an answer or a cancel has come meanwhile."""
    _lock(db, id)
    db.execute(_GIVE_UP, [record, int(reported), 0, 0 if answers(db, [id]) else due, id, owner])


def set_aside(db: Connection, id: str, owner: str, due: float, record: bytes) -> None:
    db.execute(_GIVE_UP, [record, 0, 1, due, id, owner])


def retry_unreadable(db: Connection, due_by: float) -> None:
    """Make the runs that were set aside due at once. None of them is due later than `due_by`."""
    db.execute("UPDATE durable_runs SET due = 0 WHERE due <= ? AND owner = '' AND unreadable = 1", [due_by])


def finish(db: Connection, id: str, owner: str, now: float, record: bytes, reported: bool) -> None:
    update = """UPDATE durable_runs SET owner = '', due = NULL, ended_at = ?, record = ?, reported = ?
        WHERE id = ? AND owner = ? RETURNING 1"""
    if db.execute(update, [now, record, int(reported), id, owner]).fetchall():
        db.execute("DELETE FROM waits WHERE run_id = ?", [id])
        journal_clips.release(db, id)


def unreported(db: Connection, limit: int) -> list[DurableRow]:
    query = f"SELECT {_COLUMNS} FROM durable_runs WHERE reported = 0 AND owner = '' LIMIT ?"
    return [DurableRow(*row) for row in db.execute(query, [limit])]


def mark_reported(db: Connection, records: Sequence[tuple[str, bytes]]) -> None:
    """Note that history was given these records. If a run has a newer one by now, history needs that."""
    update = """UPDATE durable_runs SET reported = CASE WHEN record = ? THEN 1 ELSE 0 END
        WHERE id = ? AND length(record) > 0"""
    for id, record in sorted(records):
        db.execute(update, [record, id])


def unended(db: Connection, ids: Sequence[str]) -> list[str]:
    query = "SELECT id FROM durable_runs WHERE ended_at IS NULL AND id IN ({})"
    return [id for some in chunks(ids) for (id,) in db.execute(query.format(param_list(some)), some)]


def delete(db: Connection, ids: Sequence[str]) -> None:
    """Delete those of the runs that have ended."""
    statement = "DELETE FROM durable_runs WHERE ended_at IS NOT NULL AND id IN ({}) RETURNING id"
    for some in chunks(ids):
        deleted = [id for (id,) in db.execute(statement.format(param_list(some)), some).fetchall()]
        for table in ("journal", "approvers") if deleted else ():
            db.execute(f"DELETE FROM {table} WHERE run_id IN ({param_list(deleted)})", deleted)


def prune(db: Connection, keep: int, before: float, now: float) -> bool:
    """Delete a batch of the runs that ended `before`, or before the last `keep`.

    Returns whether there were any. If not, the snapshots that no run needs are deleted.
    """
    cut = (
        "SELECT ended_at FROM durable_runs WHERE ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT 1 OFFSET ?"
    )
    last = max([before, *(ended_at for (ended_at,) in db.execute(cut, [keep]).fetchall())])
    query = "SELECT id FROM durable_runs WHERE ended_at <= ? ORDER BY ended_at LIMIT ?"
    if ids := [id for (id,) in db.execute(query, [last, _PRUNED_AT_ONCE]).fetchall()]:
        delete(db, ids)
        return True
    unused = "NOT EXISTS (SELECT 1 FROM durable_runs WHERE nodes = digest)"
    db.execute(
        f"DELETE FROM node_snapshots WHERE used_at < ? AND {unused}", [now - 2 * _SNAPSHOT_MARK_SECONDS]
    )
    return False


def _lock(db: Connection, id: str) -> None:
    """In PostgreSQL, keep an answer and a suspension from each missing the other."""
    db.execute("UPDATE durable_runs SET owner = owner WHERE id = ?", [id])
