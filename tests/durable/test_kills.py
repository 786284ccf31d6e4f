"""A run whose process is killed at every boundary of its journal ends as an undisturbed run does.

KILL_SEEDS=1,2,3 tries other pipelines.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, aclosing, contextmanager
from functools import partial
from itertools import product
from typing import NamedTuple

import pytest
import trio

from lcdata.runtime import open_runtime, read_project
from lcdata.runtime.durable.answering import ResumeRequest, answer_wait
from lcdata.store import open_database, runs
from lcdata.store.opening import history_file
from tests.cli.conftest import ROOT
from tests.cluster.conftest import Valkey
from tests.databases import Postgres, new_database
from tests.doubles.chat import Call, Pause, serve_chat
from tests.durable.killed_process import TYPES, lines
from tests.durable.nested_pipelines import UNANSWERED, nested_pipelines, with_a_drawn_value
from tests.projects import PROBES, write_project

pytestmark = pytest.mark.slow

PROGRAM = f"import sys; sys.path.append({str(ROOT)!r}); from tests.durable.killed_process import main; main()"
SEEDS = {"sqlite": os.environ.get("KILL_SEEDS", "1"), "cluster": os.environ.get("KILL_SEEDS", "2")}
NOTE = {"node": "note", "input": {"drawn": "{{.input.drawn}}"}}
AGENT = {
    "type": "agent",
    "input": {"message": {"type": "string", "default": "Take notes."}, "drawn": "string"},
    "nodes": [
        {"id": "clerk", "description": "Clerk.", "agentConfig": {"tools": [NOTE]}},
        {"id": "payer", "description": "Payer.", "agentConfig": {"tools": [NOTE | {"approve": True}]}},
        {"id": "filer", "description": "Filer.", "agentConfig": {"tools": [NOTE]}},
        {"id": "all", "agentConfig": {"type": "aggregator", "mode": "list"}},
    ],
    "edges": [
        {"source": source, "target": target}
        for source, target in [("clerk", "payer"), ("clerk", "filer"), ("payer", "all"), ("filer", "all")]
    ],
}
TOOL_TURNS = {"Clerk": [["first", "second"], ["third"]], "Payer": [["paid"]], "Filer": [["filed"]]}


def reply(asked):
    """It depends on the request alone, and repeats the tools' results, so that the output shows them."""
    if not asked.tools:
        return ["One. ", Pause(0.02), "Two."]
    [turns], made = [turns for role, turns in TOOL_TURNS.items() if role in asked.system], 0
    for texts in turns:
        if len(asked.results) == made:
            return ["Noting.", *(Call("note", {"text": text}) for text in texts)]
        made += len(texts)
    return " ".join(asked.results)


@pytest.fixture(params=SEEDS)
def where(request):
    return request.param


@pytest.fixture
def settings(where, tmp_path, database_server):
    # A run that waited for a slot would never come to the boundary at which the others are held.
    common = {"journal_key": "a key for this test", "cluster_lease": "10m", "max_concurrent_runs": 1000}
    if where == "sqlite":
        yield common
        return
    (valkey := Valkey(tmp_path)).start()
    yield common | {"store_path": new_database(database_server(Postgres)), "cluster_url": valkey.url}
    valkey.stop()


class Result(NamedTuple):
    record: dict
    notes: list
    events: list


class Operator:
    """Starts runs in the store, and answers them as a person would. It executes none itself."""

    def __init__(self, root, runtime, processes):
        self.root, self.runtime, self.processes, self.store = root, runtime, processes, runtime.durable.store
        self.doubts = Counter()

    async def finish(self, node, id):
        self.runtime.durable.prepare(run := self.runtime.prepare(node, {}, run_id=id))
        await self.runtime.durable.create(run, owned=False)
        with trio.move_on_after(240):  # only so that a hang is a failure
            while (row := await self.store.find(id)).ended_at is None:
                assert all(process.poll() is None for process in self.processes)
                if not row.owner and row.due is None:
                    await self._answer(json.loads(row.record))
                await trio.sleep(0.1)
        assert row.ended_at, (row.record, lines(self.root / f"{id}.kills")[-3:])
        log = (await self.store.load(row)).journal.log
        events = [json.loads(event) for event in log.take(0)]
        return Result(await self._record(id), lines(self.root / f"{id}.notes"), events)

    async def _answer(self, record):
        id, inputs = record["run_id"], {step["path"]: step.get("input") for step in record["steps"]}
        waits = [wait for wait in record["waiting"] if wait.get("prompt") != UNANSWERED]
        assert waits, record
        wait = waits[0]
        if wait["reason"] == "in_doubt":
            text = inputs[wait["path"]]["text"]
            happened = any(note["text"] == text for note in lines(self.root / f"{id}.notes"))
            answer = {"output": {"noted": text}} if happened else {"action": "repeat"}
            self.doubts[happened] += 1
        else:
            answer = {"input": {"reply": wait["prompt"]} if wait["reason"] == "wait" else {"approved": True}}
        await answer_wait(self.runtime.durable, id, ResumeRequest(path=wait["path"], **answer), "operator")

    async def _record(self, id):
        settings = self.runtime.settings
        path = settings.store_path if settings.cluster_url else history_file(settings.store_path)
        async with aclosing(await open_database(path, "history", None)) as history:
            return json.loads((await history.read(partial(runs.find, id=id))).record)

    async def finish_all(self, nodes, *prefixes):
        results = {}

        async def finish(node, prefix):
            results[prefix, node] = await self.finish(node, f"{prefix}-{node}")

        async with trio.open_nursery() as nursery:
            for node, prefix in product(nodes, prefixes):
                nursery.start_soon(finish, node, prefix)
        return results


@contextmanager
def started(popen, root, number):
    with (
        (root / f"{number}.deaths").open("w") as deaths,
        popen(
            [sys.executable, "-c", PROGRAM], cwd=root, stdin=subprocess.PIPE, stdout=deaths, stderr=2
        ) as one,
    ):
        yield one


def check(killed, undisturbed):
    record, notes, events = killed
    assert undisturbed.record["status"] == "completed" and undisturbed.notes, undisturbed.record["error"]
    assert (record["status"], record["error"]) == ("completed", None)
    assert record["output"] == undisturbed.record["output"]
    assert sorted(note["text"] for note in notes) == sorted({note["text"] for note in undisturbed.notes})
    assert {note["drawn"] for note in notes} == {record["steps"][0]["output"]["value"]}
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    steps = [event for event in events if event["event"].startswith("step_")]
    begun = sorted(event["path"] for event in steps if event["event"] == "step_started")
    assert begun == sorted(set(begun)) == sorted(step["path"] for step in record["steps"])
    assert begun == sorted(event["path"] for event in steps if event["event"] != "step_started")


async def test_nested_pipelines_and_an_agent_outlive_a_kill_at_every_boundary(
    tmp_path, where, settings, popen, no_real_credentials
):
    nodes, names = PROBES | {"agent": AGENT, "office": with_a_drawn_value("agent")}, ["office"]
    for more_nodes, more_names in map(nested_pipelines, map(int, SEEDS[where].split(","))):
        nodes, names = nodes | more_nodes, names + more_names
    async with serve_chat(reply) as model:
        model.use(no_real_credentials, "ollama")
        files = read_project(write_project(tmp_path, nodes, settings), TYPES)
        assert not files.catalog.broken, files.catalog.problems
        async with open_runtime(files) as runtime:
            await runtime.durable.store.open()
            with ExitStack() as stack:
                numbers = range(2 if where == "cluster" else 1)
                processes = [stack.enter_context(started(popen, tmp_path, number)) for number in numbers]
                operator = Operator(tmp_path, runtime, processes)
                undisturbed = await operator.finish_all(names, "undisturbed")
                killed = await operator.finish_all(names, "before", "after")
    for (side, name), result in killed.items():
        kills = lines(tmp_path / f"{side}-{name}.kills")
        print(f"{side}-{name} was killed at {len(kills)} boundaries")
        check(result, undisturbed["undisturbed", name])
        assert len(kills) > len(result.notes)
    deaths = [len((tmp_path / f"{number}.deaths").read_text().split()) for number in numbers]
    print(f"the processes died {deaths} times, with {operator.doubts.total()} writes in doubt")
    assert all(deaths) and operator.doubts[True] and operator.doubts[False]
