"""The format "conversations": its tables, and the statements that use them.

The tables' names have a prefix, because PostgreSQL puts the tables of a user named `lcdata` in our schema.
A recording is a series of parts, each at its offset. Whatever no part covers is silence.
"""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import astuple

from lcdata.errors import StoreError
from lcdata.store.conversations.records import CRASH, StoredConversation, crashed
from lcdata.store.database import Connection, chunks, param_list
from lcdata.store.listing import RunQuery, conditions, decode_cursor, encode_cursor, id_starts_with
from lcdata.store.records import timestamp

MIGRATIONS = [
    [
        # The long values come last, because SQLite reads through one to reach any column after it.
        """CREATE TABLE lcdata_conversations (
            id TEXT PRIMARY KEY, seen_at TEXT NOT NULL, size INTEGER NOT NULL,
            recording_size INTEGER NOT NULL, client TEXT NOT NULL, node TEXT NOT NULL, env TEXT NOT NULL,
            status TEXT NOT NULL, end_reason TEXT NOT NULL, started_at TEXT NOT NULL,
            summary BLOB NOT NULL, belongings BLOB NOT NULL, record BLOB NOT NULL
        )""",
        "CREATE INDEX lcdata_conversations_by_start ON lcdata_conversations (started_at, id)",
        "CREATE INDEX lcdata_conversations_by_client ON lcdata_conversations (client, started_at, id)",
        "CREATE INDEX lcdata_conversations_by_status ON lcdata_conversations (status, started_at, id, size)",
        """CREATE TABLE lcdata_recordings (
            conversation_id TEXT NOT NULL, start INTEGER NOT NULL, audio BLOB NOT NULL,
            PRIMARY KEY (conversation_id, start)
        )""",
    ]
]
MAX_PART_BYTES = 256_000
_FIELDS = StoredConversation.__struct_fields__
_WRITTEN = ("seen_at", "size", "recording_size", *_FIELDS)
_PUT = f"""INSERT INTO lcdata_conversations ({", ".join(_WRITTEN)}) VALUES ({param_list(_WRITTEN)})
ON CONFLICT (id) DO UPDATE SET {", ".join(f"{key} = excluded.{key}" for key in _WRITTEN if key != "id")}"""
_LIVE = "status IN ('active', 'ending')"
_EXCESS = """SELECT id FROM (
    SELECT id, started_at, row_number() OVER newest AS rank, sum(size) OVER newest AS total
    FROM lcdata_conversations WHERE status = 'ended' WINDOW newest AS (ORDER BY started_at DESC, id DESC)
) AS sums WHERE rank > ? OR (total > ? AND rank > 1) ORDER BY started_at"""

logger = logging.getLogger("lcdata")


class ConversationQuery(RunQuery, frozen=True, kw_only=True):
    end_reason: str | None = None


class RecordingPart(NamedTuple):
    start: int  # in bytes of samples
    audio: bytes  # at most `MAX_PART_BYTES`


class Found(NamedTuple):
    client: str
    node: str
    env: str
    status: str
    recording_size: int
    belongings: bytes


def put(
    db: Connection, stored: StoredConversation, recording_size: int, parts: Sequence[RecordingPart]
) -> None:
    """Write the record, and add to the recording. It can be repeated."""
    size = len(stored.record) + len(stored.summary) + len(stored.belongings) + recording_size
    db.execute(_PUT, [timestamp(datetime.now(UTC)), size, recording_size, *astuple(stored)])
    insert = "INSERT INTO lcdata_recordings VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    for part in parts:
        db.execute(insert, [stored.id, *part])


def find(db: Connection, id: str) -> Found | None:
    row = db.execute(
        f"SELECT {', '.join(Found._fields)} FROM lcdata_conversations WHERE id = ?", [id]
    ).fetchone()
    return Found(*row) if row else None


def read_record(db: Connection, id: str) -> bytes | None:
    row = db.execute("SELECT record FROM lcdata_conversations WHERE id = ?", [id]).fetchone()
    return row[0] if row else None


def search(db: Connection, query: ConversationQuery) -> tuple[list[bytes], str | None]:
    """Return a page of summaries, newest first, and the cursor of the next page."""
    where, values = conditions(query)
    if query.end_reason is not None:
        where, values = f"{where} AND end_reason = ?", [*values, query.end_reason]
    if query.search is not None:
        by_id, bounds = id_starts_with("lcdata_conversations", query.search)
        where, values = f"{where} AND {by_id}", [*values, *bounds]
    if query.cursor:
        where, values = f"{where} AND (started_at, id) < (?, ?)", [*values, *decode_cursor(query.cursor)]
    select = f"""SELECT started_at, id, summary FROM lcdata_conversations WHERE {where}
        ORDER BY started_at DESC, id DESC LIMIT ? OFFSET ?"""
    found = db.execute(select, [*values, query.limit + 1, query.offset]).fetchall()
    page = found[: query.limit]
    return [row[2] for row in page], encode_cursor(*page[-1][:2]) if 0 < len(page) < len(found) else None


def read_recording(db: Connection, id: str, start: int, stop: int) -> bytes:
    select = """SELECT start, audio FROM lcdata_recordings
        WHERE conversation_id = ? AND start > ? AND start < ?"""
    samples = bytearray(stop - start)
    for at, audio in db.execute(select, [id, start - MAX_PART_BYTES, stop]).fetchall():
        wanted, offset = audio[max(0, start - at) : stop - at], max(0, at - start)
        samples[offset : offset + len(wanted)] = wanted
    return bytes(samples)


def delete(db: Connection, id: str) -> None:
    db.execute("DELETE FROM lcdata_conversations WHERE id = ?", [id])
    db.execute("DELETE FROM lcdata_recordings WHERE conversation_id = ?", [id])


def excess(db: Connection, max_count: int, max_size: int) -> list[str]:
    """Return the oldest ended conversations, beyond the limits. The newest may pass `max_size` alone."""
    return [id for (id,) in db.execute(_EXCESS, [max_count, max_size]).fetchall()]


def renew(db: Connection, ids: Sequence[str]) -> set[str]:
    """Note that the process that holds these conversations is alive. Return those stored as ended."""
    lapsed = set(ids)
    for some in chunks(ids):
        update = f"UPDATE lcdata_conversations SET seen_at = ? WHERE id IN ({param_list(some)}) AND {_LIVE}"
        renewed = db.execute(f"{update} RETURNING id", [timestamp(datetime.now(UTC)), *some]).fetchall()
        lapsed -= {id for (id,) in renewed}
    return lapsed


def last_seen(db: Connection) -> dict[str, str]:
    """Return when each conversation that has not ended was last written or renewed."""
    return dict(db.execute(f"SELECT id, seen_at FROM lcdata_conversations WHERE {_LIVE}").fetchall())


def mark_crashed(db: Connection, id: str, seen_at: str) -> None:
    """End a conversation whose process has died, unless it has been written since `seen_at`."""
    # This locks the row, so that a write by its process comes wholly before or after.
    end = f"""UPDATE lcdata_conversations SET status = 'ended' WHERE id = ? AND seen_at = ? AND {_LIVE}
        RETURNING recording_size, {", ".join(_FIELDS)}"""
    for recording_size, *row in db.execute(end, [id, seen_at]).fetchall():
        try:
            stored = crashed(StoredConversation(*row), datetime.fromisoformat(seen_at))
        except StoreError as error:
            logger.warning("%s", error)
            continue
        put(db, stored, recording_size, ())
        if stored.end_reason == CRASH:
            logger.warning("conversation ended", extra={"fields": {"conversation_id": id, "reason": CRASH}})
