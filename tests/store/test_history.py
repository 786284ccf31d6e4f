import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import trio

from lcdata.errors import StoreError
from lcdata.store import open_database, open_history
from tests.databases import postgres, store  # noqa: F401
from tests.servers import serving


@pytest.mark.usefixtures("store")
async def test_history_keeps_the_runs_that_ended_last(tmp_path):
    async with serving(tmp_path, run_history=3) as server:
        await server.detach("work", {"seconds": 999}, run_id="long")
        for n in range(6):
            await server.run("echo", run_id=f"r{n}")
        await server.post("/api/runs/long/cancel")
        assert [run["run_id"] for run in (await server.get("/api/runs")).json()["runs"]] == [
            "r5",
            "r4",
            "long",
        ]


async def test_runs_that_end_together_share_commits(tmp_path):
    async with serving(tmp_path, max_concurrent_runs=200, run_history=200) as server:
        commits = []
        server.state.run_registry.history._database._connection.set_commit_hook(
            lambda: commits.append(1) or False
        )
        runs = [server.runtime.start("echo", {}, client="ada") for _ in range(200)]
        for run in runs:
            await run.finished.wait()
        assert 0 < len(commits) < 50
        assert (await server.get("/api/runs")).json()["total"] == 200


async def test_a_history_of_format_1_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "lcdata.db")) as db:
        db.executescript((Path(__file__).parent / "history-1.sql").read_text())
    async with serving(tmp_path) as server:
        going, ended = (await server.get("/api/runs")).json()["runs"]
        assert (ended["run_id"], ended["output"]) == ("ended", {"result": "Zoë"})
        assert (going["status"], going["error_code"]) == ("failed", "interrupted")
        assert [step["status"] for step in going["steps"]] == ["failed"]


async def test_migrations_apply_once_and_all_or_nothing(store):  # noqa: F811
    path, first = (
        store.replace("lcdata.db", "new/folder/store.db"),
        ["CREATE TABLE t (a INTEGER)", "INSERT INTO t VALUES (1)"],
    )
    await (await open_database(path, "t", [first])).aclose()
    with pytest.raises(StoreError, match="missing"):
        await open_database(path, "t", [first, ["UPDATE t SET a = 9", "DROP TABLE missing"]])
    database = await open_database(path, "t", [first, ["UPDATE t SET a = a + 1"]])
    assert await database.read(lambda db: db.execute("SELECT a FROM t").fetchall()) == [(2,)]
    await database.aclose()
    with pytest.raises(StoreError, match="a newer lcdata wrote"):
        await open_database(path, "t", [first])


async def test_a_file_that_is_no_store_is_left_alone(tmp_path):
    (file := tmp_path / "notes.db").write_text("my notes " * 100)
    with pytest.raises(StoreError, match="notes.db .store_path.: file is not a database"):
        async with open_history(str(file), 10):
            pass
    assert file.read_text() == "my notes " * 100


@pytest.mark.usefixtures("store")
async def test_a_second_server_cannot_take_the_store(tmp_path):
    async with serving(tmp_path) as server:
        id = await server.detach("work", {"seconds": 999})
        with pytest.raises(StoreError, match="another server is using"):
            async with serving(tmp_path):
                pass
        assert (await server.get("/api/runs?status=running")).json()["runs"][0]["run_id"] == id


async def test_many_can_open_a_new_store_at_once(tmp_path):
    async def open_and_close(path):
        await (await open_database(path, "empty", [])).aclose()

    for number in range(60):
        async with trio.open_nursery() as nursery:
            for _ in range(4):
                nursery.start_soon(open_and_close, str(tmp_path / f"{number}.db"))
    assert len(list(tmp_path.glob("*.db"))) == 60
