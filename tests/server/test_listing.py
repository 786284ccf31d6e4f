"""`GET /api/runs`: summaries, the cursor, filters, and what it says of history."""

import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest
from jsonschema import Draft202012Validator

from lcdata.store.opening import history_file
from tests.projects import call, pipeline
from tests.servers import bearer, serving, until


async def listed(server, headers=None, **query):
    return (await server.get("/api/runs", params=query, headers=headers)).raise_for_status().json()


def ids(page):
    return [run["run_id"] for run in page["runs"]]


@pytest.mark.parametrize("summary", [True, False])
async def test_a_cursor_gives_each_run_once_while_others_start(tmp_path, summary):
    async with serving(tmp_path, run_history=50, run_history_mb=7) as server:
        first = (await server.run("echo", run_id="r0")).json()
        for n in range(1, 4):
            await server.run("echo", run_id=f"r{n}")
        await server.detach("work", {"seconds": 999}, run_id="r4")
        document = (await server.get("/api/openapi.json")).json()
        schema = document["paths"]["/api/runs"]["get"]["responses"]["200"]["content"]["application/json"]
        pages, cursor = [], ""
        while cursor is not None:
            page = await listed(server, limit=2, summary=summary, cursor=cursor)
            Draft202012Validator(document | schema["schema"]).validate(page)
            assert all(("steps" in run, "client" in run) == (not summary, summary) for run in page["runs"])
            assert ("total" in page, page["damaged"]) == (not summary, [])
            pages.append(ids(page))
            cursor = page["next_cursor"]
            await server.run("echo")
        assert pages == [["r4", "r3"], ["r2", "r1"], ["r0"]]
        assert datetime.fromisoformat(page["retention"].pop("oldest")) == datetime.fromisoformat(
            first["started_at"]
        )
        assert page["retention"] == {"max_runs": 50, "max_mb": 7}


async def test_a_page_that_running_runs_cut_short_has_a_cursor_for_the_rest(tmp_path):
    steps = [call("first", "work", {"seconds": 60}, on_error="echo")]
    steps += [call("second", "work", {"seconds": 60, "page": "x" * 60_000})]
    async with serving(tmp_path, {"growing": pipeline(*steps)}, max_output_mb=0.1) as server:
        for id in "abc":
            await server.detach("growing", run_id=id)
            await server.post(f"/api/runs/{id}/cancel", json={"path": "first"})
        await until(lambda: len(server.seen.started) == 6)
        page = await listed(server)
        assert (ids(page), ids(await listed(server, cursor=page["next_cursor"]))) == (["c", "b"], ["a"])


async def test_filters_by_time_and_client(tmp_path):
    admin = bearer("root", admin=True)
    async with serving(tmp_path) as server:
        runs = [
            (await server.run("echo", run_id=id, headers=bearer(client))).json()
            for id, client in (("a", "ada"), ("b", "bob"), ("c", "ada"))
        ]
        middle = datetime.fromisoformat(runs[1]["started_at"])
        in_delhi = middle.astimezone(timezone(timedelta(hours=5.5))).isoformat()
        for moment in (runs[1]["started_at"], in_delhi, str(middle.replace(tzinfo=None))):
            assert ids(await listed(server, admin, since=moment)) == ["c", "b"]
            assert ids(await listed(server, admin, until=moment)) == ["a"]
        typed = await server.get(f"/api/runs?since={in_delhi}", headers=admin)  # its "+" is not escaped
        assert ids(typed.json()) == ["c", "b"]
        assert ids(await listed(server, admin, since="2001-01-31", client="ada")) == ["c", "a"]
        assert ids(await listed(server, client="ada")) == ["c", "a"]
        assert (await server.get("/api/runs?client=bob")).status_code == 403
        for query, cause in [
            ("since=yesterday", "since must be an ISO 8601"),
            ("until=0001-01-01T00:00%2B09:00", "within the years"),
            ("summary=maybe", "true or false"),
            ("cursor=%C3%A9", "cursor"),
        ]:
            reply = await server.get(f"/api/runs?{query}")
            assert reply.status_code == 400 and cause in reply.json()["error"]


async def test_a_damaged_row_is_named_and_the_others_are_listed(tmp_path):
    async with serving(tmp_path) as server:
        for id in "abc":
            await server.run("echo", run_id=id)
    with closing(sqlite3.connect(history_file(str(tmp_path / "lcdata.db")))) as db, db:
        db.execute("UPDATE runs SET record = substr(record, 1, 20) WHERE id = 'b'")
    async with serving(tmp_path) as server:
        page = await listed(server)
        assert (ids(page), page["damaged"]) == (["c", "a"], ["b"])


async def test_health_is_degraded_once_zeroed_pages_are_found(tmp_path):
    async with serving(tmp_path) as server:
        for _ in range(30):
            await server.run("echo", {"text": "x" * 3000})
    with open(history_file(str(tmp_path / "lcdata.db")), "r+b") as file:
        file.seek(size := file.seek(0, 2) // 8192 * 4096)
        file.write(bytes(size // 2))
    async with serving(tmp_path) as server:
        await server.get("/api/runs")
        assert (await server.get("/api/health")).json()["status"] == "degraded"
