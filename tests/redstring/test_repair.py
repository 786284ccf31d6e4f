"""What cannot be represented is left out with a note, and the rest imports."""

import copy
import random

import pytest

from lcdata.errors import InputError
from lcdata.redstring import agent_import, repair
from lcdata.runtime import NODE_TYPES
from lcdata.workspace.editing import load_with_drafts, node_file
from tests.projects import opened
from tests.redstring.test_chains import zoo
from tests.redstring.test_files import (
    PLAIN,
    as_graphs,
    edge,
    exported,
    placed,
    pond,
    read,
    slots,
    thing,
    universe,
    web,
)


@pytest.fixture
def imported(tmp_path):
    def imported(document):
        space = read(document)
        agents = agent_import.from_space(space, None, "file")
        repair.make_loadable(agents, tmp_path, NODE_TYPES, space.notes)
        drafts = {name: {f"{name}.json": node_file(agent)} for name, agent in agents.items()}
        assert load_with_drafts(tmp_path, NODE_TYPES, drafts).broken == {}
        return next(iter(agents.values())), "\n".join(space.notes)

    return imported


def team(*edges, **configs):
    """An agent as Redstring's editor writes it. Each edge is its two ends, a type, and perhaps a name."""
    usual = {
        "enabled": True,
        "prompt": "Work.",
        "type": "executor",
        "maxTokens": 8192,
        "events": [],
        "routes": {},
    }
    things = {id: thing(id, agentConfig=usual | config) for id, config in configs.items()}
    drawn = [edge(a, b, typeNodeId=f"agent-{type}", name="".join(name)) for a, b, type, *name in edges]
    return universe(things, g=web("team", {id: placed(id) for id in things}, *drawn))


AB, CB = ("a", "b", "delegates-to"), ("c", "b", "delegates-to")


def enabled(agent):
    return "".join(m["id"] for m in agent["nodes"] if m.get("agentConfig", {}).get("enabled", True))


@pytest.mark.parametrize(
    ("document", "members", "note"),
    [
        (team(AB, a={"type": "sensor"}, b={}), "ab", '"sensor" is not allowed'),
        (team(AB, a={"events": ["saved"]}, b={}), "ab", "they start nothing"),
        (team(AB, CB, a={}, b={}, c={}), "ab", 'disabled "c": nothing leads from "a"'),
        (team(a={}, b={}), "a", 'took "a" as the entry'),
        (team(("a", "b", "depends-on"), ("b", "a", "depends-on"), a={}, b={}), "ab", "a circular wait"),
        (team(AB, a={}, b={"type": "router"}), "ab", 'made "b" an executor'),
        (team(AB, ("a", "a", "validates"), a={}, b={}), "ab", 'dropped the edge from "a" to "a"'),
        (team(("a", "a", "delegates-to"), a={}, b={}), "a", 'took "a" as the entry'),
        (team(a={"type": "transformer"}), "a", "calls a model with its prompt"),
        (team(a={"temperature": -1}), "a", 'dropped "temperature" of "a"'),
        (team(a={"enabled": False}), "a", 'enabled "a"'),
        (team(a={"prompt": "Greet {{.who}}."}), "a", "as plain text"),
        (team(a={"node": "absent"}), "a", 'unknown node "absent"'),
        (team(a={"tools": ["absent"]}), "a", 'unknown node "absent"'),
        ({"nodes": [{"id": "a"}, {"id": "a"}]}, "a", 'gave nodes[1] the id "a_2"'),
        ({"nodes": [{"id": "a", "x": "left", "mood": 1}], "max_steps": 0}, "a", 'dropped "max_steps"'),
        ({"nodes": [{"id": f"n{n}"} for n in range(201)]}, "n0", "kept the first 200 of 201"),
    ],
)
def test_an_agent_loads_without_what_it_cannot_have(imported, document, members, note):
    agent, notes = imported(document)
    assert enabled(agent) == members and note in notes


@pytest.mark.parametrize(
    "call", [{"node": "refund", "input": {"sum": 1}}, {"agentConfig": {"node": "refund"}}]
)
def test_no_model_answers_in_place_of_a_missing_node(imported, call):
    agent, _ = imported({"nodes": [{"id": "a", "description": "Refunds the order.", **call}]})
    [member] = agent["nodes"]
    assert (member["x-node"], member["agentConfig"]["type"]) == ("refund", "transformer")
    assert member.get("x-input") == call.get("input")
    assert "was not done" in member["agentConfig"]["template"]


@pytest.mark.parametrize("kind", [{"agentConfig": {"type": "validator"}}, {}])
def test_the_note_says_what_a_validator_with_a_missing_node_no_longer_checks(imported, kind):
    check = {"source": "v", "target": "a", "type": "Validates"}
    agent, notes = imported({"nodes": [{"id": "a"}, {"id": "v", "node": "absent", **kind}], "edges": [check]})
    assert (enabled(agent), agent["edges"]) == ("a", [check])
    [note] = notes.splitlines()
    assert 'disabled the validator "v", so the results of "a" go unchecked' in note and '"absent"' in note


def test_nothing_runs_behind_a_validator_with_a_missing_node(imported):
    gate = {"type": "validator", "node": "absent"}
    agent, notes = imported(team(AB, ("b", "c", "delegates-to"), a={}, b=gate, c={}))
    assert enabled(agent) == "a" and 'disabled "c"' in notes


@pytest.mark.parametrize(("default", "route"), [({"defaultRoute": "b"}, ["r", "b"]), ({}, None)])
async def test_a_router_with_a_missing_node_does_not_run_every_route(imported, tmp_path, default, route):
    router = {"id": "r", "node": "absent", "agentConfig": {"type": "router", **default}}
    members = [router, *({"id": id, "agentConfig": {"template": id}} for id in "ab")]
    agent, notes = imported({"nodes": members, "edges": [{"source": "r", "target": id} for id in "ab"]})
    assert "takes its default route or fails" in notes
    async with opened(tmp_path, {"file": agent}) as project:
        record = await project.run("file", {"message": "Hi"})
    if route:
        assert record.output["route"] == route
    else:
        assert "the node that it calls is missing" in record.error


def test_an_edge_with_an_unreadable_condition_is_never_followed(imported):
    edges = [{"source": "a", "target": "b", "condition": "x = ("}]
    agent, notes = imported({"nodes": [{"id": "a"}, {"id": "b"}], "edges": edges})
    assert (agent["edges"][0]["condition"], agent["edges"][0]["x-condition"]) == ("false", "x = (")
    assert "switched off" in notes


@pytest.mark.parametrize(
    ("names", "conditions"),
    [
        (["create_node", "analyze"], ["create_node", "analyze"]),
        (["Yes", "No"], ["Yes", "No"]),
        (["Triggers", "Informs"], [None, None]),
        (["analyze", ""], [None, None]),
    ],
)
def test_edges_that_are_named_after_answers_become_conditions(imported, names, conditions):
    edges = [("a", to, "delegates-to", name) for to, name in zip("bc", names, strict=True)]
    agent, _ = imported(team(*edges, a={"prompt": "Say Yes or No."}, b={}, c={}))
    assert [one.get("condition") for one in agent["edges"]] == conditions


def test_nothing_with_content_is_dropped_in_silence():
    document = pond() | {"plugins": ["x"]}
    things, graph = document["prototypeSpace"]["prototypes"], document["spatialGraphs"]["graphs"]["pond"]
    things["frog"] |= {"rdfs:seeAlso": ["https://example.org"], "redstring:bio": "Born wet.", "color": "#0f0"}
    things |= {"idea": thing("Idea"), "other": thing("Toad", typeNodeId="lost"), "odd": 1}
    graph |= {"redstring:groups": {"g": {}}, "weather": "wet"}
    graph["redstring:instances"]["a"] = placed("frog", 1e300)
    found, notes = as_graphs(document)
    assert len(found["Pond life"][0]) == 4
    dropped = "plugins", "external links", "bio", "colours", '"Idea"', 'type of "Toad"', "groups", "weather"
    assert [what for what in (*dropped, "xCoordinate", 'part of "prototypes"') if what not in notes] == []


def damage(document, rng):
    """Delete or redirect what something refers to, make a definition recursive, or spoil a value."""
    things = document.get("prototypeSpace", {}).get("prototypes", {})
    graphs = document.get("spatialGraphs", {}).get("graphs", {})
    odd = [None, True, -1, 1e300, "", "\0", "a", "{{.x}}", "x" * 300, [], [None], [[]], {}, {"a": {}}]
    inner = [
        slot
        for part in (things, graphs, document.get("nodes"), document.get("edges"))
        for slot in slots(part)
    ]
    (box, key), (other, its), roll = rng.choice(inner), rng.choice(inner), rng.random()
    if roll < 0.4 and things and graphs and isinstance(victim := rng.choice(list(things.values())), dict):
        victim["redstring:definitionGraphIds"] = [rng.choice(list(graphs))]
        victim["redstring:typeNodeId"] = rng.choice(list(things))
        victim["redstring:abstractionChains"] = {"x": rng.choices(list(things), k=4)}
    elif roll < 0.55 and things and graphs:
        del (part := rng.choice([things, things, graphs]))[rng.choice(list(part))]
    elif roll < 0.7:
        del box[key]
    else:
        box[key] = copy.deepcopy(rng.choice([rng.choice(odd), other[its]]))


def test_a_damaged_file_imports_while_it_has_a_node(imported):
    rng, count, rounds = random.Random(1), 0, 100
    editor = team(AB, ("b", "c", "validates"), ("a", "c", "depends-on"), a={"type": "router"}, b={}, c={})
    samples = [pond(), zoo(), PLAIN, editor, exported("support_desk"), exported("careful_writer")]
    for _ in range(rounds):
        document = copy.deepcopy(rng.choice(samples))
        for _ in range(rng.randint(1, 4)):
            damage(document, rng)
        if any(graph.instances for graph in read(document).graphs.values()):
            assert imported(document)[0]["nodes"] and as_graphs(document)[0]
            count += 1
        else:
            with pytest.raises(InputError, match="no graph with a node"):
                imported(document)
    assert count > rounds * 0.8


def test_redstrings_own_settings_are_kept(imported):
    configs = {
        "a": {"outputSchema": {"type": "json"}},
        "b": {"type": "transformer", "prompt": "", "agentPrompt": "Shorten it."},
        "c": {"type": "aggregator", "aggregationStrategy": "merge"},
    }
    agent, notes = imported(team(AB, ("b", "c", "delegates-to"), **configs))
    assert notes == ""
    assert all(m["agentConfig"].items() >= configs[m["id"]].items() for m in agent["nodes"])
