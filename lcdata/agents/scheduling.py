"""Works out, once at load, which activations of an agent's members must wait for which.

An activation waits for every pending or running one that could still send it a task. So a join happens once,
and a branch that was not taken delays nothing. Inside a cycle every activation can reach every other, so
there the back edges are ignored.
"""

from typing import NamedTuple

from lcdata.agents.formats import DELEGATES, DEPENDS, FALLBACK, REPORTS, VALIDATES
from lcdata.agents.graph import AgentGraph, Edge


class Activation(NamedTuple):
    member: str
    closing: bool = False  # the member's second activation, which receives its delegates' reports


Adjacency = dict[Activation, list[Activation]]


class Schedule:
    def __init__(self, graph: AgentGraph) -> None:
        self._graph, members = graph, graph.members
        # Fallbacks and validators run inside the member's activation, and their edges continue from it.
        inner = _adjacency(graph, FALLBACK)
        for id in members:
            inner[Activation(id)] += [Activation(edge.source) for edge in graph.validations[id]]
        group = {a: {a, *nested} for a, nested in _closure(inner).items()}
        delegates = _adjacency(graph, DELEGATES)
        self._delegates = _closure({a: [b for to in delegates[a] for b in group[to]] for a in delegates})
        # The members that have a closing activation.
        self.closers = {e.target for e in graph.edges if e.type == REPORTS and self.target(e).closing}
        flow: Adjacency = {Activation(id, closing): [] for id in members for closing in (False, True)}
        for id in members:
            if id in self.closers:
                flow[Activation(id)].append(Activation(id, True))
            for edge in graph.edges_from(id, DELEGATES, REPORTS):
                flow[Activation(id, edge.type == REPORTS and id in self.closers)].append(self.target(edge))
        downstream = _closure(flow)
        self._downstream, self.routes_to = downstream, self._find_routes(inner)
        validators = {Activation(id): [Activation(e.source) for e in graph.validations[id]] for id in members}
        self._without_fallbacks = _closure({a: [*flow[a], *validators.get(a, ())] for a in flow})
        self._receivers = {activation: set(targets) for activation, targets in flow.items()}
        for activation, nested in inner.items():
            flow[activation] += nested
        self._starts, depends = _closure(flow), _adjacency(graph, DEPENDS)
        self._causes = _closure({a: [*flow[a], *depends[Activation(a.member)]] for a in flow})
        dependencies = {a for targets in depends.values() for a in targets}
        # A member's own dependencies are left out, since it waits for those anyway.
        self.dependencies_leading_to = {
            a: [
                d.member
                for d in dependencies
                if a in self._starts[d] and d not in (a, *depends[Activation(a.member)])
            ]
            for a in flow
        }
        # No member that answers or validates can follow the `last` ones, so their text may be streamed.
        silent = {a for a in flow if a.closing and not members[a.member].answers}
        self.last = {a for a in flow if downstream[a] <= silent}
        forward = _without_back_edges(flow, Activation(graph.entry))
        # A validator already has the result that it checks, and so does not wait for it.
        checks = {(edge.source, edge.target) for edge in graph.edges if edge.type == VALIDATES}
        needs = [e for e in graph.edges if e.type == DEPENDS and (e.source, e.target) not in checks]
        waits = [(self._awaited(edge), edge) for edge in needs]
        owners = {a: [owner for owner in inner if a in group[owner]] for a in inner}
        for awaited, edge in waits:
            dependent = Activation(edge.source)
            # A validator or fallback cannot start a route, so the member that it serves waits too.
            flow[awaited] += owners[dependent] if edge.target in self.routes_to else [dependent]
            forward[awaited].append(dependent)
        self._reaches, self._reaches_forward = _closure(flow), _closure(forward)
        within = _closure(
            {a: [*inner[a], *(Activation(e.target) for e in needs if e.source == a.member)] for a in inner}
        )
        for awaited, e in waits:
            dependent = Activation(e.source)
            if awaited in self._reaches_forward[dependent] or dependent in within[Activation(e.target)]:
                e.place.error(f'a circular wait: "{e.source}" waits for "{e.target}", which waits for it')
        safe = {b for a in inner if graph.edges_from(a.member, FALLBACK) for b in (a, *within[a])}
        self._handlers = {m: safe & {Activation(e.source) for e in needs if e.target == m} for m in members}

    def target(self, edge: Edge) -> Activation:
        return Activation(edge.target, edge.type == REPORTS and self._is_delegate(edge.source, edge.target))

    def precedes(self, first: Activation, second: Activation) -> bool:
        if second not in self._reaches[first] or first == second:
            return False
        leads, returns = second in self._without_fallbacks[first], first in self._without_fallbacks[second]
        if leads != returns:  # any way back is through a fallback, which may never be needed
            return leads
        return second in self._reaches_forward[first] or first not in self._reaches[second]

    def follows(self, id: str, other: str) -> bool:
        return Activation(id) in self._downstream[Activation(other)]

    def may_send(self, id: str | None, other: str) -> bool:
        """Return whether a member's result, or its fallback's, could lead to a task for the other member."""
        senders = () if id is None else (Activation(id), *self._starts[Activation(id)])
        return any(Activation(other) in self._receivers[sender] for sender in senders)

    def may_start(self, first: Activation, second: Activation) -> bool:
        """Return whether `first` could lead to a task for `second`, other than by going round a cycle."""
        return second in self._starts[first] and self.precedes(first, second)

    def may_need(self, activation: Activation, id: str, before: Activation) -> bool:
        """Return whether the activation could start the dependency `id` without waiting for `before`."""
        if activation == before or activation in self._downstream[before]:
            return False
        return Activation(id) in self._causes[activation]

    def may_recover(self, activation: Activation, failed: str) -> bool:
        """Return whether the activation could pass the failure of a dependency to a fallback."""
        own = Activation(activation.member)
        return any(other == own or other in self._reaches[own] for other in self._handlers[failed])

    def _find_routes(self, inner: Adjacency) -> dict[str, set[str]]:
        """Map each member that gets a task only through a router to the route targets that lead to it."""
        graph, plain = self._graph, {activation: [*nested] for activation, nested in inner.items()}
        edges = [e for e in graph.edges if e.type in (DELEGATES, REPORTS) and not self.target(e).closing]
        routes = set()
        for edge in edges:
            if edge.type == DELEGATES and graph.members[edge.source].kind == "router":
                routes.add(edge.target)
            else:
                plain[Activation(edge.source)].append(Activation(edge.target))
        reachable = {a.member: {a.member, *(o.member for o in rest)} for a, rest in _closure(plain).items()}
        routed = {id for route in routes for id in reachable[route]} - {graph.entry}
        free = {id for start in reachable.keys() - routed for id in reachable[start]}
        given = {edge.target for edge in edges}
        return {id: {route for route in routes if id in reachable[route]} for id in given & routed - free}

    def _is_delegate(self, id: str, other: str) -> bool:
        return Activation(id) in self._delegates[Activation(other)]

    def _awaited(self, edge: Edge) -> Activation:
        closing = edge.target in self.closers and not self._is_delegate(edge.source, edge.target)
        return Activation(edge.target, closing)


def _adjacency(graph: AgentGraph, kind: str) -> Adjacency:
    return {Activation(m): [Activation(e.target) for e in graph.edges_from(m, kind)] for m in graph.members}


def _closure(adjacency: Adjacency) -> dict[Activation, set[Activation]]:
    direct = {activation: set(targets) for activation, targets in adjacency.items()}
    reached = {}
    for start, targets in direct.items():
        found, queue = set(targets), list(targets)
        for activation in queue:
            queue += (new := direct[activation] - found)
            found |= new
        reached[start] = found
    return reached


def _without_back_edges(adjacency: Adjacency, entry: Activation) -> Adjacency:
    kept: Adjacency = {}
    for start in (entry, *adjacency):
        stack = {} if start in kept else {start: iter(adjacency[start])}
        kept.setdefault(start, [])
        while stack:
            current = next(reversed(stack))
            if (target := next(stack[current], None)) is None:
                stack.popitem()
            elif target not in stack:
                kept[current].append(target)
                if target not in kept:
                    kept[target], stack[target] = [], iter(adjacency[target])
    return kept
