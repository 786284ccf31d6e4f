"""Small values that change when a listing does, for telling those who watch it.

Each is made only of rows that the query allows, so a change to any other row leaves it as it was.
"""

from typing import Any

from lcdata.store.database import Connection
from lcdata.store.listing import RunQuery, conditions

_NEWEST = "ORDER BY started_at DESC, id DESC LIMIT 100"


def of_runs(db: Connection, query: RunQuery) -> list[Any]:
    """A run that starts is among the newest, and one that changes has not ended before."""
    where, values = conditions(query)
    newest = f"SELECT id FROM runs WHERE {where} {_NEWEST}"
    unended = f"SELECT count(*), sum(position) FROM runs WHERE status = ? AND {where}"
    return [
        db.execute(newest, values).fetchall(),
        *(
            db.execute(unended, [status, *values]).fetchall()
            for status in ("pending", "running", "suspended")
        ),
    ]


def of_conversations(db: Connection, query: RunQuery) -> list[Any]:
    where, values = conditions(query)
    table = f"FROM lcdata_conversations WHERE {where}"
    selects = (
        f"SELECT count(*) {table}",
        f"SELECT id {table} {_NEWEST}",
        f"SELECT id, status, size - recording_size {table} AND status IN ('active', 'ending') ORDER BY id",
    )
    return [db.execute(select, values).fetchall() for select in selects]
