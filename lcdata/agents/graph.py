"""An agent's members and edges, compiled and checked."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from lcdata.agents.conditions import Condition, compile_condition
from lcdata.agents.formats import (
    DELEGATES,
    DEPENDS,
    EDGE_TYPES,
    FALLBACK,
    REPORTS,
    VALIDATES,
    AgentKeys,
    EdgeKeys,
    edge_type,
)
from lcdata.agents.members import Member, implied_kind
from lcdata.catalog import Source
from lcdata.config.documents import Place
from lcdata.errors import did_you_mean

MAX_MEMBERS, MAX_EDGES = 200, 1000
_ID = re.compile(r"\w[\w .:-]{0,99}")


class Edge(NamedTuple):
    source: str
    target: str
    type: str
    place: Place
    condition: Condition = Condition()
    name: str = ""


class AgentGraph:
    def __init__(self, keys: AgentKeys, source: Source) -> None:
        self.members: dict[str, Member] = {}
        self.edges: list[Edge] = []  # a router's are in the order in which they are tried
        self.entry = ""
        place = source.place
        if len(keys.nodes) > MAX_MEMBERS or len(keys.edges) > MAX_EDGES:
            place.error(f"an agent has up to {MAX_MEMBERS} members and {MAX_EDGES} edges; nest agents")
            return
        self._disabled = {member.id for member in keys.nodes if not member.config.enabled}
        self._binder = source.binder
        self._read_members(keys, source)
        for index, written in enumerate(keys.edges):
            self.edges += self._read_edge(written, place / "edges" / index)
        checks = {frozenset((edge.source, edge.target)) for edge in self.edges if edge.type == VALIDATES}
        # A Validates edge already carries the result to the validator, and a rejection back.
        flow = (DELEGATES, REPORTS)
        self.edges = [e for e in self.edges if e.type not in flow or {e.source, e.target} not in checks]
        for member in self.members.values():
            if member.kind == "router":
                self._add_routes(member)
            member.add_model(keys)
        self._outgoing: dict[str, list[Edge]] = {id: [] for id in self.members}
        self.validations: dict[str, list[Edge]] = {id: [] for id in self.members}  # by the checked member
        for edge in self.edges:
            if edge.type == VALIDATES:
                self.validations[edge.target].append(edge)
            else:
                self._outgoing[edge.source].append(edge)
            self._check_fields(edge)
        self._find_entry(keys.meta.entry_point, place)

    def edges_from(self, id: str, *types: str) -> list[Edge]:
        return [edge for edge in self._outgoing[id] if edge.type in types]

    def _read_members(self, keys: AgentKeys, source: Source) -> None:
        ids = [member.id for member in keys.nodes]
        validators = _implied_validators(keys)
        for index, written in enumerate(keys.nodes):
            place = source.place / "nodes" / index
            if not _ID.fullmatch(written.id):
                if place.clean:
                    (place / "id").error('an id has up to 100 letters, digits, spaces and "_.:-"')
            elif written.id in self.members:
                (place / "id").error(f'another member has the id "{written.id}"')
            elif written.id not in self._disabled:
                if written.id in validators:
                    written.agent_type = written.agent_type or "validator"
                self.members[written.id] = Member(written, place, source, ids)

    def _find_member(self, name: str, place: Place) -> str | None:
        """Return the id of the member with this id or name. Reports an unknown one, and returns None."""
        named = [id for id, member in self.members.items() if name and member.keys.name == name]
        if name in self.members or len(named) == 1:
            return name if name in self.members else named[0]
        if name not in self._disabled:
            place.error(f'there is no member "{name:.100}"{did_you_mean(name, self.members)}')
        return None

    def _read_edge(self, keys: EdgeKeys, place: Place) -> Iterator[Edge]:
        source = self._find_member(keys.source or keys.source_id, place / "source")
        target = self._find_member(keys.target or keys.destination_id, place / "target")
        condition = compile_condition(keys.condition, place / "condition", self._binder)
        if (kind := _type_of(keys)) is None:
            hint = did_you_mean(keys.type, EDGE_TYPES)
            (place / "type").error(f'unknown edge type "{keys.type:.60}"{hint}')
        elif source and target:
            if source == target and kind != DELEGATES:
                place.error(f'"{kind}" cannot lead from "{source}" to itself')
            elif kind == VALIDATES and (found := self.members[source].kind) != "validator":
                place.error(f'"{source}" is of type {found}; make it a validator, or turn the edge around')
            else:
                yield Edge(source, target, kind, place, condition, keys.name)

    def _add_routes(self, router: Member) -> None:
        config, at = router.keys.config, router.config_place
        own = [edge for edge in self.edges if edge.source == router.id and edge.type == DELEGATES]
        routes = {label: self._find_member(id, at / "routes" / label) for label, id in config.routes.items()}
        default = None
        if wanted := config.default_route:
            default = routes[wanted] if wanted in routes else self._find_member(wanted, at / "defaultRoute")
        tried = [edge for edge in own if edge.condition.written]
        for edge in tried:
            for label in edge.condition.labels:
                if routes and label not in routes and edge.target in routes.values():
                    hint = did_you_mean(label, routes)
                    (edge.place / "condition").warn(f'"{label}" is none of the router\'s routes{hint}')
        # An edge that names a route's label may narrow it, as by confidence. Then the route adds nothing.
        named = {(label, edge.target) for edge in tried for label in edge.condition.labels}
        labelled = [(label, id, at / "routes" / label) for label, id in routes.items() if id]
        for edge in own:
            if not edge.condition.written and edge.target not in (*routes.values(), default):
                label = edge.name if edge.name and not edge_type(edge.name) else ""
                label = label or self.members[edge.target].keys.name or edge.target
                labelled.append((label, edge.target, edge.place))
        for label, id, place in labelled:
            if (label, id) not in named:
                tried.append(Edge(router.id, id, DELEGATES, place, _intent_condition(label)))
        if default:
            # The model needs a way to say that nothing fits.
            labels = () if any(default == e.target and e.condition.labels for e in tried) else ("other",)
            otherwise = Condition("no route fits", labels=labels)
            tried.append(Edge(router.id, default, DELEGATES, at / "defaultRoute", otherwise))
        for edge in tried:
            for label in edge.condition.labels:
                router.labels.setdefault(label, self.members[edge.target].purpose)
        if config.examples and not router.node:
            for label in dict.fromkeys(
                label for e in tried if e.target != default for label in e.condition.labels
            ):
                if label not in config.examples:
                    (at / "examples").warn(f'has none for "{label}", so that route is never chosen; add some')
        if not router.labels and router.place.clean and not (router.node and tried):
            router.place.error('a router needs "routes", or edges that name an intent')
        self.edges = [edge for edge in self.edges if not any(edge is mine for mine in own)] + tried

    def _check_fields(self, edge: Edge) -> None:
        known = self.members[edge.target if edge.type == VALIDATES else edge.source].fields
        if edge.type in (FALLBACK, DEPENDS):
            known = {"error", "code"} if edge.type == FALLBACK else None
        for name in edge.condition.fields:
            if known is not None and name not in (*known, "result"):
                (edge.place / "condition").error(f'the result never has "{name}"{did_you_mean(name, known)}')

    def _find_entry(self, named: str, place: Place) -> None:
        if named:
            self.entry = self._find_member(named, place / "agentMeta" / "entryPoint") or ""
            if named in self._disabled:
                (place / "agentMeta" / "entryPoint").error(f'"{named}" is not enabled')
        elif place.clean:
            # A later member may depend on the first one.
            roots = self._without_incoming(REPORTS) or self._without_incoming(REPORTS, DEPENDS)
            if len(roots) > 1:
                roots = [id for id in roots if len(self._reachable_from(id)) == len(self.members)] or roots
            if len(roots) == 1:
                self.entry = roots[0]
            elif not self.members:
                (place / "nodes").error("an agent needs at least one member")
            else:
                why = f"it could be {' or '.join(roots[:8])}" if roots else "an edge leads to every member"
                place.error(f'the entry is unclear: {why}; name it in "agentMeta": {{"entryPoint": ...}}')
        if self.entry and place.clean:
            reached = self._reachable_from(self.entry)
            for id in (id for id in self.members if id not in reached):
                self.members[id].place.error(f'nothing leads from "{self.entry}" to "{id}"; add an edge')

    def _without_incoming(self, *ignored: str) -> list[str]:
        targets = {e.source if e.type == VALIDATES else e.target for e in self.edges if e.type not in ignored}
        return [id for id in self.members if id not in targets]

    def _reachable_from(self, start: str) -> list[str]:
        found = [start]
        for id in found:
            nearby = [edge.target for edge in self._outgoing[id]]
            nearby += [edge.source for edge in self.validations[id]]
            found += [other for other in dict.fromkeys(nearby) if other not in found]
        return found


def _implied_validators(keys: AgentKeys) -> set[str]:
    """Return the sources of Validates edges, and the model members that serve only as their fallbacks."""
    ids = {m.name: m.id for m in keys.nodes} | {m.id: m.id for m in keys.nodes}
    edges = [
        (ids.get(e.source or e.source_id, ""), ids.get(e.target or e.destination_id, ""), _type_of(e))
        for e in keys.edges
    ]
    found = {source for source, _, kind in edges if kind == VALIDATES}
    model_members = {
        m.id for m in keys.nodes if not (m.node or m.config.node) and implied_kind(m) == "executor"
    }
    while True:
        fallbacks = {(s, t, kind) for s, t, kind in edges if kind == FALLBACK and s in found}
        others = {edge[1] for edge in edges if edge not in fallbacks}
        if not (more := {target for _, target, _ in fallbacks if target in model_members} - others - found):
            return found
        found |= more


def _type_of(keys: EdgeKeys) -> str | None:
    if keys.type:
        return edge_type(keys.type)
    return edge_type(keys.type_node_id) or edge_type(keys.name) or DELEGATES


def _intent_condition(label: str) -> Condition:
    return Condition(label, lambda result: result.get("intent") == label, (label,))
