"""Knowledge graphs, through the `knowledge` node."""

import itertools
import math
import random

import pytest
import trio

from lcdata.knowledge.node import _OPERATIONS
from tests.databases import postgres, store  # noqa: F401
from tests.projects import opened

NODES = {
    name: {"type": "knowledge", "operation": name, "graph": "g", "meaning": False} for name in _OPERATIONS
}
NODES["recall"] = {"type": "knowledge", "operation": "search", "graph": "g"}


def node(name, **more):
    return {"op": "add_node", "name": name, **more}


def link(source, label, target, **more):
    return {"op": "add_edge", "source": source, "label": label, "target": target, **more}


SKY = [
    *map(node, ("Sun", "Earth", "Mars", "Phobos", "Pluto")),
    node("Moon", type="Satellite", description="It raises the tides"),
    *(
        link(a, "orbits", b)
        for a, b in (("Earth", "Sun"), ("Mars", "Sun"), ("Moon", "Earth"), ("Phobos", "Mars"))
    ),
]


@pytest.fixture
async def graph(tmp_path, store):  # noqa: F811
    async with opened(tmp_path, NODES) as project:

        async def ask(operation, **input):
            record = await project.run(operation, input)
            return record.output or record.error

        await ask("apply", operations=SKY)
        yield ask


def facts(part):
    return sorted((edge["source"], edge["label"], edge["target"]) for edge in part["edges"])


async def test_a_name_with_a_nul_is_found_as_it_was_given(graph):
    await graph("apply", operations=[node("Io\0two"), link("Io\0two", "orbits", "Sun")])
    assert facts(await graph("get", name="Io\0two")) == [("Io two", "orbits", "Sun")]


async def test_true_replaces_one_in_data(graph):
    for value in (1, True):
        written = await graph("apply", operations=[node("Sun", data={"lit": value})])
    assert written["changes"]["nodes_changed"] == 1
    assert (await graph("get", name="Sun"))["nodes"][0]["data"]["lit"] is True


async def test_duplicates_merge_by_name(graph):
    batch = [
        node(" the  SUN"),
        node('"sun".'),
        node("“Ｍoon”", description=""),
        node("C++"),
        node("C#"),
        node("C"),
    ]
    done = await graph("apply", operations=[*batch, link("earth", "ORBITS", "SUN")])
    assert (done["merged"], done["changes"]["nodes_added"], done["changes"]["edges_added"]) == (2, 4, 0)
    [moon] = (await graph("get", name="moon"))["nodes"]
    assert (moon["name"], moon["type"], moon["description"]) == ("Moon", "Satellite", "It raises the tides")


async def test_a_merge_keeps_the_edges_of_both(graph):
    await graph("apply", operations=[{"op": "update_node", "name": "Mars", "new_name": "earth"}])
    assert facts(await graph("get", name="Earth")) == [
        ("Earth", "orbits", "Sun"),
        ("Moon", "orbits", "Earth"),
        ("Phobos", "orbits", "Earth"),
    ]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (link("Venus", "orbits", "Sunn"), 'no node "Sunn"; did you mean "Sun"?'),
        (node("Ceres", x=3), "unknown field x"),
        (node("Ceres", id=3), "unknown field id"),
        (node("  "), "blank"),
        (node("x" * 201), "length <= 200"),
        (node("Ceres", confidence=2), "<= 1"),
        ({"op": "addnode"}, 'did you mean "add_node"?'),
        ({"op": "delete_edge", "source": "Sun", "target": "Earth"}, "no such edge"),
    ],
)
async def test_a_faulty_batch_changes_nothing(graph, fault, message):
    before = await graph("get")
    error = await graph("apply", operations=[node("Venus"), fault])
    assert "operations[1]" in error and message in error
    assert await graph("get") == before


async def test_each_read_operation_returns_its_part_of_the_graph(graph):
    near = await graph("neighbours", name="Moon", depth=2)
    assert [found["name"] for found in near["nodes"]] == ["Moon", "Earth", "Sun"]
    assert (await graph("paths", source="Moon", target="Phobos"))["paths"] == [
        ["Moon", "Earth", "Sun", "Mars", "Phobos"]
    ]
    assert (await graph("paths", source="Moon", target="Pluto"))["paths"] == []
    pattern = [
        {"source": "?moon", "label": "?how", "target": "?p"},
        {"source": "?p", "label": "?how", "target": "sun"},
    ]
    matches = (await graph("patterns", pattern=pattern))["matches"]
    assert sorted(matches, key=str) == [
        {"how": "orbits", "p": p, "moon": m} for p, m in (("Earth", "Moon"), ("Mars", "Phobos"))
    ]
    overview = await graph("overview")
    assert (overview["hubs"][0], overview["isolated"]) == ({"name": "Sun", "edges": 2}, ["Pluto"])
    assert (await graph("search", query="What makes a tide?"))[
        "text"
    ] == "Moon: It raises the tides\nMoon is of the type Satellite.\nMoon orbits Earth."
    assert (await graph("list"))["graphs"] == [{"name": "g", "revision": 1, "nodes": 6, "edges": 4}]
    await graph("delete")
    assert 'no knowledge graph "g"' in await graph("get")


async def test_search_by_meaning_follows_edits(graph):
    pytest.importorskip("onnxruntime")

    async def best(query):
        return [found["name"] for found in (await graph("recall", query=query))["nodes"][:1]]

    await graph(
        "apply",
        operations=[node("Rex", description="My puppy barks"), node("Bill", description="An invoice")],
    )
    assert (await graph("search", query="dog"))["count"] == 0
    assert await best("dog") == ["Rex"]
    await graph(
        "apply", operations=[node("Rex", description="A tax receipt"), node("Bill", description="A poodle")]
    )
    assert await best("dog") == ["Bill"]
    await graph("undo")
    assert await best("dog") == ["Rex"]


async def test_new_nodes_get_distinct_positions_and_old_ones_do_not_move(graph):
    before = (await graph("get"))["nodes"]
    for n in range(25):
        await graph("apply", operations=[node(f"n{n}"), *[link(f"n{n}", "near", "Sun")] * (n % 2)])
    after = (await graph("get"))["nodes"]
    gaps = [math.dist((a["x"], a["y"]), (b["x"], b["y"])) for a, b in itertools.combinations(after, 2)]
    assert after[:6] == before
    assert min(gaps) > 50 and max(gaps) < 5000


async def test_concurrent_writers_lose_no_evidence(graph):
    async with trio.open_nursery() as nursery:
        for supports in (True, True, False, True):
            batch = [{"op": "evidence", "name": "Pluto", "supports": supports}]
            nursery.start_soon(lambda batch=batch: graph("apply", operations=batch))
    assert (await graph("get", name="Pluto"))["nodes"][0]["confidence"] == pytest.approx(0.88, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
async def test_any_batches_leave_a_valid_graph_and_undo_walks_back_through_each(graph, seed):
    rng, names = random.Random(seed), ["Sun", "sun", "Earth", "Moon", "a", "b", "c\0d", "'; --"]

    def operation():
        one, other = rng.choices(names, k=2)
        return rng.choice(
            [
                *[node(one, description=other), link(one, rng.choice("xy"), other)] * 2,
                link(one, "x", other, direction="both"),
                {"op": "delete_node", "name": one},
                {"op": "merge_nodes", "name": one, "into": other},
                {"op": "update_node", "name": one, "new_name": other},
                {"op": "delete_edge", "source": one, "target": other},
            ]
        )

    states = {1: await graph("get")}
    for _ in range(120):
        if isinstance(
            done := await graph("apply", operations=[operation() for _ in range(rng.randint(1, 3))]), dict
        ):
            states[done["revision"]] = now = await graph("get")
            [listed] = (await graph("list"))["graphs"]
            assert len({found["name"].lower() for found in now["nodes"]}) == now["count"] == listed["nodes"]
            assert len(set(facts(now))) == len(now["edges"]) == listed["edges"]
        else:
            assert "nothing was changed" in done
    assert len(states) > 15
    for revision in sorted(states, reverse=True):
        assert await graph("get") == states[revision]
        await graph("undo")
    assert (await graph("search", query="sun earth a b"))["count"] == 0
    assert "nothing left to undo" in await graph("undo")
    assert (await graph("revisions"))["revisions"][0]["note"] == "undo of revision 1"
