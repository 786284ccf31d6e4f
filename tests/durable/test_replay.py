"""A run that loses its process at any commit goes on to the same result, and repeats no write.

The journal is kept in memory here, so that many pipelines can be tried. `test_kills.py` kills real processes.
"""

import itertools
import random
import re
from collections import ChainMap, Counter

import msgspec
import pytest
import trio

from lcdata.engine import Answer, Batch, Journal, Run, encode, make_durable
from lcdata.errors import StepError
from lcdata.runtime import open_runtime, read_project
from tests.projects import PROBES, TYPES, Probe, call, pipeline, write_project


def without_repeats(path):
    return re.sub(r"#\d+", "", path)


class World:
    def __init__(self):
        self.writes = Counter()


class Write(Probe):
    async def execute(self, context, input):
        await trio.sleep(input.get("seconds", 0))
        context.services.shared.one(World).writes[tag := without_repeats(input["tag"])] += 1
        await trio.sleep(input.get("seconds", 0))
        return {"tag": tag}


class Read(Probe):
    """Fails in its first `fail` attempts, or with `of` in those of the step around it."""

    pure = True

    async def execute(self, context, input):
        await trio.sleep(input.get("seconds", 0))
        events = context.services.shared.one(World).run.log.decoded()
        of = input["tag"].rpartition("/")[0] if input.get("of") else input["tag"]
        if sum(
            e.event == "retry" and e.path == of and e.error_code != "interrupted" for e in events
        ) < input.get("fail", 0):
            raise StepError("it broke", transient=True)
        return {"tag": without_repeats(input["tag"])}


class Generator:
    """Makes a pipeline whose writes each have their own tag, and whose output does not depend on timing."""

    def __init__(self, seed):
        self.random, self.ids = random.Random(seed), (f"s{number}" for number in itertools.count())
        self.nodes = {"write": {"type": "write"}, "read": {"type": "read"}}
        self.nodes["main"] = pipeline(*self.steps(3))

    def steps(self, depth):
        return [self.step(depth) for _ in range(self.random.randint(1, 3))]

    def leaf(self, node, **input):
        seconds = self.random.choice([0, 0, 0.004, 0.02])
        return call(next(self.ids), node, {"tag": "{{.step.path}}", "seconds": seconds} | input)

    def step(self, depth):
        kinds = ["write", "write", "read", "wait", "flaky", "handled", "live", "echo"]
        kind = self.random.choice(
            kinds + ["steps", "parallel", "race", "loop", "map", "switch", "call", "retry"] * 2 * bool(depth)
        )
        id = next(self.ids)
        match kind:
            case "write" | "read":
                return self.leaf(kind)
            case "echo":
                return call(id, "echo", {"text": id})
            case "wait":
                return {"id": id, "wait": {"input": {"said": "string"}}}
            case "flaky":
                return self.leaf("read", fail=2) | {"retry_count": 2, "retry_delay": "1ms"}
            case "handled":
                return self.leaf("read", fail=1) | {
                    "on_error": {"node": "write", "input": {"tag": "{{.step.path}}"}}
                }
            case "live":
                reader = call(next(self.ids), "reader", {"text": f"{{{{.{id}.response}}}}"})
                return {
                    "id": next(self.ids),
                    "steps": [call(id, "writer", {"pieces": ["a", "b"]}), reader, self.leaf("write")],
                }
            case "steps" | "parallel":
                return {"id": id, kind: self.steps(depth - 1)}
            case "race":
                return {
                    "id": id,
                    "race": [self.leaf("read", seconds=5), self.leaf("read"), self.leaf("read", fail=1)],
                }
            case "loop":
                return {"id": id, "loop": {"max_iterations": 2, "steps": self.steps(depth - 1)}}
            case "map":
                body = {
                    "over": [1, 2, 3],
                    "concurrency": self.random.randint(1, 3),
                    "steps": [self.step(depth - 1)],
                }
                return {"id": id, "map": body}
            case "switch":
                return {
                    "id": id,
                    "switch": "{{.input.case}}",
                    "cases": {"a": {"steps": self.steps(depth - 1)}},
                }
            case "call":
                self.nodes[id] = pipeline(*self.steps(depth - 1))
                return call(id, id, {"case": "a"})
        # A whole group is tried again after a write that has finished.
        failing = self.leaf("read", fail=1, of="parent")
        return {
            "id": id,
            "steps": [self.leaf("read"), self.leaf("write"), failing],
            "retry_count": 1,
            "retry_delay": "1ms",
        }


class Storage:
    """Commits take a little time. At the commit numbered `dies_at`, the process is lost."""

    def __init__(self, random):
        self.random, self.batches, self.waits, self.dies_at = random, [], {}, -1

    async def append(self, number, batch, waits):
        assert number == len(self.batches)
        encoded = encode(batch)
        await trio.sleep(self.random.choice([0, 0.001, 0.01]))
        if number != self.dies_at or self.random.random() < 0.5:
            self.batches.append(encoded)
            self.waits = {id: wait for id, wait in (self.waits | waits).items() if wait is not None}
        return number != self.dies_at


async def run_to_the_end(files, storage, crashes):
    """Return the last activation, and the world that it has written to."""
    answers = {}
    async with open_runtime(files) as runtime:
        world, spec = (
            runtime.services.shared.one(World),
            runtime.prepare("main", {"case": "a"}, run_id="r", timeout=0).spec,
        )
        for count in range(500):
            run = Run(spec, files.catalog, files.credentials.environment("default"), runtime.services)
            journal = Journal(10**8, [msgspec.json.decode(batch, type=Batch) for batch in storage.batches])
            for id, answer in answers.items():
                journal.answer(id, answer)
            make_durable(run, journal)
            journal.storage, world.run = storage, run
            lifetime = storage.random.randint(0, crashes + count // 8)  # so that a long step ends at last
            storage.dies_at = len(storage.batches) + lifetime if crashes else -1
            await runtime.launch_stored(run).finished.wait()
            if run.status != "suspended":
                return run, world
            for id, wait in storage.waits.items():
                if id not in answers and storage.random.random() < 0.7:
                    answers[id] = answer_to(wait, world)
    raise AssertionError("the run does not end")


def answer_to(wait, world):
    if wait.reason == "wait":
        return Answer({"said": "yes"})
    assert wait.reason == "in_doubt"
    tag = without_repeats(wait.path)
    return Answer({"tag": tag} if world.writes[tag] else None)


@pytest.mark.parametrize("seed", range(40))
async def test_a_run_that_crashes_again_and_again_ends_as_an_undisturbed_one(tmp_path, autojump_clock, seed):
    types = ChainMap({"write": Write, "read": Read}, TYPES)
    files = read_project(write_project(tmp_path, PROBES | Generator(seed).nodes), types)
    assert not files.catalog.broken, files.catalog.problems
    make = random.Random(seed)
    undisturbed, expected = await run_to_the_end(files, Storage(make), crashes=0)
    assert undisturbed.status == "completed", undisturbed.record.error
    run, world = await run_to_the_end(files, Storage(make), crashes=make.choice([1, 3, 8]))
    assert (run.status, run.record.error, run.record.output) == ("completed", None, undisturbed.record.output)
    assert world.writes == expected.writes and set(world.writes.values()) <= {1}
    events = run.log.decoded()
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    starts, ends = (
        Counter(
            e.path for e in events if e.event.startswith("step_") and (e.event == "step_started") == is_start
        )
        for is_start in (True, False)
    )
    assert starts == ends and set(starts.values()) == {1}
    assert sorted(starts) == sorted(step.path for step in run.record.steps)
    for name in ("loop_iteration", "map_progress"):
        assert sum(e.event == name for e in events) == sum(e.event == name for e in undisturbed.log.decoded())
