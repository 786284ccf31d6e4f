"""Converts a `Space` to agent node files. The checks at load decide whether they are valid."""

import re
from collections.abc import Callable

from msgspec import Struct

from lcdata.agents.formats import DELEGATES, VALIDATES, AgentKeys, ConfigKeys, EdgeKeys, MemberKeys, edge_type
from lcdata.agents.graph import MAX_EDGES, MAX_MEMBERS
from lcdata.catalog import NODE_NAME
from lcdata.errors import InputError
from lcdata.redstring.space import Graph, Json, Link, Prototype, Space, get, make_unique, omit

_ID = re.compile(r"\w[\w .:-]{0,99}")
Note = Callable[[str], None]


def agents_in(space: Space) -> list[str]:
    """Return the ids of the graphs that look like agents."""

    def is_agent(graph: Graph) -> bool:
        own = get(graph.extras, "the agent", dict, "agent") or {}
        configs = (space.prototypes[instance.prototype].config for instance in graph.instances.values())
        return "graph" not in graph.extras and (
            "agentMeta" in own
            or own.get("type") == "agent"
            or any(link.kind for link in graph.links)
            or any(config and config.get("enabled", True) for config in configs)
        )

    return [id for id, graph in space.graphs.items() if graph.instances and is_agent(graph)]


def from_space(space: Space, name: str | None, unnamed: str) -> dict[str, Json]:
    """Return each agent's JSON by name, the main one first. Losses are recorded in `space.notes`."""
    filled = [id for id, graph in space.graphs.items() if graph.instances]
    if not (ids := space.outermost(agents_in(space)) or space.outermost(filled)[:1]):
        raise InputError("the file has no graph with a node in it")
    known = set(ids)
    for id in ids:
        ids += (inner := [other for other in space.nested(id) if other not in known])
        known.update(inner)
    recursive = space.back_edges(ids)
    wanted = [_valid_name(space.graphs[id].name or unnamed, NODE_NAME, "agent") for id in ids]
    unique = make_unique([name or wanted[0], *wanted[1:]], 100, "_{}", str.casefold)
    names = dict(zip(ids, unique, strict=True))
    for id, graph in space.graphs.items():
        if id not in names and graph.instances:
            space.notes.append(f'dropped the graph "{graph.name:.60}", which is no part of an agent')
        elif id in names and graph.name not in ("", names[id]):
            space.notes.append(f'renamed "{graph.name:.60}" to "{names[id]}"')
    return {names[id]: _agent(space, id, names, recursive) for id in ids}


def _valid_name(text: str, form: re.Pattern[str], otherwise: str) -> str:
    if form.fullmatch(text) and not text.startswith("__"):
        return text
    return _slug(text) or otherwise


def _slug(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", text.lower()))[:100]


def _agent(space: Space, id: str, agents: dict[str, str], recursive: set[tuple[str, str]]) -> Json:
    graph, name = space.graphs[id], agents[id]
    if len(graph.instances) > MAX_MEMBERS or len(graph.links) > 2 * MAX_EDGES:  # routes are drawn too
        limit = f"an agent has up to {MAX_MEMBERS} members and {MAX_EDGES} edges"
        raise InputError(f'"{graph.name:.60}" is too large: {limit}; import it with --as graph')

    def note(text: str) -> None:
        space.notes.append(f"{name}: {text}")

    prototypes = {at: space.prototypes[instance.prototype] for at, instance in graph.instances.items()}
    members = _members(graph, prototypes, note)
    # A route or the entry point may name a member in any of these ways. Later lines win.
    ids = {member["name"]: member["id"] for member in members.values() if isinstance(member.get("name"), str)}
    ids |= {member["id"]: member["id"] for member in members.values()}
    ids |= {instance.prototype: members[at]["id"] for at, instance in reversed(graph.instances.items())}
    ids |= {at: member["id"] for at, member in members.items()}
    routed = set[tuple[str, str]]()
    for at, member in members.items():
        targets = _retarget_routes(member, at, prototypes[at], graph, ids, note)
        routed |= {(member["id"], target) for target in targets}
        if sum(map(space.has_content, prototypes[at].definitions)) > 1:
            note(f'"{member["id"]}" keeps only the first of its definitions')
        if (inner := space.definition(prototypes[at])) is None:
            continue
        if (id, inner) in recursive:
            note(
                f'dropped the definition of "{member["id"]}", because "{agents[inner]}" would contain itself'
            )
        else:
            (member["agentConfig"] if member["agentConfig"].get("node") else member)["node"] = agents[inner]
    validators = {at for at, member in members.items() if _is_validator(member, prototypes[at].config)}
    edges = [
        _edge(link, members, validators, note)
        for link in graph.links
        if not (link.extras.get("route") and link.kind == DELEGATES)
        or (ids[link.source], ids[link.target]) not in routed
    ]
    own = _known_keys(get(graph.extras, name, dict, "agent") or {}, AgentKeys, "the agent", note)
    meta = get(own, name, dict, "agentMeta") or {}
    if (entry := get(meta, name, str, "entryPoint")) in ids:
        own["agentMeta"] = meta | {"entryPoint": (entry := ids[entry])}
    elif entry:
        note(f'dropped the entry point "{entry:.60}", which is no member')
        own["agentMeta"] = meta = omit(meta, "entryPoint")
        entry = None
    linked = {end for pair in [*routed, *((e["source"], e["target"]) for e in edges)] for end in pair}
    linked |= {m["id"] for at, m in members.items() if "filled" in prototypes[at].extras or m["id"] == entry}
    for member in members.values():
        config = member["agentConfig"]
        if linked and member["id"] not in linked and config.get("enabled", True):
            config["enabled"] = False
            note(f'disabled "{member["id"]}", which has no edge')
        if not config:
            del member["agentConfig"]
    delegated = {edge["target"] for edge in edges if edge_type(edge.get("type", DELEGATES)) == DELEGATES}
    if not entry and delegated.issuperset(ids.values()):
        own["agentMeta"] = meta | {"entryPoint": (entry := ids[next(iter(members))])}
        note(f'took "{entry}" as the entry, since every member is delegated to')
    head = {"name": name, "type": "agent", "description": graph.description}
    body = {"nodes": list(members.values()), "edges": edges}
    return _non_empty(head) | omit(own, *head, *body) | _non_empty(body)


def _members(graph: Graph, prototypes: dict[str, Prototype], note: Note) -> dict[str, Json]:
    members, exported = dict[str, Json](), dict[str, str]()
    for at, prototype in prototypes.items():
        where, instance = f'"{prototype.name:.60}"', graph.instances[at]
        keys, filled = (get(prototype.extras, where, dict, key) or {} for key in ("keys", "filled"))
        id = _valid_name(get(keys, where, str, "id") or _slug(prototype.name), _ID, "member")
        shown = {"name": prototype.name, "description": prototype.description, "color": prototype.color}
        place = {"x": instance.x, "y": instance.y}
        moved = any(value != filled.get(key) for key, value in place.items())
        config = {key: value for key, value in prototype.config.items() if filled.get(key) != value}
        members[at] = (
            {"id": id}
            | _non_empty({key: value for key, value in shown.items() if filled.get(key) != value})
            | _known_keys(omit(keys, "id"), MemberKeys, where, note)
            | (_non_empty(place) if moved else {})
            | {"agentConfig": _known_keys(config, ConfigKeys, where, note)}
        )
        if "filled" in prototype.extras:
            exported.setdefault(instance.prototype, at)
    # Templates read members by id, so members that lcdata exported keep theirs.
    order = sorted(members, key=lambda at: at not in exported.values())
    ids = make_unique([members[at]["id"] for at in order], 100, "_{}")
    names = make_unique([prototypes[at].name for at in order], 10_000)
    for at, id, name in zip(order, ids, names, strict=True):
        members[at]["id"] = id
        if prototypes[at].name not in ("", name) and at not in exported.values():
            members[at]["name"] = name
            note(f'renamed another "{prototypes[at].name:.60}" to "{name:.70}"')
    return members


def _retarget_routes(
    member: Json, at: str, prototype: Prototype, graph: Graph, ids: dict[str, str], note: Note
) -> list[str]:
    """Point the member's routes at member ids, and return those. Drop a route that leads nowhere."""
    config, where = member["agentConfig"], f'"{member["id"]}"'
    removed = set(get(prototype.extras, where, list[str], "drawn") or ())
    removed -= {link.target for link in graph.links if link.source == at and link.kind == DELEGATES}
    routes = get(config, where, dict[str, str], "routes") or {}
    default = get(config, where, str, "defaultRoute")
    removed |= {to for to in (*routes.values(), routes.get(default, default)) if to and to not in ids}
    for label, target in routes.items():
        if target in removed:
            note(f'dropped the route "{label:.60}" of {where}, whose edge or target is gone')
    if routes:
        config["routes"] = {label: ids.get(to, to) for label, to in routes.items() if to not in removed}
    targets = list(config["routes"].values()) if routes else []
    if routes.get(default, default) in removed:
        del config["defaultRoute"]
        note(f"dropped the default route of {where}, whose edge or target is gone")
    elif default and default not in routes:
        config["defaultRoute"] = ids.get(default, default)
        targets.append(config["defaultRoute"])
    return targets


def _edge(link: Link, members: dict[str, Json], validators: set[str], note: Note) -> Json:
    source, target = members[link.source], members[link.target]
    where, kind = f'the edge from "{source["id"]}" to "{target["id"]}"', link.kind or DELEGATES
    written = get(link.extras, where, str, "type")
    as_exported = written is not None and (edge_type(written) or edge_type(link.label) or DELEGATES) == kind
    into_validator = link.target in validators and link.source not in validators
    if kind == VALIDATES and link.extras.get("turned"):  # an export without this mark has lcdata's direction
        source, target = target, source
    elif kind == VALIDATES and not as_exported and into_validator:
        source, target = target, source  # Redstring's executor points it at the validator
        note(f"turned {where} around, so that it leaves the validator")
    if link.kind is None and link.label:
        note(f'took {where}, "{link.label:.60}", as {DELEGATES}')
    if link.direction == "both":
        note(f"kept only that direction of {where}")
    keys = _known_keys(get(link.extras, where, dict, "keys") or {}, EdgeKeys, where, note)
    own = {"source": source["id"], "target": target["id"], "type": written if as_exported else kind}
    own["name"] = link.label
    return _non_empty(own) | omit(keys, *own)


def _is_validator(member: Json, config: Json) -> bool:
    return "validator" in (config.get("type"), config.get("agentType"), member.get("agentType"))


def _known_keys(obj: Json, shape: type[Struct], where: str, note: Note) -> Json:
    fields = (*shape.__struct_encode_fields__, "$schema")
    unknown = [key for key in obj if key not in fields and not key.startswith("x-")]
    if unknown:
        note(f"dropped {', '.join(unknown):.200} from {where}")
    return omit(obj, *unknown)


def _non_empty(obj: Json) -> Json:
    return {key: value for key, value in obj.items() if value not in (None, "", [])}
