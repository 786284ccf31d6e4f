"""Opening an agent in the builder's model and saving it changes nothing that it does."""

import json
import random

import msgspec
from playwright.sync_api import expect

from lcdata.agents.formats import ConfigKeys
from lcdata.catalog import compile_node
from lcdata.config.documents import Place
from tests.agents.graphs import agent
from tests.agents.random_agents import LABELS, random_agent
from tests.projects import TYPES
from tests.server.console import test_builder

OPEN_AND_SAVE = """async (texts) => {
  const { Draft } = await import("/console/builder/draft.js");
  return texts.map((text) => new Draft(JSON.parse(text), () => {}).text);
}"""
RESULTS = [{"intent": label, "confidence": n} for label in (*LABELS, "billing.", None) for n in (0.1, 0.9)]
SCOPE = {"task": "T"}
# Each of these has several spellings, and is compared by what it compiles to.
COMPILED_KEYS = {"type", "agent_type", "prompt", "agent_prompt", "routes", "default_route", "node", "input"}
COMPILED_KEYS |= {"mode", "aggregation_strategy"}


def compiled(config, folder):
    place = Place("agent.json", [])
    node = compile_node(config, folder, place, TYPES)
    return node if place.clean else None


def meaning_of_member(member):
    settings = {
        key: getattr(member.keys.config, key) for key in set(ConfigKeys.__struct_fields__) - COMPILED_KEYS
    }
    return settings | {
        "id": member.id,
        "kind": member.kind,
        "name": member.keys.name,
        "node": member.node,
        "input": member._input and member._input.get(SCOPE),
        "limits": member._limits,
        "joins by": member._mode,
        "is sent": member.model and member._instructions(SCOPE),
        "choices": list(member.labels.items()),
        "chooses by examples": bool(member.by_examples),
    }


def meaning_of_edge(edge):
    holds = [edge.condition.holds(result) for result in RESULTS]
    return edge.source, edge.target, edge.type, edge.condition.labels, holds


def meaning(node):
    graph = node.body._graph
    return {
        "entry": graph.entry,
        "members": [meaning_of_member(member) for member in graph.members.values()],
        "edges": [meaning_of_edge(edge) for edge in graph.edges],
        "keys": msgspec.structs.replace(node.body._keys, nodes=[], edges=[], meta=None),
    }


def test_random_agents_compile_to_the_same_graph_once_opened_and_saved(console, tmp_path):
    rng, agents = random.Random(19), {}
    for _ in range(700):
        if node := compiled(config := random_agent(rng), tmp_path):
            agents[json.dumps(config)] = meaning(node)
    assert len(agents) > 300
    kinds = {member["kind"] for before in agents.values() for member in before["members"]}
    assert (len(kinds), len({edge[2] for before in agents.values() for edge in before["edges"]})) == (5, 5)

    console.serve()
    console.open("/builder")
    saved = console.page.evaluate(OPEN_AND_SAVE, list(agents))
    for (written, before), text in zip(agents.items(), saved, strict=True):
        node = compiled(json.loads(text), tmp_path)
        assert node, f"{written}\nno longer loads as\n{text}"
        assert meaning(node) == before, f"{written}\nwas saved as\n{text}"
    assert console.page.evaluate(OPEN_AND_SAVE, saved) == saved


def test_a_long_integer_keeps_its_digits(console):
    given = {"response": "Sent.", "tag": 1234567890123456789}
    console.serve({"post": agent({"id": "a", "node": "work", "input": given})})
    console.open("/builder?node=post")
    test_builder.member(console.page, "a").press("ArrowDown")
    console.click("Undo")
    console.click("Redo")
    console.click("Save")
    expect(console.page.locator("#saved")).to_have_text("Saved")
    [saved] = console.saved("post")["nodes"]
    assert (saved["y"], saved["input"]) == (20, given)


def test_keys_that_are_numbers_keep_their_order(console, tmp_path):
    """The model is told the routes, and writes the fields, in the order of the file."""
    labels = ["sales", "2", "#1", "1"]
    fields = {"type": "object", "properties": {"2025": {"type": "string"}, "2024": {"type": "string"}}}
    prompt = 'Answer as in {"2": 1, "1": 2}.'
    menu = agent(
        {"id": "menu", "agentConfig": {"routes": dict.fromkeys(labels, "a")}},
        {"id": "a", "agentConfig": {"prompt": prompt, "outputSchema": fields}},
    )
    console.serve({"menu": menu})
    console.open("/builder?node=menu")
    test_builder.member(console.page, "a").press("ArrowDown")
    console.click("Undo")
    console.click("Redo")
    console.click("Save")
    expect(console.page.locator("#saved")).to_have_text("Saved")
    saved = console.saved("menu")
    assert list(compiled(saved, tmp_path).body._graph.members["menu"].labels) == labels
    settings = saved["nodes"][1]["agentConfig"]
    assert (settings["prompt"], list(settings["outputSchema"]["properties"])) == (prompt, ["2025", "2024"])
