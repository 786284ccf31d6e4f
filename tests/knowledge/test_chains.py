"""Abstraction chains, through the `knowledge` node."""

import json
import random
import re
from pathlib import Path

import pytest

from lcdata.errors import InputError
from lcdata.store.graphs import kinds, recall, writer
from lcdata.store.graphs.operations import DEFAULT_DIMENSION, parse_operations
from lcdata.store.graphs.rows import Rows
from lcdata.store.graphs.steps import dimension_of
from tests.databases import postgres, store  # noqa: F401
from tests.knowledge.test_node import graph, link, node  # noqa: F401
from tests.redstring.test_files import new_store

MANUAL = (Path(__file__).parents[2] / "docs/knowledge.md").read_text()
BIRDS = json.loads(re.search(r"### Abstraction chains.*?```json(.*?)```", MANUAL, re.S)[1])["operations"]


def chain(*names, **more):
    return {"op": "set_chain", "chain": list(names), **more}


@pytest.fixture
async def ask(graph):  # noqa: F811
    await graph("apply", operations=BIRDS)
    return graph


async def way_up(ask, name):
    return {one["dimension"]: one["general"] for one in (await ask("chains", name=name))["chains"]}


async def found(ask, query):
    return [one["name"] for one in (await ask("search", query=query))["nodes"]]


async def test_a_search_for_a_general_type_finds_the_specific_ones(ask):
    assert await found(ask, "animals") == ["Animal", "Bird", "Owl", "Hedwig", "Barn owl"]
    assert await found(ask, "Which birds live here?") == ["Bird", "Owl", "Hedwig", "Barn owl"]
    assert await found(ask, "predator") == ["Predator", "Owl", "Hedwig", "Barn owl"]
    assert await found(ask, "Hedwig") == ["Hedwig"]
    assert await found(ask, "SATELLITES") == ["Moon"]
    assert "Hedwig is of the type Owl." in (await ask("search", query="bird"))["text"]
    more = [node("Wren"), link("Wren", "is a", "Bird"), node("Animal", type="owl"), node("a1", type="action")]
    await ask("apply", operations=more)
    assert set(await found(ask, "bird")) == {"Bird", "Owl", "Wren", "Hedwig", "Barn owl", "Animal"}
    assert await way_up(ask, "Hedwig") == {DEFAULT_DIMENSION: ["Owl", "Bird", "Animal"]}
    assert await found(ask, "take some action") == await found(ask, "\0") == await found(ask, " ") == []


async def test_a_chain_follows_each_change_and_its_undoing(ask):
    before = (await ask("chains", name="owl"))["chains"]
    assert before == [
        {"dimension": DEFAULT_DIMENSION, "general": ["Bird", "Animal"], "specific": ["Barn owl", "Hedwig"]},
        {"dimension": "Diet", "general": ["Predator"], "specific": []},
    ]
    for change, expected in [
        ({"op": "update_node", "name": "Bird", "new_name": "Aves"}, ["Owl", "Aves", "Animal"]),
        ({"op": "delete_node", "name": "Bird"}, ["Owl", "Animal"]),
        ({"op": "remove_from_chain", "name": "Owl"}, ["Bird", "Animal"]),
        ({"op": "merge_nodes", "name": "Bird", "into": "Mars"}, ["Owl", "Mars", "Animal"]),
        ({"op": "merge_nodes", "name": "Bird", "into": "Owl"}, ["Owl", "Animal"]),
        ({"op": "merge_nodes", "name": "Owl", "into": "Bird"}, ["Bird", "Animal"]),
        (chain("Owl", "Raptor", "Bird"), ["Owl", "Raptor", "Bird", "Animal"]),
        (chain("Owl", "Animal", "Bird"), ["Owl", "Animal", "Bird"]),
    ]:
        await ask("apply", operations=[change])
        assert await way_up(ask, "Barn owl") == {DEFAULT_DIMENSION: expected}
        await ask("undo")
        assert (await ask("chains", name="owl"))["chains"] == before
    assert not any((await ask("apply", operations=BIRDS))["changes"].values())


async def test_cycles_and_long_chains_are_refused(ask):
    step = {"abstraction_chain": DEFAULT_DIMENSION}
    for batch, cause in [
        ([chain("Animal", "Owl")], 'a cycle ("Animal" → "Owl" → "Bird" → "Animal")'),
        ([link("Animal", "is a kind of", "Owl", data=step)], "a cycle"),
        ([{"op": "merge_nodes", "name": "Owl", "into": "Animal"}], "a cycle"),
        ([chain("a", "b", "A")], "on the chain twice"),
        ([chain(*map(str, range(33)))], "length <= 32"),
        ([chain(str(n), str(n + 1)) for n in range(32)], "more than 32 nodes"),
        ([chain(str(n + 1), str(n)) for n in range(32)], "more than 32 nodes"),
        ([{"op": "remove_from_chain", "name": "Bird", "dimension": "Diet"}], "on no chain"),
    ]:
        assert cause in str(await ask("apply", operations=batch))
    assert (await ask("apply", operations=[chain(*map(str, range(32)))]))["revision"] == 3


async def test_a_search_reaches_a_bounded_number_of_kinds(ask):
    many = [
        chain(f"n{n}", "Owl") if n % 2 else node(f"n{n}", type="Owl") for n in range(kinds.MAX_SPECIFIC * 3)
    ]
    await ask("apply", operations=many)
    assert (await found(ask, "animal"))[:3] == ["Animal", "Bird", "Owl"]
    db = new_store()
    writer.apply(db, "g", parse_operations([*BIRDS, *many]))
    assert len(recall.search(Rows(db, "g"), "animal", None, 10_000)) == kinds.MAX_SPECIFIC + 1


def test_random_changes_leave_no_fork_and_no_cycle():
    rng, db, steps_seen = random.Random(1), new_store(), 0
    for _ in range(400):
        a, b, c = rng.sample("abcdefgh", 3)
        dimension = rng.choice(["x", "X", "y"])
        changes = [
            *[chain(a, b, c, dimension=dimension), chain(a, b, dimension=dimension)] * 2,
            {"op": "merge_nodes", "name": a, "into": b},
            {"op": "delete_node", "name": a},
            {"op": "remove_from_chain", "name": a, "dimension": dimension},
        ]
        batch = parse_operations([*map(node, "abcdefgh"), *rng.sample(changes, 2)])
        try:
            with db:
                writer.apply(db, "g", batch, positions=dict.fromkeys("abcdefgh", (0, 0)))
        except InputError:
            continue
        ids, edges = {one.id for one in Rows(db, "g").nodes()}, Rows(db, "g").edges()
        up = {(edge.source, dimension_of(edge).lower()): edge.target for edge in edges}
        assert len(up) == len(edges) and {end for e in edges for end in (e.source, e.target)} <= ids
        for id, dimension in up:
            for _ in range(8):
                id = up.get((id, dimension))
            assert id is None
        steps_seen += len(up)
    assert steps_seen > 1000
