import json
from functools import partial

import trio

from lcdata._core.faults import fault_counts
from lcdata.cluster import claims
from lcdata.cluster.member import open_member
from lcdata.store import runs
from tests.cluster.conftest import cluster, own_postgres  # noqa: F401
from tests.projects import load
from tests.store.runs import ended_runs, listed, row


async def test_a_front_end_keeps_history_within_its_size(cluster):  # noqa: F811
    files = load(cluster.root, {}, cluster.settings | {"run_history_mb": 0.1, "cluster_lease": 1})
    async with open_member(files, 0) as member:
        rows = [row(f"r{n}", n, text="x" * 30_000) for n in range(1, 6)]
        await member.store.write(partial(runs.put, batch=[row("going", status="running"), *rows]))
        with trio.fail_after(60):  # only so that a hang is a failure
            while len(found := await listed(member.store, summary=True)) == 6:
                await trio.sleep(0.1)
        assert [*found] == ["r5", "r4", "r3", "going"]


async def test_a_run_that_began_on_a_front_end_is_committed_once_flushed(cluster):  # noqa: F811
    async with open_member(load(cluster.root, {}, cluster.settings), 0) as member:
        member.store.schedule_write(member.runtime.start("work", {"seconds": 999}, run_id="draft"))
        await member.store.flush()
        assert cluster.sql("SELECT id FROM lcdata.runs") == [("draft",)]


async def test_a_member_stores_a_large_run_and_the_state_of_one_that_it_cannot_write(cluster, monkeypatch):  # noqa: F811
    def finish_statement(ended, owner):
        if b"poison" in ended.record:
            raise KeyError("unforeseen")
        return real(ended, owner)

    real, before = claims.finish_statement, fault_counts().get("store", 0)
    monkeypatch.setattr(claims, "finish_statement", finish_statement)
    texts = {"bad": "poison", "large": "x" * 1_000_000, "audio": "data:audio/wav;base64," + "A" * 1_000_000}
    async with (
        ended_runs(cluster.root) as ended,
        open_member(load(cluster.root, {}, cluster.settings), 1) as member,
    ):
        for id, text in texts.items():
            await member.store.save(await ended(id, text))
        found = {id: json.loads((await member.store.get(id)).record) for id in texts}
        assert not await member.store.write(claims.list_all)
        assert not await member.store.write(runs.summarize_batch)
    assert [run["status"] for run in found.values()] == ["completed"] * 3
    outputs = [None, {"result": texts["large"]}, {"result": "(audio is not stored)"}]
    assert [run["output"] for run in found.values()] == outputs
    assert fault_counts()["store"] == before + 1
