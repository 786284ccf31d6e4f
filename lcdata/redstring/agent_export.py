"""Converts an agent node to a `Space`.

A value that Redstring can edit is stored only in Redstring's own field, so an extra never hides an edit.
Values that Redstring needs and the node's file omits are filled in and recorded under "filled". On import, a
filled value that is unchanged is removed again.
"""

from collections import Counter

from lcdata.agents.formats import DELEGATES, VALIDATES, edge_type
from lcdata.catalog import Catalog, Node, NodeType
from lcdata.errors import InputError
from lcdata.redstring.chains import AGENT
from lcdata.redstring.space import COLOR, EDGE_FIELDS, Graph, Instance, Json, Link, Prototype, Space, omit
from lcdata.store.graphs.operations import DEFAULT_DIMENSION

_COLUMN_WIDTH, _ROW_HEIGHT = 480, 240


def to_space(catalog: Catalog, name: str) -> Space:
    if (kind := catalog.node(name).type) != "agent":
        raise InputError(f'"{name}" is of type {kind}; a .redstring file holds agents and knowledge graphs')
    space, queue = Space(active=f"agent/{name}"), [name]
    for current in queue:
        nested = _add_agent(space, catalog.nodes[current], catalog)
        queue += [name for name in dict.fromkeys(nested) if name not in queue]
    return space


def _add_agent(space: Space, node: Node, catalog: Catalog) -> list[str]:
    """Add the agent's graph to the space, and return the names of the agents nested in it."""
    assert isinstance(node.body, NodeType)
    written, outline, id = node.written, node.body.outline() or {}, f"agent/{node.name}"
    kinds = {member["id"]: member["type"] for member in outline["members"]}
    at = {member["name"]: f"{id}/at/{member['id']}" for member in outline["members"]}
    at |= {member["id"]: f"{id}/at/{member['id']}" for member in written["nodes"]}
    space.graphs[id] = graph = Graph(
        name=node.name,
        description=written.get("description") or "",
        links=[_link(edge, at) for edge in written.get("edges") or ()],
        extras={"agent": omit(written, "name", "description", "nodes", "edges")},
    )
    nested = []
    for member, (x, y) in zip(written["nodes"], _layout(written["nodes"], outline), strict=True):
        own, config = at[member["id"]], dict(member.get("agentConfig") or {})
        prompt = config.get("agentPrompt") or member.get("agentPrompt") or member.get("description")
        needed = {"name": member["id"], "color": COLOR, "x": x, "y": y}
        filled = _missing(member, needed)
        settings = _missing(config, {"enabled": True, "type": kinds.get(member["id"]), "prompt": prompt})
        drawn = [
            target
            for target in dict.fromkeys(_retarget_routes(config, at))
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
                "keys": omit(member, *needed, "description", "agentConfig"),
                "filled": filled | settings,
                "drawn": drawn,
            },
        )
        graph.instances[own] = Instance(f"{id}/member/{member['id']}", float(shown["x"]), float(shown["y"]))
        if isinstance(kind := kinds.get(member["id"]) or config.get("type"), str):
            _put_on_agent_chain(space, f"{id}/member/{member['id']}", kind)
    return nested


def _put_on_agent_chain(space: Space, member: str, kind: str) -> None:
    """Give the member's prototype the chain member, kind, Agent."""
    root, step = "kind/agent", f"kind/{kind}"
    space.prototypes[root] = Prototype(name=AGENT)
    space.prototypes[step] = Prototype(name=kind.title(), type_id=root)
    space.prototypes[member].type_id = step
    space.broader.setdefault(DEFAULT_DIMENSION, {}).update({member: step, step: root})


def _missing(written: Json, needed: Json) -> Json:
    return {key: v for key, v in needed.items() if v is not None and written.get(key) in (None, "")}


def _retarget_routes(config: Json, at: dict[str, str]) -> list[str]:
    """Point the routes in `config` at Redstring instance ids, and return those ids."""
    routes = {label: at.get(target, target) for label, target in (config.get("routes") or {}).items()}
    targets = list(routes.values())
    if routes:
        config["routes"] = routes
    if (default := config.get("defaultRoute")) in at and default not in routes:
        config["defaultRoute"] = at[default]
        targets.append(at[default])
    return targets


def _link(edge: Json, at: dict[str, str]) -> Link:
    type, name = edge.get("type") or edge.get("typeNodeId") or "", edge.get("name") or ""
    link = Link(
        source=at[edge.get("source") or edge["sourceId"]],
        target=at[edge.get("target") or edge["destinationId"]],
        label=name,
        kind=edge_type(type) or edge_type(name) or DELEGATES,
        extras={"keys": omit(edge, *EDGE_FIELDS), "type": edge.get("type") or ""},
    )
    if link.kind == VALIDATES:  # Redstring's executor runs the destination as the validator
        link.source, link.target, link.extras["turned"] = link.target, link.source, True
    return link


def _layout(members: list[Json], outline: Json) -> list[tuple[int, int]]:
    """Return each member's position, in columns by its distance from the entry."""
    pairs = [(edge["source"], edge["target"]) for edge in outline["edges"]]
    pairs += [(target, source) for source, target in pairs]
    columns, rows, places = {outline["entry"]: 0}, Counter[int](), []
    for id in (queue := [outline["entry"]]):
        for source, target in pairs:
            if source == id and target not in columns:
                columns[target] = columns[id] + 1
                queue.append(target)
    for member in members:
        column = columns.get(member["id"], 0)
        places.append((column * _COLUMN_WIDTH, rows[column] * _ROW_HEIGHT))
        rows[column] += 1
    return places
