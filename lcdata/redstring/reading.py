"""Parses a Redstring file into a `Space`. An `InputError` names the location, and quotes no setting."""

import codecs
import re
from typing import Annotated, Any

import msgspec

from lcdata.agents.formats import edge_type
from lcdata.config.documents import MAX_DEPTH, check_depth
from lcdata.errors import InputError
from lcdata.redstring.chains import read_chains
from lcdata.redstring.space import (
    DEFAULT_TYPES,
    EDGE_FIELDS,
    EXTRAS_KEY,
    SECRET_KEY,
    Graph,
    Instance,
    Json,
    Link,
    Prototype,
    Space,
    make_unique,
    omit,
    without_secret,
)
from lcdata.redstring.unread import unread_keys
from lcdata.store.graphs.rows import Direction

MAX_BYTES = 50_000_000
NEWEST_MAJOR = 4

_OBJECTS = dict[str, dict[str, Any]]
_COORDINATE = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]


def read(content: bytes) -> Space:
    keys: list[bool] = []
    document = without_secret(_decode(content), keys)
    space = _read_plain(document) if isinstance(document.get("nodes"), list) else _read_native(document)
    if keys:
        space.notes.append(f"dropped {SECRET_KEY}; keys belong in the credentials")
    return space


def _decode(content: bytes) -> Json:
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


def _read_native(document: Json) -> Space:
    space = Space()

    def section(outer: str, inner: str, flat: str) -> Any:
        found = space.get(space.get(document, "the file", dict, outer) or {}, outer, _OBJECTS, inner)
        return space.get(document, "the file", _OBJECTS, flat) if found is None else found

    version = space.get(document, "the file", str, "format") or "1"
    if (major := re.match(r"(?:redstring-v)?(\d{1,9})", version)) is None:
        raise InputError(f'"{version:.60}" is not a Redstring format')
    if int(major[1]) > NEWEST_MAJOR:
        raise InputError(f'the format "{version:.60}" is newer than {NEWEST_MAJOR}.x; upgrade lcdata')
    if (graphs := section("spatialGraphs", "graphs", "graphs")) is None:
        cause = space.notes[-1] if space.notes else 'it has neither "spatialGraphs" nor a list of "nodes"'
        raise InputError(f"this is no Redstring file: {cause}")
    prototypes = section("prototypeSpace", "prototypes", "nodePrototypes") or {}
    names = {
        id: space.get(obj, f'prototype "{id:.60}"', str, "name", "rdfs:label") or ""
        for id, obj in (
            (space.get(document, "the file", _OBJECTS, "edgePrototypes") or {}) | prototypes
        ).items()
    }
    interface = space.get(document, "the file", dict, "userInterface") or {}
    space.active = space.get(interface, "userInterface", str, "activeGraphId") or ""
    for id, obj in prototypes.items():
        space.prototypes[id] = prototype = _prototype(obj, f'prototype "{id:.60}"', names, space)
        if prototype.type_id and prototype.type_id not in prototypes:
            if not prototype.type:
                space.notes.append(f'dropped the type of "{prototype.name:.60}", which is not in the file')
            prototype.type_id = ""
        for lost in [graph for graph in prototype.definitions if graph not in graphs]:
            prototype.definitions.remove(lost)
            space.notes.append(
                f'dropped a definition of "{prototype.name:.60}": the graph "{lost:.60}" is not in the file'
            )
    read_chains(space, prototypes)
    space.notes += unread_keys(document, prototypes, graphs)
    shared = section("relationships", "edges", "edges") or {}
    unlisted = dict(shared)
    for id, obj in graphs.items():
        where = f'graph "{id:.60}"'
        space.graphs[id] = graph = _graph(obj, where, space)
        own = space.get(obj, where, _OBJECTS, "edges") or {}
        for edge in dict.fromkeys([*(space.get(obj, where, list[str], "edgeIds") or ()), *own]):
            if edge not in own and edge not in shared:
                space.notes.append(
                    f'"{graph.name:.60}": dropped the edge "{edge:.60}", which is not in the file'
                )
                continue
            unlisted.pop(edge, None)
            _add_link(own[edge] if edge in own else shared[edge], f'edge "{edge:.60}"', graph, names, space)
    graph_of = {id: graph for graph in space.graphs.values() for id in graph.instances}
    for edge, obj in unlisted.items():
        where = f'edge "{edge:.60}"'
        _add_link(obj, where, graph_of.get(_endpoints(obj, where, space)[0]) or Graph(name=""), names, space)
    return space


def _prototype(obj: Json, where: str, names: dict[str, str], space: Space) -> Prototype:
    config = dict(space.get(obj, where, dict, "agentConfig") or {})
    extras = space.get(config, where, dict, EXTRAS_KEY) or _extras(obj, where, space)
    config.pop(EXTRAS_KEY, None)
    for key in ("agentPrompt", "agentType"):  # a prototype may have them outside its agentConfig
        if names and (value := space.get(obj, where, str, key)):
            config.setdefault(key, value)
    visuals = space.get(obj, where, dict, "visualProperties") or obj
    type = space.get(obj, where, str, "typeNodeId")
    return Prototype(
        name=space.get(obj, where, str, "name", "rdfs:label") or "",
        description=space.get(obj, where, str, "description", "rdfs:comment") or "",
        color=space.get(visuals, where, str, "cognitiveColor", "color") or "",
        type="" if type in DEFAULT_TYPES else names.get(type, ""),
        type_id="" if type in DEFAULT_TYPES else type or "",
        definitions=[id for id in space.get(obj, where, list[str | None], "definitionGraphIds") or () if id],
        config=config,
        extras=extras,
    )


def _extras(obj: Json, where: str, space: Space) -> Json:
    return space.get(space.get(obj, where, dict, "semanticMetadata") or {}, where, dict, EXTRAS_KEY) or {}


def _graph(obj: Json, where: str, space: Space) -> Graph:
    graph = Graph(
        name=space.get(obj, where, str, "rdfs:label", "name") or "",
        description=space.get(obj, where, str, "rdfs:comment", "description") or "",
    )
    for id in space.get(obj, where, list[str | None], "definingNodeIds") or ():
        if (owner := space.prototypes.get(id)) and owner.extras.keys() & {"agent", "graph"}:
            graph.extras = owner.extras
            if owner.description != owner.extras.get("description"):  # it was edited in Redstring
                graph.description = owner.description
            break
    for id, instance in (space.get(obj, where, _OBJECTS, "instances") or {}).items():
        at = f'instance "{id:.60}"'
        if (prototype := space.get(instance, at, str, "prototypeId") or "") not in space.prototypes:
            space.notes.append(
                f'"{graph.name:.60}": dropped the {at}, whose prototype "{prototype:.60}" is not in the file'
            )
            continue
        graph.instances[id] = _instance(
            prototype, space.get(instance, at, dict, "spatialContext") or instance, at, space
        )
    if groups := space.get(obj, where, dict, "groups"):
        space.notes.append(f'"{graph.name:.60}": dropped its groups ({len(groups)}); their nodes are kept')
    return graph


def _instance(prototype: str, obj: Json, where: str, space: Space) -> Instance:
    return Instance(
        prototype, *(space.get(obj, where, _COORDINATE, f"{axis}Coordinate", axis) for axis in "xy")
    )


def _endpoints(obj: Json, where: str, space: Space) -> list[str]:
    return [
        space.get(obj, where, str, "sourceId", "originalSourceId", "source") or "",
        space.get(obj, where, str, "destinationId", "originalDestinationId", "target") or "",
    ]


def _keeps_edge(ends: list[str], graph: Graph, where: str, space: Space) -> bool:
    """Return whether both ends are in the graph. If not, note that the edge is dropped."""
    if lost := [end for end in ends if end not in graph.instances]:
        space.notes.append(f'dropped the {where}, whose end "{lost[0]:.60}" is no node of its graph')
    return not lost


def _add_link(obj: Json, where: str, graph: Graph, names: dict[str, str], space: Space) -> None:
    ends = _endpoints(obj, where, space)
    if space.get(obj, where, list, "sourceVia") or space.get(obj, where, list, "destinationVia"):
        space.notes.append(f"dropped the {where}, which leads into another graph")
        return
    if not _keeps_edge(ends, graph, where, space):
        return
    arrows = (
        space.get(
            space.get(obj, where, dict, "directionality") or {}, where, list[str] | dict, "arrowsToward"
        )
        or ()
    )
    extras, (back, forth) = _extras(obj, where, space), (end in arrows for end in ends)
    direction: Direction = "both" if back and forth else "forward" if back or forth else "none"
    if direction == "both" and ends[0] == ends[1] and not extras.get("both"):
        direction = "forward"  # on a loop, one arrow and two look the same
    source, target = ends[::-1] if back and not forth else ends
    definitions = [id for id in space.get(obj, where, list[str | None], "definitionNodeIds") or () if id]
    defined = next((names[id] for id in definitions if id in names), "")
    if len(definitions) > bool(defined):
        space.notes.append(f"dropped a label of the {where}, which is a second one or is not in the file")
    type, name = space.get(obj, where, str, "typeNodeId") or "", space.get(obj, where, str, "name") or ""
    typed = "" if type in DEFAULT_TYPES else names.get(type, type)
    space.terms.update(definitions, [type])
    kind = edge_type(defined) or edge_type(type) or edge_type(typed)
    graph.links.append(
        Link(
            source=source,
            target=target,
            label=(name if edge_type(defined) else "") or defined or name or ("" if kind else typed),
            kind=kind,
            direction=direction,
            description=space.get(obj, where, str, "description") or "",
            extras=extras,
        )
    )


def _read_plain(document: Json) -> Space:
    """Read plain agent JSON. Keys that Redstring has no field for become extras, as in an export."""
    space = Space()
    meta = space.get(document, "the file", dict, "agentMeta") or {}
    graph = Graph(
        name=space.get(document, "the file", str, "name") or space.get(meta, "agentMeta", str, "name") or "",
        description=space.get(document, "the file", str, "description") or "",
        extras={"agent": omit(document, "id", "name", "description", "nodes", "edges")},
    )
    space.graphs[""], objects = graph, {}
    for index, obj in enumerate(space.get(document, "the file", list[Json], "nodes")):
        where = f"nodes[{index}]"
        if not (id := space.get(obj, where, str, "id")) or id in graph.instances:
            id = make_unique([*graph.instances, id or f"node_{index + 1}"], 10_000, "_{}")[-1]
            space.notes.append(f'gave {where} the id "{id:.60}", since it had none of its own')
        objects[id] = obj = obj | {"id": id}
        space.prototypes[id] = prototype = _prototype(obj, where, {}, space)
        prototype.name, prototype.definitions = prototype.name or id, []
        prototype.extras = {
            "keys": omit(
                obj,
                "name",
                "description",
                "color",
                "x",
                "y",
                "agentConfig",
                "abstractionChains",
                "typeNodeId",
            )
        }
        graph.instances[id] = _instance(id, obj, where, space)
    for prototype in space.prototypes.values():
        if prototype.type_id in space.prototypes:
            prototype.type = space.prototypes[prototype.type_id].name
        else:
            prototype.type, prototype.type_id = prototype.type_id, ""
    read_chains(space, objects)
    ids = {prototype.name: id for id, prototype in space.prototypes.items()}
    for index, obj in enumerate(space.get(document, "the file", list[Json], "edges") or ()):
        where = f"edges[{index}]"
        ends = [end if end in graph.instances else ids.get(end, end) for end in _endpoints(obj, where, space)]
        if not _keeps_edge(ends, graph, f"edge at {where}", space):
            continue
        type, name = (
            space.get(obj, where, str, "type", "typeNodeId") or "",
            space.get(obj, where, str, "name") or "",
        )
        kind = edge_type(type) or edge_type(name)
        label = name or ("" if kind or type in DEFAULT_TYPES else type)
        extras = {"keys": omit(obj, *EDGE_FIELDS)}
        graph.links.append(Link(source=ends[0], target=ends[1], label=label, kind=kind, extras=extras))
    return space
