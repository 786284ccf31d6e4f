"""Converts a `Space` to agent node files. `repair` then mends what the load checks refuse."""

import re
from collections.abc import Callable
from itertools import islice
from typing import get_args

from msgspec import Struct

from lcdata.agents.formats import (
    DELEGATES,
    PROMPT_KEYS,
    VALIDATES,
    AgentKeys,
    ConfigKeys,
    EdgeKeys,
    Kind,
    MemberKeys,
    edge_type,
    written_kind,
)
from lcdata.agents.graph import MAX_EDGES, MAX_MEMBERS
from lcdata.catalog import NODE_NAME
from lcdata.errors import InputError
from lcdata.redstring.chains import AGENT, all_above, directly_above
from lcdata.redstring.space import Graph, Json, Link, Prototype, Space, make_unique, omit

_ID = re.compile(r"\w[\w .:-]{0,99}")
_WORD = re.compile(r"\w[\w-]*")
Note = Callable[[str], None]


def agents_in(space: Space) -> list[str]:
    """Return the ids of the graphs that look like agents."""

    def is_agent(graph: Graph) -> bool:
        own = space.get(graph.extras, "the agent", dict, "agent") or {}
        configs = (space.prototypes[instance.prototype].config for instance in graph.instances.values())
        return "graph" not in graph.extras and (
            "agentMeta" in own
            or own.get("type") == "agent"
            or any(link.kind for link in graph.links)
            or any(config and config.get("enabled", True) for config in configs)
            or any(_kind_on_chain(space, instance.prototype) for instance in graph.instances.values())
        )

    return [id for id, graph in space.graphs.items() if graph.instances and is_agent(graph)]


def from_space(space: Space, name: str | None, unnamed: str) -> dict[str, Json]:
    """Return each agent's JSON by name, the main one first. Losses are recorded in `space.notes`."""
    filled = [id for id, graph in space.graphs.items() if graph.instances]
    if not (ids := space.outermost(agents_in(space)) or space.outermost(filled)[:1]):
        raise InputError("the file has no graph with a node in it")
    known = set(ids)
    for id in ids:
        _cut_to_size(space.graphs[id], space.notes)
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
    space.note_unplaced({end for steps in space.broader.values() for step in steps.items() for end in step})
    return {names[id]: _agent(space, id, names, recursive) for id in ids}


def _cut_to_size(graph: Graph, notes: list[str]) -> None:
    advice = "--as graph keeps them all"
    if len(graph.instances) > MAX_MEMBERS:
        notes.append(
            f'"{graph.name:.60}": kept the first {MAX_MEMBERS} of {len(graph.instances)} nodes; {advice}'
        )
        graph.instances = kept = dict(islice(graph.instances.items(), MAX_MEMBERS))
        graph.links = [link for link in graph.links if link.source in kept and link.target in kept]
    routes = [link for link in graph.links if link.extras.get("route")]
    if len(edges := [link for link in graph.links if not link.extras.get("route")]) > MAX_EDGES:
        notes.append(f'"{graph.name:.60}": kept the first {MAX_EDGES} of {len(edges)} edges; {advice}')
        graph.links = edges[:MAX_EDGES] + routes


def _kind_on_chain(space: Space, prototype: str) -> str | None:
    """Return the nearest kind of member that lies between the prototype and Agent, by chains or types."""
    names = [space.prototypes[id].name.strip().lower() for id in all_above(space, [prototype])]
    kind = next((name for name in names[1:] if name in get_args(Kind)), None)
    return kind if AGENT.lower() in names else None


def _take_kind(space: Space, id: str, member: Json, note: Note) -> None:
    """Give a member that has no type the kind from its chain, unless that is what an export filled in."""
    prototype, config, kind = space.prototypes[id], member["agentConfig"], _kind_on_chain(space, id)
    filled = space.get(prototype.extras, f'"{member["id"]}"', dict, "filled") or {}
    if kind is None:
        if prototype.type or directly_above(space, id):
            note(f'dropped the type and chains of "{member["id"]}", which name no kind of {AGENT}')
    elif not written_kind(member) and kind != filled.get("type"):
        config["type"] = kind


def _valid_name(text: str, form: re.Pattern[str], otherwise: str) -> str:
    if form.fullmatch(text) and not text.startswith("__"):
        return text
    return _slug(text) or otherwise


def _slug(text: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", text.lower()))[:100]


def _agent(space: Space, id: str, agents: dict[str, str], recursive: set[tuple[str, str]]) -> Json:
    graph, name = space.graphs[id], agents[id]

    def note(text: str) -> None:
        space.notes.append(f"{name}: {text}")

    prototypes = {at: space.prototypes[instance.prototype] for at, instance in graph.instances.items()}
    members = _members(space, graph, prototypes, note)
    # A route or the entry point may name a member in any of these ways. Later lines win.
    ids = {member["name"]: member["id"] for member in members.values() if isinstance(member.get("name"), str)}
    ids |= {member["id"]: member["id"] for member in members.values()}
    ids |= {instance.prototype: members[at]["id"] for at, instance in reversed(graph.instances.items())}
    ids |= {at: member["id"] for at, member in members.items()}
    routed = set[tuple[str, str]]()
    for at, member in members.items():
        _take_kind(space, graph.instances[at].prototype, member, note)
        if "filled" not in prototypes[at].extras and _gains_a_model(member["agentConfig"]):
            note(f'"{member["id"]}" calls a model with its prompt, which it does not do in Redstring')
        if member["agentConfig"].get("events"):
            note(f'kept the events of "{member["id"]}", but they start nothing')
        targets = _retarget_routes(space, member, at, prototypes[at], graph, ids, note)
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
    choices = _choices(graph, members)
    edges = [
        _edge(space, link, members, validators, (link.source, link.label) in choices, note)
        for link in graph.links
        if not (link.extras.get("route") and link.kind == DELEGATES)
        or (ids[link.source], ids[link.target]) not in routed
    ]
    own = _known_keys(space.get(graph.extras, name, dict, "agent") or {}, AgentKeys, "the agent", note)
    meta = space.get(own, name, dict, "agentMeta") or {}
    if (entry := space.get(meta, name, str, "entryPoint")) in ids:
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
    if "agentMeta" in own and not isinstance(own["agentMeta"], dict):
        del own["agentMeta"]
    if not entry and delegated.issuperset(ids.values()):
        own["agentMeta"] = meta | {"entryPoint": (entry := ids[next(iter(members))])}
        note(f'took "{entry}" as the entry, since every member is delegated to')
    head = {"name": name, "type": "agent", "description": graph.description}
    body = {"nodes": list(members.values()), "edges": edges}
    return _non_empty(head) | omit(own, *head, *body) | _non_empty(body)


def _members(space: Space, graph: Graph, prototypes: dict[str, Prototype], note: Note) -> dict[str, Json]:
    members, exported = dict[str, Json](), dict[str, str]()
    for at, prototype in prototypes.items():
        where, instance = f'"{prototype.name:.60}"', graph.instances[at]
        keys, filled = (space.get(prototype.extras, where, dict, key) or {} for key in ("keys", "filled"))
        id = _valid_name(space.get(keys, where, str, "id") or _slug(prototype.name), _ID, "member")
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
    space: Space, member: Json, at: str, prototype: Prototype, graph: Graph, ids: dict[str, str], note: Note
) -> list[str]:
    """Point the member's routes at member ids, and return those. Drop a route that leads nowhere."""
    config, where = member["agentConfig"], f'"{member["id"]}"'
    removed = set(space.get(prototype.extras, where, list[str], "drawn") or ())
    removed -= {link.target for link in graph.links if link.source == at and link.kind == DELEGATES}
    routes = space.get(config, where, dict[str, str], "routes") or {}
    default = space.get(config, where, str, "defaultRoute")
    removed |= {to for to in (*routes.values(), routes.get(default, default)) if to and to not in ids}
    for label, target in routes.items():
        if target in removed:
            note(f'dropped the route "{label:.60}" of {where}, whose edge or target is gone')
    if config.get("routes"):
        config["routes"] = {label: ids.get(to, to) for label, to in routes.items() if to not in removed}
    targets = list(config["routes"].values()) if routes else []
    if default and routes.get(default, default) in removed:
        del config["defaultRoute"]
        note(f"dropped the default route of {where}, whose edge or target is gone")
    elif default and default not in routes:
        config["defaultRoute"] = ids.get(default, default)
        targets.append(config["defaultRoute"])
    return targets


def _gains_a_model(config: Json) -> bool:
    """Return whether it is a transformer or an aggregator whose prompt Redstring ignores, and lcdata uses."""
    decided = any(
        config.get(key) for key in ("template", "fieldMapping", "mode", "aggregationStrategy", "node")
    )
    return config.get("type") in ("transformer", "aggregator") and bool(config.get("prompt")) and not decided


def _choices(graph: Graph, members: dict[str, Json]) -> set[tuple[str, str]]:
    """Return the sources and names of the edges that are named after their source's possible answers.

    A member must have at least two. Each is one word, in lower case or found in the member's prompt.
    """
    named: dict[str, set[str]] = {}
    for link in graph.links:
        member, name, keys = members[link.source], link.label, link.extras.get("keys")
        config = member["agentConfig"]
        kind = written_kind(member)
        is_routed = (
            kind == "router" or config.get("routes") or (isinstance(keys, dict) and keys.get("condition"))
        )
        is_exported = "type" in link.extras
        if (
            is_routed
            or is_exported
            or link.kind not in (None, DELEGATES)
            or edge_type(name)
            or not _WORD.fullmatch(name)
        ):
            continue
        prompts = (part.get(key) for part in (config, member) for key in PROMPT_KEYS)
        if name.islower() or any(name in _WORD.findall(str(prompt or "")) for prompt in prompts):
            named.setdefault(link.source, set()).add(name)
    return {(source, name) for source, names in named.items() if len(names) > 1 for name in names}


def _edge(
    space: Space, link: Link, members: dict[str, Json], validators: set[str], is_choice: bool, note: Note
) -> Json:
    source, target = members[link.source], members[link.target]
    where, kind = f'the edge from "{source["id"]}" to "{target["id"]}"', link.kind or DELEGATES
    written = space.get(link.extras, where, str, "type")
    as_exported = written is not None and (edge_type(written) or edge_type(link.label) or DELEGATES) == kind
    into_validator = link.target in validators and link.source not in validators
    if kind == VALIDATES and link.extras.get("turned"):  # an export without this mark has lcdata's direction
        source, target = target, source
    elif kind == VALIDATES and not as_exported and into_validator:
        source, target = target, source  # Redstring's executor points it at the validator
        note(f"turned {where} around, so that it leaves the validator")
    if link.description:
        note(f"dropped the description of {where}")
    if link.kind is None and link.label and not is_choice:
        note(f'took {where}, "{link.label:.60}", as {DELEGATES}')
    if link.direction == "both":
        note(f"kept only that direction of {where}")
    keys = _known_keys(space.get(link.extras, where, dict, "keys") or {}, EdgeKeys, where, note)
    own = {"source": source["id"], "target": target["id"], "type": written if as_exported else kind}
    own["name"] = link.label
    if is_choice and kind == DELEGATES and not keys.get("condition"):
        own["condition"] = link.label
        note(f'{where} is followed only if the answer is "{link.label:.60}", its name')
    return _non_empty(own) | omit(keys, *own)


def _is_validator(member: Json, config: Json) -> bool:
    return "validator" in (
        member["agentConfig"].get("type"),
        config.get("type"),
        config.get("agentType"),
        member.get("agentType"),
    )


def _known_keys(obj: Json, shape: type[Struct], where: str, note: Note) -> Json:
    fields = (*shape.__struct_encode_fields__, "$schema")
    unknown = [key for key in obj if key not in fields and not key.startswith("x-")]
    if unknown:
        note(f"dropped {', '.join(unknown):.200} from {where}")
    return omit(obj, *unknown)


def _non_empty(obj: Json) -> Json:
    return {key: value for key, value in obj.items() if value not in (None, "", [])}
