"""Pages of a graph's nodes and of a node's edges, by which all of a large graph can be read."""

from collections.abc import Iterable

import msgspec

from lcdata.store.database import LIKE, containing
from lcdata.store.graphs import history, reading, recall
from lcdata.store.graphs.reading import Json
from lcdata.store.graphs.rows import Node, Rows, caption_of, key_of

_MAX_MATCHES = 1000  # by words, and as many by a part of the name


def front_page(rows: Rows, limit: int) -> Json:
    """Return the graph's snapshot, with its number of edges and whether it has anything to undo or redo."""
    found = reading.snapshot(rows, limit)
    return found | {
        "nodes": _with_captions(Node(**node) for node in found["nodes"]),
        "total_edges": rows.graph.edges,
        "can_undo": history.next_undo(rows) is not None,
        "can_redo": history.next_redo(rows) is not None,
    }


def nodes(rows: Rows, search: str, limit: int, offset: int) -> Json:
    """Return a page of the nodes that match `search`, best first, or of all nodes, newest first."""
    if search.strip():
        matches = _matches(rows, search)
        page, total = matches[offset : offset + limit], len(matches)
    else:
        page, total = rows.nodes("ORDER BY id DESC LIMIT ? OFFSET ?", limit, offset), rows.graph.nodes
    return {"nodes": _with_captions(page), "count": len(page), "total": total}


def edges(rows: Rows, name: str, limit: int, offset: int) -> Json:
    """Return a page of a node's edges, newest first. `nodes` has that node, and then their other ends."""
    node = rows.require(name)
    ids = """SELECT id FROM graph_edges WHERE graph = ? AND source = ?
        UNION SELECT id FROM graph_edges WHERE graph = ? AND target = ?"""
    values = [rows.name, node.id] * 2
    total = rows.db.execute(f"SELECT count(*) FROM ({ids}) AS ids", values).fetchone()[0]
    paged = f"{ids} ORDER BY id DESC LIMIT ? OFFSET ?"
    page = rows.edges(f"AND id IN ({paged}) ORDER BY id DESC", *values, limit, offset)
    ends = [node, *rows.by_id({end for e in page for end in (e.source, e.target)} - {node.id}).values()]
    links = reading.subgraph(rows, ends, page)["edges"]
    return {"nodes": _with_captions(ends), "edges": links, "count": len(page), "total": total}


def _matches(rows: Rows, search: str) -> list[Node]:
    ranked = [node for node, _ in recall.search(rows, search, None, _MAX_MATCHES)]
    part = containing(key_of(search[:400]))
    named = rows.nodes(f"AND key {LIKE} ORDER BY id DESC LIMIT ?", part, _MAX_MATCHES)
    return list({node.id: node for node in [*ranked, *named]}.values())


def _with_captions(found: Iterable[Node]) -> list[Json]:
    return [msgspec.to_builtins(node) | {"caption": caption_of(node)} for node in found]
