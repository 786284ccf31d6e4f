"""Redo, and the routes by which all of a large graph is read."""

import random

import pytest

from tests.databases import postgres, store  # noqa: F401
from tests.knowledge.test_node import NODES, graph, link, node  # noqa: F401
from tests.servers import bearer, serving

LARGE = [
    node("Hedwig", type="Owl"),
    {"op": "set_chain", "chain": ["Owl", "Bird"]},
    node("100% wool"),
    *(node(f"Item {number}") for number in range(600)),
    *(link("Hedwig", "carries", f"Item {number}") for number in range(40)),
    link("Item 0", "weighs on", "Hedwig"),
    link("Hedwig", "preens", "Hedwig"),
]


async def test_undo_and_redo_say_what_they_did(graph):  # noqa: F811
    batch = [node("Io"), link("Io", "outshines", "Moon"), node("Sun", type="Star")]
    await graph("apply", operations=[*batch, {"op": "delete_node", "name": "Pluto"}], note="Tidy up")
    assert (await graph("undo"))["text"] == (
        "Undid revision 2 (Tidy up). Removed 1 node (Io) and 1 edge (Io outshines Moon). "
        "Restored 1 node (Pluto). Changed 1 node (Sun)."
    )
    assert (await graph("redo"))["text"].startswith("Redid revision 2 (Tidy up). Removed 1 node (Pluto).")
    assert (await graph("search", query="io"))["nodes"][0]["name"] == "Io"
    await graph("undo")
    assert "Removed 6 nodes (Sun, Earth, Mars, Phobos, Pluto and 1 more)" in (await graph("undo"))["text"]


async def test_any_order_of_changes_undos_and_redos_agrees_with_two_stacks(graph):  # noqa: F811
    async def state():
        found = await graph("get")
        return found["nodes"], found["edges"]

    rng, done, undone = random.Random(3), [([], []), await state()], []
    for number in range(70):
        match rng.choice(["apply", "undo", "undo", "redo", "redo"]):
            case "apply":
                batch = [
                    node(f"n{number}"),
                    node("Sun", description=str(number)),
                    link("Sun", "", f"n{number}"),
                ]
                await graph("apply", operations=batch, note="undo of revision 1")
                done, undone = [*done, await state()], []
            case "undo" if len(done) > 1:
                await graph("undo")
                undone.append(done.pop())
            case "redo" if undone:
                await graph("redo")
                done.append(undone.pop())
            case refused:
                assert f"to {refused}" in await graph(refused)
        assert await state() == done[-1]


@pytest.fixture
async def server(tmp_path, store):  # noqa: F811
    async with serving(tmp_path, NODES) as served:
        yield served


async def change(server, operations):
    assert (await server.post("/api/nodes/apply/run", json={"input": {"operations": operations}})).is_success


async def test_every_node_and_edge_is_on_a_page_and_a_search_finds_old_ones(server):
    async def get(path, **query):
        return (await server.get(f"/api/graphs/g{path}", params=query)).json()

    async def found(search):
        return [each["name"] for each in (await get("/nodes", search=search))["nodes"]]

    await change(server, LARGE)
    pages = [await get("/nodes", limit=400, offset=offset) for offset in (0, 400)]
    assert len({each["name"] for page in pages for each in page["nodes"]}) == pages[0]["total"] == 604
    assert await found("birds") == ["Bird", "Owl", "Hedwig"]
    assert await found("edwi") == ["Hedwig"] and await found("%") == ["100% wool"]
    assert (await found("item 7"))[0] == "Item 7" and await found("x\0'!") == []

    pages = [await get("/edges", node="hedwig", offset=offset) for offset in (0, 20, 40)]
    assert len({edge["id"] for page in pages for edge in page["edges"]}) == pages[0]["total"] == 42
    assert [each["name"] for each in pages[2]["nodes"]] == ["Hedwig", "Item 0", "Item 1"]
    assert 'has no node "Hedwog"' in (await get("/edges", node="Hedwog"))["error"]
    assert "offset must be" in (await get("/nodes", offset=-1))["error"]

    for action, can in (("undo", (False, True)), ("redo", (True, False))):
        assert (await server.post(f"/api/graphs/g/{action}", headers=bearer(admin=True))).is_success
        assert ((front := await get(""))["can_undo"], front["can_redo"]) == can
    assert (await server.post("/api/graphs/g/redo", headers=bearer(admin=True))).status_code == 409


async def test_a_minds_lists_have_pages_and_a_name_can_be_checked(server):
    kinds = ("goal", "belief", "thought")
    await change(server, [node(f"{k} {n}", type=k, description=str(n)) for n in range(24) for k in kinds])
    mind = (await server.get("/api/minds/g", params={"offset": 20})).json()
    assert mind["totals"] == {"goals": 24, "closed_lasting_goals": 0, "beliefs": 24, "thoughts": 24}
    for kind in kinds:
        assert [each[kind][-1] for each in mind[f"{kind}s"]] == ["3", "2", "1", "0"]
    for name, count in (("g", 1), ("Anna's family", 0), ("R&D, C++", 0), ("a/b", None), ("", None)):
        assert (await server.get("/api/graphs", params={"name": name})).json().get("count") == count
