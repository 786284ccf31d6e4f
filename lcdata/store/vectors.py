"""Named indexes of vectors, searched exactly by cosine.

They are kept in plain tables, and sqlite-vec only measures distances, so the format does not depend on it.
"""

import heapq
import math
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apsw
import msgspec

from lcdata._core.imports import importing
from lcdata.errors import InputError, NotFoundError, did_you_mean
from lcdata.store.database import Connection, chunks, param_list

MIGRATIONS = [
    [
        "CREATE TABLE vector_indexes (name TEXT PRIMARY KEY, dimensions INTEGER NOT NULL)",
        """CREATE TABLE vectors (
            index_name TEXT NOT NULL, id TEXT NOT NULL, metadata TEXT NOT NULL, vector BLOB NOT NULL,
            PRIMARY KEY (index_name, id)
        )""",
    ]
]
MAX_DIMENSIONS = 8192


class Entry(NamedTuple):
    id: str
    vector: Sequence[float]
    metadata: Any = None


def create(db: Connection, index: str, dimensions: int) -> bool:
    """Create an index. Returns False if it exists, and raises InputError if its dimensions differ."""
    if not 0 < dimensions <= MAX_DIMENSIONS:
        raise InputError(f"a vector has 1 to {MAX_DIMENSIONS} dimensions, not {dimensions}")
    query = "INSERT INTO vector_indexes VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
    added = db.execute(query, [index, dimensions]).fetchall()
    _check_dimensions(db, index, dimensions)
    return bool(added)


def drop(db: Connection, index: str) -> bool:
    db.execute("DELETE FROM vectors WHERE index_name = ?", [index])
    return bool(db.execute("DELETE FROM vector_indexes WHERE name = ? RETURNING 1", [index]).fetchall())


def upsert(db: Connection, index: str, entries: Sequence[Entry], replace: bool = False) -> int:
    """Add or replace entries, creating the index if needed. Returns how many ids were new."""
    if replace:
        drop(db, index)
    for dimensions in {len(entry.vector) for entry in entries}:
        create(db, index, dimensions)
    added = 0
    for chunk in chunks(entries):
        rows = {
            id: [index, id, msgspec.json.encode(metadata).decode(), _pack(vector)]
            for id, vector, metadata in chunk
        }
        query = f"DELETE FROM vectors WHERE index_name = ? AND id IN ({param_list(rows)}) RETURNING 1"
        added += len(rows) - len(db.execute(query, [index, *rows]).fetchall())
        db.executemany("INSERT INTO vectors VALUES (?, ?, ?, ?)", list(rows.values()))
    return added


def delete(db: Connection, index: str, id: str) -> bool:
    query = "DELETE FROM vectors WHERE index_name = ? AND id = ? RETURNING 1"
    return bool(db.execute(query, [index, id]).fetchall())


def get(db: Connection, index: str, id: str) -> Entry:
    query = "SELECT vector, metadata FROM vectors WHERE index_name = ? AND id = ?"
    for vector, metadata in db.execute(query, [index, id]):
        return Entry(id, array("f", vector).tolist(), msgspec.json.decode(metadata))
    raise NotFoundError(f'the index "{index}" has no id "{id:.100}"')


def search(db: Connection, index: str, vector: Sequence[float], count: int) -> list[dict[str, Any]]:
    _check_dimensions(db, index, len(vector))
    if isinstance(db, apsw.Connection):
        query = """SELECT vec_distance_cosine(vector, ?) AS distance, id, metadata FROM vectors
            WHERE index_name = ? ORDER BY distance, id LIMIT ?"""
        nearest: list[Any] = db.execute(query, [_pack(vector), index, count]).fetchall()
    else:
        nearest = heapq.nsmallest(count, _distances(db, index, _pack(vector)))
    return [
        {"id": id, "score": round(1 - distance, 6), "metadata": msgspec.json.decode(metadata)}
        for distance, id, metadata in nearest
    ]


def _distances(db: Connection, index: str, vector: bytes) -> Iterator[Any]:
    """Yield each entry's cosine distance, id and metadata. With numpy, PostgreSQL needs no extension."""
    with importing("numpy"):
        import numpy as np

    target = np.frombuffer(vector, np.float32).astype(float)
    query = "SELECT id, metadata, vector FROM vectors WHERE index_name = ? AND id {} ? ORDER BY id LIMIT 2000"
    rows = db.execute(query.format(">="), [index, ""]).fetchall()
    while rows:
        ids, metadata, vectors = zip(*rows, strict=True)
        stored = np.frombuffer(b"".join(vectors), np.float32).reshape(len(rows), -1).astype(float)
        cosines = (stored * target).sum(axis=1) / np.linalg.norm(stored, axis=1) / np.linalg.norm(target)
        yield from zip((1 - cosines).tolist(), ids, metadata, strict=True)
        rows = db.execute(query.format(">"), [index, ids[-1]]).fetchall()


def _pack(vector: Sequence[float]) -> bytes:
    """Encode a vector as 32-bit floats. Raises InputError if it is all zeros or too large."""
    if not all(abs(number) < 1e15 for number in vector) or math.hypot(*vector) < 1e-15:
        raise InputError("a vector cannot be all zeros, and its numbers must be below 1e15")
    return array("f", vector).tobytes()


def _check_dimensions(db: Connection, index: str, dimensions: int) -> None:
    row = db.execute("SELECT dimensions FROM vector_indexes WHERE name = ?", [index]).fetchone()
    if row is None:
        names = [name for (name,) in db.execute("SELECT name FROM vector_indexes")]
        raise NotFoundError(f'there is no vector index "{index}"{did_you_mean(index, names)}')
    if row[0] != dimensions:
        raise InputError(f'the index "{index}" has {row[0]} dimensions, and not {dimensions}')
