"""Waits, sleeps and replays, in one process."""

from contextlib import asynccontextmanager

import msgspec
import pytest

from lcdata.errors import ConflictError, InputError
from lcdata.runtime import open_runtime
from lcdata.runtime.durable.answering import ResumeRequest, answer_wait
from lcdata.runtime.resuming import resume
from tests.projects import call, load, pipeline

ASK = {"id": "ok", "wait": {"prompt": "Pay {{.input.total}}?", "input": {"approved": "bool"}}}


@asynccontextmanager
async def started(root, nodes, settings=None):
    script = ["-c", 'echo "$0" >> "$1"', "{{.input.text}}", str(root / "notes.txt")]
    files = load(root, {"note": {"type": "command", "command": "sh", "args": script}} | nodes, settings)
    assert not files.catalog.broken, files.catalog.problems
    async with open_runtime(files) as runtime:
        yield runtime


def note(text, **keys):
    return call(text, "note", {"text": text}, **keys)


def notes(root):
    return (root / "notes.txt").read_text().split() if (root / "notes.txt").exists() else []


async def ended(run):
    await run.finished.wait()
    return run.record


async def answered(runtime, path=None, **input):
    await answer_wait(runtime.durable, "r", ResumeRequest(input=input, path=path), "owner")
    return await resume(runtime, "r")


def events(run):
    return [msgspec.json.decode(event) for event in run.log.take(0)]


async def test_a_wait_suspends_the_run_and_its_answer_goes_on_with_it_in_another_runtime(tmp_path):
    nodes = {"pay": pipeline(note("before"), ASK, note("after", **{"if": "{{.ok.approved}}"}))}
    async with started(tmp_path, nodes) as runtime:
        record = await ended(runtime.start("pay", {"total": 5}, run_id="r"))
        assert (record.status, runtime.active) == ("suspended", {})
        assert [(w.path, w.reason, w.prompt) for w in record.waiting] == [("ok", "wait", "Pay 5?")]
    async with started(tmp_path, {"pay": pipeline(note("edited"))}) as runtime:
        with pytest.raises(InputError, match="approved"):
            await answered(runtime, approved="perhaps")
        record = await ended(run := await answered(runtime, approved=True))
        with pytest.raises(ConflictError):
            await answered(runtime, approved=False)
    assert (record.status, notes(tmp_path)) == ("completed", ["before", "after"])
    assert [(s.path, s.status, s.answered_by) for s in record.steps] == [
        ("before", "completed", None), ("ok", "completed", "owner"), ("after", "completed", None),
    ]  # fmt: skip
    assert [event["seq"] for event in events(run)] == list(range(1, run.log.count + 1))
    assert [event["event"] for event in events(run) if event.get("path") in (None, "ok")] == [
        "run_started", "step_started", "run_suspended", "run_resumed", "step_completed", "run_completed",
    ]  # fmt: skip


async def test_a_waiting_item_keeps_its_place_and_a_sibling_goes_on(tmp_path):
    each = {"id": "all", "map": {"over": [1, 2, 3], "concurrency": 2, "wait": ASK["wait"]}}
    async with started(
        tmp_path, {"pay": pipeline({"id": "both", "parallel": [each, note("beside")]})}
    ) as runtime:
        record = await ended(runtime.start("pay", {}, run_id="r"))
        assert (sorted(w.path for w in record.waiting), notes(tmp_path)) == (
            ["both/all[0]", "both/all[1]"],
            ["beside"],
        )
        with pytest.raises(InputError, match="2 waits"):
            await answered(runtime, approved=True)
        for index in (1, 2, 0):
            record = await ended(await answered(runtime, f"both/all[{index}]", approved=index == 2))
    assert record.output["both"]["all"]["results"] == [{"approved": index == 2} for index in range(3)]
    assert notes(tmp_path) == ["beside"]


async def test_a_races_loser_withdraws_its_wait(tmp_path):
    async with started(
        tmp_path, {"pay": pipeline({"id": "first", "race": [ASK, note("wins")]}, ASK)}
    ) as runtime:
        assert [w.path for w in (await ended(runtime.start("pay", {}, run_id="r"))).waiting] == ["ok"]
        assert (await ended(await answered(runtime, approved=True))).status == "completed"
    assert notes(tmp_path) == ["wins"]


async def test_cancelling_a_suspended_run_runs_on_cancel_innermost_first(tmp_path):
    def release(text):
        return {"on_cancel": {"node": "note", "input": {"text": text}}}

    held = {"id": "held", "steps": [note("hold"), ASK | release("inner")], **release("outer")}
    async with started(tmp_path, {"pay": pipeline(held)}) as runtime:
        await ended(runtime.start("pay", {}, run_id="r"))
        assert notes(tmp_path) == ["hold"]
        record = await ended(await resume(runtime, "r", cancel=True))
    assert (record.status, record.waiting, notes(tmp_path)) == ("cancelled", [], ["hold", "inner", "outer"])


async def test_a_wrong_key_leaves_the_run_suspended(tmp_path):
    nodes = {"pay": pipeline(ASK)}
    async with started(tmp_path, nodes, {"journal_key": "first"}) as runtime:
        await ended(runtime.start("pay", {"password": "swordfish-9"}, run_id="r"))
    assert not any(b"swordfish" in file.read_bytes() for file in tmp_path.glob("lcdata.db*"))
    async with started(tmp_path, nodes, {"journal_key": "second"}) as runtime:
        assert await resume(runtime, "r") is None
    async with started(tmp_path, nodes, {"journal_key": "first"}) as runtime:
        assert (await ended(await answered(runtime, approved=True))).status == "completed"
