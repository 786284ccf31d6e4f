"""Waits, sleeps and replays, in one process."""

import time
from contextlib import asynccontextmanager

import msgspec
import pytest
import trio

from lcdata.errors import ConflictError, InputError
from lcdata.runtime import open_runtime
from lcdata.runtime.durable.answering import ResumeRequest, answer_wait
from lcdata.runtime.resuming import resume
from tests.projects import Seen, call, load, pipeline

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


async def when_due(runtime, record):
    """Go on with the run at its deadline, as a server would."""
    await trio.sleep(max(0, min(wait.deadline for wait in record.waiting).timestamp() - time.time()))
    return await ended(await resume(runtime, "r"))


async def test_a_sleep_ends_at_its_time_and_run_timeout_does_not_count_it(tmp_path):
    nodes = {"nap": pipeline({"id": "nap", "sleep": "{{.input.long}}"}, call("said", "echo", {"text": "up"}))}
    async with started(tmp_path, nodes) as runtime:
        record = await ended(runtime.start("nap", {"long": "1500ms"}, run_id="r", timeout=1.4))
        assert [wait.reason for wait in record.waiting] == ["sleep"]
        record = await when_due(runtime, record)
    assert (record.status, record.duration_ms >= 1500) == ("completed", True)


@pytest.mark.parametrize("place", ["wait", "enclosing"])
async def test_a_timeout_counts_suspended_time_and_can_be_handled(tmp_path, place):
    timed = {"timeout": "700ms", "on_error": {"node": "echo", "input": {"text": "late"}}}
    step = ASK | timed if place == "wait" else {"id": "ok", "steps": [ASK | {"id": "inner"}], **timed}
    async with started(tmp_path, {"pay": pipeline(step)}) as runtime:
        record = await when_due(runtime, await ended(runtime.start("pay", {}, run_id="r")))
        with pytest.raises(ConflictError):
            await answered(runtime, approved=True)
    assert (record.output["ok"]["result"], record.steps[0].error_code) == ("late", "timeout")


async def test_a_replay_sees_the_time_that_the_first_activation_saw(tmp_path, monkeypatch):
    inner = pipeline(ASK, call("then", "echo", {"text": "{{.input.began}} {{date}}"}))
    nodes = {"inner": inner, "pay": pipeline(call("in", "inner", {"began": "{{date}}"}))}
    async with started(tmp_path, nodes) as runtime:
        monkeypatch.setattr(time, "time", lambda: 1e9)
        await ended(runtime.start("pay", {}, run_id="r"))
        monkeypatch.setattr(time, "time", lambda: 1e9 + 86_400)
        record = await ended(await answered(runtime, approved=True))
    assert record.output["in"]["then"]["result"] == "2001-09-09 2001-09-10"


async def test_a_runtime_that_closes_finishes_its_write_and_hands_the_run_over(tmp_path):
    nodes = {"two": pipeline(call("a", "work", {"tag": "a", "seconds": 0.2}), note("b"), durable=True)}
    async with started(tmp_path, nodes) as runtime:
        run = runtime.start("two", {}, run_id="r")
        while not runtime.services.shared.one(Seen).started:
            await trio.sleep(0.005)
    assert ([wait.reason for wait in run.record.waiting], notes(tmp_path)) == (["restart"], [])
    async with started(tmp_path, nodes) as runtime:
        record = await ended(await resume(runtime, "r"))
        assert runtime.services.shared.one(Seen).started == []
    assert (record.status, notes(tmp_path)) == ("completed", ["b"])


async def test_a_secret_answer_stays_masked_after_a_later_suspension(tmp_path):
    ask = {"id": "code", "wait": {"input": {"pin": {"type": "string", "secret": True}}}}
    nodes = {"pay": pipeline(ask, ASK, call("said", "echo", {"text": "It is {{.code.pin}}"}))}
    async with started(tmp_path, nodes) as runtime:
        await ended(runtime.start("pay", {}, run_id="r"))
        await ended(await answered(runtime, pin="tangerine-77"))
        await ended(run := await answered(runtime, approved=True))
    assert run.record.output["said"]["result"] == "It is tangerine-77"
    assert b"tangerine" not in run.record_json() + b"".join(run.log.take(0))


async def test_a_cancel_of_the_whole_runtime_hands_the_run_over_and_cleans_nothing_up(tmp_path):
    slow = call("a", "writer", {"pieces": ["x"]}, on_cancel={"node": "note", "input": {"text": "undone"}})
    nodes = {"one": pipeline(slow, durable=True)}
    with trio.CancelScope() as scope:
        async with started(tmp_path, nodes) as runtime:
            await (run := runtime.start("one", {}, run_id="r")).log.wait(1)
            scope.cancel()
            await trio.sleep_forever()
    assert (run.status, notes(tmp_path)) == ("suspended", [])
    async with started(tmp_path, nodes) as runtime:
        assert (await ended(await resume(runtime, "r"))).output == {"a": {"response": "x"}}


def test_a_switch_and_its_case_cannot_both_have_on_cancel(tmp_path):
    case = {"node": "echo", "on_cancel": "work"}
    step = {"id": "pick", "switch": "{{.input.kind}}", "cases": {"a": case}, "on_cancel": "work"}
    [problem] = load(tmp_path, {"both": pipeline(step)}).catalog.broken["both"]
    assert "keep one" in problem.message


@pytest.mark.parametrize("answer_after, winner", [(None, "short"), (0, "ok"), (9000, "short")])
async def test_a_race_that_goes_on_late_is_won_by_what_came_first(
    tmp_path, monkeypatch, answer_after, winner
):
    naps = [{"id": f"long{hours}", "sleep": f"{hours}h"} for hours in range(3, 9)]
    race = {"id": "first", "race": [*naps[:3], {"id": "short", "sleep": "2h"}, ASK, *naps[3:]]}
    async with started(tmp_path, {"pay": pipeline(race)}) as runtime:
        await ended(runtime.start("pay", {}, run_id="r"))
        began = time.time()
        if answer_after is not None:
            monkeypatch.setattr(time, "time", lambda: began + answer_after)
            await answer_wait(runtime.durable, "r", ResumeRequest(input={"approved": True}), "owner")
        monkeypatch.setattr(time, "time", lambda: began + 86_400)
        record = await ended(await resume(runtime, "r"))
    assert record.output["first"] == {"short": {"seconds": 7200}, "ok": {"approved": True}}[winner]
