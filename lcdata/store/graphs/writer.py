"""The one way in which a graph changes.

- A revision begins by locking its graph's row, so two writers take turns, also across processes.
- Every edge joins two nodes, and no two nodes have one key, after each operation.
- A revision keeps the earlier state of each row that it changes, which is what undo puts back.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from lcdata.errors import ConflictError, InputError, NotFoundError
from lcdata.store.database import Connection
from lcdata.store.graphs import layout, operations, recall
from lcdata.store.graphs.operations import Operation
from lcdata.store.graphs.rows import TABLES, Edge, Node, Rows, key_of, marks

_SUREST = 0.99


class _Earlier(Struct):
    nodes: dict[int, Node | None] = {}
    edges: dict[int, Edge | None] = {}


def apply(
    db: Connection,
    name: str,
    batch: Sequence[Operation],
    note: str = "",
    positions: Mapping[str, layout.Position] = {},
) -> dict[str, Any]:
    """A graph that is missing is made. New nodes that `positions` does not name are laid out."""
    db.execute("INSERT INTO graphs VALUES (?, 0, 0, 0, 0, '') ON CONFLICT DO NOTHING", [name])
    revision = _Revision(db, name)
    for index, operation in enumerate(batch):
        try:
            revision.do(operation)
        except (InputError, NotFoundError) as error:
            raise InputError(f"operations[{index}]: {error}; nothing was changed") from None
    new = revision.by_id(id for id, earlier in revision.earlier.nodes.items() if earlier is None)
    placed = {key_of(name): position for name, position in positions.items()}
    given = {id: placed[key_of(node.name)] for id, node in new.items() if key_of(node.name) in placed}
    revision.move(given)
    revision.move(layout.place(revision, sorted(new.keys() - given.keys())))
    return revision.commit(note, undoable=True)


def undo(db: Connection, name: str) -> dict[str, Any]:
    """Take back the newest revision that stands. That is a revision too, which the next undo passes over."""
    revision = _Revision(db, name)
    query = "SELECT revision, earlier FROM graph_revisions WHERE graph = ? AND undoable = 1"
    if (row := db.execute(f"{query} ORDER BY revision DESC LIMIT 1", [name]).fetchone()) is None:
        raise ConflictError(f'the graph "{name}" has nothing left to undo')
    earlier = msgspec.json.decode(row[1], type=_Earlier)
    for restoring in (False, True):  # all go before any comes back, since two may have swapped names
        for id, node in earlier.nodes.items():
            revision.put_node(id, node if restoring else None)
        for id, edge in earlier.edges.items():
            revision.put_edge(id, edge if restoring else None)
    db.execute("UPDATE graph_revisions SET undoable = 0 WHERE graph = ? AND revision = ?", [name, row[0]])
    return revision.commit(f"undo of revision {row[0]}", undoable=False)


def delete(db: Connection, name: str) -> None:
    Rows(db, name, locked=True)
    for table in TABLES:
        db.execute(f"DELETE FROM {table} WHERE graph = ?", [name])
    db.execute("DELETE FROM graphs WHERE name = ?", [name])


class _Revision(Rows):
    def __init__(self, db: Connection, name: str) -> None:
        super().__init__(db, name, locked=True)
        self.earlier, self._now = _Earlier(), _Earlier()
        self._merged = 0

    def do(self, op: Operation) -> None:
        match op:
            case operations.AddNode():
                node = self.find(name := _name(op.name))
                self._merged += node is not None
                self._describe(node or Node(self._next_id(), name), op, blanks=False)
            case operations.UpdateNode():
                node = self._describe(self.named(op.name), op, blanks=True)
                if op.new_name is not None:
                    other = self.find(name := _name(op.new_name))
                    if other is not None and other.id != node.id:
                        self._merge(node, other)
                    else:
                        self.put_node(node.id, replace(node, name=name))
            case operations.DeleteNode():
                for edge in self.touching(id := self.named(op.name).id):
                    self.put_edge(edge.id, None)
                self.put_node(id, None)
            case operations.MergeNodes():
                self._merge(self.named(op.name), self.named(op.into))
            case operations.AddEdge():
                ends = self.named(op.source).id, self.named(op.target).id
                self._join(Edge(self._next_id(), *ends, _line(op.label), op.direction, op.data))
            case operations.DeleteEdge():
                found = self._between(self.named(op.source).id, self.named(op.target).id, op.label)
                if not found:
                    raise InputError(f'there is no such edge from "{op.source}" to "{op.target}"')
                for edge in found:
                    self.put_edge(edge.id, None)
            case operations.Evidence():
                node = self.named(op.name)
                self.put_node(node.id, replace(node, confidence=_moved(node.confidence, op)))

    def put_node(self, id: int, node: Node | None) -> None:
        old = next(iter(self.nodes("AND id = ?", id)), None)
        if _same(old, node):
            return
        self.earlier.nodes.setdefault(id, old)
        self._now.nodes[id] = node
        self.graph.nodes += (node is not None) - (old is not None)
        query = "DELETE FROM graph_nodes WHERE graph = ? AND id = ? RETURNING embedded"
        embedded = old is not None and self.db.execute(query, [self.name, id]).fetchall()[0][0]
        if recall.text_of(old) != recall.text_of(node):
            recall.reindex(self, id, old, node, bool(embedded))
            embedded = False
        if node is not None:
            self._insert("graph_nodes", node, key_of(node.name), int(embedded))

    def put_edge(self, id: int, edge: Edge | None) -> None:
        old = next(iter(self.edges("AND id = ?", id)), None)
        if _same(old, edge):
            return
        self.earlier.edges.setdefault(id, old)
        self._now.edges[id] = edge
        self.graph.edges += (edge is not None) - (old is not None)
        if old is not None:
            self.db.execute("DELETE FROM graph_edges WHERE graph = ? AND id = ?", [self.name, id])
        if edge is not None:
            self._insert("graph_edges", edge, key_of(edge.label))

    def move(self, positions: Mapping[int, layout.Position]) -> None:
        rows = [(x, y, self.name, id) for id, (x, y) in positions.items()]
        self.db.executemany("UPDATE graph_nodes SET x = ?, y = ? WHERE graph = ? AND id = ?", rows)

    def commit(self, note: str, undoable: bool) -> dict[str, Any]:
        graph, counts = self.graph, Counter[str]()
        for kind in ("nodes", "edges"):
            for id, was in getattr(self.earlier, kind).items():
                if not _same(was, now := getattr(self._now, kind)[id]):
                    counts[f"{kind}_{'added' if was is None else 'changed' if now else 'removed'}"] += 1
        changes = {
            f"{kind}_{how}": counts[f"{kind}_{how}"]
            for kind in ("nodes", "edges")
            for how in ("added", "changed", "removed")
        }
        if counts:
            graph.revision += 1
            row = [self.name, graph.revision, datetime.now(UTC).isoformat("T", "seconds"), _line(note)[:500]]
            row += [_json(changes), int(undoable), _json(self.earlier)]
            self.db.execute(f"INSERT INTO graph_revisions VALUES ({marks(row)})", row)
        update = "UPDATE graphs SET revision = ?, last_id = ?, nodes = ?, edges = ? WHERE name = ?"
        self.db.execute(update, [graph.revision, graph.last_id, graph.nodes, graph.edges, self.name])
        return {"revision": graph.revision, "changes": changes, "merged": self._merged}

    def _describe(self, node: Node, op: operations.AddNode | operations.UpdateNode, blanks: bool) -> Node:
        given = {
            "type": op.type and _line(op.type).casefold(),
            "description": op.description and op.description.replace("\0", "\ufffd").strip(),
            "definition": op.definition and _line(op.definition),
            "confidence": op.confidence,
        }
        changes = {
            key: value for key, value in given.items() if value is not None and (blanks or value != "")
        }
        self.put_node(node.id, node := replace(node, **changes, data=node.data | op.data))
        return node

    def _merge(self, node: Node, into: Node) -> None:
        if node.id == into.id:
            return
        self._merged += 1
        for edge in self.touching(node.id):
            self.put_edge(edge.id, None)
            source, target = (into.id if end == node.id else end for end in (edge.source, edge.target))
            if source != target or edge.source == edge.target:
                self._join(replace(edge, source=source, target=target))
        self.put_node(node.id, None)
        texts = dict.fromkeys(filter(None, (into.description, node.description)))
        if len(description := "\n".join(texts)) > (most := operations.LONGEST_DESCRIPTION):
            raise InputError(f"together, the two descriptions have more than {most} characters; shorten one")
        merged = replace(
            into,
            type=into.type or node.type,
            description=description,
            confidence=node.confidence if into.confidence is None else into.confidence,
            definition=into.definition or node.definition,
            data=node.data | into.data,
        )
        self.put_node(into.id, merged)

    def _join(self, edge: Edge) -> None:
        old = next(iter(self._between(edge.source, edge.target, edge.label)), None)
        if old is not None:
            direction = old.direction if edge.direction == "forward" else edge.direction
            edge = replace(old, direction=direction, data=old.data | edge.data)
        self.put_edge(edge.id, edge)

    def _between(self, source: int, target: int, label: str | None) -> list[Edge]:
        back = self.edges("AND source = ? AND target = ? AND direction <> 'forward'", target, source)
        found = self.edges("AND source = ? AND target = ?", source, target) + back
        return [edge for edge in found if label is None or key_of(edge.label) == key_of(_line(label))]

    def _next_id(self) -> int:
        self.graph.last_id += 1
        return self.graph.last_id

    def _insert(self, table: str, row: Node | Edge, *more: Any) -> None:
        values = [self.name, *astuple(row)[:-1], _json(row.data), *more]
        self.db.execute(f"INSERT INTO {table} VALUES ({marks(values)})", values)


def _moved(confidence: float | None, evidence: operations.Evidence) -> float:
    """Each piece of evidence adds its weight to the log of the odds, so their order does not matter."""
    before = min(max(0.5 if confidence is None else confidence, 1 - _SUREST), _SUREST)
    odds = before / (1 - before) * math.exp(evidence.weight if evidence.supports else -evidence.weight)
    return round(min(max(odds / (1 + odds), 1 - _SUREST), _SUREST), 4)


def _same(old: Node | Edge | None, new: Node | Edge | None) -> bool:
    """To Python, true equals 1; in `data` it does not."""
    if old is None or new is None or old != new:
        return old is new
    return msgspec.json.encode(old.data, order="sorted") == msgspec.json.encode(new.data, order="sorted")


def _line(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())


def _name(text: str) -> str:
    if not (name := _line(text)):
        raise InputError("a node's name is blank")
    return name


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
