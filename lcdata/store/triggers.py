"""The tables of triggers: when each fired, when a schedule is due, and which deliveries have come.

They are in the journal's database, so that one transaction changes them and stores the run. Times are seconds
since the epoch.
"""

from contextlib import aclosing
from typing import NamedTuple

import trio

from lcdata.config.settings import is_postgres
from lcdata.store.database import Connection, format_version
from lcdata.store.journal import journal_path
from lcdata.store.opening import open_database

FORMAT = "triggers"
MIGRATIONS = [
    [
        """CREATE TABLE trigger_states (
            node TEXT NOT NULL, id TEXT NOT NULL, due REAL, fired_at REAL, run_id TEXT, skipped TEXT,
            PRIMARY KEY (node, id)
        )""",
        """CREATE TABLE webhook_deliveries (
            node TEXT NOT NULL, id TEXT NOT NULL, run_id TEXT NOT NULL, received_at REAL NOT NULL,
            PRIMARY KEY (node, id)
        )""",
        "CREATE INDEX webhook_deliveries_by_time ON webhook_deliveries (received_at)",
    ]
]
DELIVERY_SECONDS = 7 * 86400  # for how long a delivery is known


class TriggerKey(NamedTuple):
    node: str
    id: str


class TriggerState(NamedTuple):
    due: float | None = None  # a schedule's next firing, while a server has the schedule
    fired_at: float | None = None
    run_id: str | None = None  # of that firing
    skipped: str | None = None  # why a firing since then started nothing


States = dict[TriggerKey, TriggerState]


async def migrate(store_path: str) -> None:
    await (await open_database(journal_path(store_path), FORMAT, MIGRATIONS)).aclose()


async def read_states(store_path: str) -> States:
    """Return the states to a process that is no server. Where no trigger was served, there are none."""

    def read(db: Connection) -> States:
        return states(db) if format_version(db, FORMAT, len(MIGRATIONS)) else {}

    path = journal_path(store_path)
    if not is_postgres(path) and not await trio.Path(path).exists():
        return {}
    async with aclosing(await open_database(path, FORMAT, None)) as database:
        return await database.read(read)


def states(db: Connection) -> States:
    rows = db.execute("SELECT node, id, due, fired_at, run_id, skipped FROM trigger_states")
    return {TriggerKey(*row[:2]): TriggerState(*row[2:]) for row in rows}


def note_firing(db: Connection, key: TriggerKey, now: float, run_id: str) -> None:
    upsert = """INSERT INTO trigger_states (node, id, fired_at, run_id) VALUES (?, ?, ?, ?)
        ON CONFLICT (node, id)
        DO UPDATE SET fired_at = excluded.fired_at, run_id = excluded.run_id, skipped = NULL"""
    db.execute(upsert, [*key, now, run_id])


def enable(db: Connection, key: TriggerKey, due: float) -> None:
    """Give a schedule its first firing, unless another server has."""
    upsert = """INSERT INTO trigger_states (node, id, due) VALUES (?, ?, ?)
        ON CONFLICT (node, id) DO UPDATE SET due = excluded.due WHERE trigger_states.due IS NULL"""
    db.execute(upsert, [*key, due])


def disable(db: Connection, key: TriggerKey) -> None:
    db.execute("UPDATE trigger_states SET due = NULL WHERE node = ? AND id = ?", key)


def advance(db: Connection, key: TriggerKey, due: float, following: float, skipped: str | None) -> bool:
    """Move a schedule on from `due`. Of the servers that try, only one gets True."""
    update = (
        "UPDATE trigger_states SET due = ?, skipped = ? WHERE node = ? AND id = ? AND due = ? RETURNING 1"
    )
    return bool(db.execute(update, [following, skipped, *key, due]).fetchall())


def is_unfinished(db: Connection, run_id: str | None) -> bool:
    query = "SELECT 1 FROM durable_runs WHERE id = ? AND ended_at IS NULL"
    return bool(db.execute(query, [run_id]).fetchall())


def backlog(db: Connection, now: float, limit: int) -> int:
    """Count the runs that are due and that no process has taken, up to `limit`."""
    query = "SELECT COUNT(*) FROM (SELECT 1 FROM durable_runs WHERE due <= ? LIMIT ?) AS due_runs"
    count: int = db.execute(query, [now, limit]).fetchall()[0][0]
    return count


def delivered_run(db: Connection, node: str, id: str, now: float) -> str | None:
    """Return the id of the run that a known delivery started."""
    query = "SELECT run_id FROM webhook_deliveries WHERE node = ? AND id = ? AND received_at > ?"
    rows = db.execute(query, [node, id, now - DELIVERY_SECONDS]).fetchall()
    return rows[0][0] if rows else None


def add_delivery(db: Connection, node: str, id: str, run_id: str, now: float) -> bool:
    """Return False if the delivery is known. It waits for another transaction that is adding the same."""
    upsert = """INSERT INTO webhook_deliveries VALUES (?, ?, ?, ?)
        ON CONFLICT (node, id) DO UPDATE SET run_id = excluded.run_id, received_at = excluded.received_at
        WHERE webhook_deliveries.received_at <= ? RETURNING 1"""
    return bool(db.execute(upsert, [node, id, run_id, now, now - DELIVERY_SECONDS]).fetchall())


def prune_deliveries(db: Connection, now: float) -> None:
    db.execute("DELETE FROM webhook_deliveries WHERE received_at <= ?", [now - DELIVERY_SECONDS])
