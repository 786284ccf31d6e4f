"""Which uploads and clips the durable runs hold: each whose link a run has journalled, until that run ends.

The journal is sealed, so their names are listed beside it, in the same transaction.
"""

import re
from collections.abc import Sequence

from lcdata.store.database import Connection, chunks, param_list

TABLES = [
    "CREATE TABLE durable_clips (run_id TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (run_id, name))",
    "CREATE INDEX durable_clips_by_name ON durable_clips (name)",
]
ALL_HELD = "SELECT name FROM durable_clips"
_LINK = re.compile(rb"/api/audio/([\w-]{32}\.(?:wav|bin))")


def hold(db: Connection, id: str, encoded: bytes) -> None:
    """Hold every clip that the JSON links to, at any depth."""
    for name in set(_LINK.findall(encoded)):
        db.execute("INSERT INTO durable_clips VALUES (?, ?) ON CONFLICT DO NOTHING", [id, name.decode()])


def release(db: Connection, id: str) -> None:
    db.execute("DELETE FROM durable_clips WHERE run_id = ?", [id])


def held_among(db: Connection, names: Sequence[str]) -> set[str]:
    rows = (db.execute(f"{ALL_HELD} WHERE name IN ({param_list(some)})", some) for some in chunks(names))
    return {name for some in rows for (name,) in some}
