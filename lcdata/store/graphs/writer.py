"""Applies, undoes and redoes revisions, which are the only way that a graph changes.

- A revision begins by locking its graph's row, so writers run one at a time, also across processes.
- Every edge joins two nodes, and no two nodes have one key, after each operation.
- A revision keeps the earlier state of each row that it changes, which is what undo puts back.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import apsw
import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from lcdata.errors import ConflictError, InputError, NotFoundError
from lcdata.store.database import Connection, param_list
from lcdata.store.graphs import history, layout, operations
from lcdata.store.graphs.chains import DraftWithChains
from lcdata.store.graphs.operations import Operation
from lcdata.store.graphs.rows import MIND_TYPES, TABLES, Edge, Node, Rows, key_of
from lcdata.store.graphs.steps import dimension_of

_MAX_CONFIDENCE = 0.99
_LARGE_CHANGE = 1000
_NODE, _EDGE = msgspec.json.Decoder(Node | None), msgspec.json.Decoder(Edge | None)


class _UndoRecord(Struct):
    """Earlier rows by id, null if absent. Each is encoded separately, so no call holds the GIL long."""

    nodes: dict[int, Raw] = {}
    edges: dict[int, Raw] = {}


def apply(
    db: Connection,
    name: str,
    batch: Sequence[Operation],
    note: str = "",
    positions: Mapping[str, layout.Position] = {},
) -> dict[str, Any]:
    """Apply a batch as one revision, creating the graph if needed. Raises InputError for a bad operation.

    New nodes that `positions` does not name are laid out automatically.
    """
    db.execute("INSERT INTO graphs VALUES (?, 0, 0, 0, 0, '') ON CONFLICT DO NOTHING", [name])
    _update_statistics(db, len(batch))
    revision = _Revision(db, name)
    revision.prefetch(batch)
    for index, operation in enumerate(batch):
        try:
            revision.apply(operation)
        except (InputError, NotFoundError) as error:
            raise InputError(f"operations[{index}]: {error}; nothing was changed") from None
    laid_out = revision.place_new_nodes(positions)
    revision.save()
    moves = [(x, y, name, id) for id, (x, y) in layout.spring_positions(revision.rows, laid_out).items()]
    db.executemany("UPDATE graph_nodes SET x = ?, y = ? WHERE graph = ? AND id = ?", moves)
    return revision.commit(note, history.IN_EFFECT)


def undo(db: Connection, name: str) -> dict[str, Any]:
    """Revert the last revision not yet undone, as a new revision. Raises ConflictError if there is none."""
    revision = _Revision(db, name)
    if (change := history.next_undo(revision.rows)) is None:
        raise ConflictError(f'the graph "{name}" has nothing left to undo')
    _revert(revision, change)
    history.set_state(revision.rows, change, history.UNDONE)
    result = revision.commit(f"undo of revision {change}", history.REDOABLE)
    return result | {"text": history.describe(revision, "Undid", change)}


def redo(db: Connection, name: str) -> dict[str, Any]:
    """Revert the last undo not yet redone, as a new revision. Raises ConflictError if a change followed."""
    revision = _Revision(db, name)
    if (found := history.next_redo(revision.rows)) is None:
        raise ConflictError(f'the graph "{name}" has nothing to redo: no undo is left since its last change')
    undoing, change = found
    _revert(revision, undoing)
    history.set_state(revision.rows, undoing, history.SETTLED)
    history.set_state(revision.rows, change, history.IN_EFFECT)
    result = revision.commit(f"redo of revision {change}", history.SETTLED)
    return result | {"text": history.describe(revision, "Redid", change)}


def _revert(revision: "_Revision", number: int) -> None:
    """Put back and save the rows as they were before the revision `number`."""
    db, query = revision.rows.db, "SELECT earlier FROM graph_revisions WHERE graph = ? AND revision = ?"
    record = db.execute(query, [revision.rows.name, number]).fetchone()[0]
    earlier = msgspec.json.decode(record, type=_UndoRecord)
    _update_statistics(db, len(earlier.nodes) + len(earlier.edges))
    revision.load_ids(earlier.nodes, earlier.edges)
    for restoring in (False, True):  # all go before any comes back, since two may have swapped names
        for id, node in earlier.nodes.items():
            revision.put_node(id, _NODE.decode(node) if restoring else None)
        for id, edge in earlier.edges.items():
            revision.put_edge(id, _EDGE.decode(edge) if restoring else None)
    revision.save()


def _update_statistics(db: Connection, changes: int) -> None:
    """Prepare PostgreSQL for a large change. Statistics from a smaller graph give quadratic plans."""
    if changes >= _LARGE_CHANGE and not isinstance(db, apsw.Connection):
        db.execute("ANALYZE graph_nodes, graph_edges, graph_words")


def delete(db: Connection, name: str) -> None:
    Rows(db, name, locked=True)
    for table in TABLES:
        db.execute(f"DELETE FROM {table} WHERE graph = ?", [name])
    db.execute("DELETE FROM graphs WHERE name = ?", [name])


class _Revision(DraftWithChains):
    def __init__(self, db: Connection, name: str) -> None:
        super().__init__(Rows(db, name, locked=True))
        self._merged = 0

    def prefetch(self, batch: Sequence[Operation]) -> None:
        """Read in bulk the stored rows that the batch is likely to need. This only saves time."""
        self.load_names(name for op in batch for name in _names_in(op))
        deleted, merges, pairs, chained = [], [], [], list[int]()
        for op in batch:
            match op, [node.id for name in _names_in(op) if (node := self.find(name))]:
                case operations.DeleteNode() | operations.MergeNodes(), [id]:
                    deleted.append(id)
                case operations.SetChain() | operations.RemoveFromChain(), ids:
                    chained += ids
                case operations.MergeNodes() | operations.UpdateNode(), [id, into] if id != into:
                    merges.append((id, into))
                case operations.AddEdge() | operations.DeleteEdge(), [source, target]:
                    pairs.append((source, target))
        self.load_edges_of([*deleted, *chained, *(id for id, _ in merges)])
        for id, into in dict(merges).items():
            pairs += [(into, edge.target if edge.source == id else edge.source) for edge in self.edges_of(id)]
        self.load_between(pairs)

    def apply(self, op: Operation) -> None:
        match op:
            case operations.AddNode():
                node = self.find(name := _clean_name(op.name))
                self._merged += node is not None
                self._update_fields(node or Node(self.next_id(), name), op, allow_blank=False)
            case operations.UpdateNode():
                node = self._update_fields(self.require(op.name), op, allow_blank=True)
                if op.new_name is not None:
                    other = self.find(name := _clean_name(op.new_name))
                    if other is not None and other.id != node.id:
                        self._merge(node, other)
                    else:
                        self.put_node(node.id, replace(node, name=name))
            case operations.DeleteNode():
                id = self.require(op.name).id
                for dimension in dict.fromkeys(filter(None, map(dimension_of, self.edges_of(id)))):
                    self.leave_chain(id, dimension)
                for edge in self.edges_of(id):
                    self.put_edge(edge.id, None)
                self.put_node(id, None)
            case operations.MergeNodes():
                self._merge(self.require(op.name), self.require(op.into))
            case operations.AddEdge():
                ends = self.require(op.source).id, self.require(op.target).id
                self._upsert_edge(Edge(self.next_id(), *ends, _single_line(op.label), op.direction, op.data))
            case operations.DeleteEdge():
                found = self.between(self.require(op.source).id, self.require(op.target).id, op.label)
                if not found:
                    raise InputError(f'there is no such edge from "{op.source}" to "{op.target}"')
                for edge in found:
                    self.put_edge(edge.id, None)
            case operations.Evidence():
                node = self.require(op.name)
                self.put_node(node.id, replace(node, confidence=_updated_confidence(node.confidence, op)))
            case operations.SetChain():
                self.set_chain(self._chain_nodes(op.chain), _dimension(op.dimension))
            case operations.RemoveFromChain():
                if not self.leave_chain(self.require(op.name).id, dimension := _dimension(op.dimension)):
                    raise InputError(f'"{op.name}" is on no chain in the dimension "{dimension}"')

    def place_new_nodes(self, positions: Mapping[str, layout.Position]) -> list[int]:
        """Give each new node a position, and return the ids of those that `positions` does not name."""
        changed = self.nodes.changed().values()
        new = {node.id: node for old, node in changed if node and not old}
        by_key = {key_of(name): position for name, position in positions.items()}
        given = {id: by_key[key] for id, node in new.items() if (key := key_of(node.name)) in by_key}
        others = sorted(new.keys() - given.keys())
        total = self.rows.graph.nodes + len(new) - sum(node is None for _, node in changed)
        for id, (x, y) in (given | layout.spiral_positions(total, others)).items():
            self.put_node(id, replace(new[id], x=x, y=y))
        return others

    def commit(self, note: str, state: int) -> dict[str, Any]:
        """Record the saved changes as a revision, unless there are none."""
        db, graph, earlier = self.rows.db, self.rows.graph, _UndoRecord()
        changes: dict[str, int] = {}
        for kind in ("nodes", "edges"):
            changes |= {f"{kind}_{how}": 0 for how in ("added", "changed", "removed")}
            for id, (old, now) in getattr(self, kind).changed().items():
                changes[f"{kind}_{'added' if old is None else 'changed' if now else 'removed'}"] += 1
                getattr(earlier, kind)[id] = Raw(msgspec.json.encode(old))
        if any(changes.values()):
            graph.revision += 1
            at, note = datetime.now(UTC).isoformat("T", "seconds"), _single_line(note)[:500]
            row = [graph.name, graph.revision, at, note, _json(changes), state, _json(earlier)]
            db.execute(f"INSERT INTO graph_revisions VALUES ({param_list(row)})", row)
        update = "UPDATE graphs SET revision = ?, last_id = ?, nodes = ?, edges = ? WHERE name = ?"
        db.execute(update, [graph.revision, graph.last_id, graph.nodes, graph.edges, graph.name])
        return {"revision": graph.revision, "changes": changes, "merged": self._merged}

    def _chain_nodes(self, names: list[str]) -> list[Node]:
        """Return the nodes with these names, adding the missing ones."""
        nodes: list[Node] = []
        for name in map(_clean_name, names):
            if (node := self.find(name)) is None:
                node = Node(self.next_id(), name)
                self.put_node(node.id, node)
            if node in nodes:
                raise InputError(f'"{name}" is on the chain twice, which would be a cycle; keep one')
            nodes.append(node)
        return nodes

    def _update_fields(
        self, node: Node, op: operations.AddNode | operations.UpdateNode, allow_blank: bool
    ) -> Node:
        given = {
            "type": op.type and _stored_type(op.type),
            "description": op.description and op.description.replace("\0", "\ufffd").strip(),
            "definition": op.definition and _single_line(op.definition),
            "confidence": op.confidence,
        }
        changes = {
            key: value for key, value in given.items() if value is not None and (allow_blank or value != "")
        }
        self.put_node(node.id, node := replace(node, **changes, data=node.data | op.data))
        return node

    def _merge(self, node: Node, into: Node) -> None:
        if node.id == into.id:
            return
        self._merged += 1
        self.move_steps(node.id, into.id)
        for edge in self.edges_of(node.id):
            self.put_edge(edge.id, None)
            source, target = (into.id if end == node.id else end for end in (edge.source, edge.target))
            if source != target or edge.source == edge.target:
                self._upsert_edge(replace(edge, source=source, target=target))
        self.put_node(node.id, None)
        texts = dict.fromkeys(filter(None, (into.description, node.description)))
        if len(description := "\n".join(texts)) > (limit := operations.MAX_DESCRIPTION_LENGTH):
            raise InputError(f"together, the two descriptions have more than {limit} characters; shorten one")
        merged = replace(
            into,
            type=into.type or node.type,
            description=description,
            confidence=node.confidence if into.confidence is None else into.confidence,
            definition=into.definition or node.definition,
            data=node.data | into.data,
        )
        self.put_node(into.id, merged)

    def _upsert_edge(self, edge: Edge) -> None:
        if old := next(iter(self.between(edge.source, edge.target, edge.label)), None):
            direction = old.direction if edge.direction == "forward" else edge.direction
            edge = replace(old, direction=direction, data=old.data | edge.data)
        if dimension_of(edge):
            self.put_step(edge)
        else:
            self.put_edge(edge.id, edge)


def _updated_confidence(confidence: float | None, evidence: operations.Evidence) -> float:
    """Add the evidence's weight to the log odds, so that the order of evidence does not matter."""
    before = min(max(0.5 if confidence is None else confidence, 1 - _MAX_CONFIDENCE), _MAX_CONFIDENCE)
    odds = before / (1 - before) * math.exp(evidence.weight if evidence.supports else -evidence.weight)
    return round(min(max(odds / (1 + odds), 1 - _MAX_CONFIDENCE), _MAX_CONFIDENCE), 4)


def _names_in(op: Operation) -> list[str]:
    """Return the node names that an operation refers to."""
    match op:
        case operations.AddEdge() | operations.DeleteEdge():
            return [op.source, op.target]
        case operations.MergeNodes():
            return [op.name, op.into]
        case operations.SetChain():
            return op.chain
        case operations.UpdateNode(new_name=str(new_name)):
            return [op.name, new_name]
    return [op.name]


def _stored_type(text: str) -> str:
    """Return a type as written, except that the Druid finds its own types by their lower-case spelling."""
    folded = (text := _single_line(text)).casefold()
    return folded if folded in MIND_TYPES else text


def _single_line(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())


def _dimension(text: str) -> str:
    return _single_line(text) or operations.DEFAULT_DIMENSION


def _clean_name(text: str) -> str:
    if not (name := _single_line(text)):
        raise InputError("a node's name is blank")
    return name


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
