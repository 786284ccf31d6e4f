"""From a file's bytes to a `Space`. A fault is an `InputError` that names its place and quotes no setting."""

import codecs
import re
from typing import Annotated, Any

import msgspec

from lcdata.agents.formats import edge_type
from lcdata.config.documents import MAX_DEPTH, check_depth
from lcdata.errors import InputError
from lcdata.redstring.space import (
    EDGE_FIELDS,
    OURS,
    SECRET,
    Box,
    Graph,
    Instance,
    Link,
    Prototype,
    Space,
    get,
    rest_of,
    without_secret,
)
from lcdata.store.graphs.rows import Direction

MAX_BYTES = 50_000_000
NEWEST_MAJOR = 4

_BOXES = dict[str, dict[str, Any]]
_COORDINATE = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]
_NOT_KEPT = {
    "images": "redstring:imageSrc",
    "external links": "rdfs:seeAlso",
    "abstraction chains": "redstring:abstractionChains",
}
_UNNAMED = ("base-thing-prototype", "base-connection-prototype")  # the types of what has no type


def read(content: bytes) -> Space:
    keys: list[bool] = []
    document = without_secret(_decoded(content), keys)
    space = _plain(document) if isinstance(document.get("nodes"), list) else _native(document)
    if keys:
        space.notes.append(f"dropped {SECRET}; keys belong in the credentials")
    return space


def _decoded(content: bytes) -> Box:
    if len(content) > MAX_BYTES:
        raise InputError(f"the file is larger than {MAX_BYTES // 1_000_000} MB")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError("the file is UTF-16 text; save it as UTF-8")
    try:
        document = msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8))
        check_depth(document, MAX_DEPTH + 16)  # the file's own structure comes on top of a node's
    except RecursionError:
        raise InputError("values are nested too deeply") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise InputError(f"the file is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise InputError("the file must hold one JSON object, in braces")
    return document


def _native(document: Box) -> Space:
    def section(outer: str, inner: str, flat: str) -> Any:
        found = get(get(document, "the file", dict, outer) or {}, outer, _BOXES, inner)
        return get(document, "the file", _BOXES, flat) if found is None else found

    version = get(document, "the file", str, "format") or "1"
    if (major := re.match(r"(?:redstring-v)?(\d{1,9})", version)) is None:
        raise InputError(f'"{version:.60}" is not a Redstring format')
    if int(major[1]) > NEWEST_MAJOR:
        raise InputError(f'the format "{version:.60}" is newer than {NEWEST_MAJOR}.x; upgrade lcdata')
    if (graphs := section("spatialGraphs", "graphs", "graphs")) is None:
        raise InputError('this is no Redstring file: it has neither "spatialGraphs" nor a list of "nodes"')
    prototypes = section("prototypeSpace", "prototypes", "nodePrototypes") or {}
    names = {
        id: get(box, f'prototype "{id:.60}"', str, "name", "rdfs:label") or ""
        for id, box in ((get(document, "the file", _BOXES, "edgePrototypes") or {}) | prototypes).items()
    }
    tabs = get(document, "the file", dict, "userInterface") or {}
    space = Space(active=get(tabs, "userInterface", str, "activeGraphId") or "")
    for id, box in prototypes.items():
        space.prototypes[id] = prototype = _prototype(box, f'prototype "{id:.60}"', names)
        if lost := [graph for graph in prototype.definitions if graph not in graphs]:
            raise InputError(f'prototype "{id:.60}": its definition graph "{lost[0]:.60}" is not in the file')
    for what, key in _NOT_KEPT.items():
        boxes = (
            box | (get(box, "a prototype", dict, "visualProperties") or {}) for box in prototypes.values()
        )
        if any(box.get(key) for box in boxes):
            space.notes.append(f"dropped the nodes' {what}")
    shared = section("relationships", "edges", "edges") or {}
    unlisted = dict(shared)
    for id, box in graphs.items():
        where = f'graph "{id:.60}"'
        space.graphs[id] = graph = _graph(box, where, space)
        own = get(box, where, _BOXES, "edges") or {}
        for edge in dict.fromkeys([*(get(box, where, list[str], "edgeIds") or ()), *own]):
            if edge not in own and edge not in shared:
                raise InputError(f'{where}: it lists the edge "{edge:.60}", which is not in the file')
            unlisted.pop(edge, None)
            _add_link(own[edge] if edge in own else shared[edge], f'edge "{edge:.60}"', graph, names, space)
    homes = {id: graph for graph in space.graphs.values() for id in graph.instances}
    for edge, box in unlisted.items():
        where = f'edge "{edge:.60}"'
        _add_link(box, where, homes.get(_ends(box, where)[0]) or Graph(name=""), names, space)
    return space


def _prototype(box: Box, where: str, names: dict[str, str]) -> Prototype:
    config = dict(get(box, where, dict, "agentConfig") or {})
    extras = get(config, where, dict, OURS) or _extras(box, where)
    config.pop(OURS, None)
    looks = get(box, where, dict, "visualProperties") or box
    type = get(box, where, str, "typeNodeId")
    return Prototype(
        name=get(box, where, str, "name", "rdfs:label") or "",
        description=get(box, where, str, "description", "rdfs:comment") or "",
        color=get(looks, where, str, "cognitiveColor", "color") or "",
        type="" if type in _UNNAMED else names.get(type, ""),
        definitions=[id for id in get(box, where, list[str | None], "definitionGraphIds") or () if id],
        config=config,
        extras=extras,
    )


def _extras(box: Box, where: str) -> Box:
    return get(get(box, where, dict, "semanticMetadata") or {}, where, dict, OURS) or {}


def _graph(box: Box, where: str, space: Space) -> Graph:
    graph = Graph(
        name=get(box, where, str, "rdfs:label", "name") or "",
        description=get(box, where, str, "rdfs:comment", "description") or "",
    )
    for id in get(box, where, list[str | None], "definingNodeIds") or ():
        if (owner := space.prototypes.get(id)) and owner.extras.keys() & {"agent", "graph"}:
            graph.extras = owner.extras
            if owner.description != owner.extras.get("description"):  # it was edited there
                graph.description = owner.description
            break
    for id, instance in (get(box, where, _BOXES, "instances") or {}).items():
        at = f'instance "{id:.60}"'
        if (prototype := get(instance, at, str, "prototypeId") or "") not in space.prototypes:
            raise InputError(f'{at}: its prototype "{prototype:.60}" is not in the file')
        graph.instances[id] = _placed(prototype, get(instance, at, dict, "spatialContext") or instance, at)
    if groups := get(box, where, dict, "groups"):
        space.notes.append(f'"{graph.name:.60}": dropped its groups ({len(groups)}); their nodes are kept')
    return graph


def _placed(prototype: str, box: Box, where: str) -> Instance:
    return Instance(prototype, *(get(box, where, _COORDINATE, f"{axis}Coordinate", axis) for axis in "xy"))


def _ends(box: Box, where: str) -> list[str]:
    return [
        get(box, where, str, "sourceId", "originalSourceId", "source") or "",
        get(box, where, str, "destinationId", "originalDestinationId", "target") or "",
    ]


def _require_ends(ends: list[str], graph: Graph, where: str) -> None:
    for end in ends:
        if end not in graph.instances:
            raise InputError(f'{where}: its end "{end:.60}" is no node of its graph')


def _add_link(box: Box, where: str, graph: Graph, names: dict[str, str], space: Space) -> None:
    ends = _ends(box, where)
    if get(box, where, list, "sourceVia") or get(box, where, list, "destinationVia"):
        space.notes.append(f"dropped the {where}, which leads into another graph")
        return
    _require_ends(ends, graph, where)
    arrows = get(get(box, where, dict, "directionality") or {}, where, list[str] | dict, "arrowsToward") or ()
    extras, (back, forth) = _extras(box, where), (end in arrows for end in ends)
    direction: Direction = "both" if back and forth else "forward" if back or forth else "none"
    if direction == "both" and ends[0] == ends[1] and not extras.get("both"):
        direction = "forward"  # on a loop, one arrow and two look the same
    source, target = ends[::-1] if back and not forth else ends
    defined = names.get((get(box, where, list[str | None], "definitionNodeIds") or [""])[0], "")
    type, name = get(box, where, str, "typeNodeId") or "", get(box, where, str, "name") or ""
    typed = "" if type in _UNNAMED else names.get(type, type)
    kind = edge_type(defined) or edge_type(type) or edge_type(typed)
    graph.links.append(
        Link(
            source=source,
            target=target,
            label=defined or name or ("" if kind else typed),
            kind=kind,
            direction=direction,
            description=get(box, where, str, "description") or "",
            extras=extras,
        )
    )


def _plain(document: Box) -> Space:
    """Keys that a `.redstring` file has no field for become extras, as if lcdata had exported them."""
    meta = get(document, "the file", dict, "agentMeta") or {}
    graph = Graph(
        name=get(document, "the file", str, "name") or get(meta, "agentMeta", str, "name") or "",
        description=get(document, "the file", str, "description") or "",
        extras={"agent": rest_of(document, "id", "name", "description", "nodes", "edges")},
    )
    space = Space(graphs={"": graph})
    for index, box in enumerate(get(document, "the file", list[Box], "nodes")):
        where = f"nodes[{index}]"
        if not (id := get(box, where, str, "id")) or id in graph.instances:
            raise InputError(f'{where}: it needs an "id" that no other node has')
        space.prototypes[id] = prototype = _prototype(box, where, {})
        prototype.name, prototype.definitions = prototype.name or id, []
        prototype.extras = {"keys": rest_of(box, "name", "description", "color", "x", "y", "agentConfig")}
        graph.instances[id] = _placed(id, box, where)
    ids = {prototype.name: id for id, prototype in space.prototypes.items()}
    for index, box in enumerate(get(document, "the file", list[Box], "edges") or ()):
        where = f"edges[{index}]"
        ends = [end if end in graph.instances else ids.get(end, end) for end in _ends(box, where)]
        _require_ends(ends, graph, where)
        type, name = get(box, where, str, "type", "typeNodeId") or "", get(box, where, str, "name") or ""
        kind = edge_type(type) or edge_type(name)
        label = name or ("" if kind or type in _UNNAMED else type)
        extras = {"keys": rest_of(box, *EDGE_FIELDS)}
        graph.links.append(Link(source=ends[0], target=ends[1], label=label, kind=kind, extras=extras))
    return space
