"""Pages of runs, newest first, read through the indexes of the table of runs."""

import base64
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from lcdata.errors import InputError
from lcdata.store.database import LIKE, Connection, containing, param_list
from lcdata.store.records import is_intact, summarized, timestamp
from lcdata.store.runs import find
from lcdata.store.stats.run_facts import FACTS, listed, searchable

_GONE = -1  # in the place of the summary or size of a run that was deleted after its fact was read


class RunQuery(Struct, frozen=True, kw_only=True):
    """Which runs to list. A filter that is None allows every run."""

    client: str | None = None
    node: str | None = None
    status: str | None = None
    since: datetime | None = None  # started at this time or later
    until: datetime | None = None  # started before this time
    nodes: Sequence[str] | None = None  # the nodes that the caller may see; "*" among them allows all
    envs: Sequence[str] | None = None  # likewise
    search: str | None = None  # the start of an id, or words that are all in the error
    error_code: str | None = None
    provider: str | None = None
    min_duration_ms: float | None = None
    min_first_audio_ms: float | None = None
    unknown_cost: bool = False  # only runs whose cost is unknown; with `provider`, that provider's
    summary: bool = False
    cursor: str | None = None  # the `next_cursor` of the page before
    limit: int = 100
    offset: int = 0
    max_bytes: int = 32_000_000  # a page of records ends with the one that passes this

    @property
    def needs_facts(self) -> bool:
        """Whether it has a filter that only the derived table of facts can answer."""
        return self.search is not None or bool(_fact_filters(self))


class RunPage(Struct, frozen=True, kw_only=True):
    rows: list[tuple[str, bytes]]  # each run's id, and its encoded record or summary
    next_cursor: str | None  # None on the last page
    total: int | None  # how many runs match, whatever the cursor; None for summaries
    damaged: list[str]  # the ids of the runs that belong on this page and cannot be read


class Retention(Struct, frozen=True, kw_only=True):
    """The limits of history, and how far back it reaches."""

    max_runs: int
    max_mb: float
    oldest: str | None  # the start time of the oldest stored run, in ISO 8601


def search(db: Connection, query: RunQuery) -> RunPage:
    """Return one page. Raises InputError for a cursor or a time that cannot be used."""
    total = None
    if not query.summary:
        select, values = _matching(query, "id", None)
        [(total,)] = db.execute(f"SELECT count(*) FROM ({select}) AS matching", values).fetchall()
    column = "CASE WHEN summarized = status THEN summary END" if query.summary else "length(record)"
    select, values = _matching(
        query, "started_at, id" + f", {column}" * (not query.needs_facts), query.cursor
    )
    select += " ORDER BY started_at DESC, id DESC LIMIT ? OFFSET ?"
    found = db.execute(select, [*values, query.limit + 1, query.offset]).fetchall()
    if query.needs_facts:
        found = _with_column(db, found, column)
    page = found[: query.limit]
    if not query.summary:
        page = _limit_bytes(page, query.max_bytes)
    present = [(id, value) for _, id, value in page if value != _GONE]
    if query.summary:
        rows = [(id, _fresh_summary(db, id) if summary is None else summary) for id, summary in present]
    else:
        rows = _records(db, [id for id, _ in present])
    damaged = [id for id, encoded in rows if not is_intact(encoded)]
    return RunPage(
        rows=[row for row in rows if row[0] not in damaged],
        next_cursor=encode_cursor(*page[-1][:2]) if 0 < len(page) < len(found) else None,
        total=total,
        damaged=damaged,
    )


def oldest_start(db: Connection) -> str | None:
    started_at: str | None = db.execute("SELECT min(started_at) FROM runs").fetchall()[0][0]
    return started_at


def conditions(query: RunQuery) -> tuple[str, list[Any]]:
    try:
        since, until = (moment and timestamp(moment) for moment in (query.since, query.until))
    except OverflowError:
        raise InputError("a time must be within the years 1 to 9999 in UTC") from None
    filters = {
        "client = ?": query.client,
        "node = ?": query.node,
        "status = ?": query.status,
        "started_at >= ?": since,
        "started_at < ?": until,
    }
    terms = [term for term, value in filters.items() if value is not None]
    values = [value for value in filters.values() if value is not None]
    for column, allowed in (("node", query.nodes), ("env", query.envs)):
        if allowed is not None and "*" not in allowed:
            # As an expression, the column cannot choose the index, whose rows would then all need sorting.
            terms.append(f"{column} || '' IN ({param_list(allowed)})" if allowed else "1 = 0")
            values += allowed
    return " AND ".join(terms) or "1 = 1", values


def id_starts_with(table: str, start: str) -> tuple[str, list[Any]]:
    # As a subquery, it is read through the index of ids whatever the other conditions are.
    return f"id IN (SELECT id FROM {table} WHERE id >= ? AND id < ?)", [start, f"{start}\U0010ffff"]


def _matching(query: RunQuery, columns: str, cursor: str | None) -> tuple[str, list[Any]]:
    """Return a SELECT of the runs that match and follow the cursor, in no order, and its values."""
    where, values = conditions(query)
    for term, value in _fact_filters(query).items():
        where, values = f"{where} AND {term}", [*values, value]
    if cursor:
        where, values = f"{where} AND (started_at, id) < (?, ?)", [*values, *decode_cursor(cursor)]
    select = f"SELECT {columns} FROM {FACTS if query.needs_facts else 'runs'} WHERE {where}"
    if query.search is None:
        return select, values
    by_id, bounds = id_starts_with(FACTS, query.search)
    words = [containing(word) for word in searchable(query.search).split() or [query.search]]
    by_error = "error <> ''" + f" AND error {LIKE}" * len(words)
    return f"{select} AND {by_id} UNION {select} AND {by_error}", [*values, *bounds, *values, *words]


def _fact_filters(query: RunQuery) -> dict[str, Any]:
    providers = "unpriced" if query.unknown_cost else "providers"
    filters = {
        "error_code = ?": query.error_code,
        "duration_ms >= ?": query.min_duration_ms,
        "first_audio_ms >= ?": query.min_first_audio_ms,
        "unknown_cost = ?": 1 if query.unknown_cost and query.provider is None else None,
        f"replace({providers}, ?, '') <> {providers}": query.provider and listed(query.provider),
    }
    return {term: value for term, value in filters.items() if value is not None}


def _with_column(db: Connection, found: list[Any], column: str) -> list[Any]:
    """Add a column of `runs` to facts. The start time tells a run from an earlier one that had its id."""
    ids = [id for _, id in found]
    select = f"SELECT started_at, id, {column} FROM runs WHERE id IN ({param_list(ids)})"
    rows = {row[:2]: row for row in db.execute(select, ids).fetchall()} if ids else {}
    return [rows.get(key, (*key, _GONE)) for key in found]


def _limit_bytes(rows: list[Any], max_bytes: int) -> list[Any]:
    for count, (_, _, size) in enumerate(rows, 1):
        if (max_bytes := max_bytes - (size or 0)) < 0:
            return rows[:count]
    return rows


def _records(db: Connection, ids: list[str]) -> list[tuple[str, bytes]]:
    select = f"SELECT id, record FROM runs WHERE id IN ({param_list(ids)})"
    records = dict(db.execute(select, ids).fetchall()) if ids else {}
    return [(id, records.get(id, b"")) for id in ids]


def _fresh_summary(db: Connection, id: str) -> bytes:
    """Return the summary of a run that an older process of the cluster has just written."""
    stored = find(db, id)
    return summarized(stored).summary if stored else b""


def encode_cursor(started_at: str, id: str) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode([started_at, id])).decode().rstrip("=")


def decode_cursor(cursor: str) -> tuple[str, str]:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[str, str])
    except (msgspec.MsgspecError, ValueError):
        raise InputError("the cursor is not one that a listing gave") from None
