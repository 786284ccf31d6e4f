"""Chooses coordinates for new nodes. Existing nodes never move."""

import math

from lcdata._core.imports import importing
from lcdata.store.graphs.rows import Rows

Position = tuple[float, float]

SPACING = 180
# A spring layout takes quadratic time, so a large batch keeps its initial positions on the spiral.
_MAX_SPRING_NODES, _MAX_FIXED_NODES = 200, 200
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def spiral_positions(total: int, new: list[int]) -> dict[int, Position]:
    """Return initial positions for the `new` nodes, in a graph of `total` nodes that includes them."""
    return _scaled(_initial_positions(total, new))


def spring_positions(rows: Rows, new: list[int]) -> dict[int, Position]:
    """Return positions near their neighbours for the saved `new` nodes, or none for a large batch."""
    if not 0 < len(new) <= _MAX_SPRING_NODES or rows.graph.nodes <= 1:
        return {}
    with importing("networkx"):
        import networkx

    start = _initial_positions(rows.graph.nodes, new)
    links = [(edge.source, edge.target) for id in start for edge in rows.edges_of(id, 20)]
    near = [end for link in links for end in link if end not in start][:_MAX_FIXED_NODES]
    recent = rows.nodes("AND id < ? ORDER BY id DESC LIMIT 60", min(start))
    fixed = {n.id: (n.x / SPACING, n.y / SPACING) for n in (*rows.by_id(near).values(), *recent)}
    # Without a pull to somewhere, a node that has no edge would be pushed far away.
    xs, ys = zip(*(fixed or start).values(), strict=True)
    fixed[0] = (sum(xs) / len(xs) + 0.01, sum(ys) / len(ys))
    graph = networkx.Graph()
    graph.add_nodes_from(positions := start | fixed)
    graph.add_edges_from(((0, id) for id in start), weight=0.3)
    graph.add_edges_from((link for link in links if positions.keys() >= set(link)), weight=1.5)
    placed = networkx.spring_layout(graph, k=1, pos=positions, fixed=list(fixed), seed=1)
    return _scaled({id: (float(placed[id][0]), float(placed[id][1])) for id in start})


def _initial_positions(total: int, new: list[int]) -> dict[int, Position]:
    return {id: _spiral(index) for index, id in enumerate(new, total - len(new))}


def _scaled(positions: dict[int, Position]) -> dict[int, Position]:
    return {id: (round(x * SPACING), round(y * SPACING)) for id, (x, y) in positions.items()}


def _spiral(index: int) -> Position:
    radius, angle = 0.7 * math.sqrt(index), index * _GOLDEN_ANGLE
    return radius * math.cos(angle), radius * math.sin(angle)
