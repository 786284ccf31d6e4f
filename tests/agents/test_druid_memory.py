"""A Druid's long-term memory."""

import random
from functools import partial

import pytest

from lcdata.agents.druid import long_term
from lcdata.agents.druid.cycles import Cycle, store_cycle
from lcdata.errors import StoreError
from lcdata.knowledge.graphs import open_graphs
from lcdata.store.graphs import reading, writer
from lcdata.store.graphs.operations import AddEdge, AddNode
from tests.agents.test_druid import thinks
from tests.agents.test_druid_goals import DRUID, chat, run  # noqa: F401
from tests.databases import postgres, store  # noqa: F401
from tests.durable.test_models import mind_of
from tests.durable.test_waits import started

STORED = "d (long-term)"


async def contents(graphs, *names):
    """The nodes and the edges of these graphs together, with any duplicates."""
    nodes, edges = [], []
    for name in names:
        graph = await graphs.read(name, lambda rows: reading.newest(rows, 10_000))
        real = [node for node in graph["nodes"] if node["type"] not in (long_term.REFERENCE, "memory")]
        nodes += [(node["name"], node["type"], node["description"], node["confidence"]) for node in real]
        edges += [(edge["source"], edge["label"], edge["target"]) for edge in graph["edges"]]
    return sorted(nodes), sorted(edges)


def write_cycle(graphs, mind, size, number, **keys):
    cycle = Cycle(id=f"{number:012}", observation=f"seen {number}", source="user", status="met", **keys)
    return graphs.database.write(partial(store_cycle, mind, size, cycle, 1))


async def test_what_is_unused_moves_out_is_recalled_and_comes_back(tmp_path, chat):  # noqa: F811
    def reply(asked):
        if "Think about" not in asked.system:
            return "Noted."
        return thinks(The_boat_is_Heron=True) if asked.question.endswith("Boat: Heron") else thinks()

    async with chat(reply), started(tmp_path, {"d": DRUID | {"mind_size": 12}}) as runtime:
        graphs = await open_graphs(runtime.services)
        await run(runtime, message="Boat: Heron", add_goal="Sail")
        for number in range(6):
            await run(runtime, message=f"filler{number}")
        before = await mind_of(runtime)
        output = (await run(runtime, message="Which boat?")).output
        after = await mind_of(runtime)
        await graphs.delete("d")
        await run(runtime, message="Hello")
        assert (await run(runtime, message="filler0?")).output["recalled"] == []
    assert before["beliefs"] == [] and before["long_term"]["name"] == STORED and before["nodes"] < 20
    assert [(goal["goal"], goal["status"]) for goal in after["lasting_goals"]] == [("Sail", "open")]
    assert output["recalled"] == ["The user said: Boat: Heron", "The boat is Heron (73% sure)"]
    assert after["beliefs"][0]["evidence"] == [{"observation": "Boat: Heron", "supports": True}]


@pytest.mark.usefixtures("store")
async def test_the_two_graphs_together_equal_a_mind_that_moves_nothing(tmp_path):
    draw = random.Random(7)
    async with started(tmp_path, {}) as runtime:
        graphs = await open_graphs(runtime.services)
        foreign = [
            AddNode(name="Owl"),
            AddNode(name="fact 0", type="belief"),
            AddEdge(source="Owl", target="fact 0"),
        ]
        for mind in ("d", "whole"):
            await graphs.apply(mind, foreign)
        for number in range(40):
            keys = {
                "goal": f"goal {draw.randrange(8)}",
                "beliefs": {f"fact {draw.randrange(10)}": draw.random() < 0.7},
                "used": [f"Observation {draw.randrange(number + 1):012}" for _ in range(2)],
            }
            await write_cycle(graphs, "d", 12, number, **keys)
            await write_cycle(graphs, "whole", 10_000, number, **keys)
        await write_cycle(graphs, "d", 12, 0, goal="again")  # a replay finds its cycle in either graph
        assert await contents(graphs, "d", STORED) == await contents(graphs, "whole")
        names = [name for name, *_ in (await contents(graphs, "d"))[0]]
    assert "Owl" in names and len(names) < 22


async def test_a_large_mind_stays_whole_without_mind_size(tmp_path, chat):  # noqa: F811
    async with chat(thinks(), "Noted."), started(tmp_path, {"d": DRUID}) as runtime:
        graphs = await open_graphs(runtime.services)
        for part in range(3):
            await graphs.apply("d", [AddNode(name=f"fact {part} {n}", type="belief") for n in range(700)])
        assert (await run(runtime, message="Hello")).output["response"] == "Noted."
        assert [graph["name"] for graph in await graphs.list_graphs()] == ["d"]


async def test_a_failure_between_the_two_graphs_changes_neither(tmp_path, monkeypatch):
    apply = writer.apply

    def fail_in_the_mind(db, name, *arguments):
        if name == "d":
            raise StoreError("the disk is full")
        return apply(db, name, *arguments)

    async with started(tmp_path, {}) as runtime:
        graphs = await open_graphs(runtime.services)
        for number in range(4):
            await write_cycle(graphs, "d", 100, number, goal="g")
        before = await graphs.list_graphs()
        monkeypatch.setattr(writer, "apply", fail_in_the_mind)
        with pytest.raises(StoreError):
            await write_cycle(graphs, "d", 10, 4, goal="g")
        assert await graphs.list_graphs() == before
        monkeypatch.undo()
        await write_cycle(graphs, "d", 10, 4, goal="g")
        assert [graph["name"] for graph in await graphs.list_graphs()] == ["d", STORED]
