"""Fills a SQLite store with a month of runs and calls, from several nodes and clients."""

import random
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from functools import partial

import msgspec

from lcdata.engine import Usage
from lcdata.store import Connection, StoredRun, open_database, runs
from lcdata.store.conversations import Belongings, ConversationRecord, encode_conversation, tables
from lcdata.store.conversations.history import conversations_file
from lcdata.store.opening import open_runs
from lcdata.store.records import summarized, timestamp

MONTH = timedelta(days=29)
# Each node's provider, and its usual time in ms.
NODES = {
    "front_desk": ("anthropic", 1800),
    "bookings": ("anthropic", 2500),
    "summarize": ("openai", 4000),
    "classify": ("groq", 300),
    "lookup": ("brave", 600),
    "local_chat": ("ollama", 6000),
}
CLIENTS = ["web", "phone", "batch", "mobile"]
ERRORS = {
    "timeout": "the step did not end within its timeout of 30s",
    "provider": "the provider rejected the request with HTTP 400: the prompt is too long",
    "template": 'the template cannot be rendered: map has no entry for key "customer"',
}
FAILS_EVERY = 20
RARE_WORD = "gremlin"  # only the oldest run's error has it
_BATCH = 5000


def run_id(number: int) -> str:
    return random.Random(number).randbytes(16).hex()


def _run(number: int, started_at: datetime, rng: random.Random) -> StoredRun:
    node, failed = rng.choice([*NODES]), number % FAILS_EVERY == 0
    provider, usual_ms = NODES[node]
    took = round(usual_ms * rng.lognormvariate(0, 0.5), 3)
    shared = {"node": node, "status": "failed" if failed else "completed", "started_at": started_at}
    shared |= {"duration_ms": took, "usage": {"input_tokens": 400, "output_tokens": 60}}
    shared["cost"] = None if provider == "ollama" else round(rng.uniform(0.0002, 0.01), 6)
    shared |= {"input": {"message": "x" * 200}, "output": None if failed else {"response": "y" * 200}}
    if failed:
        code = rng.choice([*ERRORS])
        shared |= {"error_code": code, "error": f"{ERRORS[code]} ({number or RARE_WORD})"}
    record = {"run_id": run_id(number), "env": "default", **shared}
    record |= {"ended_at": started_at + timedelta(milliseconds=took)}
    record["steps"] = [{"id": node, "path": node, "provider": provider, **shared}]
    record["first_chunk_ms"] = {"audio": round(took / 3, 3)} if provider == "anthropic" else {}
    origin = record["run_id"], rng.choice(CLIENTS), node
    return summarized(
        StoredRun(*origin, record["status"], 1, timestamp(started_at), msgspec.json.encode(record))
    )


def _put_calls(starts: list[datetime], rng: random.Random, db: Connection) -> None:
    for started_at in starts:
        node, seconds = rng.choice(["front_desk", "bookings"]), rng.uniform(20, 300)
        record = ConversationRecord(
            conversation_id=rng.randbytes(16).hex(),
            node=node,
            current_node=node,
            status="ended",
            end_reason=rng.choices(["hang_up", "transfer", "silence", "error"], [14, 3, 2, 1])[0],
            env="default",
            client=rng.choice(CLIENTS),
            started_at=started_at,
            ended_at=started_at + timedelta(seconds=seconds),
            duration_ms=seconds * 1000,
            turn_count=0,
            usage=Usage(4000, 600),
            cost=0.05,
            known_cost=0.05,
            recording_url=None,
            input={},
            state={},
            transcript=[{"role": role, "content": "x" * 100} for role in ("user", "assistant") * 5],
            turns=[],
            on_end=None,
        )
        tables.put(db, encode_conversation(record, msgspec.json.encode(Belongings([], []))), 0, ())


async def fill(path: str, run_count: int, call_count: int) -> None:
    """The store gets no derived tables, as if an earlier release had written it."""
    rng, first = random.Random(0), datetime.now(UTC) - MONTH
    async with open_runs(path, shared=False) as database:
        for start in range(0, run_count, _BATCH):
            numbers = range(start, min(run_count, start + _BATCH))
            batch = [_run(number, first + MONTH * number / run_count, rng) for number in numbers]
            await database.write(partial(runs.put, batch=batch))
    starts = [first + MONTH * number / call_count for number in range(call_count)]
    async with aclosing(
        await open_database(conversations_file(path), "conversations", tables.MIGRATIONS)
    ) as database:
        await database.write(partial(_put_calls, starts, rng))
