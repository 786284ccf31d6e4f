"""A crash, a suspension or a hand-over at an awkward moment: in a write, an `on_cancel` or a handler."""

import random
from collections import ChainMap
from contextlib import asynccontextmanager

import msgspec
import pytest
import trio

from lcdata.engine import Answer, Batch, Journal, Run, make_durable
from lcdata.runtime import open_runtime, read_project
from tests.durable.test_replay import Read, Storage, World, Write
from tests.projects import PROBES, TYPES, Probe, call, pipeline, write_project

ASK = {"id": "ok", "wait": {"input": {"said": "string"}}}


class Asker(Probe):
    """Writes some live text and then waits for an approval, as a model with a tool does."""

    pure = live_output = replays = waits = True

    async def execute(self, context, input):
        context.publish("response", "One moment")
        await context.ask("approve", "May I?", {}, [], None)
        return {"response": "One moment"}


class CrashingStorage(Storage):
    """Loses the process at the first commit after a write with the tag `dies_after`."""

    dies_after = None

    async def append(self, number, batch, waits):
        if self.world.writes[self.dies_after]:
            self.dies_after = None
            return False
        return await super().append(number, batch, waits)


class Activations:
    def __init__(self, runtime, files, input):
        self.runtime, self.files, self.answers = runtime, files, {}
        self.spec = runtime.prepare("main", input, run_id="r", timeout=600).spec
        self.storage = CrashingStorage(random.Random(0))
        self.world = self.storage.world = runtime.services.shared.one(World)

    def start(self):
        files = self.files
        run = Run(self.spec, files.catalog, files.credentials.environment("default"), self.runtime.services)
        journal = Journal(10**8, [msgspec.json.decode(batch, type=Batch) for batch in self.storage.batches])
        for id, answer in self.answers.items():
            journal.answer(id, answer)
        make_durable(run, journal)
        journal.storage, self.world.run = self.storage, run
        return self.runtime.launch_stored(run)

    async def next(self, cancel=False):
        run = self.start()
        if cancel:
            run.stop()
        with trio.move_on_after(1000) as patience:
            await run.finished.wait()
        if patience.cancelled_caught:
            for id in list(run.journal.waits):
                run.journal.answer(id, Answer({}))
            pytest.fail("the run hangs")
        return run

    def answer(self):
        self.answers |= dict.fromkeys(self.storage.waits, Answer({"said": "yes"}))


@asynccontextmanager
async def activations(root, *steps, nodes=None, input=None):
    types = {"write": Write, "read": Read, "asker": Asker}
    nodes = {name: {"type": name} for name in types} | (nodes or {})
    nodes["main"] = pipeline(*steps, durable=True)
    files = read_project(write_project(root, PROBES | nodes), ChainMap(types, TYPES))
    assert not files.catalog.broken, files.catalog.problems
    async with open_runtime(files) as runtime:
        yield Activations(runtime, files, input or {})


def write(tag, id=None, **input):
    return call(id or tag, "write", {"tag": tag} | input)


RELEASE = {"on_cancel": {"node": "write", "input": {"tag": "release", "seconds": 0.1}}}
SLOW = call("slow", "read", {"tag": "slow", "seconds": 100})


async def test_a_write_in_doubt_stays_so_when_its_run_is_cancelled(tmp_path, autojump_clock):
    async with activations(tmp_path, write("pay")) as runs:
        runs.storage.dies_after = "pay"
        await runs.next()
        assert [wait.reason for wait in (await runs.next()).record.waiting] == ["in_doubt"]
        run = await runs.next(cancel=True)
    assert [(s.status, s.write, s.input) for s in run.record.steps] == [
        ("cancelled", "begun", {"tag": "pay"})
    ]


@pytest.mark.parametrize("cause", ["race", "cancel"])
async def test_an_on_cancel_in_doubt_is_a_warning_and_holds_nothing_up(tmp_path, autojump_clock, cause):
    quick = call("quick", "read", {"tag": "quick", "seconds": 1})
    step = {"id": "first", "race": [SLOW | RELEASE, quick]} if cause == "race" else ASK | RELEASE
    async with activations(tmp_path, step, ASK | {"id": "last"}) as runs:
        runs.storage.dies_after = "release"
        await runs.next()
        if cause == "cancel":
            await runs.next(cancel=True)
        run = await runs.next()
        if cause == "race":
            runs.answer()
            run = await runs.next()
    assert (run.status, runs.world.writes) == (
        "completed" if cause == "race" else "cancelled",
        {"release": 1},
    )
    assert ["may have done its write" in warning for warning in run.record.warnings] == [True]


async def test_a_run_that_is_cancelled_during_a_hand_over_releases_what_it_held(tmp_path, autojump_clock):
    async with activations(tmp_path, write("hold", seconds=5) | RELEASE) as runs:
        run = runs.start()
        await trio.sleep(1)
        run.journal.hand_over()
        run.stop()
        await run.finished.wait()
    assert (run.status, run.record.warnings, runs.world.writes) == ("cancelled", [], {"release": 1})


async def test_a_hand_over_lets_an_on_cancel_finish(tmp_path, autojump_clock):
    nodes = {"undo": pipeline(call("look", "read", {"tag": "look", "seconds": 2}), write("release"))}
    quick = call("quick", "read", {"tag": "quick", "seconds": 1})
    race = {"id": "first", "race": [SLOW | {"on_cancel": {"node": "undo"}}, quick]}
    async with activations(tmp_path, race, write("after"), nodes=nodes) as runs:
        run = runs.start()
        await trio.sleep(2)
        run.journal.hand_over()
        await run.finished.wait()
        assert (run.status, runs.world.writes) == ("suspended", {"release": 1})
        run = await runs.next()
    assert (run.status, runs.world.writes) == ("completed", {"release": 1, "after": 1})


async def test_a_handler_reuses_a_write_only_once_across_a_suspension(tmp_path, autojump_clock):
    nodes = {"again": pipeline(write("ping", "first"), ASK, write("ping", "second"))}
    steps = [write("ping"), call("breaks", "read", {"tag": "breaks", "fail": 1})]
    async with activations(
        tmp_path, {"id": "s", "steps": steps, "on_error": {"node": "again"}}, nodes=nodes
    ) as runs:
        await runs.next()
        runs.answer()
        run = await runs.next()
    assert (run.status, runs.world.writes) == ("completed", {"ping": 2})


async def test_a_reader_of_live_text_does_not_keep_a_waiting_run_active(tmp_path, autojump_clock):
    async with activations(
        tmp_path, call("a", "asker"), call("b", "reader", {"text": "{{.a.response}}"})
    ) as runs:
        assert [wait.reason for wait in (await runs.next()).record.waiting] == ["approval"]
        runs.answer()
        run = await runs.next()
    assert run.record.output["b"] == {"heard": "One moment"}


@pytest.mark.parametrize("kind", ["steps", "loop"])
async def test_a_maps_items_do_not_each_journal_the_values_around_them(tmp_path, autojump_clock, kind):
    body = [write("pay")]
    if kind == "loop":
        body = [{"id": "twice", "loop": {"max_iterations": 2, "steps": body}}]
    each = {"id": "all", "map": {"over": list(range(20)), "steps": body}}
    async with activations(tmp_path, each, input={"text": "an unread input"}) as runs:
        assert (await runs.next()).status == "completed"
    assert b"".join(runs.storage.batches).count(b"an unread input") == 0


async def test_a_lost_run_sends_no_event_that_was_not_committed(tmp_path, autojump_clock):
    async with activations(tmp_path, write("pay"), SLOW) as runs:
        runs.storage.dies_after = "pay"
        run = await runs.next()
    events = [(event.seq, event.event) for event in run.log.decoded()]
    assert (events, await run.log.read(2)) == ([(1, "run_started"), (2, "step_started")], [])


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_run_that_gives_up_on_its_store_sends_only_committed_events(tmp_path, autojump_clock, cancel):
    async with activations(tmp_path, SLOW) as runs:
        run = runs.start()
        await trio.sleep(1)
        runs.storage.append = lambda *arguments: trio.Event().wait()
        run.stop() if cancel else run.journal.hand_over()
        await run.finished.wait()
    names = ["run_started", "step_started", *["run_cancelled"] * cancel]
    assert [(event.seq, event.event) for event in run.log.decoded()] == list(enumerate(names, 1))


async def test_a_loop_that_is_tried_again_after_a_suspension_keeps_its_values(tmp_path, autojump_clock):
    said = call("said", "echo", {"text": "{{.input.text}}{{.said.result}}"})
    last = {"if": "{{eq .loop.index 1}}"}
    breaks = call("breaks", "read", {"tag": "twice/breaks", "fail": 1, "of": "parent"}, **last)
    steps = [said, write("{{.said.result}}", "pay"), ASK | last, breaks]
    twice = {"id": "twice", "loop": {"max_iterations": 3, "steps": steps}, "retry_count": 1}
    async with activations(tmp_path, twice, input={"text": "a"}) as runs:
        while (run := await runs.next()).status == "suspended":
            runs.answer()
    assert (run.status, runs.world.writes) == ("completed", {"a": 1, "aa": 1, "aaa": 1})
