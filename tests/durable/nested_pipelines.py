"""Seeded pipelines that nest each kind of step. Each has one right output, and no two writes alike."""

from itertools import count
from random import Random

from tests.projects import call, pipeline

UNANSWERED = "Nobody answers this."
NODES = {
    "note": {"type": "note", "description": "Take a note.", "input": {"text": "string", "drawn": "string"}},
    "draw": {"type": "draw"},
    "flaky": {"type": "flaky"},
    "chat": {"type": "llm"},
}
CONTAINERS = ("sequence", "switch", "parallel", "race", "loop", "map", "called", "retried", "handled")
LEAVES = ("wait", "sleep", "live_text")


def nested_pipelines(seed, depth=3):
    """Return the nodes, and the names of those to run. Together they have every kind of step."""
    random = Random(seed)
    builder = Builder(f"seed{seed}")
    containers, leaves = random.sample(CONTAINERS, 9), random.sample(LEAVES, 3)
    names = [f"seed{seed}_{number}" for number in range(len(containers) // depth)]
    for name in names:
        kinds = [*(containers.pop() for _ in range(depth)), leaves.pop()]
        builder.nodes[name] = with_a_drawn_value(builder.called(kinds, name)["node"])
    return NODES | builder.nodes, names


def with_a_drawn_value(node):
    """Every write notes the value, which would change if the finished step that drew it ran again."""
    return pipeline(
        call("draw", "draw"),
        call("body", node, {"drawn": "{{.draw.value}}", "place": ""}),
        output={"body": "{{.body}}"},
        durable=True,
    )


def group(*steps):
    return {"steps": list(steps), "output": {step["id"]: f"{{{{.{step['id']}}}}}" for step in steps}}


class Builder:
    """Each kind's method takes the kinds to nest in it, and a template that tells its iterations apart."""

    def __init__(self, prefix):
        self.nodes, self._prefix, self._numbers = {}, prefix, count()

    def id(self):
        return f"s{next(self._numbers)}"

    def step(self, kinds, place):
        return {"id": self.id(), **getattr(self, kinds[0])(kinds[1:], place)}

    def note(self, place):
        return call(id := self.id(), "note", {"text": f"{id} {place}", "drawn": "{{.input.drawn}}"})

    def sequence(self, kinds, place):
        return group(self.note(place), self.step(kinds, place))

    def switch(self, kinds, place):
        cases = {"taken": group(self.step(kinds, place)), "default": group(self.note(place))}
        return group(
            call(id := self.id(), "echo", {"text": "taken"}),
            {"id": self.id(), "switch": f"{{{{.{id}.result}}}}", "cases": cases},
        )

    def parallel(self, kinds, place):
        return {"parallel": [self.note(place), self.step(kinds, place)]}

    def race(self, kinds, place):
        waits = {"id": self.id(), "wait": {"prompt": UNANSWERED}}
        fails = call(self.id(), "flaky", {"text": "always", "failures": 10**6})
        return {"race": [{"id": self.id(), **group(waits, self.note(place))}, fails, self.step(kinds, place)]}

    def loop(self, kinds, place):
        id = self.id()
        so_far = call(id, "echo", {"text": f'{{{{default .{id}.result ""}}}}+{{{{.loop.index}}}}'})
        inner = self.step(kinds, f"{place} {{{{.{id}.result}}}}")
        loop = {"id": self.id(), "loop": {"max_iterations": 2, "steps": [so_far, inner]}}
        return {"steps": [loop], "output": group(loop, so_far, inner)["output"]}

    def map(self, kinds, place):
        body = group(self.step(kinds, f"{place} {{{{.{(id := self.id())}}}}}"))
        return {"map": {"over": ["a", "b"], "as": id, "concurrency": 2, **body}}

    def called(self, kinds, place):
        name = f"{self._prefix}_{self.id()}"
        self.nodes[name] = {"type": "pipeline", **group(self.step(kinds, "{{.input.place}}"))}
        return {"node": name, "input": {"place": place, "drawn": "{{.input.drawn}}"}}

    def retried(self, kinds, place):
        flaky = call(id := self.id(), "flaky", {"text": f"{id} {place}", "failures": 2})
        return group(self.step(kinds, place), flaky) | {"retry_count": 2, "retry_delay": "1ms"}

    def handled(self, kinds, place):
        fails = call(self.id(), "work", {"text": "a write that is refused", "fail": 10**6})
        return group(self.note(place), fails) | {"on_error": self.called(kinds, place)}

    def wait(self, _, place):
        asks = {"id": self.id(), "wait": {"prompt": f"at {place}", "input": {"reply": "string"}}}
        return group(asks, self.note(f"{{{{.{asks['id']}.reply}}}}"))

    def sleep(self, _, place):
        return group({"id": self.id(), "sleep": "30ms"}, self.note(place))

    def live_text(self, _, place):
        writes = call(self.id(), "chat", {"message": "Count."})
        reads = call(self.id(), "reader", {"text": f"{{{{.{writes['id']}.response}}}}"})
        notes = self.note(f"{place} {{{{.{reads['id']}.heard}}}}")
        return {"steps": [writes, reads, notes]}
