"""The runs that have not ended, and who has each. Every function works inside one transaction."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from lcdata.errors import BusyError, ConflictError
from lcdata.store import Connection, Stored, history

MIGRATIONS = [
    [
        """CREATE TABLE claims (
            id TEXT PRIMARY KEY, ticket TEXT NOT NULL, owner TEXT NOT NULL, attempts INTEGER NOT NULL,
            idempotent BOOLEAN NOT NULL, cancelled BOOLEAN NOT NULL, renewed TIMESTAMPTZ NOT NULL
        )""",
        "CREATE TABLE clips (name TEXT PRIMARY KEY, made TIMESTAMPTZ NOT NULL, audio BLOB NOT NULL)",
        "ALTER TABLE clips ALTER audio SET STORAGE EXTERNAL",  # so that a range is read without the rest
    ]
]
MOST_ATTEMPTS = 3
_AGE = "extract(epoch FROM now() - renewed)::float"


class Claim(NamedTuple):
    id: str
    ticket: str  # none for a run that never was a job
    owner: str  # none while it waits
    attempts: int
    idempotent: bool
    cancelled: bool
    age: float

    @property
    def repeatable(self) -> bool:
        return self.idempotent and not self.cancelled and self.attempts < MOST_ATTEMPTS


_SELECT = f"SELECT {', '.join(Claim._fields[:-1])}, {_AGE} FROM claims"


def accept(
    stored: Stored, ticket: str, idempotent: bool, owner: str, most: int | None, db: Connection
) -> None:
    """`most` is how many jobs there may be. It holds only if the transaction is alone."""
    query = "SELECT EXISTS (SELECT FROM runs WHERE id = ?), (SELECT count(*) FROM claims WHERE ticket <> '')"
    taken, count = db.execute(query, [stored.id]).fetchone()
    if taken:
        raise ConflictError(f'the run id "{stored.id}" is already in use')
    if most is not None and count >= most:
        raise BusyError(
            f"{count} runs are going or waiting in the cluster (max_queued_runs); try again shortly"
        )
    history.put(db, [stored])
    insert = "INSERT INTO claims VALUES (?, ?, ?, ?, ?, false, now())"
    db.execute(insert, [stored.id, ticket, owner, int(bool(owner)), idempotent])


def take(
    id: str, ticket: str, owner: str, lease: float, running: Stored | None, db: Connection
) -> tuple[Literal["gone", "held", "lost", "taken"], Claim | None]:
    """What a worker is to do with a job, and the claim as it was."""
    row = db.execute(f"{_SELECT} WHERE id = ? AND ticket = ? FOR UPDATE", [id, ticket]).fetchone()
    if row is None:
        return "gone", None
    claim = Claim(*row)
    if claim.owner and claim.age < lease:
        return "held", claim
    if claim.owner and not claim.repeatable:
        return "lost", claim
    db.execute(
        "UPDATE claims SET owner = ?, attempts = attempts + 1, renewed = now() WHERE id = ?", [owner, id]
    )
    if running is not None:
        update = "UPDATE runs SET status = 'running', record = ? WHERE id = ?"
        db.execute(update, [history.without_audio(running.record), id])
    return "taken", claim


def renew(owner: str, ids: Sequence[str], db: Connection) -> dict[str, bool]:
    """The runs that are still the owner's, each with whether it is to be cancelled."""
    update = "UPDATE claims SET renewed = now() WHERE owner = ? AND id = ANY(?) RETURNING id, cancelled"
    return dict(db.execute(update, [owner, list(ids)]).fetchall())


def cancel(id: str, db: Connection) -> Claim | None:
    db.execute("UPDATE claims SET cancelled = true WHERE id = ?", [id])
    return find(id, db)


def find(id: str, db: Connection) -> Claim | None:
    row = db.execute(f"{_SELECT} WHERE id = ?", [id]).fetchone()
    return Claim(*row) if row else None


def every(db: Connection) -> list[Claim]:
    return [Claim(*row) for row in db.execute(_SELECT)]


def finish(ended: Stored, owner: str, lease: float, db: Connection) -> bool:
    """False if the claim is no longer that owner's, or was renewed within `lease`."""
    delete = f"DELETE FROM claims WHERE id = ? AND owner = ? AND (? OR {_AGE} >= ?) RETURNING 1"
    if not db.execute(delete, [ended.id, owner, not lease, lease]).fetchone():
        return False
    history.put(db, [ended])
    return True
