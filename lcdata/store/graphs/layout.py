"""Where new nodes go. Nodes that have a place keep it."""

import math

from lcdata._core.imports import importing
from lcdata.store.graphs.rows import Rows

Position = tuple[float, float]

SPACING = 180
# Springs cost the square of the nodes, so a large batch stays on the spiral that they start from.
_MAX_SPRUNG, _MAX_FIXED = 200, 200
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def on_spiral(total: int, new: list[int]) -> dict[int, Position]:
    """First positions for the `new` nodes of a graph that has `total` nodes with them."""
    return _scaled(_starts(total, new))


def refined(rows: Rows, new: list[int]) -> dict[int, Position]:
    """Positions near their neighbours for `new` nodes that are saved. It is empty for a large batch."""
    if 0 < len(new) <= _MAX_SPRUNG and rows.graph.nodes > 1:
        return _scaled(_sprung(rows, _starts(rows.graph.nodes, new)))
    return {}


def _starts(total: int, new: list[int]) -> dict[int, Position]:
    return {id: _spiral(index) for index, id in enumerate(new, total - len(new))}


def _scaled(positions: dict[int, Position]) -> dict[int, Position]:
    return {id: (round(x * SPACING), round(y * SPACING)) for id, (x, y) in positions.items()}


def _spiral(index: int) -> Position:
    radius, angle = 0.7 * math.sqrt(index), index * _GOLDEN_ANGLE
    return radius * math.cos(angle), radius * math.sin(angle)


def _sprung(rows: Rows, start: dict[int, Position]) -> dict[int, Position]:
    with importing("networkx"):
        import networkx

    links = [(edge.source, edge.target) for id in start for edge in rows.touching(id, 20)]
    near = [end for link in links for end in link if end not in start][:_MAX_FIXED]
    recent = rows.nodes("AND id < ? ORDER BY id DESC LIMIT 60", min(start))
    fixed = {n.id: (n.x / SPACING, n.y / SPACING) for n in (*rows.by_id(near).values(), *recent)}
    # Without a pull to somewhere, a node that has no edge would be pushed far away.
    xs, ys = zip(*(fixed or start).values(), strict=True)
    fixed[0] = (sum(xs) / len(xs) + 0.01, sum(ys) / len(ys))
    graph = networkx.Graph()
    graph.add_nodes_from(everyone := start | fixed)
    graph.add_edges_from(((0, id) for id in start), weight=0.3)
    graph.add_edges_from((link for link in links if everyone.keys() >= set(link)), weight=1.5)
    placed = networkx.spring_layout(graph, k=1, pos=everyone, fixed=list(fixed), seed=1)
    return {id: (float(placed[id][0]), float(placed[id][1])) for id in start}
