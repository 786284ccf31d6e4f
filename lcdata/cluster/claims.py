"""The table of claims, which records the owner of each run that has not ended."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, NamedTuple

from msgspec.structs import astuple

from lcdata.errors import BusyError, ConflictError
from lcdata.store import Connection, StoredRun
from lcdata.store.records import strip_audio
from lcdata.store.runs import COLUMNS

Execute = Callable[[str, Sequence[Any]], Awaitable[Any]]

MIGRATIONS = [
    [
        """CREATE TABLE claims (
            id TEXT PRIMARY KEY, ticket TEXT NOT NULL, owner TEXT NOT NULL, attempts INTEGER NOT NULL,
            idempotent BOOLEAN NOT NULL, cancelled BOOLEAN NOT NULL, renewed TIMESTAMPTZ NOT NULL
        )""",
        "CREATE TABLE clips (name TEXT PRIMARY KEY, made TIMESTAMPTZ NOT NULL, audio BLOB NOT NULL)",
        "ALTER TABLE clips ALTER audio SET STORAGE EXTERNAL",  # so that a range is read without the rest
    ],
    [
        # Each statement of a function sees what was committed before it began, so the count is exact.
        """CREATE FUNCTION jobs_in_turn() RETURNS bigint VOLATILE LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_advisory_xact_lock(hashtext('lcdata jobs'));
            RETURN (SELECT count(*) FROM claims WHERE ticket <> '');
        END $$"""
    ],
    ["ALTER TABLE claims ADD unwritten BOOLEAN NOT NULL DEFAULT false"],
]
MAX_ATTEMPTS = 3
_AGE = "extract(epoch FROM now() - renewed)::float"


class Claim(NamedTuple):
    id: str
    ticket: str  # empty for a run that was never queued
    owner: str  # empty while the run is queued
    attempts: int
    idempotent: bool
    cancelled: bool
    unwritten: bool  # a worker has taken the run, and no write of it has begun
    age: float

    @property
    def repeatable(self) -> bool:
        return (self.idempotent or self.unwritten) and not self.cancelled and self.attempts < MAX_ATTEMPTS


_SELECT = f"SELECT {', '.join(Claim._fields[:-1])}, {_AGE} AS age FROM claims"
# A run's first event and its cancel wait for these three, so each is one statement.
_ACCEPT = f"""WITH jobs AS (SELECT jobs_in_turn() AS n), run AS (
    INSERT INTO runs ({COLUMNS}, summarized)
    SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ? FROM jobs WHERE n < ? ON CONFLICT DO NOTHING RETURNING id
), claim AS (INSERT INTO claims SELECT id, ?, ?, ?, ?, false, now() FROM run RETURNING id)
SELECT n, EXISTS (SELECT FROM claim) FROM jobs"""
_TAKE = f"""WITH was AS ({_SELECT} WHERE id = ? AND ticket = ? FOR UPDATE), taken AS (
    UPDATE claims SET owner = ?, attempts = was.attempts + 1, renewed = now(), unwritten = true FROM was
    WHERE claims.id = was.id AND (was.owner = '' OR (
        was.age >= ? AND (was.idempotent OR was.unwritten) AND NOT was.cancelled
        AND was.attempts < {MAX_ATTEMPTS}
    )) RETURNING was.id
), run AS (
    UPDATE runs SET status = 'running', record = coalesce(?, record), summary = coalesce(?, summary),
        summarized = coalesce(?, summarized) WHERE id IN (SELECT id FROM taken)
)
SELECT was.*, EXISTS (SELECT FROM taken) FROM was"""
_FINISH = f"""WITH claim AS (
    DELETE FROM claims WHERE id = ? AND owner = ? AND (? OR {_AGE} >= ?) RETURNING id
)
UPDATE runs SET position = DEFAULT, status = ?, ended = 1, record = ?, summary = ?, summarized = ?
WHERE id IN (SELECT id FROM claim) RETURNING 1"""

# It returns no row if another process has taken the run over or ended it.
BEGIN_WRITING = "UPDATE claims SET unwritten = false WHERE id = ? AND owner = ? RETURNING 1"

# A run that was refused after all leaves nothing, so that its id can be tried again.
WITHDRAW = """WITH claim AS (DELETE FROM claims WHERE id = ? AND ticket = ? AND owner = '' RETURNING id)
DELETE FROM runs WHERE id IN (SELECT id FROM claim) RETURNING 1"""


async def accept(
    execute: Execute, stored: StoredRun, ticket: str, idempotent: bool, owner: str, max_jobs: int = 2**62
) -> None:
    """Store a new run and its claim. Raises ConflictError for a used id, and BusyError past `max_jobs`."""
    run = [*astuple(await strip_audio(stored)), stored.status, max_jobs]
    count, accepted = await execute(_ACCEPT, [*run, ticket, owner, int(bool(owner)), idempotent])
    if accepted:
        return
    if count < max_jobs or await execute("SELECT 1 FROM runs WHERE id = ?", [stored.id]):
        raise ConflictError(f'the run id "{stored.id}" is already in use')
    raise BusyError(f"{count} runs are going or waiting in the cluster (max_queued_runs); try again shortly")


async def take(
    execute: Execute, id: str, ticket: str, owner: str, lease: float, running: StoredRun | None
) -> tuple[Literal["gone", "held", "lost", "taken"], Claim | None]:
    """Try to claim a job. Returns the outcome, and the claim as it was before.

    `gone`: the run has ended. `held`: its owner is alive. `lost`: its owner died, and it cannot be repeated.
    """
    run: Sequence[Any] = [None] * 3
    if running is not None:
        run = [(await strip_audio(running)).record, running.summary, running.status]
    if (row := await execute(_TAKE, [id, ticket, owner, lease, *run])) is None:
        return "gone", None
    claim = Claim(*row[:-1])
    return "taken" if row[-1] else "held" if claim.age < lease else "lost", claim


def renew(owner: str, ids: Sequence[str], db: Connection) -> dict[str, bool]:
    """Renew the owner's claims. Returns the ids that it still owns, each with whether it was cancelled."""
    update = "UPDATE claims SET renewed = now() WHERE owner = ? AND id = ANY(?) RETURNING id, cancelled"
    return dict(db.execute(update, [owner, list(ids)]).fetchall())


def cancel(id: str, db: Connection) -> Claim | None:
    db.execute("UPDATE claims SET cancelled = true WHERE id = ?", [id])
    return find(id, db)


def find(id: str, db: Connection) -> Claim | None:
    row = db.execute(f"{_SELECT} WHERE id = ?", [id]).fetchone()
    return Claim(*row) if row else None


def list_all(db: Connection) -> list[Claim]:
    return [Claim(*row) for row in db.execute(_SELECT)]


def finish_statement(ended: StoredRun, owner: str, lease: float = 0) -> tuple[str, list[Any]]:
    """Return the statement that stores the end of a run, whose audio has been left out already.

    It returns no row if the claim is no longer that owner's, or was renewed within `lease`.
    """
    run = [ended.status, ended.record, ended.summary, ended.status]
    return _FINISH, [ended.id, owner, not lease, lease, *run]
