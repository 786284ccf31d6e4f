import copy
import json
import random
from collections import Counter
from pathlib import Path

import apsw
import pytest

from lcdata.catalog.loading import compile_node, load_catalog
from lcdata.config.documents import Place
from lcdata.errors import InputError
from lcdata.redstring import agent_export, agent_import, graphs, reading, writing
from lcdata.runtime import NODE_TYPES
from lcdata.store.graphs import writer
from lcdata.store.graphs.operations import AddEdge, AddNode
from lcdata.store.graphs.rows import MIGRATIONS, Rows
from tests.projects import write_project

SHIPPED = load_catalog(Path(__file__).parents[2] / "nodes", NODE_TYPES)
AGENTS = [name for name, node in SHIPPED.nodes.items() if node.type == "agent"]
PLAIN = {
    "id": "desk-graph",
    "name": "Help Desk!",
    "nodes": [
        {
            "id": "sort",
            "name": "Sorter",
            "agentConfig": {"enabled": True, "type": "router", "routes": {"ask": "reply"}, "events": []},
        },
        {"id": "reply", "agentConfig": {"prompt": "Reply.", "apiKeyOverride": "sk-hidden", "mood": 1}},
        {"id": "check", "description": "Be strict.", "agentConfig": {"type": "validator"}},
    ],
    "edges": [
        {"sourceId": "sort", "destinationId": "reply", "typeNodeId": "agent-delegates-to"},
        {"sourceId": "reply", "destinationId": "check", "typeNodeId": "agent-validates"},
    ],
}


def thing(name, description="", **keys):
    return {"@type": ["redstring:Prototype"], "name": name, "description": description} | {
        f"redstring:{key}": value for key, value in keys.items()
    }


def placed(prototype, x=0, y=0):
    place = {"redstring:xCoordinate": x, "redstring:yCoordinate": y}
    return {
        "@type": "redstring:Instance",
        "redstring:prototypeId": prototype,
        "redstring:spatialContext": place,
    }


def edge(source, target, arrows=None, **keys):
    directionality = {"arrowsToward": [target] if arrows is None else arrows}
    return {"sourceId": source, "destinationId": target, "directionality": directionality, **keys}


def web(name, instances, *edges):
    edges = {f"{name}-{index}": one for index, one in enumerate(edges)}
    return {
        "@type": "redstring:SpatialGraph",
        "rdfs:label": name,
        "redstring:instances": instances,
        "redstring:edgeIds": list(edges),
        "redstring:edges": edges,
    }


def universe(prototypes, **webs):
    return {
        "format": "redstring-v4.1.0",
        "prototypeSpace": {"prototypes": prototypes},
        "spatialGraphs": {"graphs": webs},
    }


def pond():
    things = {
        "frog": thing("Frog", "Eats flies.", typeNodeId="animal", definitionGraphIds=["blank", "inside"]),
        "other": thing("frog"),
        "fly": thing("Fly / 蝿", typeNodeId="base-thing-prototype"),
        "leg": thing("Leg", visualProperties={"redstring:imageSrc": "data:,"}),
        "animal": thing("Animal"),
        "eats": thing("Eats"),
    }
    instances = {"a": placed("frog", 1.5, -2), "b": placed("other"), "c": placed("fly"), "d": placed("fly")}
    edges = (
        edge("c", "a", ["c"], definitionNodeIds=["eats"]),
        edge("a", "b", [], name="knows"),
        edge("b", "d", ["b", "d"], typeNodeId="base-connection-prototype"),
    )
    return universe(
        things,
        inside=web("Frog", {"e": placed("leg")}),
        pond=web("Pond & life", instances, *edges),
        blank=web("Blank", {}),
    )


def read(document):
    return reading.read(document if isinstance(document, bytes) else json.dumps(document).encode())


def as_agents(document):
    space = read(document)
    return agent_import.from_space(space, None, "file"), "\n".join(space.notes)


def exported(name, catalog=SHIPPED):
    return json.loads(writing.write(agent_export.to_space(catalog, name)))


def errors(agent):
    place = Place("agent.json", [])
    compile_node(agent, Path(agent["name"]), place, NODE_TYPES)
    return [str(problem) for problem in place.problems]


def new_store():
    db = apsw.Connection(":memory:")
    for migration in MIGRATIONS:
        for statement in migration:
            db.execute(statement)
    return db


def stored(db, names):
    return {
        name: (Rows(db, name).nodes("ORDER BY id"), Rows(db, name).edges("ORDER BY id")) for name in names
    }


def as_graphs(document):
    db, space = new_store(), read(document)
    batches = graphs.from_space(space, None, "file")
    for name, batch in batches.items():
        writer.apply(db, name, batch.operations, "", batch.positions)
    return without_ids(stored(db, batches)), "\n".join(space.notes)


def without_ids(found):
    result = {}
    for graph, (nodes, edges) in found.items():
        names = {node.id: node.name for node in nodes}
        result[graph] = (
            [(n.name, n.type, n.description, n.confidence, n.definition, n.x, n.y, n.data) for n in nodes],
            [(names[e.source], names[e.target], e.label, e.direction, e.data) for e in edges],
        )
    return result


@pytest.mark.parametrize("name", AGENTS)
def test_a_shipped_agent_round_trips(name):
    agents, notes = as_agents(exported(name))
    assert next(iter(agents)) == name
    assert agents == {name: SHIPPED.nodes[name].written for name in agents}
    assert notes == ""


def test_nested_agents_are_exported_and_other_nodes_are_not():
    minions = {"graph_builder", "knowledge_enricher", "analysis_engine", "node_drafter"}
    assert as_agents(exported("wizard"))[0].keys() == {"wizard", *minions}


def test_every_setting_but_the_api_key_round_trips(tmp_path):
    agent = {
        "name": "full",
        "type": "agent",
        "agentMeta": {"entryPoint": "a", "version": "2.0.0"},
        "max_steps": 7,
        "token_budget": 900,
        "x-note": [1],
        "nodes": [
            {"id": "a", "name": "Same", "agentPrompt": "A.", "timeout": "5s", "x": 0, "y": -3.5},
            {"id": "b", "name": "Same", "description": "B.", "color": "#123456"},
            {"id": "c", "agentConfig": {"enabled": False, "temperature": 0}},
        ],
        "edges": [
            {"source": "b", "target": "a", "type": "reports_to", "id": "back"},
            {"source": "a", "target": "b", "condition": "response !== ''", "name": "on"},
        ],
    }
    secret = copy.deepcopy(agent)
    secret["nodes"][2]["agentConfig"]["apiKeyOverride"] = "sk-hidden"
    document = exported("full", load_catalog(write_project(tmp_path, {"full": secret}) / "nodes", NODE_TYPES))
    assert "sk-hidden" not in json.dumps(document)
    assert as_agents(document) == ({"full": agent}, "")


def test_edits_made_in_redstring_win():
    document = exported("support_desk")
    things, at = document["prototypeSpace"]["prototypes"], "agent/support_desk/at/"
    [graph] = document["spatialGraphs"]["graphs"].values()
    things["agent/support_desk/member/technical"]["redstring:agentConfig"]["prompt"] = "Fix it."
    things["agent/support_desk/member/technical"]["name"] = "Tech"
    things |= {"new": thing("Spell Checker", "Correct it."), "idea": thing("Idea")}
    graph["redstring:instances"] |= {"new": placed("new"), "idea": placed("idea")}
    del graph["redstring:instances"][f"{at}billing"]
    edges = {id: e for id, e in graph["redstring:edges"].items() if f"{at}billing" not in e.values()}
    edges["new"] = edge(f"{at}technical", "new", typeNodeId="agent-delegates-to")
    graph |= {"redstring:edges": edges, "redstring:edgeIds": list(edges)}
    agents, notes = as_agents(document)
    agent = agents["support_desk"]
    members = {member["id"]: member for member in agent["nodes"]}
    assert members["technical"]["agentConfig"] == {"prompt": "Fix it.", "maxTokens": 150}
    assert (members["technical"]["name"], members["technical"]["timeout"]) == ("Tech", "60s")
    assert members["front_desk"]["agentConfig"]["routes"] == {"technical": "technical"}
    assert agent["edges"][-1] == {"source": "technical", "target": "spell_checker", "type": "Delegates To"}
    assert 'dropped the route "billing"' in notes and 'disabled "idea"' in notes
    assert errors(agent) == []


def test_plain_agent_json_loads_and_says_what_changed():
    agents, notes = as_agents(PLAIN)
    assert errors(agents["help_desk"]) == []
    assert agents["help_desk"]["edges"][1] == {"source": "check", "target": "reply", "type": "Validates"}
    assert "dropped apiKeyOverride" in notes and "dropped mood" in notes and "turned the edge" in notes
    assert "sk-hidden" not in json.dumps(agents) + notes


def test_descriptions_alone_make_an_agent():
    things = {"w": thing("Writer ✍", "Write."), "type": thing("delegates to")}
    edges = edge("a", "b", definitionNodeIds=["type"]), edge("b", "a", name="asks")
    document = universe(things, g=web("Pair", {"a": placed("w"), "b": placed("w")}, *edges))
    assert agent_import.agents_in(read(document)) == ["g"]
    agent = as_agents(document)[0]["Pair"]
    assert [(m["id"], m["name"]) for m in agent["nodes"]] == [
        ("writer", "Writer ✍"),
        ("writer_2", "Writer ✍ (2)"),
    ]
    [problem] = errors(agent)
    assert 'warning: the edge from "writer_2" to "writer" closes a cycle' in problem


@pytest.mark.parametrize("older", [False, True])
def test_a_drawn_graph_keeps_every_instance_and_arrow(older):
    document = pond()
    if older:
        edges = document["spatialGraphs"]["graphs"]["pond"].pop("redstring:edges")
        document |= {"format": "redstring-v2.0.0-semantic", "relationships": {"edges": edges}}
    found, notes = as_graphs(document)
    assert list(found) == ["Pond life", "Frog"]
    nodes, edges = found["Pond life"]
    assert nodes[0] == ("Frog", "Animal", "Eats flies.", None, "Frog", 1.5, -2, {})
    assert [node[:2] for node in nodes[1:]] == [("frog (2)", ""), ("Fly / 蝿", ""), ("Fly / 蝿 (2)", "")]
    assert [edge[:4] for edge in edges] == [
        ("Frog", "Fly / 蝿", "Eats", "forward"),
        ("Frog", "frog (2)", "knows", "none"),
        ("frog (2)", "Fly / 蝿 (2)", "", "both"),
    ]
    assert "dropped the nodes' images" in notes
    assert 'dropped the empty graph "Blank"' in notes and 'to "frog (2)"' in notes
    assert agent_import.agents_in(read(document)) == []


def test_long_text_is_cut_with_a_note():
    things = {"a": thing("n" * 300, "d" * 30_000)}
    found, notes = as_graphs(universe(things, g=web("g", {"a": placed("a"), "b": placed("a")})))
    assert [(node[0][-5:], len(node[0])) for node in found["g"][0]] == [("nnnnn", 200), ("n (2)", 200)]
    assert "from 300 to 200" in notes and "from 30000 to 20000" in notes


@pytest.mark.parametrize("seed", range(25))
def test_a_random_graph_round_trips(seed):
    rng, db, names = random.Random(seed), new_store(), ["main", "inner (2)", "ü:x"]
    pick = rng.choice
    for graph in names:
        words = rng.sample(["A", "A (2)", "C++", "C#", "é/ü", "1", '"q" x', "n" * 200], rng.randint(0, 8))
        batch = [
            AddNode(
                name=word,
                type=pick(["", "goal", "thing"]),
                description=pick(["", "one\ntwo"]),
                confidence=pick([None, 0, 0.25, 1]),
                definition=pick(["", "", "absent", *names]),
                data=pick([{}, {"a": [1, None, {"b": 0.5}]}]),
            )
            for word in words
        ]
        batch += [
            AddEdge(
                source=pick(words),
                target=pick(words),
                label=pick(["", "Depends On", "goal"]),
                direction=pick(["forward", "forward", "both", "none"]),
                data=pick([{}, {"weight": rng.random()}]),
            )
            for _ in range(len(words) * 6)
        ]
        writer.apply(db, graph, batch, "", {word: (rng.uniform(-99, 99), 0) for word in words})
    content = writing.write(graphs.to_space(before := stored(db, names)))
    found, notes = as_graphs(content)
    assert (found, notes) == (without_ids(before), "")
    assert next(iter(found)) == "main" and agent_import.agents_in(read(content)) == []


def one_web(*edges, **keys):
    return universe({"p": thing("P", **keys)}, g=web("g", {"a": placed("p")}, *edges))


@pytest.mark.parametrize("convert", [as_agents, as_graphs])
@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b'{"a": NaN}', "not valid JSON"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
        pytest.param(b"[" * 100_000, "nested", id="deep"),
        ([], "one JSON object"),
        ({}, "no Redstring file"),
        ({"format": "redstring-v5.0.0"}, "newer than 4.x"),
        ({"spatialGraphs": {"graphs": []}}, '"graphs": expected object, got array'),
        (universe({}), "no graph with a node"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(convert, document, cause):
    with pytest.raises(InputError, match=cause):
        convert(document)


@pytest.mark.parametrize(
    ("damage", "note"),
    [
        (
            lambda p, g: g["redstring:instances"].update(x=placed("lost")),
            'prototype "lost" is not in the file',
        ),
        (lambda p, g: g["redstring:edges"].update(x=edge("a", "lost")), '"lost" is no node'),
        (lambda p, g: g["redstring:edges"].update(x=edge("a", "far")), '"far" is no node'),
        (lambda p, g: g["redstring:edgeIds"].append("lost"), 'edge "lost", which is not in the file'),
        (lambda p, g: p.update(definitionGraphIds=["lost", "lost"]), 'graph "lost" is not in the file'),
    ],
)
@pytest.mark.parametrize("convert", [as_agents, as_graphs])
def test_a_broken_reference_is_dropped_and_the_rest_is_kept(convert, damage, note):
    things = {"p": thing("P", "Help."), "q": thing("Q", "Check.")}
    graph = web("g", {"a": placed("p"), "b": placed("q")}, edge("a", "b"))
    document = universe(things, g=graph, other=web("other", {"far": placed("q")}))
    whole, _ = convert(document)
    damage(things["p"], graph)
    found, notes = convert(document)
    assert found == whole and note in notes


def test_an_agent_loses_what_leads_to_a_deleted_member():
    document = copy.deepcopy(PLAIN) | {"agentMeta": {"entryPoint": "lost"}}
    document["nodes"][0]["agentConfig"] |= {"routes": {"ask": "reply", "pay": "lost"}, "defaultRoute": "lost"}
    document["edges"].append({"source": "sort", "target": "lost"})
    agents, notes = as_agents(document)
    assert agents["help_desk"]["nodes"] == as_agents(PLAIN)[0]["help_desk"]["nodes"]
    assert errors(agents["help_desk"]) == []
    assert all(what in notes for what in ('route "pay"', "default route", "entry point", "edges[2]"))


def test_a_definition_may_hold_its_own_node():
    document = one_web(definitionGraphIds=["g"])
    [node] = as_graphs(document)[0]["g"][0]
    assert (node[0], node[4]) == ("P", "g")
    agents, notes = as_agents(document)
    assert "node" not in agents["g"]["nodes"][0] and '"g" would contain itself' in notes
    [problem] = errors(agents["g"])
    assert 'warning: "p" has an empty prompt' in problem


def test_only_the_definition_that_closes_a_cycle_is_dropped_from_an_agent():
    things = {id: thing(id, "Help.", definitionGraphIds=[id]) for id in "ab"}
    document = universe(things, a=web("a", {"x": placed("b")}), b=web("b", {"y": placed("a")}))
    assert {name: nodes[0][4] for name, (nodes, _) in as_graphs(document)[0].items()} == {"a": "b", "b": "a"}
    agents, notes = as_agents(document)
    assert {name: agent["nodes"][0].get("node") for name, agent in agents.items()} == {"a": "b", "b": None}
    assert 'b: dropped the definition of "a"' in notes


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def test_a_mutated_file_is_read_or_refused():
    rng, outcomes = random.Random(1), Counter()
    samples = [pond(), PLAIN, exported("support_desk"), exported("careful_writer")]
    odd = [None, True, -1, 1e300, 10**400, "", "\0", "a", "x" * 300, [], [None], [[]], {}, {"a": {}}]
    for _ in range(600):
        document = copy.deepcopy(rng.choice(samples))
        for _ in range(rng.randint(1, 2)):
            (box, key), (other, its) = rng.choices(list(slots(document)), k=2)
            if rng.random() < 0.2:
                del box[key]
            else:
                box[key] = copy.deepcopy(rng.choice([*odd, other[its], other[its]]))
        for convert in (as_agents, as_graphs):
            try:
                found, _ = convert(document)
            except InputError:
                outcomes["refused"] += 1
            else:
                outcomes[
                    "faulty" if convert is as_agents and any(map(errors, found.values())) else "read"
                ] += 1
    assert outcomes.keys() == {"read", "faulty", "refused"}


def test_a_byte_order_mark_changes_nothing():
    content = json.dumps({"nodes": [{"id": "a", "description": "Help."}]}).encode()
    assert reading.read(b"\xef\xbb\xbf" + content) == reading.read(content)
