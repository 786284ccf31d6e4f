"""Queries that return parts of a graph as JSON values, in which an edge has the names of its nodes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any

import msgspec
from msgspec import Struct

from lcdata.errors import InputError
from lcdata.store.graphs.rows import MIND_TYPES, Edge, Node, Rows, key_of

Json = dict[str, Any]

MAX_TRIPLES = 8
_MAX_VISITS = 200_000
_MAX_TEXT_CHARS, _MAX_LINE_CHARS = 4000, 400


class Triple(Struct, forbid_unknown_fields=True):
    """Each part is a name, a variable such as "?x", or empty for anything."""

    source: str = ""
    label: str = ""
    target: str = ""


def subgraph(rows: Rows, nodes: Iterable[Node], edges: Iterable[Edge], with_types: bool = False) -> Json:
    """Return the nodes and edges as JSON, with a shortened `text` that describes them for a prompt."""
    nodes, edges = list(nodes), list({edge.id: edge for edge in edges}.values())
    names = {node.id: node.name for node in nodes}
    ends = {end for edge in edges for end in (edge.source, edge.target)}
    names |= {id: node.name for id, node in rows.by_id(ends - names.keys()).items()}
    links = [msgspec.to_builtins(e) | {"source": names[e.source], "target": names[e.target]} for e in edges]
    lines = [f"{e['source']} {e['label'] or 'is linked to'} {e['target']}." for e in links[:100]]
    typed = [node for node in nodes[:100] if with_types and node.type and node.type not in MIND_TYPES]
    lines = [*(f"{node.name} is of the type {node.type}." for node in typed), *lines]
    about = [f"{node.name}: {node.description}" for node in nodes[:100] if node.description]
    halves = ("\n".join(" ".join(line[:_MAX_LINE_CHARS].split()) for line in part) for part in (about, lines))
    text = "\n".join(half[: _MAX_TEXT_CHARS // 2] for half in halves if half)
    return {"nodes": msgspec.to_builtins(nodes), "edges": links, "count": len(nodes), "text": text}


def newest(rows: Rows, limit: int) -> Json:
    """Return the `limit` newest nodes, and the edges among them."""
    nodes = rows.nodes("ORDER BY id DESC LIMIT ?", limit)[::-1]
    oldest = nodes[0].id if nodes else 0
    edges = rows.edges("AND source >= ? AND target >= ? ORDER BY id LIMIT ?", oldest, oldest, limit * 10)
    return subgraph(rows, nodes, edges) | {"total": rows.graph.nodes}


def snapshot(rows: Rows, limit: int) -> Json:
    """Return the graph's name, its last revisions, and its newest `limit` nodes with their edges."""
    recent = revisions(rows, 10)["revisions"]
    return {"name": rows.name, "revision": rows.graph.revision, "revisions": recent} | newest(rows, limit)


def neighbours(rows: Rows, name: str, depth: int, limit: int) -> Json:
    reached, edges = {rows.require(name).id: 0}, []
    for id in (queue := list(reached)):
        for edge in rows.edges_of(id, limit) if reached[id] < depth else ():
            other = edge.target if edge.source == id else edge.source
            if other not in reached and len(reached) <= limit:
                reached[other] = reached[id] + 1
                queue.append(other)
            if other in reached:
                edges.append(edge)
    nodes = rows.by_id(reached)
    return subgraph(rows, (nodes[id] for id in reached), edges)


def paths(rows: Rows, source: str, target: str, depth: int, limit: int) -> Json:
    """Return the shortest paths between two nodes, following edges in either direction."""
    start, end = rows.require(source).id, rows.require(target).id
    parent_edges: dict[int, list[Edge]] = {start: []}
    level, visits = [start], count(1)
    for _ in range(depth):
        if end in parent_edges:
            break
        next_level: dict[int, list[Edge]] = {}
        for id in level:
            for edge in _visit(rows.edges_of(id, _MAX_VISITS), visits):
                if (other := edge.target if edge.source == id else edge.source) not in parent_edges:
                    next_level.setdefault(other, []).append(edge)
        parent_edges, level = parent_edges | next_level, list(next_level)

    def paths_to(id: int) -> Iterator[tuple[list[int], list[Edge]]]:
        if id == start:
            yield [id], []
        for edge in parent_edges.get(id, ()):
            for ids, edges in paths_to(edge.source if edge.target == id else edge.target):
                yield [*ids, id], [*edges, edge]

    found = list(islice(paths_to(end), limit))
    nodes = rows.by_id(id for ids, _ in found for id in ids)
    named = [[nodes[id].name for id in ids] for ids, _ in found]
    result = subgraph(rows, nodes.values(), (e for _, edges in found for e in edges))
    return result | {"paths": named, "count": len(named)}


def patterns(rows: Rows, triples: Sequence[Triple], limit: int) -> Json:
    """Return the matches of all the triples together. Raises InputError for a bad or too wide pattern."""
    if not 0 < len(triples) <= MAX_TRIPLES:
        raise InputError(f"a pattern has 1 to {MAX_TRIPLES} edges")
    ends = {end for triple in triples for end in (triple.source, triple.target) if end}
    if clash := ends & {triple.label for triple in triples if triple.label.startswith("?")}:
        raise InputError(f'"{min(clash):.60}" stands for both a node and a label')
    known = {name: node.id if (node := rows.find(name)) else -1 for name in ends if name[0] != "?"}
    visits = count(1)

    def extend(rest: list[Triple], bound: Json, used: list[Edge]) -> Iterator[tuple[Json, list[Edge]]]:
        if not rest:
            yield bound, used
            return
        triple, *rest = sorted(rest, key=lambda t: t.source not in bound and t.target not in bound)
        label = bound.get(triple.label) if triple.label[:1] == "?" else triple.label or None
        if (anchor := bound.get(triple.source, bound.get(triple.target))) is not None:
            edges = rows.edges_of(anchor, _MAX_VISITS + 1)
        elif label is not None:
            edges = rows.edges("AND key = ? LIMIT ?", key_of(label), _MAX_VISITS + 1)
        else:
            edges = rows.edges("LIMIT ?", _MAX_VISITS + 1)
        for edge in _visit(edges, visits):
            if edge in used or (label is not None and key_of(label) != key_of(edge.label)):
                continue
            directions = [(edge.source, edge.target), (edge.target, edge.source)]
            for source, target in dict.fromkeys(directions[: 1 if edge.direction == "forward" else 2]):
                bindings = bound | ({triple.label: edge.label} if triple.label[:1] == "?" else {})
                wanted = ((triple.source, source), (triple.target, target))
                if all(not name or bindings.setdefault(name, id) == id for name, id in wanted):
                    yield from extend(rest, bindings, [*used, edge])

    found = list(islice(extend(list(triples), dict(known), []), limit))
    edges = [edge for _, used in found for edge in used]
    nodes = rows.by_id(end for edge in edges for end in (edge.source, edge.target))
    matches = [
        {name[1:]: nodes[v].name if name in ends else v for name, v in bound.items() if name[0] == "?"}
        for bound, _ in found
    ]
    return subgraph(rows, nodes.values(), edges) | {"matches": matches, "count": len(matches)}


def overview(rows: Rows, limit: int) -> Json:
    """Return the most connected nodes, and those with no edge."""
    ends = """SELECT source AS id FROM graph_edges WHERE graph = ?
        UNION ALL SELECT target AS id FROM graph_edges WHERE graph = ?"""
    query = f"""SELECT id, count(*) AS degree FROM ({ends}) AS ends
        GROUP BY id ORDER BY degree DESC, id LIMIT ?"""
    degrees = dict(rows.db.execute(query, [rows.name, rows.name, limit]).fetchall())
    nodes = rows.by_id(degrees)
    hubs = [{"name": nodes[id].name, "edges": degree} for id, degree in degrees.items()]
    unlinked = rows.nodes(f"AND id NOT IN ({ends}) ORDER BY id LIMIT ?", rows.name, rows.name, limit)
    isolated = [node.name for node in unlinked]
    lines = [f"The graph has {rows.graph.nodes} nodes and {rows.graph.edges} edges."]
    lines += [f"Most connected: {', '.join(hub['name'] for hub in hubs[:5])}."] * bool(hubs)
    lines += [f"Not connected: {', '.join(isolated[:5])}."] * bool(isolated)
    return {"hubs": hubs, "isolated": isolated, "total": rows.graph.nodes, "text": "\n".join(lines)}


def revisions(rows: Rows, limit: int) -> Json:
    query = """SELECT revision, at, note, changes FROM graph_revisions
        WHERE graph = ? ORDER BY revision DESC LIMIT ?"""
    found = [
        {"revision": revision, "at": at, "note": note, "changes": msgspec.json.decode(changes)}
        for revision, at, note, changes in rows.db.execute(query, [rows.name, limit])
    ]
    return {"revisions": found, "count": len(found)}


def _visit(edges: Iterable[Edge], visits: Iterator[int]) -> Iterator[Edge]:
    for edge in edges:
        if next(visits) > _MAX_VISITS:
            raise InputError(f"the search would visit more than {_MAX_VISITS} edges; narrow it")
        yield edge
