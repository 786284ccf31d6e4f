"""Converts knowledge graphs to and from a `Space`."""

import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from lcdata.errors import InputError
from lcdata.redstring.chains import all_above, directly_above
from lcdata.redstring.space import COLOR, Graph, Instance, Json, Link, Prototype, Space, make_unique, omit
from lcdata.store.graphs.layout import Position
from lcdata.store.graphs.operations import (
    MAX_DESCRIPTION_LENGTH,
    MAX_NAME_LENGTH,
    AddEdge,
    AddNode,
    Operation,
    SetChain,
)
from lcdata.store.graphs.rows import GRAPH_NAME, Edge, Node, key_of
from lcdata.store.graphs.steps import DIMENSION_KEY, dimension_of

StoredGraphs = Mapping[str, tuple[list[Node], list[Edge]]]  # by graph, the main one first
_CONFIDENCE = Annotated[float, Meta(ge=0, le=1)]


class Batch(Struct):
    operations: list[Operation] = []
    positions: dict[str, Position] = {}


def to_space(stored: StoredGraphs) -> Space:
    space = Space(active=f"graph/{next(iter(stored))}")
    spellings: dict[str, str] = {}  # of the dimensions
    for name, (nodes, edges) in stored.items():
        id = f"graph/{name}"
        role = "main" if id == space.active else "inner"
        space.graphs[id] = graph = Graph(name=name, extras={"graph": role})
        for node in nodes:
            defined = node.definition in stored
            extras = {
                "confidence": node.confidence,
                "data": node.data,
                "definition": "" if defined else node.definition,
            }
            space.prototypes[f"{id}/node/{node.id}"] = Prototype(
                name=node.name,
                description=node.description,
                type=node.type,
                definitions=[f"graph/{node.definition}"] * defined,
                extras={key: value for key, value in extras.items() if value or value == 0},
            )
            graph.instances[f"{id}/{node.id}"] = Instance(f"{id}/node/{node.id}", node.x, node.y)
        for edge in edges:
            if dimension := dimension_of(edge):
                steps = space.broader.setdefault(spellings.setdefault(key_of(dimension), dimension), {})
                steps[f"{id}/node/{edge.source}"] = f"{id}/node/{edge.target}"
        # A step of a chain is drawn as an edge too only if it has data of its own.
        drawn = [
            replace(e, data=omit(e.data, DIMENSION_KEY)) if dimension_of(e) else e
            for e in edges
            if not dimension_of(e) or len(e.data) > 1
        ]
        graph.links = [
            Link(
                source=f"{id}/{edge.source}",
                target=f"{id}/{edge.target}",
                label=edge.label,
                direction=edge.direction,
                extras={"data": edge.data} if edge.data else {},
            )
            for edge in drawn
        ]
    return space


def from_space(space: Space, name: str | None, unnamed: str) -> dict[str, Batch]:
    """Return a batch of operations by graph name, the main one first. Losses are noted in `space.notes`."""
    if not (ids := [id for id in space.graphs if space.has_content(id)]):
        raise InputError("the file has no graph with a node in it")
    marked = (id for id in ids if space.graphs[id].extras.get("graph") == "main")
    main = next(marked, space.outermost(ids)[0])
    ids.sort(key=lambda id: id != main)
    wanted = [
        _own_name(space.graphs[id])
        or _graph_name(space.graphs[id].name)
        or _graph_name(unnamed)
        or "imported"
        for id in ids
    ]
    names = dict(zip(ids, make_unique([name or wanted[0], *wanted[1:]], MAX_NAME_LENGTH), strict=True))
    for id, graph in space.graphs.items():
        if id not in names:
            space.notes.append(f'dropped the empty graph "{graph.name:.60}"')
        elif graph.name not in ("", names[id]):
            space.notes.append(f'renamed the graph "{graph.name:.60}" to "{names[id]}"')
    _place_chain_steps(space, ids)
    space.note_unplaced(set())
    return {names[id]: _batch(space, id, names) for id in ids}


def _place_chain_steps(space: Space, ids: list[str]) -> None:
    """Add to each graph the prototypes that its nodes' chains and types lead to.

    In Redstring a step needs no place in any graph. One that nothing leads up to joins the graph of the
    nearest node above it, or else the main graph.
    """
    chained = dict.fromkeys(end for steps in space.broader.values() for step in steps.items() for end in step)
    held = {id: dict.fromkeys(i.prototype for i in space.graphs[id].instances.values()) for id in ids}
    homes = {above: id for id in reversed(ids) for above in all_above(space, list(held[id]))}
    homes |= {prototype: id for id in reversed(ids) for prototype in held[id]}
    wanted = {id: list(held[id]) for id in ids}
    for step in (step for step in chained if step not in homes):
        wanted[next((homes[above] for above in all_above(space, [step]) if above in homes), ids[0])].append(
            step
        )
    for id in ids:
        for prototype in all_above(space, wanted[id]):
            # A type that leads no further is only the text of a node's type.
            if prototype not in held[id] and (prototype in chained or directly_above(space, prototype)):
                space.graphs[id].instances[f"\0step/{prototype}"] = Instance(prototype)


def _batch(space: Space, id: str, graphs: dict[str, str]) -> Batch:
    graph, batch = space.graphs[id], Batch()

    def note(text: str) -> None:
        space.notes.append(f"{graphs[id]}: {text}")

    def truncated(text: str, what: str, limit: int = MAX_NAME_LENGTH) -> str:
        if len(text) > limit:
            note(f'cut the {what} "{text:.40}…" from {len(text)} to {limit} characters')
        return text[:limit].rstrip()

    prototypes = [space.prototypes[instance.prototype] for instance in graph.instances.values()]
    wanted = [truncated(_one_line(prototype.name), "name") or "Unnamed" for prototype in prototypes]
    names = dict(zip(graph.instances, make_unique(wanted, MAX_NAME_LENGTH, key=key_of), strict=True))
    for (at, instance), prototype, original in zip(graph.instances.items(), prototypes, wanted, strict=True):
        name, extras, where = names[at], prototype.extras, f'node "{original:.60}"'
        if name != original:
            note(f'renamed another "{original}" to "{name}"')
        if prototype.config:
            note(f'dropped the agentConfig of "{name}"')
        if keys := omit(space.get(extras, where, dict, "keys") or {}, "id"):
            note(f'dropped {", ".join(keys):.200} from "{name}"')
        if prototype.color not in ("", COLOR):
            note("dropped the nodes' colours")
        if sum(map(space.has_content, prototype.definitions)) > 1:
            note(f'"{name}" keeps only the first of its definitions')
        inner, absent = space.definition(prototype), space.get(extras, where, str, "definition") or ""
        batch.operations.append(
            AddNode(
                name=name,
                type=truncated(_one_line(prototype.type), "type"),
                description=truncated(prototype.description, "description", MAX_DESCRIPTION_LENGTH),
                confidence=space.get(extras, where, _CONFIDENCE, "confidence"),
                definition=truncated(absent, "definition") if inner is None else graphs[inner],
                data=space.get(extras, where, dict, "data") or {},
            )
        )
        if instance.x is not None and instance.y is not None:
            batch.positions[name] = instance.x, instance.y
    # The writer takes an edge as a repeat of an opposite one that has no single direction. So all go in as
    # forward, and get their directions after that.
    seen, redirected = set(), list[Operation]()
    for link in graph.links:
        source, target = names[link.source], names[link.target]
        label = truncated(_one_line(link.label or link.kind or ""), "label")
        if (key := (source, target, key_of(label))) in seen:
            note(f'merged a repeated edge "{label}" from "{source}" to "{target}"')
        seen.add(key)
        data: Json = space.get(link.extras, f'an edge of "{source:.60}"', dict, "data") or {}
        if keys := omit(space.get(link.extras, "an edge", dict, "keys") or {}, "id"):
            note(f'dropped {", ".join(keys):.200} from the edge from "{source}" to "{target}"')
        data = omit(data, DIMENSION_KEY) if dimension_of(Edge(0, 0, 0, label, data=data)) else data
        data = data | {"description": link.description} if link.description else data
        batch.operations.append(AddEdge(source=source, target=target, label=label, data=data))
        if link.direction != "forward":
            redirected.append(AddEdge(source=source, target=target, label=label, direction=link.direction))
    batch.operations += redirected
    placed = {instance.prototype: names[at] for at, instance in reversed(graph.instances.items())}
    for dimension, broader in space.broader.items():
        for at, instance in graph.instances.items():
            if instance.prototype in broader:
                chain = [names[at], placed[broader[instance.prototype]]]
                batch.operations.append(SetChain(chain=chain, dimension=dimension))
    if graph.description:
        note("dropped the graph's own description")
    return batch


def _one_line(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())


def _own_name(graph: Graph) -> str:
    """Return the name of a graph that lcdata exported, which keeps its punctuation, or an empty string."""
    return graph.name if "graph" in graph.extras and GRAPH_NAME.fullmatch(graph.name) else ""


def _graph_name(text: str) -> str:
    allowed = re.sub(r" ?[^\w .:@()-]+ ?", " ", text).lstrip(" .:@()-")
    return allowed[:MAX_NAME_LENGTH].rstrip(" .:@(-")
