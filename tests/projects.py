"""Projects on disk for tests, and node types whose timing a test controls."""

import json
from collections import ChainMap
from contextlib import asynccontextmanager

import trio
import trio.lowlevel

import lcdata
from lcdata.catalog import NodeKeys, NodeType
from lcdata.engine import TextReader
from lcdata.errors import StepError
from lcdata.runtime import NODE_TYPES, open_runtime, read_project


def write_project(root, nodes, settings=None):
    """`nodes` maps a name to its JSON, or a path under nodes/ to a file's text."""
    for name, content in nodes.items():
        path = root / "nodes" / (name if "/" in name else f"{name}/{name}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    if settings is not None:
        (root / "lcdata.json").write_text(json.dumps(settings))
    return root


def pipeline(*steps, **keys):
    return {"type": "pipeline", "steps": list(steps), **keys}


def call(id, node, input=None, **keys):
    return {"id": id, "node": node, "input": input or {}, **keys}


class Probe(NodeType):
    Keys = NodeKeys
    open_outputs = True

    def __init__(self, keys, source):
        pass


class Work(Probe):
    """Takes `seconds`, then gives its input back; or fails the first `fail` times."""

    async def execute(self, context, input):
        seen = context.services.shared.one(Seen)
        seen.started.append((input.get("tag"), trio.current_time()))
        seen.alive += 1
        seen.most = max(seen.most, seen.alive)
        try:
            if "chunk" in input:
                context.emit("text", input["chunk"])
            for _ in range(input.get("flood", 0)):
                context.emit("text", "x" * 100_000)
                await trio.lowlevel.checkpoint()
            await trio.sleep(input.get("seconds", 0))
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(input.get("cleanup", 0))
            seen.alive -= 1
        if sum(tag == input.get("tag") for tag, _ in seen.started) <= input.get("fail", 0):
            transient, after = input.get("transient", False), input.get("retry_after")
            raise StepError(f"{input.get('tag', 'work')} broke", transient=transient, retry_after=after)
        return input


class Writer(Probe):
    """Writes its `pieces` a second apart. A null piece is a failure."""

    pure = live_output = True

    async def execute(self, context, input):
        for piece in input["pieces"]:
            await trio.sleep(1)
            if piece is None:
                raise StepError("the writer broke")
            context.publish("response", piece)
            context.emit("text", piece)
        return {"response": input.get("final", "".join(input["pieces"]))}


class Reader(Probe):
    """Emits each piece of its `text` as a line as soon as it can read it."""

    pure = True
    live_input = "text"

    async def execute(self, context, input):
        reader, heard = TextReader(input.get("text") or ""), ""
        while piece := await reader.read():
            if "choke" in piece:
                raise StepError("the reader choked")
            context.emit("line", piece)
            heard += piece
        await trio.sleep(input.get("seconds", 0))
        return {"heard": heard}


class Seen:
    def __init__(self):
        self.started, self.alive, self.most = [], 0, 0

    @property
    def tags(self):
        return [tag for tag, _ in self.started]


TYPES = ChainMap({"work": Work, "writer": Writer, "reader": Reader}, NODE_TYPES)
PROBES = {
    "work": {"type": "work"},
    "writer": {"type": "writer"},
    "reader": {"type": "reader"},
    "echo": {"type": "transform", "template": "{{.input.text}}"},
}


def load(root, nodes, settings=None):
    return read_project(write_project(root, PROBES | nodes, settings), TYPES)


@asynccontextmanager
async def opened(root, nodes, settings=None):
    files = load(root, nodes, settings)
    assert not files.catalog.broken, files.catalog.problems
    async with open_runtime(files) as runtime:
        project = lcdata.Project(runtime, True)
        project.seen = runtime.services.shared.one(Seen)
        yield project


async def finish(run):
    """The run's record and all of its events, which must be well formed."""
    events = [event async for event in run.events()]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    finals = [event for event in events if event.event in ("run_completed", "run_failed", "run_cancelled")]
    assert finals == events[-1:]
    alive, ever = set(), set()
    for event in events:
        if event.event == "step_started":
            assert event.path not in ever
            ever.add(event.path)
            alive.add(event.path)
        elif event.event.startswith("step_"):
            alive.remove(event.path)
        elif event.path is not None:
            assert event.path in alive
    assert not alive
    return run.record, events
