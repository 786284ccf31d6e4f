"""Waits and retries through the Python API."""

import pytest

import lcdata
from lcdata.errors import ConflictError, InputError, NotFoundError
from tests.databases import postgres, store  # noqa: F401
from tests.durable.test_commands import shell
from tests.durable.test_waits import ASK, note, notes
from tests.projects import call, pipeline, write_project
from tests.servers import serving


@pytest.fixture
def root(tmp_path):
    nodes = {
        "note": shell('echo "$0" >> "$1"', "{{.input.text}}", str(tmp_path / "notes.txt")),
        "check": shell('test -e "$0"', str(tmp_path / "ready"), idempotent=True, fail_on_error=True),
        "pay": pipeline(ASK | {"on_cancel": {"node": "note", "input": {"text": "released"}}}, note("paid")),
        "shaky": pipeline(note("paid"), call("check", "check")),
    }
    return write_project(tmp_path, nodes)


async def test_a_suspended_run_is_resumed_by_another_project(root):
    async with lcdata.open(root) as project:
        record = await project.run("pay", {"total": 5}, run_id="r")
        assert (record.status, record.waiting[0].prompt) == ("suspended", "Pay 5?")
    async with lcdata.open(root) as project:
        assert (await project.resume("r")).waiting == record.waiting
        for wrong in ({"input": {"approved": "perhaps"}}, {"action": "repeat"}, {"action": "skip"}):
            with pytest.raises(InputError):
                await project.resume("r", **wrong)
        assert (await project.resume("r", {"approved": True})).output["ok"] == {"approved": True}
        with pytest.raises(ConflictError):
            await project.resume("r", {"approved": True})
        with pytest.raises(NotFoundError):
            await project.resume("other")
    assert notes(root) == ["paid"]


async def test_a_suspended_run_can_be_cancelled(root):
    async with lcdata.open(root) as project:
        assert (await (run := project.start("pay")).wait()).status == "suspended"
        assert ((await run.cancel()).status, notes(root)) == ("cancelled", ["released"])


async def test_a_run_that_was_not_durable_is_retried_by_its_record(root):
    async with lcdata.open(root) as project:
        first = await project.run("shaky")
        with pytest.raises(NotFoundError):
            await project.retry(first.run_id)
        second = await project.retry(first)
        assert (second.status, second.retry_of) == ("failed", first.run_id)
        with pytest.raises(ConflictError, match=second.run_id):
            await project.retry(first)
        (root / "ready").touch()
        assert ((await project.retry(second.run_id)).status, notes(root)) == ("completed", ["paid"])


async def test_a_servers_run_is_retried_beside_it_with_its_upload(root, store):  # noqa: F811
    steps = note("paid"), call("check", "check"), call("read", "read", {"file": "{{.input.file}}"})
    async with serving(
        root, {"read": {"type": "document"}, "main": pipeline(*steps)}, store_path=store
    ) as server:
        form = {"data": {"run_id": "r"}, "files": {"file": ("bill.txt", b"Forty euros")}}
        assert (await server.post("/api/nodes/main/run", **form)).status_code == 500
        (root / "ready").touch()
        async with lcdata.open(root) as project:
            record = await project.retry("r")
    assert (record.error, notes(root)) == (None, ["paid"])
    assert record.output["read"]["text"] == "Forty euros"
