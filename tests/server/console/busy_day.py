"""A stored history of runs and calls that is busiest by day, and the same each time."""

import math
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import msgspec
import trio

from lcdata.engine import Record, Usage
from lcdata.store import StoredRun, open_database, runs
from lcdata.store.conversations import StoredConversation, tables
from lcdata.store.conversations.history import conversations_file
from lcdata.store.opening import open_runs
from lcdata.store.records import summarized, timestamp

# Each node's share of the runs, its usual milliseconds, and its usual cost by provider.
NODES = {
    "front_desk": (9, 1900, {"anthropic": 0.004, "elevenlabs": 0.006, "deepgram": 0.001}),
    "order_status": (4, 1400, {"openai": 0.002, "elevenlabs": 0.004}),
    "triage_ticket": (4, 850, {"anthropic": 0.003}),
    "summarize_call": (2, 4200, {"anthropic": 0.012}),
    "answer_from_docs": (2, 2600, {"openai": 0.003}),
    "refund": (1, 240, {}),
}


def start_time(rng, now, hours):
    while True:
        at = now - timedelta(hours=rng.uniform(0, hours))
        if rng.random() < 0.12 + 0.88 * math.sin(math.pi * (at.hour - 1) / 24) ** 4:
            return timestamp(at)


def stored_run(rng, id, started_at, is_priced):
    (node,) = rng.choices([*NODES], [share for share, _, _ in NODES.values()])
    _, usual_ms, prices = NODES[node]
    status = rng.choices(["completed", "failed", "cancelled"], [93, 4, 3])[0]
    step = {"node": None, "status": "completed", "started_at": started_at}
    steps = [
        step | {"id": name, "path": name, "provider": name, "cost": price * rng.uniform(0.5, 1.5)}
        for name, price in prices.items()
    ]
    record = {"run_id": id, "node": node, "status": status, "env": "default", "input": {}, "steps": steps}
    record |= {"started_at": started_at, "duration_ms": usual_ms * rng.lognormvariate(0, 0.4)}
    record["cost"] = sum(step["cost"] for step in steps)
    if steps and not is_priced:
        steps[0]["cost"] = record["cost"] = None
        record["known_cost"] = sum(step["cost"] for step in steps[1:])
    if status == "failed":
        record |= {"error": "the provider did not answer", "error_code": rng.choice(["timeout", "provider"])}
    if "elevenlabs" in prices:
        record["first_chunk_ms"] = {"audio": (300 + usual_ms / 6) * rng.lognormvariate(0, 0.25)}
    encoded = msgspec.json.encode(msgspec.convert(record, Record))
    return summarized(StoredRun(id, "shop", node, status, 1, started_at, encoded))


def stored_call(rng, id, started_at):
    reason = rng.choices(["hang_up", "disconnect", "transfer", "silence", "error"], [55, 25, 10, 5, 5])[0]
    summary = {"conversation_id": id, "node": "front_desk", "current_node": "front_desk", "status": "ended"}
    summary |= {"end_reason": reason, "env": "default", "client": "shop", "recording_url": None}
    summary |= {"started_at": started_at, "ended_at": started_at, "duration_ms": 0, "turn_count": 0}
    summary |= {"usage": Usage(), "cost": 0, "known_cost": 0}
    record = summary | {"input": {}, "state": {}, "transcript": [], "turns": [], "on_end": None}
    encoded = map(msgspec.json.encode, (summary, {"run_ids": [], "audio_urls": []}, record))
    return StoredConversation(id, "shop", "front_desk", "default", "ended", reason, started_at, *encoded)


def store_history(root, run_count, call_count, hours, unpriced=0):
    """Write the runs and calls of the last `hours` to the store in `root`. `unpriced` runs have no cost."""
    rng, clock = random.Random(1), random.Random(2)  # two, so that the time of day changes only the times
    now, path = datetime.now(UTC), str(root / "lcdata.db")
    stored_runs = [
        stored_run(rng, f"run-{n}", start_time(clock, now, hours), n >= unpriced) for n in range(run_count)
    ]
    calls = [stored_call(rng, f"call-{n}", start_time(clock, now, hours)) for n in range(call_count)]

    async def write():
        async with open_runs(path, shared=False) as database:
            await database.write(lambda db: runs.put(db, stored_runs))
        calls_path = conversations_file(path)
        async with aclosing(await open_database(calls_path, "conversations", tables.MIGRATIONS)) as database:
            await database.write(lambda db: [tables.put(db, call, 0, []) for call in calls])

    with ThreadPoolExecutor(1) as pool:  # Playwright's loop has this thread
        pool.submit(trio.run, write).result()
