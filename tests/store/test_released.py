"""Stores that the first release wrote, until it was killed with the run `going` under way.

`released/` has its SQLite file, a dump of a cluster's PostgreSQL, and the runs as it listed them. It also
wrote invalid JSON for the run `damaged`.
"""

import gzip
import json
from contextlib import aclosing, closing
from datetime import datetime
from pathlib import Path

import apsw
import psycopg
import pytest
from msgspec.structs import astuple

from lcdata.cluster import claims
from lcdata.errors import StoreError
from lcdata.store import History, RunQuery, open_database, open_history, opening, runs
from lcdata.store.figures import period_at
from lcdata.store.opening import open_runs
from tests.databases import new_database, postgres, store  # noqa: F401
from tests.projects import opened
from tests.store.runs import listed, row

RELEASED = Path(__file__).parent / "released"


def restore(path):
    """Put the released store at `path`, and return its ended runs by id."""
    if "://" in path:
        with psycopg.connect(path) as connection:
            connection.execute((RELEASED / "postgres.sql").read_text())
    else:
        Path(path).write_bytes(gzip.decompress((RELEASED / "sqlite.db.gz").read_bytes()))
    ended = json.loads((RELEASED / f"{'postgres' if '://' in path else 'sqlite'}-runs.json").read_text())
    return {run["run_id"]: run for run in ended}


async def assert_history_is_whole(path, wanted):
    async with open_history(path, 100) as history:
        found = await listed(history)
        assert found.pop("going")["error_code"] == "interrupted"
        assert [*found.items()] == [*wanted.items()]
        assert (await history.search(RunQuery(summary=True))).damaged == ["damaged"]
        assert [*await listed(history, summary=True, envs=["staging"], client="ada")] == ["staged"]
        assert history.fault == ""
        period = period_at("month", datetime.fromisoformat(max(run["started_at"] for run in wanted.values())))
        counted = (await history.sums(period, RunQuery())).by_node.values()
        assert (
            sum(count for counts in counted for key, count in counts.items() if "status:" in key)
            == len(wanted) + 2
        )
        assert [*await listed(history, error_code="interrupted")] == ["going"]


async def test_history_vectors_and_knowledge_open_whole(store, tmp_path):  # noqa: F811
    wanted = restore(store)
    for _ in range(2):
        await assert_history_is_whole(store, wanted)
    async with opened(tmp_path, json.loads((RELEASED / "nodes.json").read_text())) as project:
        for node in ("near", "whole", "find"):
            assert (await project.run(node, wanted[node]["input"])).output == wanted[node]["output"]
        await project.run("undo", {})
        assert [node["name"] for node in (await project.run("whole", {})).output["nodes"]] == ["Earth"]


@pytest.mark.parametrize("step", ["put", "set_format_version"])
async def test_a_move_that_is_cut_short_is_done_again(tmp_path, monkeypatch, step):
    wanted, calls = restore(path := str(tmp_path / "lcdata.db")), []
    module = runs if step == "put" else opening
    real = getattr(module, step)

    def failing(*arguments, **keys):
        calls.append(real(*arguments, **keys))
        if len(calls) == 3 if step == "put" else Path(arguments[0].filename).name == "lcdata.db":
            raise StoreError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(opening, "_MOVED_ROWS", 2)
        patch.setattr(module, step, failing)
        with pytest.raises(StoreError, match="cannot move the history .* disk is full"):
            await assert_history_is_whole(path, wanted)
    await assert_history_is_whole(path, wanted)
    with closing(apsw.Connection(path)) as db:
        assert not db.table_exists(None, "runs")
        assert db.execute("SELECT version FROM formats WHERE name = 'history'").fetchall() == [(2,)]


async def test_a_zeroed_page_of_the_old_table_costs_only_its_runs(tmp_path, caplog):
    wanted = restore(path := str(tmp_path / "lcdata.db"))
    data = bytearray((tmp_path / "lcdata.db").read_bytes())
    start = data.rindex(b'{"run_id":"whole"') // 4096 * 4096
    lost = {id for id in wanted if b'{"run_id":"%b"' % id.encode() in data[start : start + 4096]}
    data[start : start + 4096] = bytes(4096)
    (tmp_path / "lcdata.db").write_bytes(data)
    async with open_history(path, 100) as history:
        found = await listed(history)
    assert wanted.keys() - lost <= found.keys() and "echo" in found and "whole" not in found
    assert "old table of runs is damaged" in caplog.text


async def test_a_store_that_a_released_server_is_using_is_not_migrated(store):  # noqa: F811
    restore(store)
    async with aclosing(await open_database(store, "history", runs.MIGRATIONS[:1])) as released:
        assert released.try_lock(False)
        with pytest.raises(StoreError, match="another server is using"):
            await assert_history_is_whole(store, {})
        query = "SELECT version FROM formats WHERE name = 'history'"
        assert await released.read(lambda db: db.execute(query).fetchall()) == [(1,)]


async def test_a_cluster_keeps_its_claims_and_clips_and_released_members_can_go_on_writing(postgres):  # noqa: F811
    restore(url := new_database(postgres))
    async with open_runs(url, shared=True) as database:
        await (await open_database(url, "cluster", claims.MIGRATIONS)).aclose()
        assert [(claim.id, claim.attempts) for claim in await database.read(claims.list_all)] == [
            ("going", 1)
        ]
        assert await database.execute("SELECT audio FROM clips", []) == (b"abc",)

        history = History(database, 100)
        await history.rollup.catch_up()

        # As a released front end accepts a run, and as a released worker ends one.
        new, ended = row("new", status="pending", env="staging"), row("going", status="cancelled")
        insert = (
            "INSERT INTO runs (id, client, node, status, ended, started_at, record) VALUES (?,?,?,?,?,?,?)"
        )
        await database.execute(insert, astuple(new)[:7])
        update = "UPDATE runs SET position = DEFAULT, status = ?, ended = 1, record = ? WHERE id = 'going'"
        await database.execute(update, [ended.status, ended.record])
        found = await listed(history, summary=True)
        assert (found["new"]["env"], found["going"]["status"]) == ("staging", "cancelled")
        assert (await history.get("new")).env == "staging"
        assert await database.write(runs.summarize_batch)
        assert [*await listed(history, envs=["staging"])] == ["staged", "new"]
        assert [*await listed(history, envs=["staging"], search="new")] == ["new"]
        assert [*await listed(history, status="cancelled", search="going")] == ["going"]
        assert not await database.write(runs.summarize_batch)


async def test_a_users_own_table_of_runs_in_the_store_file_is_left_alone(tmp_path):
    path = str(tmp_path / "mine.db")
    with closing(apsw.Connection(path)) as db:
        db.execute("CREATE TABLE runs (km); INSERT INTO runs VALUES (42)")
    async with open_history(path, 100) as history:
        assert await listed(history) == {}
    with closing(apsw.Connection(path)) as db:
        assert db.execute("SELECT km FROM runs").fetchall() == [(42,)]
