"""An agent node as a `Space`.

What Redstring can edit is stored only in its own field, so an edit there is never hidden by an extra. What
it needs and the node's file leaves unsaid is filled in, and recorded under "filled": on the way back, a
value that is still the filled one is taken out again.
"""

from collections import Counter

from lcdata.agents.formats import DELEGATES, VALIDATES, edge_type
from lcdata.catalog import Catalog, Node, NodeType
from lcdata.errors import InputError
from lcdata.redstring.space import (
    COLOR,
    EDGE_FIELDS,
    Box,
    Graph,
    Instance,
    Link,
    Prototype,
    Space,
    rest_of,
)

_COLUMN, _ROW = 480, 240


def to_space(catalog: Catalog, name: str) -> Space:
    if (kind := catalog.node(name).type) != "agent":
        raise InputError(f'"{name}" is of type {kind}; a .redstring file holds agents and knowledge graphs')
    space, waiting = Space(active=f"agent/{name}"), [name]
    for current in waiting:
        nested = _add_agent(space, catalog.nodes[current], catalog)
        waiting += [name for name in dict.fromkeys(nested) if name not in waiting]
    return space


def _add_agent(space: Space, node: Node, catalog: Catalog) -> list[str]:
    """Gives the agents that its members are."""
    assert isinstance(node.body, NodeType)
    written, outline, id = node.written, node.body.outline() or {}, f"agent/{node.name}"
    kinds = {member["id"]: member["type"] for member in outline["members"]}
    at = {member["name"]: f"{id}/at/{member['id']}" for member in outline["members"]}
    at |= {member["id"]: f"{id}/at/{member['id']}" for member in written["nodes"]}
    space.graphs[id] = graph = Graph(
        name=node.name,
        description=written.get("description") or "",
        links=[_link(edge, at) for edge in written.get("edges") or ()],
        extras={"agent": rest_of(written, "name", "description", "nodes", "edges")},
    )
    nested = []
    for member, (x, y) in zip(written["nodes"], _layout(written["nodes"], outline), strict=True):
        own, config = at[member["id"]], dict(member.get("agentConfig") or {})
        prompt = config.get("agentPrompt") or member.get("agentPrompt") or member.get("description")
        needed = {"name": member["id"], "color": COLOR, "x": x, "y": y}
        filled = _lacking(member, needed)
        settings = _lacking(config, {"enabled": True, "type": kinds.get(member["id"]), "prompt": prompt})
        drawn = [
            target
            for target in dict.fromkeys(_aim_routes(config, at))
            if kinds.get(member["id"]) == "router"
            and not any((e.source, e.target, e.kind) == (own, target, DELEGATES) for e in graph.links)
        ]
        graph.links += [Link(source=own, target=to, kind=DELEGATES, extras={"route": True}) for to in drawn]
        callee = catalog.nodes.get(member.get("node") or config.get("node") or "")
        inner = [callee.name] if callee and callee.type == "agent" else []
        nested += inner
        shown = member | filled
        space.prototypes[f"{id}/member/{member['id']}"] = Prototype(
            name=shown["name"],
            description=member.get("description") or "",
            color=shown["color"],
            definitions=[f"agent/{name}" for name in inner],
            config=config | settings,
            extras={
                "keys": rest_of(member, *needed, "description", "agentConfig"),
                "filled": filled | settings,
                "drawn": drawn,
            },
        )
        graph.instances[own] = Instance(f"{id}/member/{member['id']}", float(shown["x"]), float(shown["y"]))
    return nested


def _lacking(written: Box, needed: Box) -> Box:
    return {
        key: value for key, value in needed.items() if value is not None and written.get(key) in (None, "")
    }


def _aim_routes(config: Box, at: dict[str, str]) -> list[str]:
    """Redstring's routes name instances. Gives those."""
    routes = {label: at.get(target, target) for label, target in (config.get("routes") or {}).items()}
    targets = list(routes.values())
    if routes:
        config["routes"] = routes
    if (default := config.get("defaultRoute")) in at and default not in routes:
        config["defaultRoute"] = at[default]
        targets.append(at[default])
    return targets


def _link(edge: Box, at: dict[str, str]) -> Link:
    type, name = edge.get("type") or edge.get("typeNodeId") or "", edge.get("name") or ""
    link = Link(
        source=at[edge.get("source") or edge["sourceId"]],
        target=at[edge.get("target") or edge["destinationId"]],
        label=name,
        kind=edge_type(type) or edge_type(name) or DELEGATES,
        extras={"keys": rest_of(edge, *EDGE_FIELDS), "type": edge.get("type") or ""},
    )
    if link.kind == VALIDATES:  # Redstring's executor runs the destination as the validator
        link.source, link.target, link.extras["turned"] = link.target, link.source, True
    return link


def _layout(members: list[Box], outline: Box) -> list[tuple[int, int]]:
    """In columns, by distance from the entry."""
    pairs = [(edge["source"], edge["target"]) for edge in outline["edges"]]
    pairs += [(target, source) for source, target in pairs]
    columns, rows, places = {outline["entry"]: 0}, Counter[int](), []
    for id in (waiting := [outline["entry"]]):
        for source, target in pairs:
            if source == id and target not in columns:
                columns[target] = columns[id] + 1
                waiting.append(target)
    for member in members:
        column = columns.get(member["id"], 0)
        places.append((column * _COLUMN, rows[column] * _ROW))
        rows[column] += 1
    return places
