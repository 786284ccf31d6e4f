"""What earlier releases stored opens, and its durable runs go on."""

import json

import pytest

from lcdata.store import journal
from tests.databases import postgres, store  # noqa: F401
from tests.durable import journal_fixture
from tests.durable.test_routes import ADMIN, BOB, NODES, record, resume, waits
from tests.durable.test_server import reaches, statuses
from tests.servers import serving, sse
from tests.store import test_released


async def test_a_store_of_the_first_release_takes_a_durable_run(tmp_path, store):  # noqa: F811
    released = test_released.restore(store)
    async with serving(tmp_path, NODES, store_path=store) as server:
        assert (await server.run("pay", run_id="r")).status_code == 202
    async with serving(tmp_path, NODES, store_path=store) as server:
        assert (await resume(server)).json()["status"] == "completed"
        assert (await statuses(server)).keys() == {*released, "going", "r"}
        assert {id: await record(server, id) for id in released} == released


def test_a_formats_statements_are_those_that_wrote_its_fixture():
    saved = json.loads(journal_fixture.file_of(len(journal.MIGRATIONS)).read_text())
    assert saved["migrations"] == journal.MIGRATIONS, "add a migration, and run tests.durable.journal_fixture"


@pytest.mark.parametrize("version", range(1, len(journal.MIGRATIONS) + 1))
async def test_the_runs_in_a_journal_of_each_format_go_on(tmp_path, store, version):  # noqa: F811
    await journal_fixture.restore(store, version)
    output = {"items": [{"result": "item 1"}, {"result": "item 2"}], "held": "hold"}
    async with serving(tmp_path, store_path=store, journal_key=journal_fixture.KEY) as server:
        assert (await reaches(server, "answered", "completed"))["output"] == output | {"approved": False}
        assert await waits(server, BOB) == ["waiting"]
        await resume(server, "waiting", BOB)
        assert (await record(server, "waiting"))["output"] == output | {"approved": True}
        events = sse((await server.get("/api/runs/waiting/events")).text)
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))

        assert (await reaches(server, "cut", "suspended"))["waiting"][0]["reason"] == "in_doubt"
        assert (await resume(server, "cut", ADMIN, {}, output={"id": 7})).json()["output"] == {"sent": 7}
        assert server.seen.tags == ["send swordfish"] * 2
