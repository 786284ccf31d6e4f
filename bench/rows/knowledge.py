"""Large changes to a knowledge graph, as runs of `knowledge` nodes, in SQLite and in PostgreSQL.

Each description has 150 words, drawn evenly from 20,000. The CPU time includes that of PostgreSQL's
processes, which is read from /proc, and so only on Linux.
"""

import random
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import trio
from results import Options, Row, Target, WrongResult
from scratch import scratch_project

import lcdata
from lcdata.runtime import open_runtime, read_project

sys.path.append(str(Path(__file__).parents[2]))
from tests.databases import Postgres, new_database, serving

NODES = {name: {"type": "knowledge", "operation": name, "graph": "g"} for name in ("apply", "undo", "delete")}
WORDS = [f"w{number}" for number in range(20_000)]


class LongestStep(trio.abc.Instrument):
    """Finds the most CPU time that a task took between two checkpoints."""

    def __init__(self) -> None:
        self.seconds, self._began = 0.0, time.thread_time()

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._began = time.thread_time()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self.seconds = max(self.seconds, time.thread_time() - self._began)


def server_cpu(postgres: Postgres | None) -> dict[int, float]:
    """Seconds so far, for each of the server's processes."""
    seconds = {}
    for [pid] in postgres.sql("SELECT pid FROM pg_stat_activity") if postgres else ():
        with suppress(OSError):
            seconds[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9
    return seconds


def changes(size: int) -> list[tuple[str, str, list[dict]]]:
    """What is timed, in order: a label, the node, and its operations."""
    rng, names = random.Random(1), [f"n{number}" for number in range(size)]
    nodes = [{"op": "add_node", "name": n, "description": " ".join(rng.choices(WORDS, k=150))} for n in names]
    edges = [{"op": "add_edge", "source": name, "target": rng.choice(names)} for name in names]
    return [
        ("add", "apply", nodes),
        ("link", "apply", edges),
        ("remove", "apply", [{"op": "delete_node", "name": name} for name in names]),
        ("undo the removal of", "undo", []),
        ("delete a graph of", "delete", []),
    ]


async def timed(root: Path, work: list, postgres: Postgres | None) -> tuple[dict, float]:
    """Each change's wall and CPU time, and the longest step on the event loop."""
    times, longest = {}, LongestStep()
    async with open_runtime(read_project(root)) as runtime:
        project = lcdata.Project(runtime, True)
        await project.run("apply", {"operations": []})
        trio.lowlevel.add_instrument(longest)
        for label, node, operations in work:
            before, start, cpu = server_cpu(postgres), time.perf_counter(), time.process_time()
            record = await project.run(node, {"operations": operations} if operations else {})
            wall, cpu = time.perf_counter() - start, time.process_time() - cpu
            if record.error or (
                node != "delete" and max(record.output["changes"].values()) != len(work[0][2])
            ):
                raise WrongResult(record.error or f"{label}: {record.output}")
            times[label] = (
                wall,
                cpu + sum(now - before.get(pid, 0) for pid, now in server_cpu(postgres).items()),
            )
        trio.lowlevel.remove_instrument(longest)
    return times, longest.seconds


def measure_store(row: Row, size: int, postgres: Postgres | None) -> None:
    store, results = "PostgreSQL" if postgres else "SQLite", []
    for count in (size // 10, size):
        with scratch_project(NODES, **({"store_path": new_database(postgres)} if postgres else {})) as root:
            results.append(trio.run(timed, root, changes(count), postgres))
    (small, _), (large, longest) = results
    for label, (wall, cpu) in large.items():
        row.add("lcdata", f"{label} {size:,} nodes, {store}", "s", [wall], cpu)
    total, tenth = (sum(cpu for _, cpu in times.values()) for times in (large, small))
    row.targets += [
        Target(f"CPU for a batch of {size:,} nodes, {store}", large["add"][1], 6, "s"),
        Target(f"CPU for ten times the nodes, {store}", total / tenth, 12),
        Target(f"Longest step on the event loop during them, {store}", longest * 1000, 100, "ms"),
    ]


def measure(options: Options) -> Row:
    row, size = Row("Large knowledge batches"), 50 if options.quick else 10_000
    measure_store(row, size, None)
    if not options.quick:
        try:
            with serving(Postgres) as postgres:
                measure_store(row, size, postgres)
        except pytest.skip.Exception as missing:
            row.notes.append(f"No batch was measured in PostgreSQL: {missing}.")
    return row
