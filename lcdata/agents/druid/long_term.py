"""Long-term memory: a second graph, which has the nodes that a mind has not used for longest.

- The mind's node `LINK` names that graph as its definition. A mind without the link has none.
- A node is in one of the two graphs. Both are in one database, so a move is one transaction.
- An edge is in the mind if both of its ends are. Otherwise it is in long-term memory, where a `REFERENCE`
  node of the same name stands for an end that is in the mind.
- Ids only grow, so they serve as a clock: a node was last used at its `used`, or else at its own id.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import count as numbers

from lcdata.agents.druid.goals import OPEN, Goals
from lcdata.errors import InputError
from lcdata.store.database import Connection, chunks, param_list
from lcdata.store.graphs import writer
from lcdata.store.graphs.operations import AddEdge, AddNode, DeleteNode, Operation
from lcdata.store.graphs.rows import MIND_TYPES, Edge, Node, Rows, key_of

VERSION = 1
LINK, REFERENCE = "Memory: long-term", "reference"
OWN_KEY = re.compile(r"goal( \w{12})?:|(observation|thought|action) \w{12}$")
_OWN_TYPES = f"AND type IN ({', '.join(map(repr, MIND_TYPES))})"
_MAX_MOVED, _MAX_SCANNED = 500, 5000  # in one cycle, so that a large old mind shrinks a part at a time


def existing(db: Connection, name: str) -> Rows | None:
    return Rows(db, name) if db.execute("SELECT 1 FROM graphs WHERE name = ?", [name]).fetchone() else None


def graph_name(mind: Rows) -> str:
    """Return the name of the mind's long-term memory, or an empty string."""
    if (link := mind.find(LINK)) is None or "version" not in link.data:
        return ""
    if link.data["version"] != VERSION:
        raise InputError(f'the long-term memory of "{mind.name}" is from a newer lcdata; upgrade to use it')
    return link.definition


def rows_of(mind: Rows) -> Rows | None:
    return existing(mind.db, name) if (name := graph_name(mind)) else None


def count(stored: Rows) -> int:
    """Return how many of a graph's nodes have one of a Druid's types."""
    query = f"SELECT count(*) FROM graph_nodes WHERE graph = ? {_OWN_TYPES}"
    return int(stored.db.execute(query, [stored.name]).fetchone()[0])


def has_node(mind: Rows, name: str) -> bool:
    return any(rows and rows.find(name) for rows in (mind, rows_of(mind)))


def first_id(node: Node) -> int:
    """Return the id that the node first had in the mind, which tells its age."""
    return _number(node, "first_id")


def commit(
    db: Connection, name: str, size: int | None, batch: list[Operation], recalled: list[str], note: str
) -> int:
    """Apply a cycle's batch, and return the mind's revision.

    What the cycle recalls or adds to counts as used, and comes back. If the mind has more than `size` nodes,
    the least recently used go. The batch is the last revision, so that an undo takes back just that.
    """
    if (mind := existing(db, name)) is not None:
        names = [*recalled, *(op.name for op in batch if isinstance(op, AddNode))]
        _bring_back(mind, names)
        mind = Rows(db, name)
        used = _named(mind, names)
        _move_out(mind, _unused(mind, size, {node.id for node in used}))
        batch = [*batch, *(AddNode(name=node.name, data={"used": mind.graph.last_id}) for node in used)]
    return int(writer.apply(db, name, batch, note)["revision"])


def _unused(mind: Rows, size: int | None, in_use: set[int]) -> list[Node]:
    if size is None or mind.graph.nodes <= size or count(mind) <= size:
        return []
    goals = Goals(mind)
    kept = {goal.name for root in goals.open_roots() for goal in goals.tree(root)}
    nodes = [
        node
        for node in mind.nodes(f"{_OWN_TYPES} ORDER BY id LIMIT ?", size + _MAX_SCANNED)
        if (node.type == "belief" or OWN_KEY.match(key_of(node.name))) and node.name not in kept
        if node.data.get("status") != OPEN
    ]
    if len(nodes) <= size:
        return []
    # A quarter more than is needed goes, so that the next cycles need no move.
    excess = min(len(nodes) - size * 3 // 4, _MAX_MOVED)
    return sorted((n for n in nodes if n.id not in in_use), key=lambda node: _number(node, "used"))[:excess]


def _move_out(mind: Rows, nodes: list[Node]) -> None:
    if not nodes:
        return
    db, name = mind.db, graph_name(mind) or _free_name(mind)
    edges = _edges_of(mind, nodes)
    ends = mind.by_id(id for edge in edges for id in (edge.source, edge.target))
    moved = {node.id for node in nodes}
    batch: list[Operation] = [
        AddNode(name=n.name, type=REFERENCE) for n in ends.values() if n.id not in moved
    ]
    batch += [_copy(node, first_id=first_id(node)) for node in nodes]
    writer.apply(db, name, [*batch, *(_copy_edge(edge, ends) for edge in edges)], f"from {mind.name}")
    link = AddNode(name=LINK, type="memory", definition=name, data={"version": VERSION})
    writer.apply(db, mind.name, [link, *(DeleteNode(name=node.name) for node in nodes)], f"moved to {name}")


def _bring_back(mind: Rows, names: list[str]) -> None:
    if (stored := rows_of(mind)) is None:
        return
    if not (nodes := [node for node in _named(stored, names) if node.type != REFERENCE]):
        return
    edges = _edges_of(stored, nodes)
    ends = stored.by_id(id for edge in edges for id in (edge.source, edge.target))
    # A node is in both graphs only after an undo in one of them. Then the mind's own counts.
    present = {key_of(node.name) for node in _named(mind, [n.name for n in (*nodes, *ends.values())])}
    batch: list[Operation] = [_copy(node) for node in nodes if key_of(node.name) not in present]
    present |= {key_of(node.name) for node in nodes}
    back = {e.id for e in edges if {key_of(ends[id].name) for id in (e.source, e.target)} <= present}
    batch += [_copy_edge(edge, ends) for edge in edges if edge.id in back]
    writer.apply(mind.db, mind.name, batch, f"back from {stored.name}")

    staying, returned = [edge for edge in edges if edge.id not in back], {node.id for node in nodes}
    references = [node for node in ends.values() if node.type == REFERENCE]
    needed = {id for e in _edges_of(stored, references) if e.id not in back for id in (e.source, e.target)}
    batch = [
        DeleteNode(name=node.name)
        for node in (*nodes, *references)
        if node.id in returned or node.id not in needed
    ]
    linked = returned & {id for edge in staying for id in (edge.source, edge.target)}
    batch += [AddNode(name=ends[id].name, type=REFERENCE) for id in sorted(linked)]
    batch += [_copy_edge(edge, ends) for edge in staying]
    writer.apply(mind.db, stored.name, batch, f"back to {mind.name}")


def _free_name(mind: Rows) -> str:
    """Return a name that no graph has: neither a user's, nor the long-term memory of a deleted mind."""
    names = (f"{mind.name[:170]} (long-term{f' {number}' * (number > 1)})" for number in numbers(1))
    return next(name for name in names if existing(mind.db, name) is None)


def _named(rows: Rows, names: Iterable[str]) -> list[Node]:
    keys = sorted({key_of(name) for name in names})
    return [
        node for chunk in chunks(keys) for node in rows.nodes(f"AND key IN ({param_list(chunk)})", *chunk)
    ]


def _edges_of(rows: Rows, nodes: Sequence[Node]) -> list[Edge]:
    edges: dict[int, Edge] = {}
    for chunk in chunks([node.id for node in nodes]):
        for end in ("source", "target"):
            edges |= {edge.id: edge for edge in rows.edges(f"AND {end} IN ({param_list(chunk)})", *chunk)}
    return [edges[id] for id in sorted(edges)]


def _copy(node: Node, **data: int) -> AddNode:
    return AddNode(
        name=node.name,
        type=node.type,
        description=node.description,
        confidence=node.confidence,
        definition=node.definition,
        data=node.data | data,
    )


def _copy_edge(edge: Edge, ends: dict[int, Node]) -> AddEdge:
    source, target = ends[edge.source].name, ends[edge.target].name
    return AddEdge(source=source, target=target, label=edge.label, direction=edge.direction, data=edge.data)


def _number(node: Node, key: str) -> int:
    return value if isinstance(value := node.data.get(key), int) else node.id
