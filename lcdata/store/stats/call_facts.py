"""The format "call_stats": what each conversation adds to the figures."""

from collections.abc import Iterator, Sequence

from lcdata.store.database import Connection, param_list
from lcdata.store.stats.rollups import Fact, Source

_TABLE = "lcdata_conversations"


def _read_facts(db: Connection, ids: Sequence[str]) -> Iterator[Fact]:
    select = f"""SELECT id, client, node, env, started_at, status, end_reason FROM {_TABLE}
        WHERE id IN ({param_list(ids)})"""
    for id, client, node, env, started_at, status, end_reason in db.execute(select, ids).fetchall():
        counts = {"total": 1}
        if status == "active":
            counts["active"] = 1
        if end_reason:
            counts[f"end_reason:{end_reason}"] = 1
        yield Fact(id, client, node, env, started_at, counts)


CALLS = Source(
    "call_stats",
    _TABLE,
    _read_facts,
    # For the listings that the figures lead to.
    indexes=[
        f"CREATE INDEX IF NOT EXISTS {_TABLE}_by_{column} ON {_TABLE} ({column}, started_at, id)"
        for column in ("end_reason", "node")
    ],
    update_matters="OLD.status <> NEW.status OR OLD.end_reason <> NEW.end_reason",
)
