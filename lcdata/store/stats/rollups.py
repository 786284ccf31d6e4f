"""Keeps tables that are derived from a source table, in batches and off its write path.

- `NAME_changes` is a queue. Triggers append the id of each row that is written or deleted, so it also has
  the changes of an older lcdata, and a crash loses none.
- `NAME_facts` has a row for each source row, with the counts that it has added to the sums.
- `NAME_sums` has the sum of those counts for each time bucket, node and environment, once for each client
  and once for all clients.

NAME is "lcdata_" and the name of the format. Without that format's row in `formats`, all three are rebuilt.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
import trio

from lcdata._core.scopes import FaultBarrier
from lcdata.errors import StoreError
from lcdata.store.database import Connection, Database, format_version, param_list, set_format_version

Counts = dict[str, int]

VERSION = 1
BUCKET_HOURS = (1, 6, 24)
_BATCH_ROWS = 200  # few enough that a run's end hardly waits for a batch's transaction
_INTERVAL = 5.0
_SUM_KEY = "hours = ? AND scope = ? AND start = ? AND env = ? AND node = ?"

decode_counts = msgspec.json.Decoder(Counts).decode


class Fact(NamedTuple):
    id: str
    client: str
    node: str
    env: str
    started_at: str
    counts: Counts
    details: tuple[Any, ...] = ()  # the values of the source's `detail_columns`


class Source(NamedTuple):
    format: str
    table: str
    read_facts: Callable[[Connection, Sequence[str]], Iterable[Fact]]  # of those ids that the table has
    detail_columns: Sequence[str] = ()
    indexes: Sequence[str] = ()
    update_matters: str = ""  # a condition on OLD and NEW; without one, every update does

    @property
    def prefix(self) -> str:
        return f"lcdata_{self.format}"


class _Batch(NamedTuple):
    numbers: list[int]  # in the queue
    facts: list[Fact]
    last_queued: int


class Rollup:
    def __init__(self, database: Database, source: Source) -> None:
        self._database, self._source = database, source
        self._created, self._lock = False, trio.Lock()

    async def catch_up(self) -> None:
        """Apply every change that was committed before this call. Raises StoreError."""
        batch = await self._apply_batch()
        goal = batch.last_queued
        while len(batch.numbers) == _BATCH_ROWS and batch.numbers[-1] < goal:
            batch = await self._apply_batch()

    async def keep_up_forever(self) -> None:
        while True:
            await trio.sleep(_INTERVAL)
            with FaultBarrier("store"), suppress(StoreError):  # a request for the figures reports it
                await self.catch_up()

    async def _apply_batch(self) -> _Batch:
        database, source = self._database, self._source
        async with self._lock:
            if not self._created:
                await database.write(partial(_create, source, database.is_postgres))
                self._created = True
            batch = await database.read(partial(_read_batch, source))
            if batch.numbers:
                await database.write(partial(_apply, source, batch), exclusive=False)
            return batch


def scope_of(client: str | None) -> str:
    """Return the `scope` of one client's sums, or with None that of all clients'."""
    return "all" if client is None else f"client {client}"


def bucket_of(started_at: str, hours: int) -> str:
    """Return the date and first hour of the bucket that holds a stored time."""
    return f"{started_at[:11]}{int(started_at[11:13]) // hours * hours:02}"


def add_counts(total: Counts, counts: Counts, sign: int = 1) -> None:
    for key, count in counts.items():
        total[key] = total.get(key, 0) + sign * count


def _create(source: Source, is_postgres: bool, db: Connection) -> None:
    if format_version(db, source.format, VERSION) == VERSION:
        return
    name, details = source.prefix, "".join(f"{column}, " for column in source.detail_columns)
    statements = [
        *_triggers(source, is_postgres),  # first, since PostgreSQL then holds back the source's writers
        *(f"DROP TABLE IF EXISTS {name}_{table}" for table in ("changes", "facts", "sums")),
        f"CREATE TABLE {name}_changes (number INTEGER PRIMARY KEY, id TEXT NOT NULL)",
        f"""CREATE TABLE {name}_facts (
            started_at TEXT NOT NULL, id TEXT NOT NULL UNIQUE, client TEXT NOT NULL, node TEXT NOT NULL,
            env TEXT NOT NULL, {details} counts BLOB NOT NULL, PRIMARY KEY (started_at, id)
        ) WITHOUT ROWID""",
        f"""CREATE TABLE {name}_sums (
            hours INTEGER NOT NULL, scope TEXT NOT NULL, start TEXT NOT NULL, env TEXT NOT NULL,
            node TEXT NOT NULL, counts BLOB NOT NULL, PRIMARY KEY (hours, scope, start, env, node)
        ) WITHOUT ROWID""",
        *source.indexes,
        f"INSERT INTO {name}_changes (id) SELECT id FROM {source.table} ORDER BY started_at",
    ]
    for statement in statements:
        db.execute(statement)
    set_format_version(db, source.format, VERSION)


def _triggers(source: Source, is_postgres: bool) -> Iterable[str]:
    for event, row in (("insert", "NEW"), ("update", "NEW"), ("delete", "OLD")):
        name = f"{source.prefix}_on_{event}"
        enqueue = f"INSERT INTO {source.prefix}_changes (id) VALUES ({row}.id);"
        trigger = f"CREATE TRIGGER {name} AFTER {event} ON {source.table} FOR EACH ROW"
        if event == "update" and source.update_matters:
            trigger += f" WHEN ({source.update_matters})"
        if is_postgres:
            enqueue = enqueue.replace("INTO ", "INTO lcdata.")  # whatever the writer's search path
            yield f"DROP FUNCTION IF EXISTS {name} CASCADE"
            yield f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN {enqueue} RETURN NULL; END $$"""
            yield f"{trigger} EXECUTE FUNCTION {name}()"
        else:
            yield f"DROP TRIGGER IF EXISTS {name}"
            yield f"{trigger} BEGIN {enqueue} END"


def _read_batch(source: Source, db: Connection) -> _Batch:
    queue = f"{source.prefix}_changes"
    changes = dict(
        db.execute(f"SELECT number, id FROM {queue} ORDER BY number LIMIT {_BATCH_ROWS}").fetchall()
    )
    if not changes:
        return _Batch([], [], 0)
    [(last_queued,)] = db.execute(f"SELECT max(number) FROM {queue}").fetchall()
    return _Batch(list(changes), list(source.read_facts(db, list(set(changes.values())))), last_queued)


def _apply(source: Source, batch: _Batch, db: Connection) -> None:
    name = source.prefix
    # This row's lock makes the processes of a cluster take turns.
    db.execute("UPDATE formats SET version = version WHERE name = ?", [source.format])
    format_version(db, source.format, VERSION)
    # A change that has left the queue was applied by another process, perhaps from a later snapshot.
    take = f"DELETE FROM {name}_changes WHERE number IN ({param_list(batch.numbers)}) RETURNING id"
    if not (ids := {id for (id,) in db.execute(take, batch.numbers).fetchall()}):
        return
    remove = f"""DELETE FROM {name}_facts WHERE id IN ({param_list(ids)})
        RETURNING id, client, node, env, started_at, counts"""
    old = [Fact._make((*row[:5], decode_counts(row[5]), ())) for row in db.execute(remove, [*ids]).fetchall()]
    new = [fact for fact in batch.facts if fact.id in ids]
    db.executemany(
        f"INSERT INTO {name}_facts VALUES ({param_list(range(6 + len(source.detail_columns)))})",
        [
            (f.started_at, f.id, f.client, f.node, f.env, *f.details, msgspec.json.encode(f.counts))
            for f in new
        ],
    )
    _update_sums(db, f"{name}_sums", _differences(old, new))


def _differences(old: list[Fact], new: list[Fact]) -> dict[tuple[Any, ...], Counts]:
    """Return by how much each row of the sums changes."""
    hourly: dict[tuple[str, str, str, str], Counts] = defaultdict(dict)
    for sign, facts in ((-1, old), (1, new)):
        for fact in facts:
            add_counts(hourly[fact.client, fact.started_at[:13], fact.env, fact.node], fact.counts, sign)
    differences: dict[tuple[Any, ...], Counts] = defaultdict(dict)
    for (client, hour, env, node), counts in hourly.items():
        for hours in BUCKET_HOURS if any(counts.values()) else ():
            for scope in (scope_of(client), scope_of(None)):
                add_counts(differences[hours, scope, bucket_of(hour, hours), env, node], counts)
    return differences


def _update_sums(db: Connection, table: str, differences: dict[tuple[Any, ...], Counts]) -> None:
    changed, emptied = [], []
    for key, total in differences.items():
        for (encoded,) in db.execute(f"SELECT counts FROM {table} WHERE {_SUM_KEY}", key).fetchall():
            add_counts(total, decode_counts(encoded))
        if counts := {name: count for name, count in total.items() if count}:
            changed.append((*key, msgspec.json.encode(counts)))
        else:
            emptied.append(key)
    upsert = f"""INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (hours, scope, start, env, node) DO UPDATE SET counts = excluded.counts"""
    db.executemany(upsert, changed)
    db.executemany(f"DELETE FROM {table} WHERE {_SUM_KEY}", emptied)
