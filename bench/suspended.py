"""A server whose store has many suspended runs, against one that has never had a durable run.

A real server suspends one run. Its rows in the journal and in history are then copied under new ids, and
sealed again. At the end, some of the copies are answered, and must complete.
"""

import sqlite3
import sys
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import httpx
from results import Row, Target, WrongResult
from scratch import scratch_project
from servers import Server, serving

from lcdata.store.journal import journal_path
from lcdata.store.opening import history_file
from lcdata.store.sealing import Sealer
from nodes import COPY

KEY = "a key for this benchmark"
APPROVAL = {
    "type": "pipeline",
    "steps": [
        {"id": "bill", "node": "copy", "input": {"text": "{{.input.text}}"}},
        {"id": "ok", "wait": {"prompt": "Pay?", "input": {"approved": "bool"}}, "timeout": "72h"},
    ],
    "output": {"text": "{{.bill.result}}", "approved": "{{.ok.approved}}"},
}
TEXT = "x" * 200
# The column that has the run's id, in each table.
JOURNAL_TABLES = {"durable_runs": "id", "journal": "run_id", "waits": "run_id"}
SEALED_LABELS = {"header": "{id}", "batch": "{run_id} {number}"}


@contextmanager
def started(root: Path) -> Iterator[tuple[Server, httpx.Client]]:
    with (
        serving(sys.executable, "-m", "lcdata", "serve", "-C", root, "--port", "0") as server,
        httpx.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False, verify=False) as client,
    ):
        client.get("/api/health").raise_for_status()
        yield server, client


def copy_rows(path: str, tables: dict[str, str], original: str, ids: list[str]) -> None:
    sealer = Sealer(KEY)

    def copy(row: dict, id: str) -> list:
        new = {name: id if value == original else value for name, value in row.items()}
        for name, value in row.items():
            if label := SEALED_LABELS.get(name):
                opened = sealer.open(value, label.format(**row))
                new[name] = sealer.seal(opened.replace(original.encode(), id.encode()), label.format(**new))
            elif isinstance(value, bytes):
                new[name] = value.replace(original.encode(), id.encode())
        return [None if name == "position" else value for name, value in new.items()]

    with closing(sqlite3.connect(path)) as db, db:
        db.row_factory = sqlite3.Row
        for table, column in tables.items():
            rows = [dict(row) for row in db.execute(f"SELECT * FROM {table} WHERE {column} = ?", [original])]
            insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})"
            db.executemany(insert, (copy(row, id) for id in ids for row in rows))


def fill(root: Path, count: int) -> list[str]:
    with started(root) as (_, client):
        record = client.post("/api/nodes/approval/run", json={"input": {"text": TEXT}}).json()
    if record.get("status") != "suspended":
        raise WrongResult(record)
    ids, store = [uuid.uuid4().hex for _ in range(count - 1)], str(root / "lcdata.db")
    copy_rows(journal_path(store), JOURNAL_TABLES, record["run_id"], ids)
    copy_rows(history_file(store), {"runs": "id"}, record["run_id"], ids)
    return [record["run_id"], *ids]


def check(root: Path, ids: list[str]) -> None:
    with closing(sqlite3.connect(history_file(str(root / "lcdata.db")))) as db:
        statuses = db.execute("SELECT status, count(*) FROM runs GROUP BY status").fetchall()
    if statuses != [("suspended", len(ids))]:
        raise WrongResult(statuses)
    with started(root) as (_, client):
        for id in ids[:: len(ids) // 10]:
            record = client.post(f"/api/runs/{id}/resume", json={"input": {"approved": True}}).json()
            if (record.get("run_id"), record.get("output")) != (id, {"text": TEXT, "approved": True}):
                raise WrongResult(record)


def compare(row: Row, count: int, starts: int, rest: float) -> None:
    """A start lasts until the first reply. Memory is read `rest` seconds later."""
    nodes, settings = {"copy": COPY, "approval": APPROVAL}, {"require_jwt": False, "journal_key": KEY}
    wall, cpu, memory = defaultdict(list), defaultdict(float), defaultdict(list)
    with scratch_project(nodes, **settings) as empty, scratch_project(nodes, **settings) as full:
        ids = fill(full, count)
        for round in range(starts + 1):  # the first fills the caches
            for size, root in ((0, empty), (count, full)):
                began = time.perf_counter()
                with started(root) as (server, _):
                    if round:
                        wall[size].append(time.perf_counter() - began)
                        cpu[size] += server.cpu()
                        time.sleep(rest)
                        memory[size].append(server.memory() / 1e6)
        check(full, ids)
    for size in wall:
        timing = row.add(
            "lcdata", f"a server's start, with {size:,} suspended runs", "ms", wall[size], cpu[size]
        )
        timing.remark = f"{median(memory[size]):.1f} MB resident"
    slower = median(many / none for none, many in zip(wall[0], wall[count], strict=True))
    added = median(memory[count]) - median(memory[0])
    row.targets.append(Target(f"Start-up with {count:,} suspended runs, against none", slower, 1.2))
    row.targets.append(Target(f"Memory that {count:,} suspended runs add", added, 20, "MB"))
