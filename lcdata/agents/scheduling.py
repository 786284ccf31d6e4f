"""Which turns must wait for which. It is worked out once, at load.

A turn waits for every other turn that is going or due and could still bring it something. So a join happens
once, and a branch that was not taken holds up nothing. Inside a cycle every turn could reach every other,
so there the edges that lead back do not count.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lcdata.agents.formats import DELEGATES, DEPENDS, FALLBACK, REPORTS, VALIDATES
from lcdata.agents.graph import AgentGraph, Edge


class Turn(NamedTuple):
    member: str
    closing: bool = False  # the member's second turn, on the reports of those it delegated to


Arrows = Mapping[Turn, Iterable[Turn]]


class Order:
    def __init__(self, wiring: AgentGraph) -> None:
        self._wiring, members = wiring, wiring.members
        # These work inside the member's turn, and their own edges go on from there.
        inner = {
            Turn(id): [
                *(Turn(edge.target) for edge in wiring.leaving(id, FALLBACK)),
                *(Turn(edge.source) for edge in wiring.checks_of(id)),
            ]
            for id in members
        }
        team = {turn.member: {turn, *guests} for turn, guests in _closure(inner).items()}
        self._below = _closure(
            {Turn(id): [t for e in wiring.leaving(id, DELEGATES) for t in team[e.target]] for id in members}
        )
        reports = [edge for edge in wiring.edges if edge.type == REPORTS]
        self.closers = {edge.target for edge in reports if self.target(edge).closing}
        flow: dict[Turn, list[Turn]] = {Turn(id, closing): [] for id in members for closing in (False, True)}
        for id in members:
            if id in self.closers:
                flow[Turn(id)].append(Turn(id, True))
            for edge in wiring.leaving(id, DELEGATES, REPORTS):
                flow[Turn(id, edge.type == REPORTS and id in self.closers)].append(self.target(edge))
        onward = _closure(flow)
        needed = _closure({Turn(id): [Turn(e.target) for e in wiring.leaving(id, DEPENDS)] for id in members})
        self._onward, self.routes_to = onward, self._find_routes(inner)
        fed = {t: {other for other in onward[t] - {t} if t not in needed.get(other, ())} for t in needed}
        # These are not over in one turn: a closing turn follows, or another dependency of the same member.
        long = self.closers | {t.member for ts in needed.values() for t in ts if not ts.isdisjoint(fed[t])}
        self.long = {id for id in members if long & {id, *(t.member for t in needed[Turn(id)])}}
        for turn, guests in inner.items():
            flow[turn] += guests
        # Nothing that answers or judges can follow these, so their text may be spoken as it comes.
        self.last = {
            turn for turn in flow if all(t.closing and not members[t.member].answers for t in onward[turn])
        }
        forward = _without_back_edges(flow, Turn(wiring.entry))
        # A validator has the result that it checks already.
        checks = {(edge.source, edge.target) for edge in wiring.edges if edge.type == VALIDATES}
        needs = [e for e in wiring.edges if e.type == DEPENDS and (e.source, e.target) not in checks]
        waits = [(self._awaited(edge), edge) for edge in needs]
        hosts = {turn.member: [host for host in inner if turn in team[host.member]] for turn in inner}
        for awaited, edge in waits:
            # A validator or fallback cannot start a route, so its host waits too.
            flow[awaited] += hosts[edge.source] if edge.target in self.routes_to else [Turn(edge.source)]
            forward[awaited].append(Turn(edge.source))
        self._reaches, self._leads = _closure(flow), _closure(forward)
        within = _closure(
            {t: [*inner[t], *(Turn(e.target) for e in needs if e.source == t.member)] for t in inner}
        )
        self._check_waits(waits, within)
        covered = {t for id in members if wiring.leaving(id, FALLBACK) for t in (Turn(id), *within[Turn(id)])}
        self._takers = {id: covered & {Turn(e.source) for e in needs if e.target == id} for id in members}

    def target(self, edge: Edge) -> Turn:
        return Turn(edge.target, edge.type == REPORTS and self._is_below(edge.source, edge.target))

    def precedes(self, first: Turn, second: Turn) -> bool:
        if second not in self._reaches[first] or first == second:
            return False
        return second in self._leads[first] or first not in self._reaches[second]

    def follows(self, id: str, other: str) -> bool:
        return Turn(id) in self._onward[Turn(other)]

    def feeds(self, id: str, other: str) -> bool:
        return self.follows(other, id) and self.precedes(Turn(id), Turn(other))

    def may_take(self, turn: Turn, failed: str) -> bool:
        """Whether the turn could bring a dependency's failure to a fallback."""
        own = Turn(turn.member)
        return any(taker == own or taker in self._reaches[own] for taker in self._takers[failed])

    def _find_routes(self, inner: Arrows) -> dict[str, set[str]]:
        """The members that get a task only by way of a route, each with the targets of those routes."""
        wiring, plain = self._wiring, {turn: [*guests] for turn, guests in inner.items()}
        edges = [e for e in wiring.edges if e.type in (DELEGATES, REPORTS) and not self.target(e).closing]
        routes = set()
        for edge in edges:
            if edge.type == DELEGATES and wiring.members[edge.source].kind == "router":
                routes.add(edge.target)
            else:
                plain[Turn(edge.source)].append(Turn(edge.target))
        behind = {t.member: {t.member, *(o.member for o in rest)} for t, rest in _closure(plain).items()}
        routed = {id for route in routes for id in behind[route]} - {wiring.entry}
        free = {id for start in behind.keys() - routed for id in behind[start]}
        given = {edge.target for edge in edges}
        return {id: {route for route in routes if id in behind[route]} for id in given & routed - free}

    def _check_waits(self, waits: list[tuple[Turn, Edge]], needed: Arrows) -> None:
        for awaited, edge in waits:
            if awaited in self._leads[Turn(edge.source)] or Turn(edge.source) in needed[Turn(edge.target)]:
                edge.place.error(
                    f'a circular wait: "{edge.source}" waits for "{edge.target}", which waits for it'
                )

    def _is_below(self, id: str, other: str) -> bool:
        return Turn(id) in self._below[Turn(other)]

    def _awaited(self, edge: Edge) -> Turn:
        return Turn(edge.target, edge.target in self.closers and not self._is_below(edge.source, edge.target))


def _closure(arrows: Arrows) -> dict[Turn, set[Turn]]:
    direct = {turn: set(targets) for turn, targets in arrows.items()}
    reached = {}
    for start, targets in direct.items():
        found, waiting = set(targets), list(targets)
        for turn in waiting:
            waiting += (new := direct[turn] - found)
            found |= new
        reached[start] = found
    return reached


def _without_back_edges(arrows: dict[Turn, list[Turn]], entry: Turn) -> dict[Turn, list[Turn]]:
    kept: dict[Turn, list[Turn]] = {}
    for start in (entry, *arrows):
        trail = {} if start in kept else {start: iter(arrows[start])}
        kept.setdefault(start, [])
        while trail:
            current = next(reversed(trail))
            if (target := next(trail[current], None)) is None:
                trail.popitem()
            elif target not in trail:
                kept[current].append(target)
                if target not in kept:
                    kept[target], trail[target] = [], iter(arrows[target])
    return kept
