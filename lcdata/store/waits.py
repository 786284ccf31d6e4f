"""Finds the journal's open waits by who may answer them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from lcdata.store.database import Connection, param_list
from lcdata.store.journal import IS_OPEN

_NAMED = "SELECT 1 FROM approvers a WHERE a.run_id = w.run_id AND a.wait_id = w.id"


class WaitQuery(Struct, frozen=True, kw_only=True):
    """Which waits to list. A filter that is None allows every wait."""

    approver: str | None = None  # the waits that name this client
    unassigned: bool = False  # and also those that name nobody, unless they are in doubt
    run_id: str | None = None
    node: str | None = None
    nodes: Sequence[str] | None = None
    envs: Sequence[str] | None = None
    after: tuple[float, str, str] | None = None  # the `since`, run and id of the last one on the page before
    limit: int = 100


class ListedWait(NamedTuple):
    since: float
    run_id: str
    id: str
    client: str
    node: str
    env: str
    waiting: bytes


def search(db: Connection, query: WaitQuery) -> list[ListedWait]:
    """Return the waits that a person can answer and nobody has, oldest first."""
    terms, values = [IS_OPEN], list[Any]()
    if query.approver is not None:
        unassigned = f" OR (reason <> 'in_doubt' AND NOT EXISTS ({_NAMED}))" * query.unassigned
        terms.append(f"(EXISTS ({_NAMED} AND a.client = ?){unassigned})")
        values.append(query.approver)
    if query.run_id is not None:
        terms.append("w.run_id = ?")
        values.append(query.run_id)
    only = None if query.node is None else [query.node]
    for column, allowed in (("node", only), ("node", query.nodes), ("env", query.envs)):
        if allowed is not None:
            terms.append(f"r.{column} IN ({param_list(allowed)})" if allowed else "1 = 0")
            values += allowed
    if query.after is not None:
        terms.append("(since, w.run_id, w.id) > (?, ?, ?)")
        values += query.after
    select = f"""SELECT since, w.run_id, w.id, r.client, r.node, r.env, waiting
        FROM waits w JOIN durable_runs r ON r.id = w.run_id
        WHERE {" AND ".join(terms)} ORDER BY since, w.run_id, w.id LIMIT ?"""
    return [ListedWait(*row) for row in db.execute(select, [*values, query.limit])]


def is_approver(db: Connection, id: str, client: str) -> bool:
    """Return whether a wait of the run has named the client, even one that is over."""
    query = "SELECT 1 FROM approvers WHERE run_id = ? AND client = ? LIMIT 1"
    return bool(db.execute(query, [id, client]).fetchall())
