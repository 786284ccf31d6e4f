"""A page of 100 summaries in a long history, against the same page in a short one, on SQLite.

Both histories have the same 100 failed runs and the same 100 runs of one client. They are the oldest, so a
filter that had no index would read all the others first.
"""

import time
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import msgspec
import trio
from results import Options, Row, Target, WrongResult
from scratch import scratch_project

from lcdata.store import RunQuery, StoredRun, open_history, runs
from lcdata.store.opening import open_runs
from lcdata.store.records import summarized, timestamp

PAGE = 100
START = datetime(2026, 1, 1, tzinfo=UTC)
page = partial(RunQuery, summary=True, limit=PAGE)
QUERIES = {
    "all runs": page(),
    "by status": page(status="failed"),
    "by node": page(node="rare"),
    "by time": page(until=START + timedelta(seconds=PAGE)),
    "a client with few runs": page(client="rare"),
    "a token limited to nodes": page(client="busy", nodes=["common", "other"], envs=["default"]),
    "a client, by status": page(client="busy", status="failed"),
}


def stored_run(number: int) -> StoredRun:
    id, started_at = f"r{number}", timestamp(START + timedelta(seconds=number))
    client, node = ("rare", "rare") if number < PAGE else ("busy", "common")
    status = "failed" if PAGE <= number < 2 * PAGE else "completed"
    record = {"run_id": id, "node": node, "status": status, "env": "default", "started_at": started_at}
    record |= {"input": {"text": "x" * 500}, "steps": []}
    return summarized(StoredRun(id, client, node, status, 1, started_at, msgspec.json.encode(record)))


async def fill(path: str, size: int) -> None:
    async with open_runs(path, shared=False) as database:
        for start in range(0, size, 10_000):
            batch = [stored_run(number) for number in range(start, min(size, start + 10_000))]
            await database.write(partial(runs.put, batch=batch))


async def compare(row: Row, root: Path, sizes: tuple[int, int], samples: int) -> None:
    paths = [str(root / f"{size}.db") for size in sizes]
    for path, size in zip(paths, sizes, strict=True):
        await fill(path, size)
    async with open_history(paths[0], sizes[0]) as short, open_history(paths[1], sizes[1]) as long:
        for name, query in QUERIES.items():
            wall, cpu = ([], []), [0.0, 0.0]
            for _ in range(samples):  # in turn, so that a busy moment slows both
                for side, history in enumerate((short, long)):
                    start, used = time.perf_counter(), time.process_time()
                    found = await history.search(query)
                    wall[side].append(time.perf_counter() - start)
                    cpu[side] += time.process_time() - used
                    if len(found.rows) != PAGE:
                        raise WrongResult(f"{name}: {len(found.rows)} runs")
            few, many = (row.add("lcdata", f"{name}, of {sizes[n]:,}", "ms", wall[n], cpu[n]) for n in (0, 1))
            row.targets.append(Target(f"Long against short history, {name}, p50", many.p50 / few.p50, 2))


def measure(options: Options) -> Row:
    sizes, samples = ((300, 600), 3) if options.quick else ((2000, 200_000), 200)
    row = Row(f"A page of summaries among {sizes[1]:,} runs")
    with scratch_project({}) as root:
        trio.run(compare, row, root, sizes, samples)
    return row
