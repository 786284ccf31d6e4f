"""Random pipelines, with faults and cancels at random steps, against a small sequential model.

The model reads the pipeline's JSON. It retries by running the steps again over a flat table of results, which
is not how the engine does it. Branches run one at a time, since only then is the outcome independent of
scheduling. A second test lifts that limit, and checks the writes alone.
"""

import random
import re
from collections import Counter
from contextlib import suppress

import pytest
import trio

from lcdata.errors import ConflictError, StepError
from tests import projects
from tests.projects import Probe, call, finish, opened, pipeline


class World:
    """What the calls of one run have done. A call's fate follows from its key and its number of tries."""

    def __init__(self, seed):
        self.seed, self.tries, self.written = seed, Counter(), Counter()

    def fate(self, input):
        self.tries[input["key"]] += 1
        rng = random.Random(f"{self.seed} {input['key']} {self.tries[input['key']]}")
        return rng.choices(["ok", "transient", "final", "cancel"], [30, 7, 1, 1])[0]

    def output(self, input):
        return {"value": f"{input['key']} try {self.tries[input['key']]} after {input['after']}"[:80]}


class Act(Probe):
    async def execute(self, context, input):
        world = context.services.shared.one(Current).world
        fate = world.fate(input)
        await trio.sleep(input["seconds"])
        if fate == "cancel":
            context.services.shared.one(Current).cancel(context._frame.path)
            await trio.sleep_forever()
        if fate != "ok":
            raise StepError(fate, transient=fate == "transient")
        if not self.pure:
            world.written[input["key"]] += 1
        return world.output(input)


class Look(Act):
    pure = True


class Current:
    world = cancel = None


def generate(rng, concurrent):
    """Unless `concurrent`, branches and items run one at a time, and no step has a timeout."""
    nodes, ids = {}, (f"s{n}" for n in range(10**6))

    def leaf(id, key, after):
        seconds = rng.choice([0, 1, 2]) if concurrent else 0
        input = {"key": id + key, "after": after, "seconds": seconds}
        return {"node": rng.choice(["act", "look"]), "input": input}

    def steps(depth, key, after):
        listed = []
        for _ in range(rng.randint(1, 3)):
            listed.append(step(depth, key, after))
            if listed[-1].get("node") in ("act", "look"):
                after = f"{{{{.{listed[-1]['id']}.value}}}}"
        return listed

    def step(depth, key, after):
        flow = ["switch", "parallel", "race", "loop", "map", "steps", "nested"]
        kind, id = rng.choice(["leaf"] * 4 + flow * (depth < 3)), next(ids)
        inner = depth + 1, key, after
        if kind == "leaf":
            keys = leaf(id, key, after)
        elif kind == "switch":
            keys = {"switch": f"{{{{{rng.randint(0, 1)}}}}}", "cases": {"0": step(*inner), "1": step(*inner)}}
        elif kind in ("parallel", "race"):
            keys = {kind: [step(*inner) for _ in range(rng.randint(1, 3))]}
            keys |= {} if concurrent else {"concurrency": 1}
        elif kind == "loop":
            counter = call(index := next(ids), "echo", {"text": "{{.loop.index}}"})
            body = steps(depth + 1, f"{key}/{{{{.{index}.result}}}}", after)
            keys = {"loop": {"max_iterations": 2, "steps": [counter, *body]}}
        elif kind == "map":
            body = steps(depth + 1, f"{key}/{{{{.i{id}}}}}", after)
            many = rng.randint(1, 3) if concurrent else 1
            keys = {"map": {"over": ["a", "b"], "as": f"i{id}", "concurrency": many, "steps": body}}
        elif kind == "steps":
            keys = {"steps": steps(*inner)}
        else:
            nodes[id] = pipeline(*steps(depth + 1, "{{.input.key}}", "{{.input.after}}"))
            keys = {"node": id, "input": {"key": key, "after": after}}
        if kind != "switch" and rng.random() < 0.3:
            keys |= {"retry_count": 2, "retry_delay": 0}
        if rng.random() < 0.15:
            keys["on_error"] = leaf(f"{id}h", key, after)
        if concurrent and rng.random() < 0.1:
            keys["timeout"] = rng.choice([0.5, 1.5, 2.5])
        return {"id": id, **keys}

    return nodes | {"main": pipeline(*steps(0, "", "start"), retry_count=3, retry_delay=0)}


class Fault(Exception):
    def __init__(self, transient):
        self.transient = transient


class Model:
    def __init__(self, nodes, world):
        self.nodes, self.world = nodes, world
        self.results = {}  # by path: the last output of each step
        self.kept = {}  # by path: the outputs that no attempt computes again
        self.doubts = {}  # by path: each write that was cancelled, and whether it forbids a retry

    def run(self):
        main = self.nodes["main"]
        return self.retrying(main, "", lambda: self.pipeline(main, {}, ""))

    def pipeline(self, node, input, path):
        scope = {"input": input}
        self.sequence(node["steps"], scope, path, [])
        return {name: value for name, value in scope.items() if name != "input"}

    def sequence(self, steps, scope, path, earlier):
        for step in steps:
            here = f"{path}/{step['id']}"
            try:
                scope[step["id"]] = self.step(step, scope, here)
            finally:
                if any(f"{other}/".startswith(f"{here}/") for other in (*self.kept, *self.doubts)):
                    self.kept |= {other: self.results[other] for other in earlier}
            earlier.append(here)

    def step(self, step, scope, path):
        if path in self.kept:
            output, names = self.results[path] = self.kept[path]
            scope.update(names)
            return output
        before = dict(scope)
        try:
            output = self.retrying(step, path, lambda: self.body(step, scope, path))
            whole = "race" in step
        except Fault:
            if "on_error" not in step:
                raise
            output, whole = self.leaf(step["on_error"], scope, f"{path}/on_error"), True
        self.results[path] = output, {k: v for k, v in scope.items() if k not in before or before[k] is not v}
        if whole and any(other.startswith(f"{path}/") for other in (*self.kept, *self.doubts)):
            self.kept[path] = self.results[path]
        return output

    def retrying(self, step, path, attempt):
        for _ in range(step.get("retry_count", 0)):
            try:
                return attempt()
            except Fault as fault:
                if not fault.transient or self.in_doubt(path):
                    raise
        return attempt()

    def in_doubt(self, path):
        unsettled = (d for d in self.doubts if not any(d.startswith(f"{kept}/") for kept in self.kept))
        return any(doubt.startswith(f"{path}/") and self.doubts[doubt] for doubt in unsettled)

    def body(self, step, scope, path):
        if step.get("node") in self.nodes:
            return self.pipeline(self.nodes[step["node"]], rendered(step["input"], scope), path)
        if "node" in step:
            return self.leaf(step, scope, f"{path}/call")
        if "switch" in step:
            return self.step(step["cases"][step["switch"][2]], scope, f"{path}/case")
        if "parallel" in step:
            return {part["id"]: self.step(part, scope, f"{path}/{part['id']}") for part in step["parallel"]}
        if "race" in step:
            faults = []
            for part in step["race"]:
                try:
                    output = self.step(part, own := dict(scope), f"{path}/{part['id']}")
                except Fault as fault:
                    faults.append(fault.transient)
                else:
                    scope.update(own)
                    return output
            raise Fault(any(faults))
        if "loop" in step:
            own, earlier = dict(scope), []
            for index in range(2):
                own["loop"] = {"index": index}
                self.sequence(step["loop"]["steps"], own, f"{path}/{index}", earlier)
            scope.update({name: own.get(name) for name in exports(step)})
            return {"iterations": 2, "satisfied": False}
        if "map" in step:
            each = step["map"]
            bodies = ((scope | {each["as"]: item}, f"{path}/{item}") for item in each["over"])
            return {"results": [self.body({"steps": each["steps"]}, *body) for body in bodies]}
        self.sequence(step["steps"], own := dict(scope), path, [])
        return own[step["steps"][-1]["id"]]

    def leaf(self, step, scope, path):
        input = rendered(step["input"], scope)
        if step["node"] == "echo":
            return {"result": input["text"]}
        if path in self.kept:
            return self.kept[path][0]
        fate = self.world.fate(input)
        if fate == "cancel" and step["node"] == "act":
            self.doubts[path] = "retry_count" not in step
        if fate != "ok":
            raise Fault(fate == "transient")
        if step["node"] == "act":
            self.doubts.pop(path, None)
            self.world.written[input["key"]] += 1
            self.kept[path] = self.world.output(input), {}
        return self.world.output(input)


def exports(step):
    if "loop" in step:
        return [name for part in step["loop"]["steps"] for name in (part["id"], *exports(part))]
    parts = step.get("parallel") or step.get("race") or step.get("cases", {}).values()
    return [name for part in parts for name in exports(part)]


def rendered(input, scope):
    def look_up(match):
        value = scope
        for name in match[1].split("."):
            value = value[name]
        return str(value)

    return {k: re.sub(r"\{\{\.(.*?)\}\}", look_up, v) if isinstance(v, str) else v for k, v in input.items()}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setitem(projects.TYPES, "act", Act)
    monkeypatch.setitem(projects.TYPES, "look", Look)

    async def run(nodes, worlds):
        """Runs the pipeline once in each world, and returns the records."""

        async def cancel(path):
            with suppress(ConflictError):  # a timeout came first
                await started.cancel(path)

        records = []
        types = {"act": {"type": "act"}, "look": {"type": "look"}}
        async with opened(tmp_path, nodes | types) as project, trio.open_nursery() as nursery:
            current = project._runtime.services.shared.one(Current)
            current.cancel = lambda path: nursery.start_soon(cancel, path)
            for current.world in worlds:
                records.append((await finish(started := project.start("main")))[0])
        return records

    return run


@pytest.mark.parametrize("seed", range(60))
async def test_outputs_and_writes_agree_with_the_model(run, autojump_clock, seed):
    nodes, worlds = generate(random.Random(seed), False), [World((seed, n)) for n in range(8)]
    for world, record in zip(worlds, await run(nodes, worlds), strict=True):
        model = Model(nodes, World(world.seed))
        try:
            expected = model.run()
        except Fault:
            expected = None
        assert (record.output, world.tries) == (expected, model.world.tries)
        assert set(world.written.values()) <= {1} and record.error_code != "internal"


@pytest.mark.parametrize("seed", range(60))
async def test_no_write_is_repeated_when_branches_overlap_and_time_out(run, autojump_clock, seed):
    nodes, worlds = generate(random.Random(seed), True), [World((seed, n)) for n in range(8)]
    for world, record in zip(worlds, await run(nodes, worlds), strict=True):
        assert set(world.written.values()) <= {1}
        assert all(step.error_code not in ("internal", "template") for step in record.steps)
