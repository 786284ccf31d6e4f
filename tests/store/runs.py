"""Runs for history to store, made with no server."""

import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import msgspec

from lcdata.runtime import open_runtime
from lcdata.store import RunQuery, StoredRun
from lcdata.store.records import summarized, timestamp
from tests.projects import load

START = datetime(2026, 1, 1, tzinfo=UTC)


def row(id, second=0, client="ada", node="echo", status="completed", env="default", text=""):
    started_at, ended = timestamp(START + timedelta(seconds=second)), status not in ("pending", "running")
    record = {"run_id": id, "node": node, "status": status, "env": env, "input": {"text": text}}
    record |= {"steps": [], "started_at": started_at}
    return summarized(
        StoredRun(id, client, node, status, int(ended), started_at, msgspec.json.encode(record))
    )


@asynccontextmanager
async def ended_runs(root):
    """Give a function that does a run of `echo`, which nothing stores."""

    async def ended(id, text=""):
        run = runtime.start("echo", {"text": text}, run_id=id, client="ada")
        await run.finished.wait()
        return run

    async with open_runtime(load(root, {})) as runtime:
        ended.runtime = runtime
        yield ended


async def listed(history, **filters):
    page = await history.search(RunQuery(**{"limit": 1000} | filters))
    return {id: json.loads(encoded) for id, encoded in page.rows}
