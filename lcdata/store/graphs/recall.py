"""Finding nodes by their words and by their meaning.

A node's meaning is the signs of its embedding, a bit each, in pages of nodes by id. All pages are compared by
Hamming distance, and the nearest are ranked again against the query's whole vector.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lcdata._core.imports import importing
from lcdata.store.database import Connection
from lcdata.store.graphs import words
from lcdata.store.graphs.rows import Node, Rows, chunks, marks

_PAGE = 256
_CANDIDATES = 400
_MAX_WORDS, _MAX_POSTINGS = 24, 1000
_LEAST_SIMILAR = 0.2
_SIGN_LOSS = math.sqrt(2 / math.pi)  # what taking signs leaves of a cosine


def text_of(node: Node | None) -> str:
    """What is indexed."""
    return "" if node is None else f"{node.name}. {node.description}"[:2000].strip()


def reindex(rows: Rows, changed: Mapping[int, tuple[Node | None, Node | None]], embedded: set[int]) -> None:
    """Index the words of nodes, given as their old and new versions, and clear the meanings that they had."""
    words.reindex(rows, {id: (text_of(old), text_of(new)) for id, (old, new) in changed.items()})
    _write_bits(rows, dict.fromkeys(embedded & changed.keys(), b""))


def unembedded(rows: Rows, embedder: str, limit: int) -> list[Node]:
    pending = "AND embedded = 0" if rows.graph.embedder == embedder else ""
    return rows.nodes(f"{pending} ORDER BY id DESC LIMIT ?", limit)


def keep_meanings(
    name: str, embedder: str, nodes: Sequence[Node], vectors: Sequence[Sequence[float]], db: Connection
) -> None:
    with importing("numpy"):
        import numpy as np

    rows = Rows(db, name, locked=True)
    if rows.graph.embedder != embedder:
        db.execute("UPDATE graphs SET embedder = ? WHERE name = ?", [embedder, name])
        db.execute("UPDATE graph_nodes SET embedded = 0 WHERE graph = ? AND embedded = 1", [name])
        db.execute("DELETE FROM graph_meanings WHERE graph = ?", [name])
    now = rows.by_id(node.id for node in nodes)
    bits = {
        node.id: np.packbits(np.asarray(vector) > 0).tobytes()
        for node, vector in zip(nodes, vectors, strict=True)
        if text_of(now.get(node.id)) == text_of(node)
    }
    _write_bits(rows, bits)
    for some in chunks(list(bits)):
        db.execute(
            f"UPDATE graph_nodes SET embedded = 1 WHERE graph = ? AND id IN ({marks(some)})", [name, *some]
        )


def search(
    rows: Rows, query: str, vector: Sequence[float] | None, limit: int, types: Sequence[str] = ()
) -> list[tuple[Node, float]]:
    """The best first. A score is half the share of the query's words, by rarity, and half the similarity."""
    meanings = {} if vector is None else _by_meaning(rows, vector)
    scores = _by_words(rows, query, heapq.nlargest(100, meanings, key=meanings.__getitem__))
    if vector is not None:
        scores = {id: (scores.get(id, 0) + meanings.get(id, 0)) / 2 for id in scores.keys() | meanings.keys()}
    if (exact := rows.find(query[:400])) is not None:
        scores[exact.id] = 1.0
    best = heapq.nlargest(max(limit, _CANDIDATES * bool(types)), scores, key=lambda id: (scores[id], id))
    nodes = rows.by_id(best)
    wanted = [nodes[id] for id in best if id in nodes and (not types or nodes[id].type in types)]
    return [(node, round(scores[node.id], 4)) for node in wanted[:limit]]


def _by_words(rows: Rows, query: str, near: list[int]) -> dict[int, float]:
    scores: dict[int, float] = defaultdict(float)
    total = 0.0
    crowded = []
    for word in words.words_in(query[:2000])[:_MAX_WORDS]:
        found = words.newest_with(rows, word, _MAX_POSTINGS)
        # How far back a common word's newest nodes reach tells how common it is.
        among = rows.graph.nodes if len(found) < _MAX_POSTINGS else rows.graph.last_id - found[-1]
        total += (rarity := math.log(1 + min(among, rows.graph.nodes) / (len(found) or 1)))
        for id in found:
            scores[id] += rarity
        if len(found) == _MAX_POSTINGS:
            crowded.append((word, rarity, found[-1]))
    # Only the newest nodes of a common word were read, so old nodes that were found otherwise are asked too.
    best = {*heapq.nlargest(100, scores, key=scores.__getitem__), *near}
    for word, rarity, oldest in crowded:
        for id in words.those_with(rows, word, [id for id in best if id < oldest]):
            scores[id] += rarity
    return {id: score / total for id, score in scores.items()}


def _by_meaning(rows: Rows, vector: Sequence[float]) -> dict[int, float]:
    with importing("numpy"):
        import numpy as np

    query = np.asarray(vector, np.float32)
    signs = np.packbits(query > 0)
    pages = rows.db.execute("SELECT page, bits FROM graph_meanings WHERE graph = ?", [rows.name]).fetchall()
    if not (pages := [(page, bits) for page, bits in pages if len(bits) == _PAGE * len(signs)]):
        return {}
    bits: Any = np.frombuffer(b"".join(bits for _, bits in pages), np.uint8).reshape(-1, len(signs))
    wide = np.uint64 if len(signs) % 8 == 0 else np.uint8
    distance = np.bitwise_count(bits.view(wide) ^ signs.view(wide)).sum(axis=1, dtype=np.int32)
    distance[~bits.view(wide).any(axis=1)] = 2**30  # no node is there
    nearest = np.argpartition(distance, min(_CANDIDATES, len(distance) - 1))[:_CANDIDATES]
    nearest = nearest[distance[nearest] < 2**30]
    whole = np.unpackbits(bits[nearest], axis=1)[:, : len(query)].astype(np.float32) * 2 - 1
    scale = (np.linalg.norm(query) or 1) * math.sqrt(len(query)) * _SIGN_LOSS
    similar = (whole * query).sum(axis=1) / scale
    return {
        pages[row // _PAGE][0] * _PAGE + row % _PAGE: min(score, 1.0)
        for row, score in zip(nearest.tolist(), similar.tolist(), strict=True)
        if score >= _LEAST_SIMILAR
    }


def _write_bits(rows: Rows, bits: Mapping[int, bytes]) -> None:
    """Empty bytes clear a node's place."""
    pages: dict[int, dict[int, bytes]] = defaultdict(dict)
    for id, given in bits.items():
        pages[id // _PAGE][id % _PAGE] = given
    for page, own in pages.items():
        where = "WHERE graph = ? AND page = ?"
        old = rows.db.execute(
            f"DELETE FROM graph_meanings {where} RETURNING bits", [rows.name, page]
        ).fetchall()
        stored = bytearray(old[0][0] if old else b"")
        width = max(map(len, own.values())) or len(stored) // _PAGE
        if len(stored) != width * _PAGE:
            stored = bytearray(width * _PAGE)
        for slot, given in own.items():
            stored[slot * width : (slot + 1) * width] = given.ljust(width, b"\0")
        rows.db.execute("INSERT INTO graph_meanings VALUES (?, ?, ?)", [rows.name, page, bytes(stored)])
