"""The Wizard edits a knowledge graph as it is asked to, whatever a small model answers."""

import pytest

from lcdata.agents.wizard.graph_edits import Edit, asked_for, plain_edits
from tests.agents.wizard.test_wizard import wizard  # noqa: F401
from tests.doubles.chat import CUT_OFF

NAMES = ["Luna", "Earth", "Pluto", "Red planet", "Mars", "Tom and Jerry"]
SKY = [{"op": "add_node", "name": name} for name in NAMES[:3]]
SKY.append({"op": "add_edge", "source": "Luna", "target": "Earth", "label": "orbits"})


def edits(*rows):
    return {"edits": [dict(zip(("action", "name", "value"), row, strict=True)) for row in rows]}


async def sky(ask):
    graph = (
        await ask.project.run("graph_search", {"graph": "main", "query": " ".join([*NAMES, "Moon"])})
    ).output
    return sorted(node["name"] for node in graph["nodes"]), len(graph["edges"])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Rename Luna to Moon.", [("rename", "Luna", "Moon")]),
        ('Could you rename luna to "The Moon", please?', [("rename", "Luna", "The Moon")]),
        ("Luna should be called Moon", [("rename", "Luna", "Moon")]),
        ("Change the description of Mars to red, and cold", [("describe", "Mars", "red, and cold")]),
        ("merge the red planet into Mars", [("merge", "Red planet", "Mars")]),
        ("Remove the link between Earth and Luna", [("unlink", "Earth", "Luna")]),
        ("delete pluto and mars from the graph", [("delete", "Pluto", ""), ("delete", "Mars", "")]),
        ("Delete Tom and Jerry", [("delete", "Tom and Jerry", "")]),
        ("Rename Luna to Moon and delete Pluto", []),
        ("Delete Pluto and its moons", []),
        ("Do not delete Pluto", []),
        ("Merge Luna into Selene", []),
    ],
)
def test_a_plain_request_is_read_without_a_model(message, expected):
    assert plain_edits(message, NAMES) == [Edit(*row) for row in expected]


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("Pluto is no planet at all", ["Pluto"]),
        ("Lösche Plutos Eintrag", ["Pluto"]),
        ("that was wrong", []),
        ("Delete all the planets", ["Pluto", "Earth"]),
    ],
)
def test_a_model_edits_only_the_nodes_that_were_named(message, kept):
    proposed = [Edit("delete", name) for name in ("Pluto", "Earth", "Pluto")]
    assert [edit.name for edit in asked_for(proposed, message)] == kept


async def test_a_graph_is_edited_as_asked(wizard):  # noqa: F811
    async with wizard() as ask:
        await ask.project.run("graph_apply", {"graph": "main", "operations": SKY})
        wrong = edits(("delete", "Earth", ""))
        await ask("Remove the link between Earth and Luna", wrong, "edit")
        await ask("Rename Luna to Moon.", wrong, "edit")
        assert await sky(ask) == (["Earth", "Moon", "Pluto"], 0) and not ask.model.asked

        for reply in (wrong, CUT_OFF):
            assert "I changed nothing" in (await ask("that was wrong", reply, "edit"))["response"]
        await ask(
            "Pluto has to go", edits(*[("delete", name, "") for name in ("Pluto", "Pluto", "Earth")]), "edit"
        )
        assert await sky(ask) == (["Earth", "Moon"], 0)


async def test_the_prompts_example_is_not_stored_as_a_fact(wizard):  # noqa: F811
    copied = {"facts": [{"subject": "Bees", "relation": "make", "object": "honey"}]}
    async with wizard() as ask:
        assert "I changed nothing" in (await ask("hello", copied, "build"))["response"]
        said = (await ask("Build a graph about bees", copied, "build"))["response"]
        assert "Nodes: 2 added" in said and "revision 1." in said
