"""Writes a `Space` as a `.redstring` file.

Redstring rebuilds a file when it saves, so extras go in fields that it copies unchanged: a prototype's
`agentConfig`, and a prototype's or edge's `semanticMetadata`. A graph's go on a prototype that it defines.
"""

import msgspec

from lcdata.agents.formats import EDGE_TYPES
from lcdata.redstring.chains import written_chains
from lcdata.redstring.space import COLOR, EXTRAS_KEY, Graph, Json, Link, Prototype, Space, without_secret

VERSION = "4.1.0"
_TYPE_IDS = {kind: f"agent-{kind.lower().replace(' ', '-')}" for kind in EDGE_TYPES}


def write(space: Space) -> bytes:
    prototypes = dict(space.prototypes)
    terms: dict[str, str] = {}  # types and labels are prototypes too
    labels = (link.label for graph in space.graphs.values() for link in graph.links if not link.kind)
    for term in dict.fromkeys(filter(None, [*(p.type for p in prototypes.values()), *labels])):
        terms[term] = f"word/{len(terms)}"
        prototypes[terms[term]] = Prototype(name=term)
    owners = {id: [f"{id}/owner"] for id in space.graphs}
    for id, prototype in prototypes.items():
        for defining in prototype.definitions:
            owners[defining].append(id)
    for id, graph in space.graphs.items():
        prototypes[owners[id][0]] = Prototype(
            name=graph.name,
            description=graph.description,
            definitions=[id],
            config={"enabled": False} if "agent" in graph.extras else {},
            extras=graph.extras | {"description": graph.description},
        )
    chains = written_chains(space)
    document = {
        "@context": {
            "@vocab": "https://redstring.io/vocab/",
            "redstring": "https://redstring.io/vocab/",
            "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
        },
        "@type": "redstring:CognitiveSpace",
        "format": f"redstring-v{VERSION}",
        "metadata": {"version": VERSION, "title": space.graphs[space.active].name},
        "prototypeSpace": {
            "prototypes": {id: _prototype(p, terms, chains.get(id, {})) for id, p in prototypes.items()}
        },
        "spatialGraphs": {"graphs": {id: _graph(id, g, owners[id], terms) for id, g in space.graphs.items()}},
        "edgePrototypes": {id: {"id": id, "name": kind, "color": COLOR} for kind, id in _TYPE_IDS.items()},
        "userInterface": {
            "redstring:openGraphIds": list(space.graphs),
            "redstring:activeGraphId": space.active,
            "redstring:activeDefinitionNodeId": owners[space.active][0],
            "redstring:savedNodeIds": list(prototypes),
            "redstring:showConnectionNames": True,
        },
    }
    return msgspec.json.format(msgspec.json.encode(without_secret(document, [])), indent=1) + b"\n"


def _prototype(prototype: Prototype, terms: dict[str, str], chains: Json) -> Json:
    extras = {EXTRAS_KEY: prototype.extras} if prototype.extras else {}
    return {
        "@type": ["redstring:Prototype"],
        "name": prototype.name,
        "description": prototype.description,
        "redstring:visualProperties": {"redstring:cognitiveColor": prototype.color or COLOR},
        "redstring:typeNodeId": prototype.type_id or terms.get(prototype.type),
        "redstring:abstractionChains": chains,
        "redstring:definitionGraphIds": prototype.definitions,
        "redstring:agentConfig": prototype.config | extras if prototype.config else None,
        "redstring:semanticMetadata": extras if extras and not prototype.config else None,
    }


def _graph(id: str, graph: Graph, owners: list[str], terms: dict[str, str]) -> Json:
    edges = [_edge(f"{id}/edge/{index}", link, terms) for index, link in enumerate(graph.links)]
    return {
        "@type": "redstring:SpatialGraph",
        "rdfs:label": graph.name,
        "rdfs:comment": graph.description,
        "redstring:definingNodeIds": owners,
        "redstring:edgeIds": [edge["id"] for edge in edges],
        "redstring:instances": {
            id: {
                "@type": "redstring:Instance",
                "redstring:prototypeId": instance.prototype,
                "redstring:spatialContext": {
                    "redstring:xCoordinate": instance.x,
                    "redstring:yCoordinate": instance.y,
                    "redstring:spatialScale": 1,
                },
            }
            for id, instance in graph.instances.items()
        },
        "redstring:edges": {edge["id"]: edge for edge in edges},
    }


def _edge(id: str, link: Link, terms: dict[str, str]) -> Json:
    arrows = {"forward": [link.target], "both": [link.source, link.target], "none": []}[link.direction]
    extras = link.extras | ({"both": True} if link.direction == "both" and link.source == link.target else {})
    return {
        "id": id,
        "sourceId": link.source,
        "destinationId": link.target,
        "name": link.label if link.kind else "",
        "typeNodeId": _TYPE_IDS[link.kind] if link.kind else "base-connection-prototype",
        "definitionNodeIds": [terms[link.label]] if link.label and not link.kind else [],
        "directionality": {"arrowsToward": arrows},
        "rdfStatements": None,  # without this key, Redstring forgets the next one
        "redstring:semanticMetadata": {EXTRAS_KEY: extras} if extras else None,
    }
