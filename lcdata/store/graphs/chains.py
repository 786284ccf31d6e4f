"""Changes abstraction chains, which lead from specific nodes to general ones.

After each operation, in each dimension:

- a node has at most one step to a more general node;
- no chain has a cycle, or more than `MAX_CHAIN_LENGTH` nodes.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from lcdata.errors import InputError
from lcdata.store.graphs.draft import Draft
from lcdata.store.graphs.operations import MAX_CHAIN_LENGTH
from lcdata.store.graphs.rows import Edge, Node, Rows, key_of
from lcdata.store.graphs.steps import DIMENSION_KEY, dimension_of, step_label


class DraftWithChains(Draft):
    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        # The steps that were read, by a node's id and a dimension's key.
        self._up: dict[tuple[int, str], Edge] = {}
        self._down: dict[tuple[int, str], dict[int, Edge]] = defaultdict(dict)

    def put_edge(self, id: int, edge: Edge | None) -> None:
        if (old := self.edges.current.get(id)) and (dimension := dimension_of(old)):
            self._up.pop((old.source, key_of(dimension)), None)
            del self._down[old.target, key_of(dimension)][id]
        super().put_edge(id, edge)
        if edge and (dimension := dimension_of(edge)):
            self._up[edge.source, key_of(dimension)] = self._down[edge.target, key_of(dimension)][id] = edge

    def set_chain(self, nodes: Sequence[Node], dimension: str) -> None:
        """Make each node a kind of the next. The last keeps what it is a kind of."""
        pairs = list(pairwise(node.id for node in nodes))
        for source, target in pairs:  # first, so that a chain can be put in another order
            if (old := self._step_up(source, dimension)) and old.target != target:
                self.put_edge(old.id, None)
        if (last := self._step_up(nodes[-1].id, dimension)) and last.target in dict(pairs):
            self.put_edge(last.id, None)
        for source, target in reversed(pairs):
            self.put_step(Edge(0, source, target, step_label(dimension), data={DIMENSION_KEY: dimension}))

    def put_step(self, step: Edge) -> None:
        """Add a step in place of its source's old one. Raises InputError for a cycle or too long a chain."""
        dimension = step.data[DIMENSION_KEY]
        if (old := self._step_up(step.source, dimension)) is None or old.target != step.target:
            self._check_step(step, dimension)
            if old:
                self.put_edge(old.id, None)
        alike = (e for e in self.between(step.source, step.target, step.label) if e.source == step.source)
        if same := next(alike, None):
            self.put_edge(same.id, replace(same, direction="forward", data=same.data | step.data))
        else:
            self.put_edge(id := self.next_id(), replace(step, id=id, direction="forward"))

    def leave_chain(self, id: int, dimension: str) -> bool:
        """Take a node off its chain and close the gap. Return whether it was on one."""
        up, below = self._step_up(id, dimension), list(self._down[id, key_of(dimension)].values())
        for step in [*below, *filter(None, [up])]:
            self.put_edge(step.id, None)
        if up:
            self.load_edges_of(step.source for step in below)
            for step in below:
                self.put_step(replace(step, target=up.target))
        return bool(up or below)

    def move_steps(self, id: int, into: int) -> None:
        """Move a node's steps to the node that it is merged into. That node's own steps up stay."""
        steps = [edge for edge in self.edges_of(id) if dimension_of(edge)]
        for step in steps:
            self.put_edge(step.id, None)
        for step in steps:
            if step.target == id and step.source != into:
                self.put_step(replace(step, target=into))
            elif into not in (step.source, step.target) and not self._step_up(into, step.data[DIMENSION_KEY]):
                self.put_step(replace(step, source=into))

    def _step_up(self, id: int, dimension: str) -> Edge | None:
        self.load_edges_of([id])
        return self._up.get((id, key_of(dimension)))

    def _check_step(self, step: Edge, dimension: str) -> None:
        chain = [step.source, step.target]
        while chain[-1] != step.source and len(chain) <= MAX_CHAIN_LENGTH:
            if (up := self._step_up(chain[-1], dimension)) is None:
                break
            chain.append(up.target)
        if chain[-1] == step.source:
            raise InputError(
                f'the chain "{dimension}" would be a cycle ({self._names(chain)}); '
                'take one of them off it with "remove_from_chain" first'
            )
        length, level, key = len(chain), [step.source], key_of(dimension)
        while level and length <= MAX_CHAIN_LENGTH:
            self.load_edges_of(level)
            level = [below.source for id in level for below in self._down[id, key].values()]
            length += bool(level)
        if length > MAX_CHAIN_LENGTH:
            raise InputError(
                f'with {self._names(chain[:2])}, the chain "{dimension}" would have more than '
                f"{MAX_CHAIN_LENGTH} nodes; leave some out"
            )

    def _names(self, ids: list[int]) -> str:
        self.load_ids(ids, ())
        return " → ".join(f'"{node.name:.60}"' for id in ids if (node := self.nodes.current[id]))
