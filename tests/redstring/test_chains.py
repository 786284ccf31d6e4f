"""Abstraction chains in Redstring's files."""

import json

from lcdata.redstring import agent_import, graphs, writing
from lcdata.store.graphs import writer
from lcdata.store.graphs.operations import DEFAULT_DIMENSION as AXIS
from lcdata.store.graphs.operations import AddEdge, AddNode, SetChain
from tests.redstring.test_files import (
    as_agents,
    as_graphs,
    edge,
    exported,
    new_store,
    placed,
    read,
    stored,
    thing,
    universe,
    web,
    without_ids,
)

THING = "base-thing-prototype"


def zoo(**more):
    things = {name: thing(name) for name in ("Barn owl", "Bird", "Animal", "Predator", "Mammal", "Food")}
    things |= {
        THING: thing("Thing"),
        "Owl": thing(
            "Owl",
            abstractionChains={
                AXIS: ["Barn owl", "Owl", "Bird", "Animal", THING],
                "Diet": ["Owl", "Predator"],
            },
        ),
        "Vole": thing("Vole", typeNodeId="Rodent", abstractionChains={AXIS: ["Vole", "Rodent", THING]}),
        "Rodent": thing("Rodent", typeNodeId="Mammal"),
    }
    return universe(things | more, g=web("g", {"a": placed("Owl"), "b": placed("Vole")}))


def chains_in(document):
    things = document["prototypeSpace"]["prototypes"]
    return {
        (dimension, *(things[id]["name"] for id in chain))
        for one in things.values()
        for dimension, chain in one["redstring:abstractionChains"].items()
    }


def test_chains_are_imported_with_the_steps_that_are_in_no_graph():
    found, notes = as_graphs(zoo())
    nodes, edges = found["g"]
    assert {edge[:3] for edge in edges} == {
        ("Barn owl", "Owl", "is a kind of"),
        ("Owl", "Bird", "is a kind of"),
        ("Bird", "Animal", "is a kind of"),
        ("Owl", "Predator", "is a kind of (Diet)"),
    }
    assert {node[:2] for node in nodes if node[1]} == {("Vole", "Rodent"), ("Rodent", "Mammal")}
    assert notes == 'dropped the nodes that are in no graph (1): "Food"'


def test_a_step_that_cannot_be_kept_is_noted():
    long = {str(n): thing(str(n)) for n in range(40)}
    chains = {AXIS: ["Animal", "lost", "Owl", "Food"], "Long": list(long)}
    found, notes = as_graphs(zoo(x=thing("X", abstractionChains=chains), **long))
    assert len(found["g"][1]) == 4 + 38
    assert all(cause in notes for cause in ('"lost"', "closes a cycle", "leads elsewhere", "up to 32 nodes"))


def test_chains_round_trip():
    db = new_store()
    batch = [
        SetChain(chain=["Owl", "Bird", "Animal"]),
        SetChain(chain=["Wren", "Bird"]),
        SetChain(chain=["Owl", "Predator"], dimension="Diet"),
        AddNode(name="Hedwig", type="Owl"),
        AddEdge(source="Wren", target="Bird", label="is a kind of", data={"source": "a guide"}),
    ]
    writer.apply(db, "g", batch)
    document = json.loads(writing.write(graphs.to_space(before := stored(db, ["g"]))))
    assert chains_in(document) == {
        (AXIS, "Owl", "Bird", "Animal"),
        (AXIS, "Wren", "Bird", "Animal"),
        ("Diet", "Owl", "Predator"),
    }
    (found, notes), (nodes, edges) = as_graphs(document), without_ids(before)["g"]
    assert (found["g"][0], sorted(found["g"][1]), notes) == (nodes, sorted(edges), "")


def test_exported_members_sit_on_the_agent_chain_and_can_be_moved_on_it():
    document = exported("support_desk")
    assert {chain[2:] for chain in chains_in(document)} >= {("Router", "Agent"), ("Executor", "Agent")}
    things, id = document["prototypeSpace"]["prototypes"], "agent/support_desk/member/technical"
    things["new"] = thing("Aggregator")
    things[id]["redstring:abstractionChains"][AXIS][1] = "new"
    members = {member["id"]: member for member in as_agents(document)[0]["support_desk"]["nodes"]}
    assert members["technical"]["agentConfig"]["type"] == "aggregator"


def test_a_member_with_no_other_type_takes_its_kind_from_the_agent_chain():
    things = {
        "agent": thing("Agent"),
        "router": thing("Router", typeNodeId="agent"),
        "validator": thing("Validator"),
        "a": thing("A", typeNodeId="router"),
        "b": thing("B", typeNodeId="router", agentConfig={"type": "executor"}),
        "c": thing("C", abstractionChains={"Role": ["c", "validator", "agent"]}),
    }
    edges = edge("a", "b"), edge("b", "c", typeNodeId="agent-validates")
    agent = as_agents(universe(things, g=web("g", {id: placed(id) for id in "abc"}, *edges)))[0]["g"]
    assert [member["agentConfig"]["type"] for member in agent["nodes"]] == ["router", "executor", "validator"]
    assert agent["edges"][1] == {"source": "c", "target": "b", "type": "Validates"}
    alone = universe(things, g=web("g", {"a": placed("a")}))
    assert agent_import.agents_in(read(alone)) == ["g"]
    things["router"] = thing("Router")  # as in a drawing of a network
    assert agent_import.agents_in(read(alone)) == []
